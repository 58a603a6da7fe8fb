#include "estimate/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/quantity.h"

enum {
    /* GPT-3's and Llama's larger models are about this many times as wide as they are deep. */
    WIDTH_PER_LAYER = 128,
    /* Between the older vocabularies of 32 to 50 thousand words, and the newer of 128 or more. */
    VOCABULARY = 65536,
    /* A small model has a small vocabulary. */
    MOST_EMBEDDINGS_PER_MODEL = 6,
    SQUARES_PER_LAYER = 12,
};

/* A layer's matrices, in squares of the width. */
static const struct {
    const char *name;
    int64_t n_squares;
} MATRICES[] = {{"attention.qkv", 3}, {"attention.out", 1}, {"mlp.up", 4}, {"mlp.down", 4}};

int model_reserve(model_outline *model, int64_t n_params, muster_error *err)
{
    model->names = array_create(n_params, sizeof *model->names);
    model->sizes = array_create(n_params, sizeof *model->sizes);
    return model->names && model->sizes ? 0 : FAIL_MEMORY(err);
}

int model_add(model_outline *model, const char *name, int64_t size, muster_error *err)
{
    char *copy = strdup(name);
    if (!copy)
        return FAIL_MEMORY(err);
    model->names[model->n_params] = copy;
    model->sizes[model->n_params++] = size;
    model->n_elems += size;
    return 0;
}

static int add_layer(model_outline *model, int64_t layer, int64_t square, muster_error *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(MATRICES); i++) {
        char name[64];
        snprintf(name, sizeof name, "layers.%" PRId64 ".%s.weight", layer, MATRICES[i].name);
        if (model_add(model, name, MATRICES[i].n_squares * square, err) < 0)
            return -1;
    }
    return 0;
}

int model_imagine(int64_t n_elems, model_outline *out, muster_error *err)
{
    *out = (model_outline){0};
    int64_t width = llround(cbrt((double)n_elems * WIDTH_PER_LAYER / SQUARES_PER_LAYER));
    int64_t embedding = min_i64(VOCABULARY * width, n_elems / MOST_EMBEDDINGS_PER_MODEL);
    int64_t body = n_elems - 2 * embedding;
    int64_t n_layers = divide_up(body, SQUARES_PER_LAYER * width * width);
    int64_t square = body / n_layers / SQUARES_PER_LAYER;
    if (model_reserve(out, n_layers * (int64_t)ARRAY_LENGTH(MATRICES) + 2, err) < 0 ||
        model_add(out, "embedding.weight", embedding, err) < 0)
        return -1;
    for (int64_t layer = 0; layer < n_layers; layer++) {
        if (add_layer(out, layer, square, err) < 0)
            return -1;
    }
    quantity_text layer_size = quantity_show_count(SQUARES_PER_LAYER * square);
    quantity_text embedding_size = quantity_show_count(embedding);
    text_format(&out->origin,
                "a transformer of usual proportions: %" PRId64
                " layer%s of %s parameters, and an embedding and a head of %s",
                n_layers, n_layers == 1 ? "" : "s", layer_size.words, embedding_size.words);
    return model_add(out, "head.weight", n_elems - out->n_elems, err);
}

void model_clear(model_outline *model)
{
    for (int64_t i = 0; i < model->n_params; i++)
        free(model->names[i]);
    free(model->names);
    free(model->sizes);
    text_clear(&model->origin);
    *model = (model_outline){0};
}
