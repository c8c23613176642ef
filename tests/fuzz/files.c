/* Snapshots, and a server's manifest and log. Checksums are made right first, or nothing would get past them. */
#include "fuzz.h"
#include "server/hosted.h"
#include "store/sample.h"

#include "hotkeel/client.h"
#include "store/format.h"
#include "store/log.h"
#include "table/table.h"
#include <sys/stat.h>

static size_t count_keys(hk_table *table) {
    size_t n = 0;
    assert_ok(hk_table_items(table, NULL, NULL, &n, HK_HOST));
    return n;
}

/* What loads can be saved and loaded again. */
void fuzz_snapshot(hk_span input) {
    hk_table *table, *again;
    if (input.length >= sizeof(hk_snapshot_header)) reseal(&(hk_buffer){(char *)input.data, .size = input.length});
    write_file("in.hk", input.data, input.length);
    if (!succeeded(hk_table_load("in.hk", NULL, &table), ANY_OF(HK_EFORMAT))) return;
    if (hk_table_describe(table)->index == HK_INDEX_ORDERED) assert_ok(hk_table_check(table));
    assert_ok(hk_table_save(table, "out.hk"));
    assert_ok(hk_table_load("out.hk", NULL, &again));
    assert_ok(hk_wire_match_options(hk_table_describe(table), hk_table_describe(again)));
    assert_int_equal(count_keys(table), count_keys(again));
    hk_table_close(table);
    hk_table_close(again);
}

void sow_snapshot(hk_strings *seeds) {
    static const hk_key_column names[] = {{"origin", HK_COLUMN_TEXT}, {"hour", HK_COLUMN_TIME}};
    static const char *const columns[] = {"temp", "wind"};
    static const sample samples[] = {
        {{.key = HK_KEY_FLOAT64, .dtype = HK_FLOAT16, .dense = true}, .keys = 7},
        {{.key = HK_KEY_BYTES, .dtype = HK_BYTES, .columns = columns, .key_columns = names}, .keys = 4},
        {{.key = HK_KEY_PAIR, .dtype = HK_FLOAT32, .dim = 2, .columns = columns, .key_columns = names}, .keys = 3},
        {{.dtype = HK_FLOAT32, .dim = 3, .capacity = 100, .evict = HK_EVICT_LFU, .gpu_bytes = 4096}, .keys = 3},
        {{.key = HK_KEY_PAIR, .dtype = HK_BYTES, .key_columns = names, .index = HK_INDEX_ORDERED}, .keys = 4},
        {{.key = HK_KEY_FLOAT64, .dtype = HK_UINT8, .index = HK_INDEX_ORDERED}, .keys = 70},
    };
    for (size_t i = 0; i < HK_COUNT(samples); i++) {
        hk_table *table = sample_make(&samples[i], NULL);
        assert_ok(hk_table_save(table, "out.hk"));
        hk_table_close(table);
        sow(seeds, read_file("out.hk"));
    }
}

/* ---- A directory: the input is a part for the manifest, then the log that follows two snapshots ---- */

#define MANIFEST HOSTED_DIR "/manifest"
#define LOG HOSTED_DIR "/0000000002.hklog"
static const char *const snapshot_paths[] = {HOSTED_DIR "/0000000001.hk", HOSTED_DIR "/0000000002.hk"};
static hk_buffer snapshots[HK_COUNT(snapshot_paths)];

/* A record whose checksum is 0 is left damaged. */
static void reseal_log(hk_span log) {
    hk_log_header header;
    hk_record_head head;
    if (log.length < sizeof header) return;
    memcpy(&header, log.data, sizeof header);
    header.checksum = hk_log_header_checksum(&header);
    memcpy(log.data, &header, sizeof header);
    for (size_t at = sizeof header; at + sizeof head <= log.length;
         at += sizeof head + hk_round_up(head.payload_bytes, 8)) {
        memcpy(&head, log.data + at, sizeof head);
        bool fits = head.payload_bytes <= log.length - at - sizeof head;
        if (fits) head.payload_checksum = XXH3_64bits(log.data + at + sizeof head, head.payload_bytes);
        if (head.checksum) head.checksum = hk_record_head_checksum(&head, header.salt, at);
        memcpy(log.data + at, &head, sizeof head);
        if (!fits) return;
    }
}

