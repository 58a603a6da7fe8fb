#include "check.h"

#include "base/array.h"
#include "base/base64.h"
#include "base/encoding.h"
#include "base/utf8.h"

#define BYTES(literal) (literal), sizeof(literal) - 1

TEST(every_character_survives_utf8)
{
    for (uint32_t code = 0; code <= 0x10FFFF; code++) {
        char bytes[4];
        uint32_t again = 0;
        size_t width = utf8_encode(code, bytes);
        bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
        require(width == 1U + (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF), "%x\n", code);
        require(utf8_decode(bytes, width, &again) == (is_surrogate ? 0 : width), "%x\n", code);
        require(is_surrogate || again == code, "%x\n", code);
    }
}

TEST(broken_utf8_is_refused)
{
    static const char *const BROKEN[] = {
        "\x80", "\xc0\xaf", "\xe0\x9f\xbf", "\xe2\x82", "\xe2(\xac", "\xf4\x90\x80\x80", "\xff"};
    uint32_t code = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(BROKEN); i++)
        assert_int_equal(utf8_decode(BROKEN[i], strlen(BROKEN[i]), &code), 0);
}

static void expect_text(const char *bytes, size_t n_bytes, const char *wanted)
{
    text out = {0};
    encoding_normalise(bytes, n_bytes, &out);
    assert_string_equal(text_view(&out), wanted);
    text_clear(&out);
}

TEST(every_encoding_gives_the_same_text)
{
    static const char WANTED[] = "{\xc3\xa9\xf0\x9f\x9a\x80\n";
    expect_text(BYTES("\xef\xbb\xbf{\xc3\xa9\xf0\x9f\x9a\x80\r\n"), WANTED);
    expect_text(BYTES("{\xe9\xf0\x9f\x9a\x80\r"), WANTED);
    expect_text(BYTES("\xff\xfe{\0\xe9\0\x3d\xd8\x80\xde\r\0\n\0"), WANTED);
    expect_text(BYTES("\xfe\xff\0{\0\xe9\xd8\x3d\xde\x80\0\n"), WANTED);
    expect_text(BYTES("{\0\xe9\0\x3d\xd8\x80\xde\n\0"), WANTED);
    expect_text(BYTES("\0{\0\xe9\xd8\x3d\xde\x80\0\n"), WANTED);
    expect_text(BYTES("\xff\xfe\0\0{\0\0\0\xe9\0\0\0\x80\xf6\x01\0\n\0\0\0"), WANTED);
    expect_text(BYTES("\0\0\0{\0\0\0\xe9\0\x01\xf6\x80\0\0\0\n"), WANTED);
}

TEST(what_does_not_fit_is_replaced)
{
    expect_text(BYTES(""), "");
    expect_text(BYTES("\x93x\x94"), "\xe2\x80\x9cx\xe2\x80\x9d");
    expect_text(BYTES("\xff\xfe\x3d\xd8x\0y"), "\xef\xbf\xbdx\xef\xbf\xbd");
    expect_text(BYTES("\r\r\n\n"), "\n\n\n");
}

static void expect_decoded(const char *encoded, const char *wanted)
{
    text out = {0};
    assert_int_equal(base64_decode(encoded, &out), wanted != NULL);
    if (wanted)
        assert_string_equal(text_view(&out), wanted);
    text_clear(&out);
}

TEST(base64_takes_both_alphabets)
{
    expect_decoded("", "");
    expect_decoded("bQ==", "m");
    expect_decoded("bXU", "mu");
    expect_decoded("bXVz\ndGVy\n", "muster");
    expect_decoded("+/+/", "\xfb\xff\xbf");
    expect_decoded("-_-_", "\xfb\xff\xbf");
    expect_decoded("ds.json", NULL);
    expect_decoded("lr=3", NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_character_survives_utf8),
        cmocka_unit_test(broken_utf8_is_refused),
        cmocka_unit_test(every_encoding_gives_the_same_text),
        cmocka_unit_test(what_does_not_fit_is_replaced),
        cmocka_unit_test(base64_takes_both_alphabets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
