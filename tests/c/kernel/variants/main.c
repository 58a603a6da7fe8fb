/* check_variant ISA [SEED]: holds the kernels in use against the specification.
 *
 * Exits with 77 if they are not ISA's. Otherwise its last line is a digest of every result. */
#include <inttypes.h>
#include <string.h>

#include "trial.h"

int main(int argc, char **argv)
{
    expect(argc == 2 || argc == 3, "usage: check_variant ISA [SEED]");
    muster_error err;
    const char *isa = muster_isa_get(&err);
    expect(isa, "%s", err.message);
    if (strcmp(isa, argv[1]) != 0) {
        fprintf(stderr, "the kernels in use are %s, not %s\n", isa, argv[1]);
        return 77;
    }
    uint64_t seed = argc == 3 ? strtoull(argv[2], NULL, 10) : 1;
    fprintf(stderr, "%s, seed %" PRIu64 "\n", isa, seed);
    trial_seed(seed);
    check_casts();
    check_norms();
    check_updates();
    printf("%016" PRIx64 "\n", trial_digest());
    return 0;
}
