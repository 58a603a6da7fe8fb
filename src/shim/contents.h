/* What the shim's folder holds: a `deepspeed` package that hands over to muster.shim, its metadata,
 * and in bin/ the commands that lead to this program. */
#ifndef MUSTER_SHIM_CONTENTS_H
#define MUSTER_SHIM_CONTENTS_H

#include "base/words.h"

/* The release of DeepSpeed whose interface muster follows, as clients' version checks see it. */
#define SHIM_VERSION "0.19.6+muster"

/* Zero-initialise one, and release it with contents_clear(), after a failure too. */
typedef struct {
    word_list paths; /* each is FOLDER/FILE; those in bin/ are programs */
    word_list texts;
} contents;

int contents_list(contents *out, muster_error *err);

void contents_clear(contents *c);

#endif
