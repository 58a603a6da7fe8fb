#include "place/hostfile_json.h"

#include "base/error.h"
#include "base/json.h"
#include "place/hostfile.h"
#include "place/hostlist.h"
#include "place/hostname.h"

static int write_hosts(const hostfile *h, char **out, muster_error *err)
{
    text json = {0};
    json_open_object(&json, NULL);
    for (const listed_host *one = h->hosts; one < h->hosts + h->count; one++) {
        json_open_array(&json, one->name);
        for (int64_t i = 0; i < one->slots.count; i++)
            json_add_integer(&json, NULL, one->slots.items[i]);
        json_close_array(&json);
    }
    json_close_object(&json);
    return text_finish(&json, out, err);
}

int muster_hosts_read(const char *path, char **out, muster_error *err)
{
    hostfile h = {0};
    origin at = {path, 0, err};
    int status = hostfile_read(path, &h, err);
    for (int i = 0; status == 0 && i < h.count; i++) {
        if (h.hosts[i].slots.count == 0)
            status = FAIL_AT(&at, h.hosts[i].name, "needs slots=N for its ranks to be counted");
    }
    status = status ? -1 : write_hosts(&h, out, err);
    hostfile_clear(&h);
    return status;
}

static int fill(hostfile *h, const char *const *names, const int64_t *n_slots, int64_t n_hosts,
                muster_error *err)
{
    origin at = {"the hosts to filter", 0, err};
    if (n_hosts < 1 || n_hosts > HOSTLIST_MAX)
        return FAIL_AT(&at, NULL, "there must be 1 to %d", HOSTLIST_MAX);
    for (int64_t i = 0; i < n_hosts; i++) {
        if (n_slots[i] < 1 || n_slots[i] > HOSTFILE_MAX_SLOTS)
            return FAIL_AT(&at, names[i], "needs 1 to %d slots", HOSTFILE_MAX_SLOTS);
        if (hostname_check(&at, names[i]) || hostfile_add(h, names[i], (int)n_slots[i], err))
            return -1;
    }
    return 0;
}

int muster_hosts_filter(const char *const *names, const int64_t *n_slots, int64_t n_hosts,
                        const char *include, const char *exclude, char **out, muster_error *err)
{
    if (include[0] && exclude[0])
        return FAIL(err, "--include and --exclude do not go together; leave one out");
    hostfile h = {0};
    bool has_failed = fill(&h, names, n_slots, n_hosts, err) ||
                      (include[0] && hostfile_include_any(&h, include, err)) ||
                      (exclude[0] && hostfile_exclude(&h, exclude, err)) ||
                      write_hosts(&h, out, err);
    hostfile_clear(&h);
    return has_failed ? -1 : 0;
}
