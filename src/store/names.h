/* What the files of a checkpoint are called. A name is made here, never taken from a file, and only
 * files with these names are ever removed. */
#ifndef MUSTER_STORE_NAMES_H
#define MUSTER_STORE_NAMES_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

#define NAME_LATEST "latest"
#define NAME_MANIFEST "manifest.json"

enum {
    MAX_TAG_BYTES = 255,
    MAX_RANKS = 65536,
};

/* 64 bits as 16 lower-case hexadecimal digits: a save's id, or a checksum. */
typedef struct {
    char digits[17];
} hex;

hex hex_show(uint64_t value);

/* Reads a string that is just such digits. Accepts NULL. */
bool hex_parse(const char *digits, uint64_t *out);

typedef struct {
    char string[64];
} file_name;

/* In a tag's folder, or a stage. */
file_name name_shard(uint64_t id, int64_t rank);
bool name_is_shard(const char *name, uint64_t *id);

/* Beside the tags: the stage, a hidden folder for a save that is unfinished or being removed; and
 * the file that is about to become `latest`. */
file_name name_stage(uint64_t id);
file_name name_pending(uint64_t id);
bool name_is_stage(const char *name, uint64_t *id);
bool name_is_pending(const char *name, uint64_t *id);

/* In a stage: a rank's word to rank 0, which it drafts and then renames. */
typedef enum {
    WORD_DRAFT,
    WORD_RECEIPT,
    WORD_FAILURE,
    N_WORDS,
} word_kind;

file_name name_word(word_kind kind, int64_t rank);
bool name_is_word(const char *name, word_kind *kind, int64_t *rank);

/* A tag is one folder's name, which survives being written to `latest` and read back. */
int name_check_tag(const char *tag, muster_error *err);

#endif
