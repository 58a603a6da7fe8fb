#include "config/stray.h"

#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/excerpt.h"
#include "base/suggest.h"
#include "config/value.h"

/* What other libraries call our keys. */
static const struct {
    const char *theirs, *ours;
} SYNONYMS[] = {
    {"learning_rate", "lr"},
    {"epsilon", "eps"},
    {"adam_epsilon", "eps"},
    {"adam_eps", "eps"},
    {"adam_beta1", "betas"},
    {"adam_beta2", "betas"},
    {"weight_decay_rate", "weight_decay"},
    {"wd", "weight_decay"},
    {"max_grad_norm", "gradient_clipping"},
    {"max_norm", "gradient_clipping"},
    {"clip_grad", "gradient_clipping"},
    {"clip_grad_norm", "gradient_clipping"},
    {"grad_clip", "gradient_clipping"},
    {"gradient_clip", "gradient_clipping"},
    {"gradient_clip_val", "gradient_clipping"},
    {"micro_batch_size", "train_micro_batch_size_per_gpu"},
    {"train_micro_batch_size", "train_micro_batch_size_per_gpu"},
    {"gradient_accumulation", "gradient_accumulation_steps"},
    {"accumulation_steps", "gradient_accumulation_steps"},
    {"grad_accum_steps", "gradient_accumulation_steps"},
    {"num_warmup_steps", "warmup_num_steps"},
    {"warmup_ratio", "warmup_num_steps"},
    {"min_lr", "cos_min_ratio"},
    {"num_training_steps", "total_num_steps"},
    {"float16", "fp16"},
    {"zero", "zero_optimization"},
    {"zero_stage", "stage"},
    {"offload", "offload_optimizer"},
    {"name", "type"},
    {"parameters", "params"},
};

/* Names so common that finding one elsewhere says nothing about where it was meant to go. */
static const char *const COMMON_NAMES[] = {"enabled", "type", "device", "params"};

/* The best place found so far for a name. */
typedef struct {
    const char *name;
    const key *row;
    int n_slips;
    char place[128];
} home;

static bool matters(const key *row)
{
    return row->tier == TIER_HONOURED || row->tier == TIER_REFUSED;
}

/* Updates *best with the rows of one table. */
static void search_table(const key *keys, const char *place, home *best)
{
    for (const key *row = keys; row->name; row++) {
        bool is_same = strcmp(best->name, row->name) == 0 ||
                       (row->alias && strcmp(best->name, row->alias) == 0);
        int n_slips = is_same ? -1 : suggest_count_slips(best->name, row->name);
        if (!is_same && !matters(row))
            continue;
        bool wins_tie = best->row && matters(row) && !matters(best->row);
        if (n_slips < best->n_slips || (n_slips == best->n_slips && wins_tie)) {
            best->row = row;
            best->n_slips = n_slips;
            snprintf(best->place, sizeof best->place, "%s%s", *place ? "in " : "at the top level",
                     place);
        }
    }
}

static void search_tree(const key *keys, const char *path, home *best)
{
    search_table(keys, path, best);
    for (const key *row = keys; row->name; row++) {
        if (row->keys) {
            char inner[96];
            snprintf(inner, sizeof inner, "%.60s%s%.34s", path, *path ? "." : "", row->name);
            search_tree(row->keys, inner, best);
        }
    }
}

static void search_types(const key_type *types, const char *owner, home *best)
{
    for (const key_type *type = types; type->name; type++) {
        char place[96];
        snprintf(place, sizeof place, "%s.params, with a type such as %s", owner, type->name);
        if (type->kind != 0)
            search_table(type->keys, place, best);
    }
}

static home find_home(const char *name)
{
    home best = {.name = name, .n_slips = SUGGEST_FAR};
    for (size_t i = 0; i < ARRAY_LENGTH(COMMON_NAMES); i++) {
        if (strcmp(name, COMMON_NAMES[i]) == 0)
            return best;
    }
    search_tree(ROOT_KEYS, "", &best);
    search_types(OPTIMIZER_TYPES, "optimizer", &best);
    search_types(SCHEDULER_TYPES, "scheduler", &best);
    return best;
}

/* Our word for the name, which is mostly the name itself. */
static const char *translate(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(SYNONYMS); i++) {
        if (key_word_matches(name, SYNONYMS[i].theirs))
            return SYNONYMS[i].ours;
    }
    return name;
}

