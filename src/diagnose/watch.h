/* Noticing that a job has stalled: some rank waits for others, and no collective completes. */
#ifndef MUSTER_DIAGNOSE_WATCH_H
#define MUSTER_DIAGNOSE_WATCH_H

#include <stdint.h>

typedef struct watch watch;

/* NULL if memory ran out. */
watch *watch_create(int n_ranks);
void watch_free(watch *w);

/* Takes what pulse() in inside/look.py gave on a rank. Any text is safe. Constant time. */
void watch_hear(watch *w, int rank, const char *pulse, int64_t now_ms);

/* A rank that has exited waits for nobody. */
void watch_forget(watch *w, int rank);

/* Counts as progress: the job was suspended, or held up by the reader of its output. */
void watch_excuse(watch *w, int64_t now_ms);

/* For how long ranks have waited with no progress anywhere; 0 if none waits. */
int64_t watch_stalled_ms(const watch *w, int64_t now_ms);

#endif
