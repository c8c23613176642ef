#include "fuzz.h"

#include "faults/faults.h"

const fuzz_target fuzz_targets[] = {
#define TARGET(name, rounds) {#name, fuzz_##name, sow_##name, rounds},
#include "targets.def"
};
const size_t fuzz_target_count = HK_COUNT(fuzz_targets);

static hk_span copy_of(const void *bytes, size_t count) {
    hk_span copy = {NULL, count};
    assert_ok(hk_malloc(count, 1, &copy.data));
    if (count) memcpy(copy.data, bytes, count);
    return copy;
}

void fuzz_one(const fuzz_target *target, const void *input, size_t bytes) {
    enum { MOST_BYTES = 128 << 20 };
    hk_span copy = copy_of(input, bytes);
    ledger_open(MOST_BYTES);
    target->run(copy);
    if (test_queue.device != HK_CPU && !ledger_is_empty()) { /* A GPU sets things up for good; a leak comes again. */
        memcpy(copy.data, input, bytes);
        ledger_open(MOST_BYTES);
        target->run(copy);
    }
    ledger_close();
    free(copy.data);
}

hk_span take_bytes(hk_span *input, size_t count) {
    hk_span front = {input->data, hk_min(count, input->length)};
    *input = (hk_span){input->data + front.length, input->length - front.length};
    return front;
}

uint8_t take_byte(hk_span *input) { return input->length ? *take_bytes(input, 1).data : 0; }

hk_span take_part(hk_span *input) {
    size_t low = take_byte(input);
    return take_bytes(input, low | (size_t)take_byte(input) << 8);
}

size_t take_parts(hk_span *input, hk_span *parts) {
    size_t count = 0;
    for (; input->length && count < HK_MAX_PARTS; count++) {
        hk_span part = take_part(input);
        parts[count] = copy_of(part.data, part.length);
    }
    return count;
}

void free_parts(hk_span *parts, size_t count) {
    for (size_t i = 0; i < count; i++) free(parts[i].data);
}

void put_bytes(hk_buffer *seed, const void *bytes, size_t count) { assert_ok(hk_buffer_append(seed, bytes, count)); }

void put_parts(hk_buffer *seed, const hk_span *parts, size_t count) {
    for (size_t i = 0; i < count; i++) {
        assert_in_range(parts[i].length, 0, UINT16_MAX);
        put_bytes(seed, &(uint16_t){(uint16_t)parts[i].length}, sizeof(uint16_t));
        put_bytes(seed, parts[i].data, parts[i].length);
    }
}

void sow(hk_strings *seeds, hk_buffer seed) {
    assert_ok(hk_strings_add(seeds, seed.data, seed.size));
    hk_buffer_free(&seed);
}

void sow_texts(hk_strings *seeds, size_t ways, const char *const *texts) {
    for (; *texts; texts++)
        for (size_t way = 0; way < hk_max(ways, 1); way++) {
            hk_buffer seed = {0};
            put_bytes(&seed, &(uint8_t){(uint8_t)way}, ways != 0);
            put_bytes(&seed, *texts, strlen(*texts));
            sow(seeds, seed);
        }
}

bool succeeded(hk_status status, unsigned allowed) {
    if (status != HK_OK && !(allowed & ANY_OF(status) && *hk_last_error()))
        fail_msg("the status is %d: %s", status, hk_last_error());
    return status == HK_OK;
}
