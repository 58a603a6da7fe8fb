#include "plan/sequencer.h"

#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"

typedef enum {
    IDLE,
    BACKWARD,
    PENDING,
    SETTLED,
} phase;

typedef struct {
    bool has_arrived; /* in this backward */
    bool is_held;
    bool is_home; /* its place in the home has been written since the last update */
} piece_state;

typedef struct {
    int64_t n_missing;     /* pieces yet to arrive in this backward */
    int64_t arrived_elems; /* in this backward */
    int64_t last_arrival;  /* on the clock below; 0 if none */
    bool has_gone;         /* in this backward */
    bool has_sum;          /* reduced since the last update: the shard holds it, the home is shut */
} bucket_state;

typedef struct {
    int64_t bucket;
    int64_t time, place; /* what the order is sorted by, and the ties */
} turn;

typedef struct {
    instruction reduction;
    enum {
        SLOT_FREE,
        SLOT_REDUCING,
        SLOT_FOLDING,
    } use;
} slot_state;

struct muster_sequencer {
    const muster_layout *layout;
    bool has_homes, is_led;
    phase phase;
    bool reduces;          /* the latest backward does */
    int64_t clock;         /* gradients seen in this backward */
    int64_t next_turn;     /* in this backward */
    int64_t waiting_elems; /* arrived in buckets that have not gone */
    int64_t n_held;
    int64_t n_reductions; /* ever: slots are used in rotation */
    slot_state slots[SEQUENCER_SLOTS];
    piece_state *pieces;
    bucket_state *buckets;
    turn *order;
    int64_t *claims;
    instruction *instructions;
    int64_t n_instructions;
};

static void emit(muster_sequencer *s, sequencer_op op, instruction fields)
{
    fields.op = op;
    s->instructions[s->n_instructions++] = fields;
}

static bool home_is_open(const muster_sequencer *s, int64_t bucket)
{
    return s->has_homes && !s->buckets[bucket].has_sum;
}

static void fold_slot(muster_sequencer *s, int64_t reduction)
{
    slot_state *slot = &s->slots[reduction % SEQUENCER_SLOTS];
    if (slot->use == SLOT_REDUCING) {
        emit(s, OP_FOLD, slot->reduction);
        slot->use = SLOT_FOLDING;
    }
}

static void release_slot(muster_sequencer *s, int64_t reduction)
{
    slot_state *slot = &s->slots[reduction % SEQUENCER_SLOTS];
    if (slot->use == SLOT_FOLDING) {
        emit(s, OP_RELEASE, slot->reduction);
        slot->use = SLOT_FREE;
    }
}

/* Oldest first, so that two sums of one bucket reach its shard in order. */
static void drain_slots(muster_sequencer *s)
{
    for (int64_t i = 0; i < SEQUENCER_SLOTS; i++)
        fold_slot(s, s->n_reductions + i);
    for (int64_t i = 0; i < SEQUENCER_SLOTS; i++)
        release_slot(s, s->n_reductions + i);
}

static void copy_piece(muster_sequencer *s, int64_t index, instruction buffer)
{
    piece_state *piece = &s->pieces[index];
    buffer.piece = index;
    buffer.offset = s->layout->pieces[index].offset;
    buffer.n_elems = s->layout->pieces[index].n_elems;
    buffer.adds = buffer.at_home && piece->is_home;
    emit(s, OP_COPY, buffer);
    piece->is_home |= buffer.at_home;
    piece->is_held = false;
    s->n_held--;
}

static void zero_range(muster_sequencer *s, instruction buffer, int64_t start, int64_t end)
{
    buffer.offset = start;
    buffer.n_elems = end - start;
    if (buffer.n_elems > 0)
        emit(s, OP_ZERO, buffer);
}

/* Completes a buffer. Padding is cleared too, so that a shard's norm can be taken whole. */
static void fill_buffer(muster_sequencer *s, instruction buffer)
{
    const layout_bucket *bucket = &s->layout->buckets[buffer.bucket];
    int64_t filled = 0;
    for (int64_t i = bucket->pieces.first; i < bucket->pieces.first + bucket->pieces.count; i++) {
        if (s->pieces[i].is_held)
            copy_piece(s, i, buffer);
        else if (!(buffer.at_home && s->pieces[i].is_home))
            continue;
        const layout_part *piece = &s->layout->pieces[i];
        zero_range(s, buffer, filled, piece->offset);
        filled = piece->offset + piece->n_elems;
    }
    zero_range(s, buffer, filled, bucket->n_elems);
}

