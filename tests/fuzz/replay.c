/* Runs a fuzz target once on each file named, in builds that have no libFuzzer. */
#include "fuzz.h"

#include "base/file.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        text bytes = {0};
        muster_error err;
        if (file_read(argv[i], SIZE_MAX, &bytes, &err)) {
            fprintf(stderr, "%s: %s\n", argv[i], err.message);
            text_clear(&bytes);
            return 1;
        }
        LLVMFuzzerTestOneInput((const uint8_t *)text_view(&bytes), bytes.n_bytes);
        text_clear(&bytes);
    }
    return argc > 1 ? 0 : 2;
}
