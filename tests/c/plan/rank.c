#include "rank.h"

#include "base/array.h"

void *allocate(int64_t n, size_t item_bytes)
{
    void *items = array_create(n, item_bytes);
    require(items, "out of memory\n");
    return items;
}

static element *fill_randomly(rank *r, element *array, int64_t n_elems)
{
    element value = (element)random_next(&r->seed);
    for (int64_t i = 0; i < n_elems; i++)
        array[i] = value = value * 1664525U + 1013904223U;
    return array;
}

static element *allocate_random(rank *r, int64_t n_elems)
{
    return fill_randomly(r, allocate(n_elems, sizeof(element)), n_elems);
}

static void store(element *to, const element *from, int64_t n_elems, bool adds)
{
    for (int64_t i = 0; i < n_elems; i++)
        to[i] = from[i] + (adds ? to[i] : 0);
}

void rank_open(rank *r, network *net, int64_t index)
{
    const cluster_job *job = net->job;
    muster_config config = {
        .n_ranks = job->n_ranks, .stage = job->stage, .max_bucket_elems = job->max_bucket_elems};
    *r = (rank){.net = net, .seed = job->seed * CLUSTER_MAX_RANKS + (uint64_t)index};
    EXPECT(net, !muster_layout_create(&config, index, job->sizes, NULL, job->n_params, &r->layout,
                                      NULL));
    r->held = allocate(r->layout->n_pieces, sizeof *r->held);
    r->buckets = allocate(r->layout->n_buckets, sizeof *r->buckets);
    for (int64_t i = 0; i < r->layout->n_buckets; i++) {
        const layout_bucket *shape = &r->layout->buckets[i];
        element *home = job->has_homes ? allocate_random(r, shape->n_elems) : NULL;
        element *shard = home ? home + shape->shard_offset : allocate_random(r, shape->shard_elems);
        r->buckets[i] = (rank_bucket){.home = home, .shard = shard};
    }
    for (int i = 0; i < SEQUENCER_SLOTS; i++)
        r->slots[i].buffer = allocate_random(r, r->layout->max_bucket_elems);
}

void rank_drop_held(rank *r)
{
    for (int64_t i = 0; i < r->layout->n_pieces; i++) {
        free(r->held[i]);
        r->held[i] = NULL;
    }
    r->held_elems = 0;
}

void rank_close(rank *r)
{
    for (int i = 0; i < SEQUENCER_SLOTS; i++)
        free(r->slots[i].buffer);
    for (int64_t i = 0; i < r->layout->n_buckets; i++)
        free(r->buckets[i].home ? r->buckets[i].home : r->buckets[i].shard);
    rank_drop_held(r);
    free(r->buckets);
    free(r->held);
    muster_layout_free(r->layout);
}

void rank_hold(rank *r, int64_t param)
{
    int64_t n_elems = r->net->job->sizes[param];
    element *gradient = allocate_random(r, n_elems);
    store(r->net->sums[param], gradient, n_elems, true);
    layout_range pieces = r->layout->params[param].pieces;
    for (int64_t i = pieces.first; i < pieces.first + pieces.count; i++) {
        const layout_part *piece = &r->layout->pieces[i];
        if (!r->held[i]) {
            r->held[i] = allocate(piece->n_elems, sizeof(element));
            r->held_elems += piece->n_elems;
        }
        store(r->held[i], gradient + piece->param_offset, piece->n_elems, true);
    }
    free(gradient);
}

static rank_slot *find_slot(rank *r, const instruction *order)
{
    EXPECT(r->net, order->slot >= 0 && order->slot < SEQUENCER_SLOTS);
    return &r->slots[order->slot];
}

/* The instruction's range of its buffer, which must not be in flight. */
static element *touch(rank *r, const instruction *order)
{
    EXPECT(r->net, order->offset >= 0 && order->n_elems >= 0);
    EXPECT(r->net, order->offset + order->n_elems <= r->layout->buckets[order->bucket].n_elems);
    if (!order->at_home) {
        EXPECT(r->net, !find_slot(r, order)->sum);
        return find_slot(r, order)->buffer + order->offset;
    }
    EXPECT(r->net, r->buckets[order->bucket].home && !r->buckets[order->bucket].is_in_flight);
    return r->buckets[order->bucket].home + order->offset;
}

static void copy(rank *r, const instruction *order)
{
    EXPECT(r->net, order->piece >= 0 && order->piece < r->layout->n_pieces);
    EXPECT(r->net, r->held[order->piece]);
    EXPECT(r->net, order->n_elems == r->layout->pieces[order->piece].n_elems);
    store(touch(r, order), r->held[order->piece], order->n_elems, order->adds);
    free(r->held[order->piece]);
    r->held[order->piece] = NULL;
    r->held_elems -= order->n_elems;
}

