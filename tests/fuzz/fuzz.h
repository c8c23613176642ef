/* A fuzz target gives any bytes to a parser, and asserts what must hold whatever they are. fuzz_test.c runs each on
 * seeded mutations, and driver/libfuzzer.c runs one under libFuzzer. Targets work in an empty folder, with faults.h's
 * ledger watching for leaks and capping memory. */
#ifndef HK_TESTS_FUZZ_FUZZ_H
#define HK_TESTS_FUZZ_FUZZ_H

#include "support/support.h"
#include "wire/wire.h"

/* The input is a copy of exactly its size, aligned as by malloc, which the target may change. */
typedef void fuzz_run(hk_span input);
/* Adds well-formed inputs to start from, and sets up whatever the target keeps. It is called first, once. */
typedef void fuzz_sow(hk_strings *seeds);

#define TARGET(name, rounds) \
    fuzz_run fuzz_##name;    \
    fuzz_sow sow_##name;
#include "targets.def"
#undef TARGET

typedef struct {
    const char *name;
    fuzz_run *run;
    fuzz_sow *sow;
    size_t everyday_rounds;
} fuzz_target;

extern const fuzz_target fuzz_targets[];
extern const size_t fuzz_target_count;

void fuzz_one(const fuzz_target *target, const void *input, size_t bytes);

/* ---- For targets ---- */

/* These take from the front of the input, and give zeros or nothing once it has run out. */
uint8_t take_byte(hk_span *input);
hk_span take_bytes(hk_span *input, size_t count);
/* A part is two bytes of length, then its bytes. */
hk_span take_part(hk_span *input);
/* All that is left, as parts in memory of their own; at most HK_MAX_PARTS. */
size_t take_parts(hk_span *input, hk_span *parts);
void free_parts(hk_span *parts, size_t count);

void put_bytes(hk_buffer *seed, const void *bytes, size_t count);
void put_parts(hk_buffer *seed, const hk_span *parts, size_t count);
/* Adds a seed, and frees the buffer. */
void sow(hk_strings *seeds, hk_buffer seed);
/* Each of the texts, which end with NULL, after each first byte below `ways`; with no such byte if that is 0. */
void sow_texts(hk_strings *seeds, size_t ways, const char *const *texts);

/* Fails unless the status is HK_OK, or among those of the mask and has a message. True for HK_OK. */
#define ANY_OF(status) (1u << (status))
bool succeeded(hk_status status, unsigned allowed);

#endif
