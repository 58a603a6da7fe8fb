#include "plan/script.h"

#include <string.h>

#include "base/array.h"
#include "base/text.h"

/* A collective is remembered as twice its slab, plus 1 for a reduction. */
static int64_t encode(gatherer_op op, int64_t slab)
{
    return 2 * slab + (op == ORDER_REDUCE);
}

static void emit(prompter *p, gatherer_op op, int64_t subject)
{
    if (p->n_orders == p->capacity) {
        int64_t capacity = max_i64(2 * p->capacity, 16);
        gatherer_order *orders = realloc(p->orders, (size_t)capacity * sizeof *orders);
        if (!orders) {
            p->has_failed = true;
            return;
        }
        p->orders = orders;
        p->capacity = capacity;
    }
    p->orders[p->n_orders++] = (gatherer_order){op, subject};
}

static void check(prompter *p)
{
    if (p->has_peers && !p->has_checked)
        emit(p, ORDER_CHECK, (int64_t)(p->digest >> 1));
    p->has_checked = true;
}

/* The finaliser of SplitMix64, in which every bit moves every other. */
static uint64_t mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

void prompter_note(prompter *p, gatherer_move move, int64_t subject)
{
    if (p->is_over) {
        p->moves.count = 0;
        p->digest = 0;
    }
    p->is_over = p->has_checked = false;
    p->has_failed |= !list_add(&p->moves, move) || !list_add(&p->moves, subject);
    p->digest = mix(mix(p->digest + (uint64_t)move + 1) + (uint64_t)subject);
}

void prompter_start_pass(prompter *p, script *s)
{
    p->current = s;
    p->collectives.count = 0;
    p->follows = p->has_peers && s->has_repeated;
    if (p->follows)
        check(p);
}

static void leave_script(prompter *p)
{
    const list *planned = &p->current->collectives;
    for (int64_t i = p->collectives.count; i < planned->count; i++) {
        int64_t code = planned->items[i];
        emit(p, code % 2 ? ORDER_MIME_REDUCE : ORDER_MIME_FETCH, code / 2);
    }
    p->follows = p->has_checked = false;
}

static void prepare_collective(prompter *p, int64_t code)
{
    int64_t place = p->collectives.count;
    if (p->follows && list_find(&p->current->collectives, code, place, place + 1) < 0)
        leave_script(p);
    if (!p->follows)
        check(p);
    if (p->current)
        p->has_failed |= !list_add(&p->collectives, code);
}

void prompter_order(prompter *p, gatherer_op op, int64_t slab)
{
    if (op == ORDER_FETCH || op == ORDER_REDUCE)
        prepare_collective(p, encode(op, slab));
    emit(p, op, slab);
}

void prompter_end_pass(prompter *p)
{
    if (p->follows)
        leave_script(p);
    check(p);
    if (p->current) {
        p->current->has_repeated = list_equals(&p->current->collectives, &p->collectives);
        list_swap(&p->current->collectives, &p->collectives);
    }
    p->current = NULL;
    p->is_over = true;
}

static void add_move(text *t, const int64_t *pair, const char *const *blocks,
                     const char *const *slabs)
{
    static const char *const WORDS[] = {
        [MOVE_ENTER] = "a call of ",         [MOVE_ENTER_PLAIN] = "a call, without gradients, of ",
        [MOVE_LEAVE] = "the end of ",        [MOVE_TOUCH] = "a use of ",
        [MOVE_REVISIT] = "the backward of ", [MOVE_BEGIN] = "engine.backward()",
        [MOVE_END] = "the end of backward",  [MOVE_ABORT] = "an exception in backward",
        [MOVE_SETTLE] = "engine.step()",     [MOVE_UNPIN] = "a change of the weights",
    };
    text_add(t, pair[0] == MOVE_BEGIN && pair[1] ? "another backward" : WORDS[pair[0]]);
    if (pair[0] < MOVE_BEGIN) {
        const char *name = (pair[0] == MOVE_TOUCH ? slabs : blocks)[pair[1]];
        text_add_printable(t, name, strlen(name));
    }
}

int prompter_describe(const prompter *p, const char *const *blocks, const char *const *slabs,
                      char **out, muster_error *err)
{
    text t = {0};
    text_add(&t, "");
    for (int64_t i = 0; i + 1 < p->moves.count; i += 2) {
        text_add(&t, i > 0 ? "what follows " : "what comes next");
        if (i > 0)
            add_move(&t, &p->moves.items[i - 2], blocks, slabs);
        text_add(&t, "\t");
        add_move(&t, &p->moves.items[i], blocks, slabs);
        text_add(&t, "\n");
    }
    return text_finish(&t, out, err);
}

void prompter_clear(prompter *p)
{
    list_clear(&p->collectives);
    list_clear(&p->moves);
    free(p->orders);
}
