/* XXH64, as its specification defines it. It needs no special instruction, and so no choice at run
 * time, yet on one core it is several times as fast as zlib's CRC-32 or a disk. */
#ifndef MUSTER_STORE_CHECKSUM_H
#define MUSTER_STORE_CHECKSUM_H

#include <stdint.h>

uint64_t checksum(const void *bytes, int64_t n_bytes, uint64_t seed);

#endif
