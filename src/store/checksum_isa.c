#include "store/format.h"

uint64_t HK_ISA_NAME(hk_block_checksum)(const void *payload, size_t bytes, uint64_t seed) {
    return XXH3_64bits_withSeed(payload, bytes, seed);
}
