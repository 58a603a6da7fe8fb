/* One rank's file: a safetensors file of flat pieces, and then a tensor of checksums, one for each
 * block of the file before it. The checksums are seeded with the header's, which the manifest
 * records; so a block is accepted only in its own place, in its own shard of its own save. */
#ifndef MUSTER_STORE_SHARD_H
#define MUSTER_STORE_SHARD_H

#include "store/manifest.h"
#include "store/sink.h"

#define SHARD_CHECKSUMS "checksums"

enum {
    SHARD_BLOCK_BYTES = 64 << 10
};

typedef struct {
    int64_t tensor, start, n_elems;
} shard_piece;

/* Appends the name of a piece in its shard's header. */
void shard_name_piece(text *name, const stored_tensor *t, int64_t start);

/* Writing. Failures leave their cause in errno. */
typedef struct {
    sink *out;
    uint64_t seed;
    uint64_t *checksums;
    int64_t n_blocks, n_bytes; /* so far */
} shard_writer;

/* Makes the header for pieces in that order, in an empty text. */
int shard_make_header(const manifest *m, int64_t rank, const shard_piece *pieces, int64_t n_pieces,
                      text *header, muster_error *err);

/* The caller ends with shard_writer_clear(), after a failure too. */
int shard_begin(shard_writer *w, int folder, const char *name, const text *header);
int shard_append(shard_writer *w, const void *bytes, int64_t n_bytes);
int shard_end(shard_writer *w);
void shard_writer_clear(shard_writer *w);

/* Reading. Messages leave out the path, for the caller to put first. */
typedef struct {
    uint64_t key; /* a hash of the piece's name, type and size: a thousand headers must fit */
    int64_t offset;
} shard_place;

typedef struct {
    shard_place *places; /* sorted; NULL until the header has been read */
    int64_t n_places;
    int64_t checksums_start;
    uint64_t seed;
} shard_index;

/* Reads the header, and holds it against the manifest. If is_for_export, it keeps only the places
 * of the model's tensors and of files. The caller frees out->places. */
int shard_read_index(int fd, const manifest *m, int64_t rank, bool is_for_export, shard_index *out,
                     muster_error *err);

/* Where the piece starts in the file, or -1. */
int64_t shard_locate(const shard_index *index, const stored_tensor *t, int64_t start,
                     int64_t n_elems, muster_error *err);

enum {
    SHARD_MAX_READ_BYTES = 16 * SHARD_BLOCK_BYTES
};

/* Reads and checks bytes [start, end) of the file: whole blocks, up to that limit. */
int shard_read_blocks(int fd, const shard_index *index, int64_t start, int64_t end, char *out,
                      muster_error *err);

#endif
