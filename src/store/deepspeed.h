/* A tag's folder that DeepSpeed has written, as far as its files' names tell. They are pickles,
 * which Python reads. */
#ifndef MUSTER_STORE_DEEPSPEED_H
#define MUSTER_STORE_DEEPSPEED_H

#include <stdbool.h>

#include "base/export.h"
#include "base/text.h"
#include "muster.h"

bool deepspeed_is_its_file(const char *name);

/* Returns 1 if the folder holds DeepSpeed's checkpoint, and 0 if it holds muster's or none. Fails
 * for a kind that muster cannot load, and if DeepSpeed has saved over a checkpoint of muster's. */
MUSTER_BINDING int muster_deepspeed_recognise(const char *path, muster_error *err);

/* Moves DeepSpeed's files, if the tag has any, to a new folder beside it, and puts its name into
 * the empty text. Leaves the cause of a failure in errno. */
int deepspeed_set_aside(int folder, const char *tag, text *name);

#endif
