#include "probe/instruction.h"

#include <stdbool.h>
#include <string.h>

#include "base/array.h"

#define SET(id, name, flag, family) static const instruction_set id = {name, flag, family}

const instruction_set INSTRUCTION_TRAP = {"a trap", "", NULL};

SET(SSSE3, "an SSSE3", "ssse3", NULL);
SET(SSE4_1, "an SSE4.1", "sse4_1", NULL);
SET(SSE4_2, "an SSE4.2", "sse4_2", NULL);
SET(SSE4A, "an SSE4a", "sse4a", NULL);
SET(POPCNT, "a POPCNT", "popcnt", NULL);
SET(MOVBE, "a MOVBE", "movbe", NULL);
SET(ADX, "an ADX", "adx", NULL);
SET(AES, "an AES-NI", "aes", NULL);
SET(CLMUL, "a PCLMULQDQ", "pclmulqdq", NULL);
SET(SHA, "a SHA", "sha_ni", NULL);
SET(GFNI, "a GFNI", "gfni", NULL);
SET(BMI1, "a BMI1", "bmi1", NULL);
SET(BMI2, "a BMI2", "bmi2", NULL);
SET(TBM, "a TBM", "tbm", NULL);
SET(XOP, "an XOP", "xop", NULL);
SET(FMA4, "an FMA4", "fma4", NULL);
SET(APX, "an APX", "apx", NULL);
SET(AVX, "an AVX", "avx", NULL);
SET(AVX2, "an AVX2", "avx2", NULL);
SET(FMA, "an FMA", "fma", NULL);
SET(F16C, "an F16C", "f16c", NULL);
SET(VAES, "a VAES", "vaes", NULL);
SET(VCLMUL, "a VPCLMULQDQ", "vpclmulqdq", NULL);
SET(AVX_VNNI, "an AVX-VNNI", "avx_vnni", NULL);
SET(AVX512, "an AVX-512", "avx512f", NULL);
SET(AVX512_BF16, "an AVX-512 BF16", "avx512_bf16", &AVX512);
SET(AVX512_FP16, "an AVX-512 FP16", "avx512_fp16", &AVX512);
SET(AVX512_VNNI, "an AVX-512 VNNI", "avx512_vnni", &AVX512);
SET(AVX512_IFMA, "an AVX-512 IFMA", "avx512ifma", &AVX512);
SET(AVX512_VBMI, "an AVX-512 VBMI", "avx512vbmi", &AVX512);
SET(AVX512_VBMI2, "an AVX-512 VBMI2", "avx512_vbmi2", &AVX512);
SET(AVX512_BITALG, "an AVX-512 BITALG", "avx512_bitalg", &AVX512);
SET(AVX512_POPCNT, "an AVX-512 VPOPCNTDQ", "avx512_vpopcntdq", &AVX512);
SET(AVX512_GFNI, "a GFNI", "gfni", &AVX512);
SET(AVX512_VAES, "a VAES", "vaes", &AVX512);
SET(AVX512_VCLMUL, "a VPCLMULQDQ", "vpclmulqdq", &AVX512);
SET(AMX, "an AMX", "amx_tile", NULL);
SET(SVE, "an SVE", "sve", NULL);
SET(SME, "an SME", "sme", NULL);
SET(LSE, "an LSE atomic", "atomics", NULL);

typedef enum {
    LEGACY,
    VEX,
    EVEX,
    AMD_XOP,
} scheme;

/* What an instruction has, and what a rule needs. The prefixes are in the order of VEX's field. */
enum {
    P_NONE = 1 << 0,
    P_66 = 1 << 1,
    P_F3 = 1 << 2,
    P_F2 = 1 << 3,
    P_ANY = P_NONE | P_66 | P_F3 | P_F2,
    WIDE = 1 << 4,          /* VEX.L: 256 bits */
    W_CLEAR = 1 << 5,       /* the smaller of two element sizes */
    FROM_REGISTER = 1 << 6, /* ModRM names no memory */
};

typedef struct {
    scheme scheme;
    int map; /* 1 for 0F, 2 for 0F 38, 3 for 0F 3A, and so on */
    uint8_t opcode;
    int traits;
} encoding;

typedef struct {
    scheme scheme;
    int map;
    int traits;          /* one of these prefixes, and all the rest */
    const char *opcodes; /* in hex: single ones and ranges */
    const instruction_set *set;
} rule;

