/* Where a large array should lie, in a block that the caller allocates; and what becomes of it. */
#ifndef MUSTER_BASE_MEMORY_H
#define MUSTER_BASE_MEMORY_H

#include <stdint.h>

#include "base/export.h"

/* How many bytes more than the array's the block needs. */
MUSTER_BINDING int64_t muster_memory_spare(int64_t n_bytes);

/* Returns the array's offset in a fresh block, a multiple of 64, and asks for huge pages.
 *
 * Allocators start every large block at the same place in a page. A loop over several such arrays
 * then keeps hitting the same cache sets, which costs a few percent, or half of its speed if they
 * lie exactly 256 MiB apart. So successive arrays get different places. Safe from any thread. */
MUSTER_BINDING int64_t muster_memory_place(void *block, int64_t n_bytes);

/* Gives the system what malloc keeps of freed memory, such as a model that has moved elsewhere. */
MUSTER_BINDING void muster_memory_trim(void);

/* Makes malloc do that with every large block from now on, unless the user has tuned it. This is
 * for the whole process, and costs page faults; but a heap of tensors can grow by hundreds of MiB.
 */
MUSTER_BINDING void muster_memory_keep_little(void);

#endif
