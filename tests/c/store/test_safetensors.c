#include "sample.h"

#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/array.h"
#include "store/safetensors.h"

static void put_header(const char *json, int n_data_bytes)
{
    uint64_t length = strlen(json);
    FILE *file = fopen("f", "w");
    assert_non_null(file);
    fwrite(&length, 8, 1, file);
    fprintf(file, "%s%*s", json, n_data_bytes, "");
    assert_int_equal(fclose(file), 0);
}

#define ENTRY(name, type, shape, offsets)                                                          \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

TEST(entries_come_in_the_order_of_their_bytes)
{
    put_header("{" ENTRY("a", "F4", "2,3", "6,9") ",\"__metadata__\":{\"x\":\"y\"}," ENTRY(
                   "b", "BF16", "3", "0,6") "," ENTRY("c", "I64", "0,7", "6,6") "}  ",
               9);
    safetensors_header h;
    SUCCEEDS(safetensors_read_header("f", &h, &last_error));
    assert_int_equal(h.n_entries, 3);
    assert_string_equal(h.entries[0].name, "b");
    assert_string_equal(h.entries[1].name, "c");
    assert_string_equal(h.entries[2].type->name, "F4");
    assert_int_equal(h.entries[2].n_elems, 6);
    assert_int_equal(h.entries[2].offset, 6);
    assert_int_equal(h.data_bytes, 9);
    safetensors_clear(&h);
}

TEST(a_wrong_header_is_refused_with_its_fault)
{
    static const struct {
        const char *json;
        int n_data_bytes;
        const char *fault;
    } CASES[] = {
        {"{" ENTRY("a", "F32", "2", "0,8") "}", 7, "is cut short"},
        {"{" ENTRY("a", "F32", "2", "0,8") "}", 9, "is too long"},
        {"{" ENTRY("a", "F32", "3", "0,8") "}", 8, "do not fit its shape"},
        {"{" ENTRY("a", "F31", "2", "0,8") "}", 8, "no dtype"},
        {"{" ENTRY("a", "U8", "-1,-1", "0,1") "}", 1, "no shape"},
        {"{" ENTRY("a", "U8", "4294967296,4294967296", "0,0") "}", 0, "no shape"},
        {"{" ENTRY("a", "U8", "1", "1,0") "}", 1, "no valid data_offsets"},
        {"{" ENTRY("a", "U8", "1", "1,2") "}", 2, "\"a\" starts at byte 1"},
        {"{" ENTRY("a", "U8", "2", "0,2") "," ENTRY("b", "U8", "2", "1,3") "}", 3, "\"b\" starts"},
        {"{" ENTRY("a", "U8", "1", "0,1") "," ENTRY("a", "U8", "1", "1,2") "}", 2, "already given"},
        {"{\"\\u001b\":1}", 0, "\"\\x1b\" has no dtype"},
        {"{\"\xff\":1}", 0, "holds no JSON"},
        {"[]", 0, "holds no JSON"},
        {"", 0, "holds no JSON"},
    };
    safetensors_header h;
    for (size_t i = 0; i < ARRAY_LENGTH(CASES); i++) {
        put_header(CASES[i].json, CASES[i].n_data_bytes);
        FAILS(safetensors_read_header("f", &h, &last_error), CASES[i].fault);
    }
}

TEST(other_files_are_told_apart)
{
    safetensors_header h;
    put_file("f", "version https://git-lfs.github.com/spec/v1\n");
    FAILS(safetensors_read_header("f", &h, &last_error), "Git LFS pointer");
    put_file("f", "<!DOCTYPE html>");
    FAILS(safetensors_read_header("f", &h, &last_error), "is not a safetensors file");
    put_file("f", "");
    FAILS(safetensors_read_header("f", &h, &last_error), "it has 0 bytes");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    FAILS(safetensors_read_header("pipe", &h, &last_error), "not a regular file");
}

TEST(the_test_of_finiteness_agrees_with_the_c_library)
{
    const dtype *type = dtype_find("BF16");
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        /* At every place in a word and in the tail, among the largest finite values. */
        uint16_t elems[11];
        for (size_t i = 0; i < ARRAY_LENGTH(elems); i++)
            elems[i] = i == bits % 11 ? (uint16_t)bits : 0xFF7F;
        float value;
        memcpy(&value, &(uint32_t){bits << 16}, sizeof value);
        assert_int_equal(dtype_exceeds(type, elems, 11, type->max_finite), !isfinite(value));
        assert_int_equal(dtype_exceeds(type, elems, 11, type->max_number), isnan(value) != 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(entries_come_in_the_order_of_their_bytes),
        SCRATCH_TEST(a_wrong_header_is_refused_with_its_fault),
        SCRATCH_TEST(other_files_are_told_apart),
        cmocka_unit_test(the_test_of_finiteness_agrees_with_the_c_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
