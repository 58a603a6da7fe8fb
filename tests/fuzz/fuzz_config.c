/* Any text either fails with a printable message, or gives a configuration that keeps its promises
 * and whose document, loaded as a dict, means the same. */
#include "fuzz.h"

#include <math.h>

#include "base/text.h"
#include "config/config.h"

/* Base64 carries any bytes, and the line break in front keeps it from naming a file. */
static void encode(const uint8_t *data, size_t n_bytes, text *out)
{
    static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    text_add(out, "\n");
    for (size_t bit = 0; bit < 8 * n_bytes; bit += 6) {
        size_t i = bit / 8;
        unsigned pair = (unsigned)data[i] << 8 | (i + 1 < n_bytes ? data[i + 1] : 0U);
        text_append(out, &DIGITS[pair >> (10 - bit % 8) & 63], 1);
    }
    text_add(out, "=");
}

static void check_fields(const muster_config *config)
{
    HOLDS(config->micro_batch >= 1 && config->n_accumulation_steps >= 1);
    HOLDS(config->total_batch ==
          config->micro_batch * config->n_accumulation_steps * config->n_ranks);
    HOLDS(config->stage >= 0 && config->stage <= 3 && config->max_bucket_elems >= 1);
    HOLDS(config->max_grad_norm >= 0 && isfinite(config->max_grad_norm));
    HOLDS(config->steps_per_print >= 0 && config->max_skipped_updates >= 1);
    HOLDS(is_safe_to_print(config->warnings, "\n"));
}

static void check_schedule(const muster_config *config)
{
    for (int64_t update = 1; update < INT64_MAX / 4; update += 1 + update / 2) {
        schedule_point point;
        if (muster_schedule_evaluate(config, update, 1, 2, 0.1, &point, NULL) == 0)
            HOLDS(isfinite(point.lr) && point.lr >= 0);
    }
}

static void check_loss_scale(const loss_scale_settings *settings)
{
    loss_scale state = loss_scale_start(settings);
    for (int i = 0; i < 24; i++) {
        loss_scale_advance(&state, settings, i % 8 > 2);
        HOLDS(state.scale > 0 && state.scale >= settings->minimum && isfinite(state.scale));
    }
}

static void check_document(const muster_config *config)
{
    muster_config *again = NULL;
    char *before = NULL;
    char *after = NULL;
    char *exported = NULL;
    HOLDS(muster_config_export(config, &exported, NULL) == 0 && is_safe_to_print(exported, ""));
    HOLDS(muster_config_describe(config, &before, NULL) == 0 && is_safe_to_print(before, "\t\n"));
    HOLDS(muster_config_load(CONFIG_FROM_DICT, config->document, config->n_ranks, &again, NULL) ==
          0);
    HOLDS(muster_config_describe(again, &after, NULL) == 0 && strcmp(before, after) == 0);
    muster_string_free(exported);
    muster_string_free(before);
    muster_string_free(after);
    muster_config_free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    text input = {0};
    encode(data, n_bytes, &input);
    muster_config *config = NULL;
    muster_error err;
    if (muster_config_load(CONFIG_FROM_ARGUMENT, text_view(&input), 1 + (int64_t)(n_bytes % 3),
                           &config, &err)) {
        HOLDS(!config && strstr(err.message, ": ") && is_safe_to_print(err.message, ""));
    } else {
        check_fields(config);
        check_schedule(config);
        check_loss_scale(&config->loss_scale);
        check_document(config);
    }
    muster_config_free(config);
    text_clear(&input);
    return 0;
}
