/* What a checkpoint holds: tensors, each known by its role, its name and its key. */
#ifndef MUSTER_STORE_TENSOR_H
#define MUSTER_STORE_TENSOR_H

#include <stdint.h>

/* The first three are the model's: they share one set of names, and have no key. */
typedef enum {
    ROLE_WEIGHT,    /* trained; stored as its master */
    ROLE_FROZEN,    /* a weight that is not trained */
    ROLE_BUFFER,    /* the rest of the model's state */
    ROLE_OPTIMIZER, /* the name is a parameter's, and the key the state's */
    ROLE_RANK,      /* one rank's own; the key is its number */
    ROLE_STATE,     /* the bytes of a record, such as the counters or the caller's state */
    ROLE_FILE,      /* the bytes of a small file that an export gets, such as config.json */
    N_ROLES,
} tensor_role;

/* A tensor as the library's caller describes it. */
typedef struct {
    tensor_role role;
    const char *name, *key;  /* the key is "" if there is none */
    const char *dtype;       /* as safetensors names it: "F32" */
    const char *model_dtype; /* what the model held it in */
    int64_t n_dims;
    const int64_t *shape;
} tensor_spec;

#endif