/* The key that the name is the first or the last words of, as max_lr is of warmup_max_lr. */
static const char *find_longer(const key *keys, const char *name)
{
    size_t n_bytes = strlen(name);
    for (const key *row = keys; row->name; row++) {
        size_t n_whole = strlen(row->name);
        if (row->tier != TIER_HONOURED || n_whole <= n_bytes)
            continue;
        const char *end = row->name + n_whole - n_bytes;
        if ((strncmp(row->name, name, n_bytes) == 0 && row->name[n_bytes] == '_') ||
            (strcmp(end, name) == 0 && end[-1] == '_'))
            return row->name;
    }
    return NULL;
}

static const char *find_near(const key *keys, const char *name)
{
    const char *nearest = NULL;
    int fewest = SUGGEST_FAR;
    for (const key *row = keys; row->name; row++) {
        const char *spellings[] = {row->name, row->alias};
        for (size_t i = 0; i < ARRAY_LENGTH(spellings) && spellings[i]; i++) {
            int n_slips = suggest_count_slips(name, spellings[i]);
            nearest = n_slips < fewest ? spellings[i] : nearest;
            fewest = n_slips < fewest ? n_slips : fewest;
        }
    }
    return nearest;
}

typedef enum {
    VERDICT_SILENT,
    VERDICT_WARNING,
    VERDICT_ERROR
} verdict;

/* Scripts keep settings of their own at the top level, so a loose likeness means little there. */
static bool is_strict(const section *s)
{
    return *s->prefix && !s->is_open;
}

static verdict propose(const char *name, const char *meant, text *out)
{
    text_format(out, " is not a key; did you mean %s?", meant);
    value_explain_characters(name, out);
    return VERDICT_ERROR;
}

static verdict send_home(const home *elsewhere, text *out)
{
    if (elsewhere->row->tier == TIER_REFUSED)
        text_add(out, " does not belong here, and muster does not support it; remove it");
    else if (matters(elsewhere->row))
        text_format(out, " does not belong here; it goes %s", elsewhere->place);
    else
        text_format(out, " is ignored here; it goes %s", elsewhere->place);
    return matters(elsewhere->row) ? VERDICT_ERROR : VERDICT_WARNING;
}

/* Appends what follows the key's path in the message. */
static verdict judge(const section *s, const char *name, text *out)
{
    const char *ours = translate(name);
    if (key_find(s->keys, ours))
        return propose(name, ours, out);
    home elsewhere = s->is_open ? (home){0} : find_home(ours);
    if (elsewhere.row && elsewhere.n_slips < 0 && ours == name)
        return send_home(&elsewhere, out);

    const char *meant = find_near(s->keys, name);
    if (!meant && is_strict(s))
        meant = find_longer(s->keys, name);
    if (meant)
        return propose(name, meant, out);
    if (elsewhere.row && is_strict(s)) {
        text_format(out, " is not a key; did you mean %s, %s?", elsewhere.row->name,
                    elsewhere.place);
        return VERDICT_ERROR;
    }
    text_add(out, " is not a key that muster knows, and is ignored");
    if (elsewhere.row)
        text_format(out, "; there is %s, %s", elsewhere.row->name, elsewhere.place);
    return s->is_open ? VERDICT_SILENT : VERDICT_WARNING;
}

int stray_report(const section *s, const hjson_value *member)
{
    if (value_hides_key(member))
        source_warn(s->source, member->at,
                    "this value has no quotes, so it takes in the keys on the rest of its line");
    if (key_is_comment(member->key))
        return 0;
    if (++s->source->n_stray_keys > STRAY_MAX_KEYS)
        return FAIL_AT(s->source, member->key_at,
                       "there are more than %d unknown keys, which is the limit; is this a "
                       "DeepSpeed configuration?",
                       STRAY_MAX_KEYS);
    text message = {0};
    text_add(&message, s->prefix);
    excerpt_add(&message, *member->key ? member->key : "\"\"");
    verdict outcome = judge(s, member->key, &message);
    if (outcome == VERDICT_ERROR && s->source->stands_in && !*s->prefix) {
        text_add(&message, " (ignored, as in DeepSpeed)");
        outcome = VERDICT_WARNING;
    }
    if (outcome == VERDICT_ERROR)
        source_error(s->source, member->key_at, "%s", text_view(&message));
    else if (outcome == VERDICT_WARNING)
        source_warn(s->source, member->key_at, "%s", text_view(&message));
    text_clear(&message);
    return outcome == VERDICT_ERROR ? -1 : 0;
}
