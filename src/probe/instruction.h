/* Which extension of the processor a machine instruction belongs to. Any bytes are safe. */
#ifndef MUSTER_PROBE_INSTRUCTION_H
#define MUSTER_PROBE_INSTRUCTION_H

#include <stddef.h>
#include <stdint.h>

typedef struct instruction_set {
    const char *name;                     /* with its article: "an AVX-512" */
    const char *flag;                     /* as in /proc/cpuinfo */
    const struct instruction_set *family; /* the set that this one extends, or NULL */
} instruction_set;

/* Illegal on purpose, on every processor: what __builtin_trap() compiles to. It has no flag. */
extern const instruction_set INSTRUCTION_TRAP;

/* Both return NULL for an instruction of the base set, of an extension not known here, or cut
 * short. They read only as far as the opcode, so bytes that are no instruction may get an answer.
 */
const instruction_set *instruction_classify_x86(const uint8_t *bytes, size_t n_bytes);
const instruction_set *instruction_classify_aarch64(const uint8_t *bytes, size_t n_bytes);

#endif
