/* Any bytes are read as the words of `muster deepspeed`, a word to a line, and so as those of
 * `muster run`. They are refused with a message, or give a job whose script is one of them. */
#include "fuzz.h"

#include "cli/deepspeed_flags.h"

static void check_job(const job *j, const word_list *words)
{
    HOLDS(j->words >= words->items && j->words < words->items + words->count);
    HOLDS(j->has_shim && j->n_ranks <= JOB_MAX_RANKS);
    cpus listed;
    if (j->core_list[0])
        HOLDS(binding_read_cores(j->core_list, &listed, NULL) == 0 && cpus_count(&listed) > 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    char *lines = strndup((const char *)data, n_bytes);
    word_list words = {0};
    for (char *rest = lines; rest;)
        words_add(&words, strsep(&rest, "\n"));
    HOLDS(words.count > 0 && !words.failed);
    deepspeed_request r;
    muster_error err = {0};
    if (deepspeed_flags_read(words.items, &r, &err))
        HOLDS(err.message[0]);
    else if (!r.run.wants_help)
        check_job(&r.run.job, &words);
    words_clear(&words);
    free(lines);
    return 0;
}
