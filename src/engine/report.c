#include "engine/report.h"

#include <inttypes.h>
#include <string.h>
#include <sys/resource.h>

#include "base/array.h"
#include "base/json.h"
#include "base/pool.h"
#include "base/quantity.h"
#include "base/text.h"
#include "base/type.h"

static const char *const PHASE_NAMES[N_PHASES] = {"forward", "backward", "update"};
static const char *const PHASE_KEYS[N_PHASES] = {"forward_ms", "backward_ms", "update_ms"};

static const char *plural(int64_t n)
{
    return n == 1 ? "" : "s";
}

static void add_count(text *t, int64_t n)
{
    quantity_text shown = quantity_show_count(n);
    text_add(t, shown.words);
}

static void add_bytes(text *t, int64_t n_bytes)
{
    quantity_text shown = quantity_show_bytes(n_bytes);
    text_add(t, shown.words);
}

static void add_offloads(text *t, const storage_plan *storage)
{
    bool moves_optimizer = storage->is_on_disk || storage->is_offloaded;
    if (moves_optimizer)
        text_format(t, " with the optimizer %s",
                    storage->is_on_disk ? "on disk" : "in host memory");
    if (storage->offloads_weights)
        text_format(t, " %s the parameters in host memory", moves_optimizer ? "and" : "with");
}

static int64_t count_shares(const report_opening *opening)
{
    return max_i64(opening->n_stages, 1) * max_i64(opening->n_cuts, 1);
}

static void add_job_line(text *t, const muster_config *config, const storage_plan *storage,
                         const report_opening *opening)
{
    int64_t n_ranks = config->n_ranks * count_shares(opening);
    text_format(t, "muster %s: %" PRId64 " rank%s on ", MUSTER_VERSION, n_ranks, plural(n_ranks));
    text_add_printable(t, opening->device, strlen(opening->device));
    if (n_ranks > 1)
        text_format(t, " over %s", opening->backend);
    if (opening->n_stages > 0)
        text_format(t, ", %" PRId64 " pipeline stage%s (%s)", opening->n_stages,
                    plural(opening->n_stages), PIPELINE_SCHEDULES[config->pipeline_schedule]);
    if (opening->n_cuts > 1)
        text_format(t, ", %" PRId64 "-way model parallelism", opening->n_cuts);
    text_format(t, ", ZeRO stage %d", config->stage);
    add_offloads(t, storage);
    text_format(t, ", %s", type_name(storage->weight_type));
    if (storage->weight_type == MUSTER_FP16)
        text_format(t, " with a %s loss scale of %.10g",
                    config->loss_scale.is_dynamic ? "dynamic" : "fixed",
                    config->loss_scale.initial);
    if (config->max_grad_norm > 0)
        text_format(t, ", clipping at %g\n", config->max_grad_norm);
    else
        text_add(t, ", no clipping\n");
}

static void add_model_line(text *t, const muster_config *config, const report_opening *opening)
{
    text_add(t, "muster: ");
    add_count(t, opening->n_trained_elems);
    bool is_divided = count_shares(opening) > 1;
    text_add(t, " trained parameters");
    if (!is_divided)
        text_format(t, " in %" PRId64 " bucket%s", opening->n_buckets, plural(opening->n_buckets));
    if (opening->n_untrained_elems > 0) {
        text_add(t, ", ");
        add_count(t, opening->n_untrained_elems);
        text_add(t, " untrained");
    }
    text_format(t,
                "; batch %" PRId64 " = %" PRId64 " per micro-batch x %" PRId64
                " accumulated x %" PRId64 " %s%s\n",
                config->total_batch, config->micro_batch, config->n_accumulation_steps,
                config->n_ranks, is_divided ? "replica" : "rank", plural(config->n_ranks));
}

int muster_report_opening(const muster_config *config, const storage_plan *storage,
                          const report_opening *opening, char **out, muster_error *err)
{
    const char *isa = muster_isa_get(err);
    int n_threads = isa ? muster_threads_count(err) : -1;
    if (n_threads < 0)
        return -1;
    text t = {0};
    add_job_line(&t, config, storage, opening);
    add_model_line(&t, config, opening);
    text_add(&t, "muster: ");
    if (opening->optimizer) {
        text_add_printable(&t, opening->optimizer, strlen(opening->optimizer));
        text_format(&t, " on %s", opening->updater);
    } else {
        text_add(&t, "no optimizer");
    }
    text_format(&t, "; instruction set %s, %d thread%s per rank\n", isa, n_threads,
                plural(n_threads));
    return text_finish(&t, out, err);
}

bool muster_report_is_due(const muster_config *config, const muster_ledger *ledger)
{
    return config->steps_per_print > 0 && ledger->n_updates % config->steps_per_print == 0;
}

