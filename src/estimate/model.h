/* The names and sizes of a model's parameters, without the model. */
#ifndef MUSTER_ESTIMATE_MODEL_H
#define MUSTER_ESTIMATE_MODEL_H

#include "base/export.h"
#include "base/text.h"

typedef struct {
    char **names; /* those of one module are consecutive */
    int64_t *sizes;
    int64_t n_params;
    int64_t n_elems;
    bool has_type;
    muster_type type; /* of most elements */
    text origin;      /* what was assumed or read, in printable words */
} model_outline;

/* After either function the caller empties *out with model_clear(), on failure too. */

/* A transformer of usual proportions, with exactly n_elems, from 1 to 1e15. */
int model_imagine(int64_t n_elems, model_outline *out, muster_error *err);

/* From the headers of a Hugging Face folder, of one safetensors file, or of an index's shards. */
int model_read(const char *path, model_outline *out, muster_error *err);

void model_clear(model_outline *model);

/* Sets *out to a JSON array of the tensors in a Hugging Face folder: the name, dtype and shape of
 * each, its file in the folder, and its offset from that file's start.
 * Free it with muster_string_free(). */
MUSTER_BINDING int muster_model_list(const char *folder, char **out, muster_error *err);

/* For model_imagine() and model_read(): room for n_params, and then one more of them. */
int model_reserve(model_outline *model, int64_t n_params, muster_error *err);
int model_add(model_outline *model, const char *name, int64_t size, muster_error *err);

#endif