static void reduce_bucket(muster_sequencer *s, int64_t bucket)
{
    instruction reduction = {
        .bucket = bucket,
        .slot = s->n_reductions % SEQUENCER_SLOTS,
        .at_home = home_is_open(s, bucket),
    };
    release_slot(s, s->n_reductions);
    fill_buffer(s, reduction);
    reduction.adds = s->buckets[bucket].has_sum;
    emit(s, OP_REDUCE, reduction);
    s->slots[reduction.slot] = (slot_state){reduction, SLOT_REDUCING};
    s->buckets[bucket].has_sum = true;
    /* The slot that comes next starts to empty now, so that it has a bucket's time to do so. */
    fold_slot(s, ++s->n_reductions);
}

static void take_turn(muster_sequencer *s)
{
    int64_t index = s->order[s->next_turn++].bucket;
    reduce_bucket(s, index);
    s->buckets[index].has_gone = true;
    s->waiting_elems -= s->buckets[index].arrived_elems;
}

/* See Note [One order]. */
static bool turn_is_due(const muster_sequencer *s)
{
    if (s->next_turn == s->layout->n_buckets)
        return false;
    const bucket_state *next = &s->buckets[s->order[s->next_turn].bucket];
    int64_t behind = s->waiting_elems - next->arrived_elems;
    return next->n_missing == 0 || behind > SEQUENCER_PATIENCE * s->layout->max_bucket_elems;
}

static void take_all_turns(muster_sequencer *s)
{
    while (!s->is_led && s->next_turn < s->layout->n_buckets)
        take_turn(s);
    drain_slots(s);
}

static void begin_backward(muster_sequencer *s, bool precedes_update)
{
    s->reduces = precedes_update || !s->has_homes;
    s->clock = s->next_turn = s->waiting_elems = 0;
    for (int64_t i = 0; i < s->layout->n_pieces; i++)
        s->pieces[i].has_arrived = false;
    for (int64_t i = 0; i < s->layout->n_buckets; i++) {
        s->buckets[i] = (bucket_state){
            .n_missing = s->layout->buckets[i].pieces.count,
            .has_sum = s->buckets[i].has_sum,
        };
    }
}

static void receive_piece(muster_sequencer *s, int64_t index)
{
    const layout_part *part = &s->layout->pieces[index];
    piece_state *piece = &s->pieces[index];
    bucket_state *bucket = &s->buckets[part->bucket];
    bucket->last_arrival = s->clock;
    if (!piece->has_arrived && !bucket->has_gone) {
        bucket->n_missing--;
        bucket->arrived_elems += part->n_elems;
        s->waiting_elems += part->n_elems;
    }
    s->n_held += !piece->is_held;
    piece->has_arrived = piece->is_held = true;
    if (home_is_open(s, part->bucket))
        copy_piece(s, index, (instruction){.bucket = part->bucket, .at_home = true});
}

static void receive_gradient(muster_sequencer *s, int64_t param)
{
    layout_range pieces = s->layout->params[param].pieces;
    s->clock++;
    for (int64_t i = pieces.first; i < pieces.first + pieces.count; i++)
        receive_piece(s, i);
    while (s->reduces && !s->is_led && turn_is_due(s))
        take_turn(s);
}

static void reduce_slab(muster_sequencer *s, int64_t slab)
{
    layout_range buckets = s->layout->slabs[slab].buckets;
    s->clock++;
    for (int64_t i = buckets.first; i < buckets.first + buckets.count; i++)
        reduce_bucket(s, i);
}

