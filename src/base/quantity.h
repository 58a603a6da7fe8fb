/* Counts and sizes, as people read and write them. */
#ifndef MUSTER_BASE_QUANTITY_H
#define MUSTER_BASE_QUANTITY_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char words[32];
} quantity_text;

/* "950", "33.7M", "7.00B". */
quantity_text quantity_show_count(int64_t n);

/* "12 KiB", "512 MiB", "2.25 GiB", "75.0 GiB", "1.10 TiB". */
quantity_text quantity_show_bytes(int64_t n_bytes);

/* Reads "7e9", "7B", "1.5b", "350M" or "7_000_000_000", from 1 to `most`. */
bool quantity_read_count(const char *words, int64_t most, int64_t *out);

/* Reads a number with a unit, up to an exbibyte. As in Slurm, "80G" is "80GiB". So is "80GB",
 * which is how the makers of GPUs and of memory use it. */
bool quantity_read_bytes(const char *words, int64_t *out);

#endif
