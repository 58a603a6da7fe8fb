/* Loading configurations from text. Most give members only, after a line with a batch size. */
#ifndef MUSTER_TESTS_CONFIG_LOAD_H
#define MUSTER_TESTS_CONFIG_LOAD_H

#include "check.h"

#include "base/text.h"
#include "config/config.h"

static inline muster_config *load_whole(const char *input, int64_t n_ranks)
{
    muster_config *config = NULL;
    muster_error err;
    require(muster_config_load(CONFIG_FROM_ARGUMENT, input, n_ranks, &config, &err) == 0, "%s\n",
            err.message);
    return config;
}

static inline void expect_whole_refused(const char *input, int64_t n_ranks, const char *message)
{
    muster_config *config = NULL;
    muster_error err;
    require(muster_config_load(CONFIG_FROM_ARGUMENT, input, n_ranks, &config, &err) == -1,
            "accepted: %.200s\n", input);
    assert_null(config);
    assert_contains(err.message, message);
}

static inline text with_batch(const char *members)
{
    text whole = {0};
    text_format(&whole, "train_batch_size: 8\n%s\n", members);
    return whole;
}

static inline muster_config *load(const char *members)
{
    text whole = with_batch(members);
    muster_config *config = load_whole(text_view(&whole), 2);
    text_clear(&whole);
    return config;
}

static inline void expect_refused(const char *members, const char *message)
{
    text whole = with_batch(members);
    expect_whole_refused(text_view(&whole), 2, message);
    text_clear(&whole);
}

static inline void expect_warning(const char *members, const char *warning)
{
    muster_config *config = load(members);
    assert_contains(config->warnings, warning);
    muster_config_free(config);
}

static inline void expect_silence(const char *members)
{
    muster_config *config = load(members);
    assert_string_equal(config->warnings, "");
    muster_config_free(config);
}

#endif
