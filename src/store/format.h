/* The snapshot file, which docs/formats.md specifies.
 *
 *   | header | limits | column names | items | entity names |     The last three are runs of batches.
 *   batch:  | array | array |                                     Keys then rows; names have one array.
 *   array:  | block | or | block of lengths | block of bytes |    Numbers, or strings.
 *   block:  | length | payload | checksum |                       Each checksum seeds the next. */
#ifndef HK_STORE_FORMAT_H
#define HK_STORE_FORMAT_H

#include "base/shape.h"
#include "device/isa.h"
#include <xxhash.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays go to the file as they lie in memory");

#define HK_SNAPSHOT_MAGIC "\x89HOTKEEL"
/* Format 2 adds the ordered index and the block of limits. A table that needs neither is written in format 1, which
 * every release opens. */
enum { HK_SNAPSHOT_FIRST_VERSION = 1, HK_SNAPSHOT_VERSION = 2 };

/* No block is longer, except in a batch of one item. */
enum { HK_BLOCK_BYTES = 2 << 20 };

enum { HK_SNAPSHOT_DENSE = 1, HK_SNAPSHOT_KEY_COLUMNS = 2, HK_SNAPSHOT_COLUMNS = 4, HK_SNAPSHOT_FLAGS = 7 };

/* Every later version keeps magic, version and checksum where they are, so that damage is never taken for age. */
typedef struct {
    char magic[8];
    uint32_t version, flags;
    uint32_t dim;
    uint8_t key, dtype;
    uint8_t index; /* An hk_index_kind. */
    uint8_t kinds; /* Of the key columns, four bits each. */
    uint64_t file_bytes, keys, entities;
    uint64_t last_checksum; /* Ties the header to these blocks. */
    uint64_t checksum;
} hk_snapshot_header;
static_assert(sizeof(hk_snapshot_header) == 64, "the header has no padding");

/* The payload of the first block, from format 2 on. Zero is each option's default. */
typedef struct {
    uint64_t capacity, gpu_bytes, evict;
} hk_snapshot_limits;

static inline uint64_t hk_header_checksum(const hk_snapshot_header *header) {
    return XXH3_64bits(header, offsetof(hk_snapshot_header, checksum));
}

/* The same number from each build, sooner with wide vectors. */
typedef uint64_t hk_checksummer(const void *payload, size_t bytes, uint64_t seed);
HK_ISA_DECLARE(hk_checksummer, hk_block_checksum);

/* The arrays of a section's batches, and the bytes in an item of each. */
enum { HK_MAX_ARRAYS = 2, HK_STRINGS = 0 };
typedef struct {
    size_t arrays, widths[HK_MAX_ARRAYS];
} hk_section;

/* In an array's first block. */
static inline size_t hk_item_bytes(size_t width) { return width == HK_STRINGS ? sizeof(uint32_t) : width; }

#define HK_NAME_SECTION ((hk_section){1, {HK_STRINGS}})

static inline hk_section hk_item_section(const hk_table_options *options) {
    return (hk_section){2, {hk_key_bytes(options), hk_row_bytes(options)}};
}

#endif