static int compare_turns(const void *left, const void *right)
{
    const turn *a = left;
    const turn *b = right;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

/* See Note [Late gradients]. A bucket that no rank uses goes last, where it holds up nothing. */
static void repeat_late_buckets(muster_sequencer *s)
{
    for (int64_t place = 0; place < s->layout->n_buckets; place++) {
        int64_t bucket = s->order[place].bucket;
        int64_t time = s->claims[2 * bucket + 1];
        if (s->claims[2 * bucket] > 0)
            reduce_bucket(s, bucket);
        s->order[place] = (turn){bucket, time > 0 ? time : INT64_MAX, place};
    }
    drain_slots(s);
    qsort(s->order, (size_t)s->layout->n_buckets, sizeof *s->order, compare_turns);
}

static bool is_gathered_at_update(const muster_layout *layout, int64_t bucket)
{
    return layout->n_shards > 1 &&
           layout->slabs[layout->buckets[bucket].slab].block == LAYOUT_RESIDENT;
}

/* Each gather, and each copy to a device, overlaps the updates after it. */
static void update_buckets(muster_sequencer *s)
{
    for (int64_t i = 0; i < s->layout->n_buckets; i++) {
        emit(s, OP_UPDATE, (instruction){.bucket = i});
        if (is_gathered_at_update(s->layout, i))
            emit(s, OP_GATHER, (instruction){.bucket = i});
    }
    for (int64_t i = 0; i < s->layout->n_buckets; i++) {
        if (is_gathered_at_update(s->layout, i))
            emit(s, OP_JOIN, (instruction){.bucket = i});
    }
}

/* Nothing is cleared: the first write of the next update replaces what a buffer holds. */
static void forget_gradients(muster_sequencer *s)
{
    for (int64_t i = 0; i < s->layout->n_pieces; i++)
        s->pieces[i] = (piece_state){0};
    s->n_held = 0;
    for (int64_t i = 0; i < s->layout->n_buckets; i++)
        s->buckets[i].has_sum = false;
    s->phase = IDLE;
}

static int check_start(const muster_sequencer *s, sequencer_event event, muster_error *err)
{
    /* A backward that failed before its first gradient has changed nothing. */
    if (s->phase == BACKWARD && (s->clock > 0 || event == EVENT_SETTLE))
        return FAIL(err, "an earlier backward() did not finish, so the gradients are incomplete; "
                         "discard them with engine.zero_grad(), on every rank");
    if (s->phase == SETTLED)
        return FAIL(err, "an earlier step() did not finish, so this engine cannot go on");
    if (s->phase == IDLE && event == EVENT_SETTLE)
        return FAIL(err, "step() has no gradients to apply; call engine.backward(loss) first");
    return 0;
}

static int check_event(const muster_sequencer *s, sequencer_event event, int64_t argument,
                       muster_error *err)
{
    bool is_legal = false;
    switch (event) {
    case EVENT_BEGIN:
    case EVENT_SETTLE:
        return check_start(s, event, err);
    case EVENT_GRADIENT:
        is_legal = s->phase == BACKWARD && argument >= 0 && argument < s->layout->n_params;
        break;
    case EVENT_DUE:
        is_legal =
            s->phase == BACKWARD && s->is_led && argument >= 0 && argument < s->layout->n_slabs;
        break;
    case EVENT_END:
        is_legal = s->phase == BACKWARD;
        break;
    case EVENT_DISCARD:
        is_legal = s->phase == BACKWARD || s->phase == PENDING;
        break;
    case EVENT_REPEAT:
        is_legal = s->phase == SETTLED;
        break;
    case EVENT_UPDATE:
    case EVENT_SKIP:
    case EVENT_RESUME:
        is_legal = s->phase == SETTLED && s->n_held == 0;
        break;
    }
    if (!is_legal)
        return FAIL(err, "internal error: event %d (%" PRId64 ") in phase %d of the sequencer",
                    (int)event, argument, (int)s->phase);
    return 0;
}

int64_t muster_sequencer_advance(muster_sequencer *s, sequencer_event event, int64_t argument,
                                 muster_error *err)
{
    if (check_event(s, event, argument, err) < 0)
        return -1;
    s->n_instructions = 0;
    switch (event) {
    case EVENT_BEGIN:
        begin_backward(s, argument != 0);
        s->phase = BACKWARD;
        break;
    case EVENT_GRADIENT:
        receive_gradient(s, argument);
        break;
    case EVENT_DUE:
        reduce_slab(s, argument);
        break;
    case EVENT_END:
        if (s->reduces)
            take_all_turns(s);
        s->phase = PENDING;
        break;
    case EVENT_SETTLE:
        /* Turns are left only if the last backward did not expect this update. */
        take_all_turns(s);
        s->phase = SETTLED;
        break;
    case EVENT_REPEAT:
        repeat_late_buckets(s);
        break;
    case EVENT_RESUME:
        s->phase = PENDING;
        break;
    case EVENT_UPDATE:
        update_buckets(s);
        forget_gradients(s);
        break;
    case EVENT_SKIP:
        forget_gradients(s);
        break;
    case EVENT_DISCARD:
        /* A backward that failed part-way still owes the other ranks its reductions. */
        if (s->reduces)
            take_all_turns(s);
        forget_gradients(s);
        break;
    }
    return s->n_instructions;
}

const instruction *muster_sequencer_instructions(const muster_sequencer *s)
{
    return s->instructions;
}

bool muster_sequencer_is_late(const muster_sequencer *s)
{
    return s->n_held > 0;
}

int64_t *muster_sequencer_claim(muster_sequencer *s)
{
    for (int64_t i = 0; i < s->layout->n_buckets; i++) {
        s->claims[2 * i] = 0;
        s->claims[2 * i + 1] = s->buckets[i].last_arrival;
    }
    for (int64_t i = 0; i < s->layout->n_pieces; i++)
        s->claims[2 * s->layout->pieces[i].bucket] |= s->pieces[i].is_held;
    return s->claims;
}

void muster_sequencer_get_order(const muster_sequencer *s, int64_t *order)
{
    for (int64_t i = 0; i < s->layout->n_buckets; i++)
        order[i] = s->order[i].bucket;
}

void muster_sequencer_set_order(muster_sequencer *s, const int64_t *order, int64_t n_places)
{
    if (s->phase != IDLE || n_places != s->layout->n_buckets)
        return;
    /* Claims mean nothing between updates, so they can mark the buckets that have been seen. */
    memset(s->claims, 0, (size_t)n_places * sizeof *s->claims);
    for (int64_t i = 0; i < n_places; i++) {
        if (order[i] < 0 || order[i] >= n_places || s->claims[order[i]]++ > 0)
            return;
    }
    for (int64_t i = 0; i < n_places; i++)
        s->order[i].bucket = order[i];
}

int muster_sequencer_create(const muster_layout *layout, bool has_homes, bool is_led,
                            muster_sequencer **out, muster_error *err)
{
    muster_sequencer *s = calloc(1, sizeof *s);
    if (!s)
        return FAIL_MEMORY(err);
    /* In one event a piece takes at most a COPY and a ZERO; a bucket a RELEASE, a last ZERO, a
     * REDUCE and a FOLD; and each slot drains once. */
    int64_t capacity = 2 * (layout->n_pieces + SEQUENCER_SLOTS) + 4 * layout->n_buckets;
    s->layout = layout;
    s->has_homes = has_homes;
    s->is_led = is_led;
    s->pieces = array_create(layout->n_pieces, sizeof *s->pieces);
    s->buckets = array_create(layout->n_buckets, sizeof *s->buckets);
    s->order = array_create(layout->n_buckets, sizeof *s->order);
    s->claims = array_create(2 * layout->n_buckets, sizeof *s->claims);
    s->instructions = array_create(capacity, sizeof *s->instructions);
    if (!s->pieces || !s->buckets || !s->order || !s->claims || !s->instructions) {
        muster_sequencer_free(s);
        return FAIL_MEMORY(err);
    }
    /* Backward meets parameters in the reverse of their order of use. */
    for (int64_t i = 0; i < layout->n_buckets; i++)
        s->order[i].bucket = layout->n_buckets - 1 - i;
    *out = s;
    return 0;
}

void muster_sequencer_free(muster_sequencer *s)
{
    if (!s)
        return;
    free(s->pieces);
    free(s->buckets);
    free(s->order);
    free(s->claims);
    free(s->instructions);
    free(s);
}
