/* What the engine tells its user: a few lines at the start, then progress and skipped updates.
 * Each function sets *out to whole lines, to be freed with muster_string_free(). */
#ifndef MUSTER_ENGINE_REPORT_H
#define MUSTER_ENGINE_REPORT_H

#include "engine/ledger.h"
#include "plan/storage.h"

typedef struct {
    const char *device, *backend;
    const char *optimizer; /* NULL if the engine has none */
    const char *updater;   /* what runs it */
    int64_t n_trained_elems, n_untrained_elems, n_buckets;
    int64_t n_stages; /* 0 unless the model is a pipeline */
    int64_t n_cuts;   /* into which a client has divided it, or each stage; may be 0 for 1 */
} report_opening;

typedef enum {
    PHASE_FORWARD,
    PHASE_BACKWARD,
    PHASE_UPDATE,
    N_PHASES,
} report_phase;

/* What has been added up since the last report. The caller owns it, and adds to all but the last
 * three fields. */
typedef struct {
    double loss_sum, n_losses; /* over micro-batches and ranks */
    double phase_s[N_PHASES];
    double started_s; /* on the clock of now_s; set it before the first forward */
    int64_t first_update, first_sample;
} report_window;

MUSTER_BINDING int muster_report_opening(const muster_config *config, const storage_plan *storage,
                                         const report_opening *opening, char **out,
                                         muster_error *err);

/* Whether the latest update is one to report. */
MUSTER_BINDING bool muster_report_is_due(const muster_config *config, const muster_ledger *ledger);

/* Reports the window as a line for people and one of JSON, and starts the next.
 * device_peak_bytes is negative where there is no device. */
MUSTER_BINDING int muster_report_progress(const muster_config *config, const muster_ledger *ledger,
                                          report_window *window, double now_s, double lr,
                                          int64_t device_peak_bytes, char **out, char **json_out,
                                          muster_error *err);

/* Says that the latest update was skipped, likewise. */
MUSTER_BINDING int muster_report_skip(const muster_config *config, const muster_ledger *ledger,
                                      char **out, char **json_out, muster_error *err);

#endif
