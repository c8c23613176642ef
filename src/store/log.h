/* A log file, which docs/formats.md specifies: checksummed records, appended in groups that are each synced once.
 *
 *   | header | record | record | ... | zeros |        record: | head | payload | zeros up to 8 bytes |
 *
 * A power cut may keep any part of the group being written. So each record says how much of the file had been synced
 * before it: a bad record that a later one vouches for in that way is damage, and any other is a torn tail. */
#ifndef HK_STORE_LOG_H
#define HK_STORE_LOG_H

#include "rows/batch.h"

#define HK_LOG_MAGIC "\x89HKLOG\r\n"
enum { HK_LOG_VERSION = 2 };

/* Every later version keeps magic, version and checksum where they are. */
typedef struct {
    char magic[8];
    uint64_t version;
    uint64_t number;
    uint64_t previous_bytes; /* synced in the log before this one */
    uint64_t salt;           /* A secret, so that no payload can pass for a record. */
    uint64_t checksum;
} hk_log_header;

typedef enum {
    HK_RECORD_SEAL = 1, /* Empty. It only vouches for those before it. */
    HK_RECORD_KEYS,
    HK_RECORD_COMMAND,
    HK_RECORD_NOTES, /* What the commands just before it turned out to do. It is visited before them. */
} hk_record_type;

typedef struct {
    uint64_t payload_bytes, synced_bytes, payload_checksum;
    uint32_t type, checksum;
} hk_record_head;
static_assert(sizeof(hk_log_header) == 48 && sizeof(hk_record_head) == 32, "neither has padding");

uint64_t hk_log_header_checksum(const hk_log_header *header);
uint32_t hk_record_head_checksum(const hk_record_head *head, uint64_t salt, uint64_t offset);

/* One thread at a time. */
typedef struct {
    char *path;
    int fd;
    hk_log_header header;
    uint64_t end, synced; /* of the records */
    uint64_t file_bytes;  /* with the zeros after them */
    uint64_t cut_at;      /* the latest cut, or 0 */
    bool sealed;          /* The last record is a seal, or there is none. */
} hk_log;

/* Makes an empty log atomically. Close accepts what a failed create or open left, and a log of all zeros. */
hk_status hk_log_create(hk_log *log, const char *path, uint64_t number, uint64_t previous_bytes);
/* Reads only the header. Replay the log before appending to it. */
hk_status hk_log_open(hk_log *log, const char *path, uint64_t number);
void hk_log_close(hk_log *log);

/* The payload is the parts end to end. After either of these fails, cut the log back. A failed sync also gives up
 * every record since the last that worked. */
hk_status hk_log_append(hk_log *log, hk_record_type type, const hk_span *parts, size_t count);
hk_status hk_log_sync(hk_log *log);
/* Removes, for good, what follows `end`, which must be where a record begins. If this fails, nothing is known of it. */
hk_status hk_log_cut(hk_log *log, uint64_t end);
/* Appends a seal if one is due and there is room, without syncing it. */
void hk_log_seal(hk_log *log);

typedef struct {
    uint64_t offset, bytes; /* `bytes` is 0 if nothing was dropped. */
    char cause[256];
} hk_torn_tail;

/* The payload is aligned to 8 bytes. */
typedef hk_status hk_record_visitor(void *context, hk_record_type type, hk_span payload);

/* Visits the records in order, up to a torn tail, which it describes and leaves in the file. HK_EFORMAT: damage, or
 * fewer than `promised_bytes` of records. A command that `visit` fails on, except for want of memory or a device,
 * counts as torn if nothing vouches for it, since its writer was about to cut it off. */
hk_status hk_log_replay(hk_log *log, uint64_t promised_bytes, hk_record_visitor *visit, void *context,
                        hk_torn_tail *tail);

#endif