typedef struct {
    double loss, lr, samples_per_s;
    double phase_ms[N_PHASES]; /* per update */
    int64_t host_peak_bytes, device_peak_bytes;
} figures;

static int64_t host_peak_bytes(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return (int64_t)usage.ru_maxrss * 1024;
}

static void add_progress_line(text *t, const muster_config *config, const muster_ledger *ledger,
                              const figures *f)
{
    text_format(t, "step %" PRId64 "  loss %.4f  lr %.2e  grad norm %.3g", ledger->n_updates,
                f->loss, f->lr, ledger->grad_norm);
    if (config->loss_scale.is_dynamic)
        text_format(t, "  scale %.10g", ledger->scaling.scale);
    if (ledger->n_skipped > 0)
        text_format(t, "  skipped %" PRId64, ledger->n_skipped);
    text_format(t, "  %.*f samples/s  peak ", f->samples_per_s < 10 ? 2 : 1, f->samples_per_s);
    add_bytes(t, f->host_peak_bytes);
    if (f->device_peak_bytes >= 0) {
        text_add(t, " host, ");
        add_bytes(t, f->device_peak_bytes);
        text_add(t, " device");
    }
    for (int phase = 0; phase < N_PHASES; phase++)
        text_format(t, "%s%s %.*f", phase == 0 ? "  " : ", ", PHASE_NAMES[phase],
                    f->phase_ms[phase] < 10 ? 1 : 0, f->phase_ms[phase]);
    text_add(t, " ms\n");
}

static void open_record(text *t, const char *event, const muster_ledger *ledger)
{
    json_open_object(t, NULL);
    json_add_string(t, "event", event);
    json_add_integer(t, "step", ledger->n_updates);
    json_add_integer(t, "skipped_steps", ledger->n_skipped);
    json_add_number(t, "loss_scale", ledger->scaling.scale);
}

static void add_figures(text *t, const muster_ledger *ledger, const figures *f)
{
    json_add_number(t, "loss", f->loss);
    json_add_number(t, "lr", f->lr);
    json_add_number(t, "grad_norm", ledger->grad_norm);
    json_add_number(t, "samples_per_second", f->samples_per_s);
    json_add_integer(t, "peak_host_bytes", f->host_peak_bytes);
    if (f->device_peak_bytes >= 0)
        json_add_integer(t, "peak_device_bytes", f->device_peak_bytes);
    for (int phase = 0; phase < N_PHASES; phase++)
        json_add_number(t, PHASE_KEYS[phase], f->phase_ms[phase]);
}

/* Closes the record, and hands over both texts or neither. */
static int finish_both(text *line, text *record, char **out, char **json_out, muster_error *err)
{
    json_close_object(record);
    text_add(record, "\n");
    line->failed |= record->failed;
    if (text_finish(line, out, err) < 0) {
        text_clear(record);
        return -1;
    }
    return text_finish(record, json_out, err);
}

int muster_report_progress(const muster_config *config, const muster_ledger *ledger,
                           report_window *window, double now_s, double lr,
                           int64_t device_peak_bytes, char **out, char **json_out,
                           muster_error *err)
{
    figures f = {
        .loss = window->loss_sum / window->n_losses,
        .lr = lr,
        .samples_per_s =
            (double)(ledger->n_samples - window->first_sample) / (now_s - window->started_s),
        .host_peak_bytes = host_peak_bytes(),
        .device_peak_bytes = device_peak_bytes,
    };
    for (int phase = 0; phase < N_PHASES; phase++)
        f.phase_ms[phase] =
            1e3 * window->phase_s[phase] / (double)(ledger->n_updates - window->first_update);
    *window = (report_window){
        .started_s = now_s,
        .first_update = ledger->n_updates,
        .first_sample = ledger->n_samples,
    };

    text line = {0};
    text record = {0};
    add_progress_line(&line, config, ledger, &f);
    open_record(&record, "progress", ledger);
    add_figures(&record, ledger, &f);
    return finish_both(&line, &record, out, json_out, err);
}

int muster_report_skip(const muster_config *config, const muster_ledger *ledger, char **out,
                       char **json_out, muster_error *err)
{
    text line = {0};
    text record = {0};
    text_format(&line,
                "muster: skipped update %" PRId64 ": its gradients are not finite (%" PRId64
                " in a row; %" PRId64 " end the job)",
                ledger->n_updates, ledger->n_skipped_in_a_row, config->max_skipped_updates);
    if (config->loss_scale.is_dynamic)
        text_format(&line, "; the loss scale is now %.10g", ledger->scaling.scale);
    text_add(&line, "\n");
    open_record(&record, "skip", ledger);
    return finish_both(&line, &record, out, json_out, err);
}