/* What has started once starts again. */
void fuzz_directory(hk_span input) {
    hk_span manifest = take_part(&input);
    size_t summed = manifest.length - hk_min(manifest.length, sizeof(uint64_t));
    if (summed) hk_store_word(manifest.data + summed, sizeof(uint64_t), XXH3_64bits(manifest.data, summed));
    reseal_log(input);
    assert_int_equal(mkdir(HOSTED_DIR, 0700), 0);
    for (size_t i = 0; i < HK_COUNT(snapshots); i++)
        write_file(snapshot_paths[i], snapshots[i].data, snapshots[i].size);
    write_file(MANIFEST, manifest.data, manifest.length);
    write_file(LOG, input.data, input.length);
    if (succeeded(hosted_start(true), ~ANY_OF(HK_ETIMEOUT))) {
        hosted_talk(hk_span_of("KEYS *\r\nHK.LIST\r\nHK.ITEMS t\r\nHK.ITEMS u\r\nSAVE\r\n"));
        assert_ok(hosted_stop());
        assert_ok(hosted_start(true));
        assert_ok(hosted_stop());
    }
    hosted_remove_files();
}

static void write_to_tables(void) {
    hk_client *client;
    hk_table *table;
    hk_bytes texts = {"abcdef", (int64_t[]){0, 1, 3, 6}, 6};
    assert_ok(hk_client_open(HOSTED_SOCKET, NULL, &client));
    assert_ok(hk_client_open_table(client, "t", &table));
    assert_ok(hk_table_put(table, &texts, 3, &texts, HK_HOST));
    assert_ok(hk_table_name_entities(table, &texts, 3, (int64_t[3]){0}));
    assert_ok(hk_table_delete(table, &texts, 3, NULL, HK_HOST));
    hk_table_close(table);
    hk_client_close(client);
}

void sow_directory(hk_strings *seeds) {
    static const char *const histories[] = {
        "SET a 1\r\n",
        "MSET a 1 b 2\r\nSET c 3 EX 100000\r\nEXPIRE z 100000\r\nDEL a\r\nPING\r\nHK.DROP t\r\nFLUSHALL\r\n",
        "HK.CREATE u DTYPE uint8 INDEX ordered\r\nHK.PUT u 12345678abcdefgh ab\r\nHK.ADD u 12345678 c\r\n",
        "HK.CREATE u DTYPE uint8 CAPACITY 1 EVICT lru\r\nHK.PUT u 12345678 a\r\nHK.PUTWITH u abcdefgh b\r\n",
    };
    for (size_t i = 0; i < HK_COUNT(histories); i++) {
        assert_ok(hosted_start(true));
        assert_null(strchr(
            hosted_talk(hk_span_of("SET z 0 EX 100000\r\nHK.CREATE t KEY bytes DTYPE bytes CAPACITY 2 EVICT lfu\r\n"
                                   "SAVE\r\n")),
            '-'));
        if (i == 0) write_to_tables();
        assert_null(strstr(hosted_talk(hk_span_of(histories[i])), "-ERR"));
        assert_ok(hosted_stop());
        for (size_t k = 0; !i && k < HK_COUNT(snapshots); k++) snapshots[k] = read_file(snapshot_paths[k]);
        hk_buffer seed = {0}, manifest = read_file(MANIFEST), log = read_file(LOG);
        put_parts(&seed, &(hk_span){(uint8_t *)manifest.data, manifest.size}, 1);
        put_bytes(&seed, log.data, log.size);
        sow(seeds, seed);
        hk_buffer_free(&manifest);
        hk_buffer_free(&log);
        hosted_remove_files();
    }
}
