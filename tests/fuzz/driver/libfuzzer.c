/* Runs the target that FUZZ_TARGET names under libFuzzer, in the working directory, after adding its seeds to the
 * folder `corpus` there. With no target it lists them. */
#include "fuzz/fuzz.h"
#include "store/sample.h"

#include <stdio.h>
#include <sys/stat.h>

static const fuzz_target *target;

__attribute__((visibility("default"))) int LLVMFuzzerInitialize(const int *count, char **const *arguments) {
    const char *name = getenv("FUZZ_TARGET");
    for (size_t i = 0; i < fuzz_target_count; i++) {
        if (!name) puts(fuzz_targets[i].name);
        if (name && strcmp(name, fuzz_targets[i].name) == 0) target = &fuzz_targets[i];
    }
    if (!target) exit(name != NULL);
    setenv("CMOCKA_TEST_ABORT", "1", true);
    test_start();
    hk_strings seeds = {0};
    target->sow(&seeds);
    hk_bytes view = hk_strings_view(&seeds);
    mkdir("corpus", 0777);
    for (size_t i = 0; i < seeds.count; i++) {
        char path[40];
        (void)snprintf(path, sizeof path, "corpus/seed-%zu", i);
        write_file(path, (char *)view.data + view.offsets[i], (size_t)(view.offsets[i + 1] - view.offsets[i]));
    }
    hk_strings_free(&seeds);
    return 0;
}

__attribute__((visibility("default"))) int LLVMFuzzerTestOneInput(const uint8_t *input, size_t bytes) {
    fuzz_one(target, input, bytes);
    return 0;
}