/* From the opcode maps of Intel's and AMD's manuals. The first that fits decides. */
static const rule RULES[] = {
    {LEGACY, 1, P_ANY, "0B B9 FF", &INSTRUCTION_TRAP},
    {LEGACY, 1, P_66 | P_F2, "78 79", &SSE4A},
    {LEGACY, 1, P_F3 | P_F2, "2B", &SSE4A},
    {LEGACY, 1, P_F3, "B8", &POPCNT},
    {LEGACY, 2, P_ANY, "00-0B 1C-1E", &SSSE3},
    {LEGACY, 2, P_66, "10-17 20-35 38-41", &SSE4_1},
    {LEGACY, 2, P_66, "37", &SSE4_2},
    {LEGACY, 2, P_F2, "F0 F1", &SSE4_2},
    {LEGACY, 2, P_NONE | P_66, "F0 F1", &MOVBE},
    {LEGACY, 2, P_NONE, "C8-CD", &SHA},
    {LEGACY, 2, P_66, "CF", &GFNI},
    {LEGACY, 2, P_66, "DB-DF", &AES},
    {LEGACY, 2, P_66 | P_F3, "F6", &ADX},
    {LEGACY, 3, P_ANY, "0F", &SSSE3},
    {LEGACY, 3, P_66, "08-42", &SSE4_1},
    {LEGACY, 3, P_66, "44", &CLMUL},
    {LEGACY, 3, P_66, "60-63", &SSE4_2},
    {LEGACY, 3, P_NONE, "CC", &SHA},
    {LEGACY, 3, P_66, "CE CF", &GFNI},
    {LEGACY, 3, P_66, "DF", &AES},

    {VEX, 1, P_ANY, "41-4B 90-99", &AVX512}, /* on mask registers */
    {VEX, 1, P_ANY | WIDE, "60-6D 70-76 D1-E5 E8-EF F1-FE", &AVX2},
    {VEX, 1, P_ANY, "00-FF", &AVX},
    {VEX, 2, P_ANY, "48-4B 5C-5F 6C", &AMX},
    {VEX, 2, P_66, "13", &F16C},
    {VEX, 2, P_66, "96-9F A6-AF B6-BF", &FMA},
    {VEX, 2, P_66, "50-53", &AVX_VNNI},
    {VEX, 2, P_66, "CF", &GFNI},
    {VEX, 2, P_66 | WIDE, "DC-DF", &VAES},
    {VEX, 2, P_NONE, "F2 F3 F7", &BMI1},
    {VEX, 2, P_ANY, "F5-F7", &BMI2},
    {VEX, 2, P_66, "16 36 45-47 58-5A 78 79 8C 8E 90-93", &AVX2},
    {VEX, 2, P_66 | FROM_REGISTER, "18 19", &AVX2},
    {VEX, 2, P_66 | WIDE, "00-0B 1C-2B 30-40", &AVX2},
    {VEX, 2, P_66, "00-41 DB-DF", &AVX},
    {VEX, 3, P_66, "00-02 38 39 46", &AVX2},
    {VEX, 3, P_66 | WIDE, "0E 0F 42 4C", &AVX2},
    {VEX, 3, P_66, "1D", &F16C},
    {VEX, 3, P_66, "30-33", &AVX512},
    {VEX, 3, P_66 | WIDE, "44", &VCLMUL},
    {VEX, 3, P_66, "48 49", &XOP},
    {VEX, 3, P_66, "5C-5F 68-6F 78-7F", &FMA4},
    {VEX, 3, P_66, "CE CF", &GFNI},
    {VEX, 3, P_F2, "F0", &BMI2},
    {VEX, 3, P_66, "04-63 DF", &AVX},

    {EVEX, 1, P_ANY, "00-FF", &AVX512},
    {EVEX, 2, P_66, "50-53", &AVX512_VNNI},
    {EVEX, 2, P_F3, "52", &AVX512_BF16},
    {EVEX, 2, P_F3 | P_F2, "72", &AVX512_BF16},
    {EVEX, 2, P_66, "B4 B5", &AVX512_IFMA},
    {EVEX, 2, P_66, "83", &AVX512_VBMI},
    {EVEX, 2, P_66 | W_CLEAR, "75 7D 8D", &AVX512_VBMI},
    {EVEX, 2, P_66, "62 63 70-73", &AVX512_VBMI2},
    {EVEX, 2, P_66, "54 8F", &AVX512_BITALG},
    {EVEX, 2, P_66, "55", &AVX512_POPCNT},
    {EVEX, 2, P_66, "CF", &AVX512_GFNI},
    {EVEX, 2, P_66, "DC-DF", &AVX512_VAES},
    {EVEX, 2, P_ANY, "00-FF", &AVX512},
    {EVEX, 3, P_NONE | P_F3, "08 0A 26 27 56 57 66 67 C2", &AVX512_FP16},
    {EVEX, 3, P_66, "44", &AVX512_VCLMUL},
    {EVEX, 3, P_66, "70-73", &AVX512_VBMI2},
    {EVEX, 3, P_66, "CE CF", &AVX512_GFNI},
    {EVEX, 3, P_ANY, "00-FF", &AVX512},
    {EVEX, 4, P_ANY, "00-FF", &APX},
    {EVEX, 5, P_ANY, "00-FF", &AVX512_FP16},
    {EVEX, 6, P_ANY, "00-FF", &AVX512_FP16},

    {AMD_XOP, 8, P_NONE, "00-FF", &XOP},
    {AMD_XOP, 9, P_NONE, "01 02", &TBM},
    {AMD_XOP, 9, P_NONE, "80-FF", &XOP},
    {AMD_XOP, 10, P_NONE, "10", &TBM},
};

