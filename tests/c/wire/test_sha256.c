/* The vectors are those of FIPS 180-2 and RFC 4231. */
#include "check.h"

#include <stdio.h>

#include "wire/sha256.h"

static const char *hex(const uint8_t digest[SHA256_BYTES])
{
    static char digits[2 * SHA256_BYTES + 1];
    for (size_t i = 0; i < SHA256_BYTES; i++)
        snprintf(digits + 2 * i, 3, "%02x", digest[i]);
    return digits;
}

static const char *hash(const char *message)
{
    uint8_t digest[SHA256_BYTES];
    sha256(message, strlen(message), digest);
    return hex(digest);
}

static const char *sign(const char *key, const char *message)
{
    uint8_t digest[SHA256_BYTES];
    sha256_hmac(key, strlen(key), message, strlen(message), digest);
    return hex(digest);
}

static const char *repeat(int byte, size_t n_times)
{
    static char string[1000001];
    memset(string, byte, n_times);
    string[n_times] = '\0';
    return string;
}

TEST(hashes_match_the_standard)
{
    assert_string_equal(hash("abc"),
                        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_string_equal(hash("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
                        "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
    assert_string_equal(hash(repeat('a', 1000000)),
                        "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST(every_length_of_padding_agrees_with_sha256sum)
{
    FILE *oracle =
        popen("s=; while [ ${#s} -le 130 ]; do printf %s \"$s\" | sha256sum; s=x$s; done", "r");
    require(oracle, "no shell\n");
    size_t n_bytes = 0;
    for (char line[128]; fgets(line, sizeof line, oracle); n_bytes++)
        assert_contains(line, hash(repeat('x', n_bytes)));
    assert_int_equal(pclose(oracle), 0);
    assert_int_equal(n_bytes, 131);
}

TEST(signatures_match_the_standard)
{
    assert_string_equal(sign(repeat(0x0b, 20), "Hi There"),
                        "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7");
    assert_string_equal(sign("Jefe", "what do ya want for nothing?"),
                        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    assert_string_equal(
        sign(repeat(0xaa, 131), "Test Using Larger Than Block-Size Key - Hash Key First"),
        "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54");
}

/* A job's secret has this length. The value is from Python's hmac module. */
TEST(a_key_of_exactly_one_block_is_not_hashed)
{
    assert_string_equal(sign(repeat('k', 64), "abc"),
                        "ae0c0e4a2340cf50185eb46aaa8723f4769153661612e212fb0d1fa3170c6202");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hashes_match_the_standard),
        cmocka_unit_test(every_length_of_padding_agrees_with_sha256sum),
        cmocka_unit_test(signatures_match_the_standard),
        cmocka_unit_test(a_key_of_exactly_one_block_is_not_hashed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
