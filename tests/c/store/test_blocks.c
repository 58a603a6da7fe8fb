#include "sample.h"

#include <math.h>

#include "store/blocks.h"

enum {
    N_BLOCKS = 400,
    N_ELEMS = N_BLOCKS * BLOCK_ELEMS - 100,
};

static float map[BLOCK_N_CODES], scales[N_BLOCKS], values[N_ELEMS], again[N_ELEMS];
static uint8_t codes[N_ELEMS];
static const block_array ARRAY = {codes, scales, map};

/* Dense around 0, which it holds; and from just above -1 to 1. */
static void fill_map(void)
{
    for (int i = 0; i < BLOCK_N_CODES; i++)
        map[i] = powf((float)(i - 127) / 128, 3);
}

static uint32_t draw(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 40);
}

TEST(decoded_blocks_come_back_exactly)
{
    fill_map();
    for (int64_t i = 0; i < N_ELEMS; i++)
        codes[i] = (uint8_t)(1 + draw() % 254);
    for (int64_t block = 0; block < N_BLOCKS; block++) {
        scales[block] = block == 3 ? 0 : (float)draw() * 1e-9F;
        codes[block * BLOCK_ELEMS + 9] = block % 2 ? 0 : 255;
    }
    muster_blocks_decode(&ARRAY, 0, 300, values);
    muster_blocks_decode(&ARRAY, 300, N_ELEMS - 300, values + 300);
    assert_true(values[521] == scales[2] && values[265] == map[0] * scales[1]);
    muster_blocks_encode(&ARRAY, N_ELEMS, values);
    muster_blocks_decode(&ARRAY, 0, N_ELEMS, again);
    for (int64_t i = 0; i < N_ELEMS; i++)
        assert_true(again[i] == values[i]);
}

TEST(other_values_get_the_nearest_code)
{
    fill_map();
    for (int64_t i = 0; i < N_ELEMS; i++)
        values[i] = ((float)draw() / (1 << 23) - 1) * (1 + (float)i / 1000);
    muster_blocks_encode(&ARRAY, N_ELEMS, values);
    muster_blocks_decode(&ARRAY, 0, N_ELEMS, again);
    for (int64_t i = 0; i < N_ELEMS; i += 37) {
        float scale = scales[i / BLOCK_ELEMS];
        float error = fabsf(again[i] - values[i]);
        assert_true(error <= 0.013F * scale);
        for (int code = 0; code < BLOCK_N_CODES; code++)
            assert_true(error <= fabsf(map[code] * scale - values[i]) + 1e-6F * scale);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoded_blocks_come_back_exactly),
        cmocka_unit_test(other_values_get_the_nearest_code),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
