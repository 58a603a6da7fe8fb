#include "diagnose/look.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/excerpt.h"
#include "base/utf8.h"

enum {
    MOST_INSTRUCTION_BYTES = 160,
    MOST_STAGE_DIGITS = 4,
};

static const char *string_at(const hjson_value *object, const char *key)
{
    const hjson_value *value = hjson_find(object, key);
    return value && value->kind == HJSON_STRING ? value->string : "";
}

/* -1 for anything but a count. */
static int64_t count_of(const hjson_value *value, int64_t most)
{
    bool is_count = value && value->is_integer && value->integer >= 0 && value->integer <= most;
    return is_count ? value->integer : -1;
}

static double amount_at(const hjson_value *object, const char *key)
{
    const hjson_value *value = hjson_find(object, key);
    return value && isfinite(value->number) && value->number > 0 ? value->number : 0;
}

static bool is_true_at(const hjson_value *object, const char *key)
{
    const hjson_value *value = hjson_find(object, key);
    return value && value->is_true;
}

static bool are_runs(const hjson_value *runs)
{
    if (!runs || runs->n_items == 0)
        return false;
    for (size_t i = 0; i < runs->n_items; i++) {
        const hjson_value *run = &runs->items[i];
        if (run->n_items != 3 || count_of(&run->items[0], INT_MAX) < 0 ||
            count_of(&run->items[1], INT_MAX) < 0 || count_of(&run->items[2], INT_MAX) < 1)
            return false;
    }
    return true;
}

static wait_kind read_kind(const char *word)
{
    static const char *const KINDS[] = {"", "join", "collective", "peer"};
    for (wait_kind kind = WAIT_NONE; kind < WAIT_UNKNOWN; kind++)
        if (strcmp(word, KINDS[kind]) == 0)
            return kind;
    return WAIT_UNKNOWN;
}

static rank_wait read_wait(const hjson_value *wait)
{
    const hjson_value *members = hjson_find(wait, "members");
    if (!are_runs(members))
        members = NULL;
    return (rank_wait){
        .kind = read_kind(string_at(wait, "kind")),
        .name = string_at(wait, "name"),
        .sizes = string_at(wait, "sizes"),
        .group = string_at(wait, "group"),
        .backend = string_at(wait, "backend"),
        .members = members,
        .first_member = members ? (int)members->items[0].items[0].integer : 0,
        .number = count_of(hjson_find(wait, "number"), INT64_MAX),
        .is_exact = is_true_at(wait, "exact"),
        .peer = (int)count_of(hjson_find(wait, "peer"), INT_MAX),
    };
}

static rank_pace read_pace(const hjson_value *pace)
{
    return (rank_pace){
        .step = count_of(hjson_find(pace, "step"), INT64_MAX),
        .n_updates = amount_at(pace, "updates"),
        .n_samples = amount_at(pace, "samples"),
        .seconds = amount_at(pace, "seconds"),
        .own_s = amount_at(pace, "own"),
    };
}

/* "stage 1: forward of micro-batch 3" */
static void read_instruction(const char *words, rank_look *out)
{
    static const char LEAD[] = "stage ";
    text_add_printable(&out->instruction, words, strnlen(words, MOST_INSTRUCTION_BYTES));
    const char *digits = strncmp(words, LEAD, strlen(LEAD)) == 0 ? words + strlen(LEAD) : "";
    size_t n_digits = strspn(digits, "0123456789");
    out->stage = n_digits > 0 && n_digits <= MOST_STAGE_DIGITS ? (int)strtol(digits, NULL, 10) : -1;
}

static bool parse(const char *json, hjson_value *out)
{
    text source = {0};
    text_add(&source, json);
    hjson_position failed_at;
    bool is_read = *json == '{' && !source.failed && utf8_is_valid(json, source.n_bytes) &&
                   hjson_parse(&source, out, &failed_at, NULL) == 0;
    text_clear(&source);
    return is_read;
}

void look_read(const sight *seen, int rank, rank_look *out)
{
    out->rank = rank;
    out->seen = seen;
    out->has_answered = parse(seen->look, &out->tree);
    out->wait = read_wait(seen->state == SIGHT_RUNNING ? hjson_find(&out->tree, "wait") : NULL);
    out->pace = read_pace(hjson_find(&out->tree, "pace"));
    read_instruction(string_at(&out->tree, "instruction"), out);
    stacks_read(out->has_answered ? string_at(&out->tree, "stacks") : seen->dump, &out->stacks);
    out->stacks.is_ending |= is_true_at(&out->tree, "ending");
    out->state =
        seen->state == SIGHT_BLOCKED && out->stacks.is_saving ? SIGHT_RUNNING : seen->state;
    /* Some of torch's calls hold the GIL while they wait. */
    if (!out->has_answered && seen->state == SIGHT_RUNNING && out->stacks.is_in_distributed) {
        bool joins = strstr(text_view(&out->stacks.shown), " in init_process_group\n");
        out->wait.kind = joins ? WAIT_JOIN : WAIT_UNKNOWN;
        out->wait.name = joins ? "init_process_group" : "torch.distributed";
    }
}

void look_clear(rank_look *look)
{
    text_clear(&look->instruction);
    stacks_clear(&look->stacks);
    hjson_clear(&look->tree);
}

int64_t look_reached(const rank_look *look, const rank_wait *wait)
{
    char key[256];
    snprintf(key, sizeof key, "%s:%s", wait->group, wait->backend);
    const hjson_value *pair = hjson_find(hjson_find(&look->tree, "reached"), key);
    return pair && pair->n_items == 2 ? count_of(&pair->items[wait->is_exact], INT64_MAX) : -1;
}

const char *look_state(const rank_look *look)
{
    static const char *const STATES[] = {
        [SIGHT_UNKNOWN] = "unknown",
        [SIGHT_STOPPED] = "stopped",
        [SIGHT_BLOCKED] = "blocked",
        [SIGHT_EXITED] = "finished",
    };
    if (look->state != SIGHT_RUNNING)
        return STATES[look->state];
    if (look->wait.kind != WAIT_NONE)
        return "waiting";
    if (look->stacks.is_saving)
        return "saving";
    return look->stacks.is_ending ? "finished" : "running";
}

void look_add_wait(text *out, const rank_wait *wait)
{
    excerpt_add(out, wait->name);
    if (wait->kind == WAIT_COLLECTIVE && wait->number >= 0)
        text_format(out, " #%" PRId64, wait->number);
    if (*wait->sizes) {
        text_add(out, " of ");
        excerpt_add(out, wait->sizes);
    }
    if (wait->kind == WAIT_PEER && wait->peer >= 0)
        text_format(out, " %s rank %d", strstr(wait->name, "send") ? "to" : "from", wait->peer);
    /* torch calls the world "0". */
    if (*wait->group && strcmp(wait->group, "0") != 0) {
        text_add(out, " in group ");
        excerpt_add(out, wait->group);
    }
}
