/* The keys of a configuration, as rows of tables. A table ends with a row that has no name. */
#ifndef MUSTER_CONFIG_KEY_H
#define MUSTER_CONFIG_KEY_H

#include <stdbool.h>
#include <stddef.h>

/* A row is "on" when a number exceeds its fallback, when a boolean or a choice differs from it,
 * and when any other value is there and not switched off. A section leaves it to its members. */
typedef enum {
    TIER_HONOURED, /* has the effect that it has in DeepSpeed */
    TIER_HINT,     /* cannot change results: checked, then ignored */
    TIER_NOTED,    /* a hint whose user waits for some output: a warning when on */
    TIER_REFUSED,  /* would change results and is not built: an error when on */
} key_tier;

typedef enum {
    KEY_ANY,
    KEY_BOOL,
    KEY_NUMBER,
    KEY_PER_GROUP, /* a number, or a list with one for each parameter group */
    KEY_PAIR,      /* a list of two numbers */
    KEY_CHOICE,
    KEY_STRING,
    KEY_SECTION,
} key_kind;

typedef struct {
    double least, most;
    bool is_whole;
    const char *wanted; /* in words, to follow "use" */
} key_range;

typedef struct {
    const char *word; /* in any case; NULL ends the list */
    int value;
} key_choice;

typedef struct key {
    const char *name;
    key_kind kind;
    key_tier tier;
    const char *alias;
    double fallback;        /* the default; NaN if there is none, or if the reader derives it */
    double second_fallback; /* of a pair */
    const char *derived_as; /* in words, what takes the place of a NaN */
    const key_range *range;
    const key_choice *choices;
    const struct key *keys; /* of a section; NULL if they depend on a type beside it */
    const char *advice;     /* what would work, in place of the usual words */
    bool is_open;           /* a section with further keys, which are not listed */
    bool takes_true;        /* a section that may be just `true` */
    bool is_required;
    bool warns_of_auto; /* falling back from "auto" or null changes results */
} key;

/* A value of optimizer.type or scheduler.type, and the keys of the params beside it. */
typedef struct {
    const char *name;
    const key *keys; /* NULL if the type is refused */
    int kind;        /* an optimizer_kind or a schedule_kind; 0 for a class of torch's */
} key_type;

typedef enum {
    OPTIMIZER_TORCH,
    OPTIMIZER_ADAM,
    OPTIMIZER_ADAMW,
    OPTIMIZER_ADAGRAD,
    OPTIMIZER_LION,
    OPTIMIZER_LAMB,
    OPTIMIZER_SGD,
} optimizer_kind;

enum {
    DEVICE_NONE,
    DEVICE_CPU,
    DEVICE_NVME
};

extern const key ROOT_KEYS[], ZERO_KEYS[];

/* Each ends with a type that has no name, whose keys serve for names that are not listed. */
extern const key_type OPTIMIZER_TYPES[], SCHEDULER_TYPES[];

extern const key_range RANGE_REAL, RANGE_FRACTION, RANGE_COUNT, RANGE_POSITIVE_COUNT, RANGE_BETA;

/* Counts stay below this, where a double holds every whole number. */
#define KEY_MAX_COUNT 1e15

/* The row of that name or alias, or NULL. */
const key *key_find(const key *keys, const char *name);

/* Whether a user wrote the word, in any case and with any spaces around it. */
bool key_word_matches(const char *written, const char *word);

/* Whether the key is someone's remark, such as "_comment" or "//". */
bool key_is_comment(const char *name);

/* The common rows, for the tables alone. */
#define HINT(key_name, key_kind) .name = (key_name), .kind = (key_kind), .tier = TIER_HINT
#define REFUSED(key_name, key_kind) .name = (key_name), .kind = (key_kind), .tier = TIER_REFUSED
#define PASSED(key_name) .name = (key_name), .fallback = NAN, .warns_of_auto = true
#define FLAG(key_name) .name = (key_name), .kind = KEY_BOOL
#define NUMBER(key_name, key_fallback, key_range)                                                  \
    .name = (key_name), .kind = KEY_NUMBER, .fallback = (key_fallback), .range = &(key_range)
#define CHOICE(key_name, key_fallback, key_choices)                                                \
    .name = (key_name), .kind = KEY_CHOICE, .fallback = (key_fallback), .choices = (key_choices)
#define SECTION(key_name, key_table) .name = (key_name), .kind = KEY_SECTION, .keys = (key_table)

#endif
