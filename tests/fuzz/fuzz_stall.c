/* Each line is what one rank answers, after a digit for its state. Whatever ranks say, the verdict
 * names a real rank, the status is safe to print, and its JSON can be read. */
#include "fuzz.h"

#include "base/hjson.h"
#include "diagnose/stall.h"
#include "diagnose/status.h"
#include "diagnose/watch.h"

enum {
    MOST_RANKS = 16
};

static void check_status(const sight *ranks, int n_ranks, int64_t stalled_ms)
{
    job_status job = {"1", ranks[0].look, 1, n_ranks, 0, ranks, 0, stalled_ms};
    text out = {0};
    status_render(&job, &out);
    HOLDS(is_safe_to_print(text_view(&out), "\n"));
    text_clear(&out);

    status_write_json(&job, &out);
    hjson_value tree = {0};
    hjson_position failed_at;
    HOLDS(hjson_parse(&out, &tree, &failed_at, NULL) == 0);
    HOLDS(hjson_find(&tree, "ranks")->n_items == (size_t)n_ranks);
    hjson_clear(&tree);
    text_clear(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    char *dump = strndup((const char *)data, n_bytes), *lines = strdup(dump), *rest = NULL;
    watch *w = watch_create(MOST_RANKS);
    sight ranks[MOST_RANKS];
    int n_ranks = 0;
    for (char *line = strtok_r(lines, "\n", &rest); line && n_ranks < MOST_RANKS;
         line = strtok_r(NULL, "\n", &rest)) {
        sight_state state = (unsigned char)(*line - '0') % (SIGHT_EXITED + 1);
        watch_hear(w, n_ranks, line + 1, n_ranks);
        ranks[n_ranks] = (sight){"n\033", 1, state, line + 1, n_ranks == 0 ? dump : "", ""};
        n_ranks++;
    }
    HOLDS(watch_stalled_ms(w, MOST_RANKS) <= MOST_RANKS);
    finding found = {0};
    if (n_ranks > 0 && stall_explain(ranks, n_ranks, 0, &found))
        HOLDS(found.summary.message[0] && (!found.has_rank || found.rank < n_ranks));
    if (n_ranks > 0)
        check_status(ranks, n_ranks, n_bytes % 2 ? 0 : 9000);
    finding_clear(&found);
    watch_free(w);
    free(lines);
    free(dump);
    return 0;
}
