/* Every fuzz target takes its seeds, and seeded mutations of them. `make fuzz` searches far longer. */
#include "fuzz.h"
#include "store/sample.h"

static hk_span draw_seed(const hk_strings *seeds, size_t i) {
    hk_bytes view = hk_strings_view(seeds);
    i %= seeds->count;
    return (hk_span){(uint8_t *)view.data + view.offsets[i], (size_t)(view.offsets[i + 1] - view.offsets[i])};
}

static void mutate(hk_buffer *input, const hk_strings *seeds, uint64_t *random) {
    static const char telling[] = "\0\1\2\x10\x7f\x80\xff\r\n\"',;:.-+ 019e*$";
    size_t at = test_random(random) % (input->size + 1), left = input->size - at;
    size_t run = hk_min(left, 1 + test_random(random) % 8);
    hk_span other = draw_seed(seeds, test_random(random));
    take_bytes(&other, test_random(random) % (other.length + 1));
    char byte = telling[test_random(random) % (sizeof telling - 1)];
    switch (test_random(random) % 8) {
    case 0: input->size = at; break;
    case 1: input->size = at, put_bytes(input, other.data, other.length); break;
    case 2: memmove(input->data + at, input->data + at + run, left - run), input->size -= run; break;
    case 3:
        put_bytes(input, "", 1), memmove(input->data + at + 1, input->data + at, left), input->data[at] = byte;
        break;
    case 4: memset(input->data + at, byte, run); break;
    case 5: memset(input->data + at, byte, hk_min(left, 1)); break;
    default:
        if (left) input->data[at] = (char)(input->data[at] ^ 1 << test_random(random) % 8);
    }
}

static void survives(void **state) {
    const fuzz_target *target = *state;
    hk_strings seeds = {0};
    hk_buffer input = {0};
    uint64_t random = 1;
    target->sow(&seeds);
    assert_true(seeds.count > 0);
    for (size_t round = 0; round < seeds.count + target->everyday_rounds; round++) {
        hk_span seed = draw_seed(&seeds, round);
        input.size = 0;
        put_bytes(&input, seed.data, seed.length);
        for (size_t i = round < seeds.count ? 0 : 1 + test_random(&random) % 3; i; i--) mutate(&input, &seeds, &random);
        fuzz_one(target, input.data, input.size);
    }
    hk_buffer_free(&input);
    hk_strings_free(&seeds);
}

int main(void) {
    test_start();
    struct CMUnitTest tests[] = {
#define TARGET(name, rounds) {#name, .test_func = survives},
#include "targets.def"
    };
    for (size_t i = 0; i < HK_COUNT(tests); i++) tests[i].initial_state = (void *)&fuzz_targets[i];
    assert_int_equal(enter_empty_folder(NULL), 0);
    return cmocka_run_group_tests(tests, NULL, remove_folder);
}
