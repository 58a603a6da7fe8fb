#include "check.h"

#include "wire/packet.h"

static text sample(void)
{
    word_list words = {0};
    words_add_all(&words, (char *[]){"a b\n", "", NULL});
    text body = {0};
    packet_put_number(&body, INT64_MIN);
    packet_put_bytes(&body, "a\0\xff", 3);
    packet_put_string(&body, NULL);
    packet_put_words(&body, &words);
    words_clear(&words);
    return body;
}

TEST(what_is_put_is_read_back)
{
    text body = sample();
    packet p = {.next = body.bytes, .n_left = body.n_bytes};
    size_t n_bytes = 0;
    word_list words = {0};
    assert_true(packet_get_number(&p) == INT64_MIN);
    assert_memory_equal(packet_get_bytes(&p, &n_bytes), "a\0\xff", 4);
    assert_int_equal(n_bytes, 3);
    assert_string_equal(packet_get_string(&p), "");
    packet_get_words(&p, &words);
    require(words.count == 2 && !p.is_bad && p.n_left == 0, "%d words\n", words.count);
    assert_string_equal(words.items[0], "a b\n");
    assert_string_equal(words.items[1], "");
    words_clear(&words);
    text_clear(&body);
}

TEST(a_body_cut_anywhere_is_bad)
{
    text body = sample();
    for (size_t n_bytes = 0; n_bytes < body.n_bytes; n_bytes++) {
        packet p = {.next = body.bytes, .n_left = n_bytes};
        word_list words = {0};
        packet_get_number(&p);
        packet_get_string(&p);
        packet_get_string(&p);
        packet_get_words(&p, &words);
        require(p.is_bad, "cut at %zu\n", n_bytes);
        words_clear(&words);
    }
    text_clear(&body);
}

TEST(after_nonsense_every_value_is_the_least)
{
    packet p = {.next = "\x09\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0", .n_left = 16}, same = p;
    assert_int_equal(packet_get_int(&same, 9, 9), 9);
    assert_false(same.is_bad);
    assert_int_equal(packet_get_int(&p, 2, 8), 2);
    assert_int_equal(packet_get_int(&p, 3, 8), 3);
    assert_true(p.is_bad);
}

TEST(a_string_without_its_terminator_is_nonsense)
{
    packet p = {.next = "\x01\0\0\0\0\0\0\0xy", .n_left = 10};
    assert_string_equal(packet_get_string(&p), "");
    assert_true(p.is_bad);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_put_is_read_back),
        cmocka_unit_test(a_body_cut_anywhere_is_bad),
        cmocka_unit_test(after_nonsense_every_value_is_the_least),
        cmocka_unit_test(a_string_without_its_terminator_is_nonsense),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
