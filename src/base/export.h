/* Symbols are hidden unless marked. MUSTER_API, in muster.h, marks what is public for good. */
#ifndef MUSTER_BASE_EXPORT_H
#define MUSTER_BASE_EXPORT_H

/* Marks what python/muster/native calls. Private: the two always ship together. */
#define MUSTER_BINDING __attribute__((visibility("default")))

#endif
