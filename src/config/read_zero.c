/* The ZeRO stage, offloading, and the ceiling on buckets. */
#include "config/read.h"

#include <math.h>

#include "base/array.h"
#include "config/value.h"

/* A size below 1 sets no ceiling. */
static int64_t read_ceiling(const section *zero, const char *name)
{
    double n_elems = section_number(zero, name);
    return (int64_t)(n_elems < 1 ? KEY_MAX_COUNT : fmin(n_elems, KEY_MAX_COUNT));
}

static void warn_of_parameter_offload(const section *zero)
{
    section offload = section_enter(zero, "offload_param");
    if (section_count(&offload, "device") != DEVICE_NONE)
        section_warn(&offload, "device", ", which has no effect below stage 3");
    else if (section_flag(zero, "cpu_offload_param"))
        section_warn(zero, "cpu_offload_param", ", which has no effect below stage 3");
}

int read_zero(const section *root, muster_config *config)
{
    section zero = section_enter(root, "zero_optimization");
    bool is_legacy_switch = value_is_true(section_given(root, "zero_optimization"));
    config->stage = is_legacy_switch ? 1 : (int)section_count(&zero, "stage");
    if (config->stage == 3)
        return FAIL_KEY(&zero, "stage", ", which muster does not support; use 0, 1 or 2");

    section offload = section_enter(&zero, "offload_optimizer");
    int64_t device = section_count(&offload, "device");
    if (device == DEVICE_NVME)
        return FAIL_KEY(&offload, "device",
                        ", which muster does not support; use \"cpu\" or \"none\"");
    config->offloads_optimizer = device == DEVICE_CPU || section_flag(&zero, "cpu_offload");
    warn_of_parameter_offload(&zero);

    config->allows_untested_optimizer = section_flag(root, "zero_allow_untested_optimizer");
    config->max_bucket_elems = min_i64(read_ceiling(&zero, "reduce_bucket_size"),
                                       read_ceiling(&zero, "allgather_bucket_size"));
    return 0;
}
