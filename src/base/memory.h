/* Advice to the kernel about host memory. */
#ifndef MUSTER_BASE_MEMORY_H
#define MUSTER_BASE_MEMORY_H

#include <stdint.h>

#include "base/export.h"

/* Asks for huge pages under an allocation, before its first touch maps small ones. Best effort:
 * it changes no byte, and nothing outside the range. */
MUSTER_BINDING void muster_memory_advise(void *start, int64_t n_bytes);

#endif