static collective *call(rank *r, const instruction *order)
{
    EXPECT(r->net, r->n_calls < r->layout->n_buckets);
    collective *next = &r->net->collectives[r->n_calls++];
    if (next->n_callers++ == 0) {
        next->op = order->op;
        next->bucket = order->bucket;
    }
    EXPECT(r->net, next->op == order->op && next->bucket == order->bucket);
    return next;
}

static bool is_complete(const rank *r, const collective *started)
{
    EXPECT(r->net, started);
    return started->n_callers == r->net->job->n_ranks;
}

static void reduce(rank *r, const instruction *order)
{
    rank_slot *slot = find_slot(r, order);
    EXPECT(r->net, !slot->sum && !r->buckets[order->bucket].is_in_flight);
    int64_t n_elems = r->layout->buckets[order->bucket].n_elems;
    element *buffer = touch(r, order);
    collective *started = call(r, order);
    store(started->sum, buffer, n_elems, started->n_callers > 1);
    fill_randomly(r, buffer, n_elems);
    *slot = (rank_slot){.buffer = slot->buffer, .sum = started, .reduction = *order};
    r->buckets[order->bucket].is_in_flight = true;
}

static bool fold(rank *r, const instruction *order)
{
    rank_slot *slot = find_slot(r, order);
    EXPECT(r->net, !slot->is_awaited && slot->reduction.bucket == order->bucket);
    EXPECT(r->net, slot->reduction.adds == order->adds);
    slot->is_awaited = is_complete(r, slot->sum);
    return slot->is_awaited;
}

/* The sum reaches the shard only here, as late as it may. */
static void release(rank *r, const instruction *order)
{
    rank_slot *slot = find_slot(r, order);
    EXPECT(r->net, slot->is_awaited && slot->reduction.bucket == order->bucket);
    const layout_bucket *shape = &r->layout->buckets[order->bucket];
    store(r->buckets[order->bucket].shard, slot->sum->sum + shape->shard_offset, shape->shard_elems,
          slot->reduction.adds);
    r->buckets[order->bucket].is_in_flight = false;
    *slot = (rank_slot){.buffer = slot->buffer};
}

static bool update(rank *r, const instruction *order)
{
    rank_bucket *bucket = &r->buckets[order->bucket];
    EXPECT(r->net, !bucket->is_in_flight && bucket->n_update_ops == (int)order->op - OP_UPDATE);
    if (order->op == OP_GATHER)
        bucket->gather = call(r, order);
    if (order->op == OP_JOIN && !is_complete(r, bucket->gather))
        return false;
    bucket->n_update_ops++;
    return true;
}

bool rank_carry_out(rank *r, const instruction *order)
{
    EXPECT(r->net, order->bucket >= 0 && order->bucket < r->layout->n_buckets);
    switch (order->op) {
    case OP_COPY:
        copy(r, order);
        break;
    case OP_ZERO:
        memset(touch(r, order), 0, (size_t)order->n_elems * sizeof(element));
        break;
    case OP_REDUCE:
        reduce(r, order);
        break;
    case OP_FOLD:
        return fold(r, order);
    case OP_RELEASE:
        release(r, order);
        break;
    case OP_UPDATE:
    case OP_GATHER:
    case OP_JOIN:
        return update(r, order);
    }
    return true;
}

void rank_check_at_rest(const rank *r)
{
    for (int i = 0; i < SEQUENCER_SLOTS; i++)
        EXPECT(r->net, !r->slots[i].sum);
}

void rank_check_shards(const rank *r)
{
    EXPECT(r->net, r->held_elems == 0);
    for (int64_t i = 0; i < r->layout->n_buckets; i++) {
        const layout_bucket *shape = &r->layout->buckets[i];
        element *wanted = allocate(shape->shard_elems, sizeof(element));
        for (int64_t j = 0; j < shape->spans.count; j++) {
            const layout_part *span = &r->layout->spans[shape->spans.first + j];
            store(wanted + span->offset, r->net->sums[span->param] + span->param_offset,
                  span->n_elems, false);
        }
        size_t n_bytes = (size_t)shape->shard_elems * sizeof(element);
        EXPECT(r->net, memcmp(r->buckets[i].shard, wanted, n_bytes) == 0);
        free(wanted);
    }
}

void rank_end_update(rank *r, sequencer_event ending)
{
    int n_ops = r->layout->n_shards > 1 ? 3 : 1;
    for (int64_t i = 0; i < r->layout->n_buckets; i++) {
        EXPECT(r->net, r->buckets[i].n_update_ops == (ending == EVENT_SKIP ? 0 : n_ops));
        r->buckets[i].n_update_ops = 0;
        fill_randomly(r, r->buckets[i].shard, r->layout->buckets[i].shard_elems);
    }
}