static bool lists(const char *opcodes, uint8_t opcode)
{
    for (char *end = NULL; *opcodes; opcodes = end) {
        long first = strtol(opcodes, &end, 16);
        long last = *end == '-' ? strtol(end + 1, &end, 16) : first;
        if (first <= opcode && opcode <= last)
            return true;
    }
    return false;
}

static bool fits(const rule *r, const encoding *e)
{
    return r->scheme == e->scheme && r->map == e->map && (r->traits & e->traits & P_ANY) &&
           !(r->traits & ~P_ANY & ~e->traits) && lists(r->opcodes, e->opcode);
}

/* VEX, XOP and EVEX share a byte "W vvvv L pp". `at` is the opcode. */
static encoding decode_vector(scheme kind, int map, uint8_t fields, const uint8_t *at)
{
    int traits = P_NONE << (fields & 3) | (fields & 0x04 ? WIDE : 0) |
                 (fields & 0x80 ? 0 : W_CLEAR) | (at[1] >= 0xC0 ? FROM_REGISTER : 0);
    return (encoding){kind, map, at[0], traits};
}

/* Returns how many bytes it takes to reach the opcode's end. */
static size_t decode(const uint8_t *at, int prefix, encoding *out)
{
    if (at[0] == 0xC5) {
        *out = decode_vector(VEX, 1, at[1] & 0x7F, at + 2);
        return 3;
    }
    if (at[0] == 0xC4 || at[0] == 0x8F) {
        *out = decode_vector(at[0] == 0xC4 ? VEX : AMD_XOP, at[1] & 0x1F, at[2], at + 3);
        return 4;
    }
    if (at[0] == 0x62) {
        *out = decode_vector(EVEX, at[1] & 0x07, at[2], at + 4);
        return 5;
    }
    if (at[0] == 0x0F && (at[1] == 0x38 || at[1] == 0x3A)) {
        *out = (encoding){LEGACY, at[1] == 0x38 ? 2 : 3, at[2], prefix};
        return 3;
    }
    *out = (encoding){LEGACY, at[0] == 0x0F, at[1], prefix};
    return 2;
}

const instruction_set *instruction_classify_x86(const uint8_t *bytes, size_t n_bytes)
{
    int prefix = P_NONE;
    for (; n_bytes > 0 && lists("26 2E 36 3E 40-4F 64-67 F0 F2 F3", *bytes); bytes++, n_bytes--) {
        if (*bytes == 0xF2 || *bytes == 0xF3)
            prefix = *bytes == 0xF2 ? P_F2 : P_F3;
        else if (*bytes == 0x66 && prefix == P_NONE)
            prefix = P_66;
    }
    if (n_bytes == 0)
        return NULL;
    if (*bytes == 0xD5) /* REX2 */
        return &APX;
    uint8_t padded[8] = {0};
    memcpy(padded, bytes, n_bytes < sizeof padded ? n_bytes : sizeof padded);
    encoding e;
    if (decode(padded, prefix, &e) > n_bytes)
        return NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(RULES); i++) {
        if (fits(&RULES[i], &e))
            return RULES[i].set;
    }
    return NULL;
}

const instruction_set *instruction_classify_aarch64(const uint8_t *bytes, size_t n_bytes)
{
    static const struct {
        uint32_t mask, value;
        const instruction_set *set;
    } GROUPS[] = {
        {0xFFFF0000, 0x00000000, &INSTRUCTION_TRAP},
        {0x1E000000, 0x04000000, &SVE},
        {0x9E000000, 0x80000000, &SME},
        {0x3F208C00, 0x38200000, &LSE}, /* ldadd and its kin */
        {0x3FA07C00, 0x08A07C00, &LSE}, /* cas */
    };
    if (n_bytes < 4)
        return NULL;
    uint32_t word = 0;
    for (int i = 3; i >= 0; i--)
        word = word << 8 | bytes[i];
    for (size_t i = 0; i < ARRAY_LENGTH(GROUPS); i++) {
        if ((word & GROUPS[i].mask) == GROUPS[i].value)
            return GROUPS[i].set;
    }
    return NULL;
}
