#include "place/hostindex.h"

#include <strings.h>

#include "base/array.h"
#include "place/hostname.h"

static int compare_machines(const void *a, const void *b)
{
    return strcasecmp(((const host_key *)a)->machine, ((const host_key *)b)->machine);
}

static int compare_keys(const void *a, const void *b)
{
    int order = compare_machines(a, b);
    return order ? order : ((const host_key *)a)->host - ((const host_key *)b)->host;
}

host_key *hostindex_create(const hostfile *h)
{
    host_key *keys = array_create(h->count, sizeof *keys);
    if (!keys)
        return NULL;
    for (int i = 0; i < h->count; i++)
        keys[i] = (host_key){hostname_machine(h->hosts[i].name), i};
    qsort(keys, (size_t)h->count, sizeof *keys, compare_keys);
    return keys;
}

int hostindex_find(const host_key *keys, int n_keys, const char *machine)
{
    host_key wanted = {.machine = machine};
    const host_key *found = bsearch(&wanted, keys, (size_t)n_keys, sizeof *keys, compare_machines);
    return found ? found->host : -1;
}
