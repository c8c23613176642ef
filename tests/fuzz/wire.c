/* Calls, options and replies as lists of parts, and what a client reads from its socket or is given as an address. */
#include "fuzz.h"
#include "wire/drawn.h"

#include "client/client.h"
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_RESULT_BYTES = 1 << 20 };

/* Three bytes choose a table with some keys in it, and a call. */
typedef struct {
    hk_table *table;
    const hk_table_options *options;
    drawn_call call;
} setting;

static void setting_open(setting *s, hk_span *input) {
    s->table = open_shape(take_byte(input) % SHAPES);
    s->options = hk_table_describe(s->table);
    call_draw(&s->call, s->options, HK_DO_PUT, 3);
    (void)hk_table_run(s->table, &s->call.request);
    call_discard(&s->call);
    hk_verb verb = take_byte(input) % HK_VERBS;
    call_draw(&s->call, s->options, verb, take_byte(input));
}

static void setting_close(setting *s) {
    call_discard(&s->call);
    hk_table_close(s->table);
}

typedef void seed_writer(hk_buffer *seed, const hk_message *call, const hk_job *job, hk_status status);

static void sow_each_call(hk_strings *seeds, seed_writer *write) {
    for (size_t i = 0; i < (size_t)SHAPES * HK_VERBS; i++) {
        uint8_t choices[] = {(uint8_t)(i % SHAPES), (uint8_t)(i / SHAPES), (uint8_t)i};
        setting s;
        hk_message call;
        hk_job job = {0};
        hk_buffer seed = {0};
        setting_open(&s, &(hk_span){choices, sizeof choices});
        hk_wire_encode(s.options, &s.call.request, &call);
        hk_status status = hk_job_parse(&job, s.options, s.call.request.verb, call.parts, call.count);
        if (status == HK_OK) status = hk_job_run(&job, s.table, MOST_RESULT_BYTES);
        put_bytes(&seed, choices, sizeof choices);
        write(&seed, &call, &job, status);
        sow(seeds, seed);
        hk_job_free(&job);
        setting_close(&s);
    }
}

/* A write that passes the check is not refused later, since by then it is in the log. */
void fuzz_call(hk_span input) {
    setting s;
    hk_span parts[HK_MAX_PARTS];
    hk_job job = {0};
    setting_open(&s, &input);
    hk_verb verb = s.call.request.verb;
    size_t count = take_parts(&input, parts);
    hk_status verdict = hk_job_check(&job, s.options, verb, parts, count);
    assert_status(hk_job_parse(&job, s.options, verb, parts, count), verdict);
    unsigned short_of_room = ANY_OF(HK_ELIMIT) | ANY_OF(HK_ESPACE) | ANY_OF(HK_ENOMEM);
    if (succeeded(verdict, ANY_OF(HK_EINVAL) | ANY_OF(HK_ELIMIT)))
        succeeded(hk_job_run(&job, s.table, MOST_RESULT_BYTES),
                  short_of_room | (hk_operations[verb].traits & HK_WRITES ? 0 : ANY_OF(HK_EINVAL)));
    assert_true(job.results.size <= MOST_RESULT_BYTES);
    hk_job_free(&job);
    free_parts(parts, count);
    setting_close(&s);
}

static void write_call(hk_buffer *seed, const hk_message *call, const hk_job *job, hk_status status) {
    put_parts(seed, call->parts, call->count);
}

void sow_call(hk_strings *seeds) { sow_each_call(seeds, write_call); }

static void expect_results_readable(const setting *s) {
    hk_message results;
    hk_buffer copy = {0};
    hk_wire_results(s->options, &s->call.request, &results);
    for (size_t i = 0; i < results.count; i++) put_bytes(&copy, results.parts[i].data, results.parts[i].length);
    hk_buffer_free(&copy);
}

/* In the flat form, as a shard's reply comes; what is not that is taken for an error's line. */
void fuzz_reply(hk_span input) {
    setting s;
    hk_span parts[HK_MAX_PARTS];
    size_t count = HK_COUNT(parts);
    setting_open(&s, &input);
    if (!succeeded(hk_wire_unflatten(input, parts, &count), ANY_OF(HK_EFORMAT)))
        assert_int_not_equal(hk_wire_read_error(s.options, &s.call.request, input), HK_OK);
    else if (succeeded(hk_wire_read_reply(s.options, &s.call.request, parts, count), ANY_OF(HK_EFORMAT)))
        expect_results_readable(&s);
    setting_close(&s);
}

static void write_error(hk_buffer *seed, const hk_job *job, hk_status status) {
    char line[HK_ERROR_BYTES];
    put_bytes(seed, line, hk_job_error(job, status, line));
}

static void write_flat_reply(hk_buffer *seed, const hk_message *call, const hk_job *job, hk_status status) {
    if (status != HK_OK) return write_error(seed, job, status);
    size_t start = seed->size;
    assert_ok(hk_buffer_resize(seed, start + hk_wire_flat_bytes(job->reply.parts, job->reply.count)));
    hk_wire_flatten(job->reply.parts, job->reply.count, seed->data + start);
}

void sow_reply(hk_strings *seeds) { sow_each_call(seeds, write_flat_reply); }

/* ---- Options ---- */

static size_t spell_options(const hk_table_options *options, hk_strings *pairs, hk_span *parts) {
    assert_ok(hk_wire_encode_options(options, pairs));
    hk_bytes view = hk_strings_view(pairs);
    assert_in_range(pairs->count, 0, 2 * HK_MAX_PARTS);
    for (size_t i = 0; i < pairs->count; i++) hk_column_item(&view, 0, pairs->count, i, parts + i);
    return pairs->count;
}

/* Options that make a table are spelled and parsed back to the same. */
void fuzz_options(hk_span input) {
    hk_span parts[HK_MAX_PARTS], spelled[2 * HK_MAX_PARTS];
    size_t count = take_parts(&input, parts);
    hk_table_options options;
    hk_buffer memory = {0};
    hk_strings pairs = {0};
    hk_table *table = NULL;
    hk_status status = hk_wire_parse_options(parts, count, &options, &memory);
    options.device = "cpu";
    if (status == HK_OK) status = hk_table_create(&options, &table);
    if (succeeded(status, ANY_OF(HK_EINVAL) | ANY_OF(HK_ELIMIT))) {
        size_t words = spell_options(hk_table_describe(table), &pairs, spelled);
        assert_ok(hk_wire_parse_options(spelled, words, &options, &memory));
        assert_ok(hk_wire_match_options(hk_table_describe(table), &options));
    }
    hk_table_close(table);
    hk_strings_free(&pairs);
    hk_buffer_free(&memory);
    free_parts(parts, count);
}

void sow_options(hk_strings *seeds) {
    const hk_table_options all[] = {
        {.key = HK_KEY_BYTES, .dtype = HK_BYTES, .device = "cpu", .dense = true},
        {.dtype = HK_INT32, .capacity = 9, .evict = HK_EVICT_LFU, .gpu_bytes = 1},
        {.key = HK_KEY_PAIR,
         .dtype = HK_FLOAT16,
         .dim = 2,
         .columns = (const char *[]){"a", "b"},
         .key_columns = (hk_key_column[]){{"c", HK_COLUMN_TEXT}, {"d", HK_COLUMN_TIME}},
         .index = HK_INDEX_ORDERED},
    };
    for (size_t i = 0; i < HK_COUNT(all); i++) {
        hk_span parts[2 * HK_MAX_PARTS];
        hk_strings pairs = {0};
        hk_buffer seed = {0};
        put_parts(&seed, parts, spell_options(&all[i], &pairs, parts));
        sow(seeds, seed);
        hk_strings_free(&pairs);
    }
}

/* ---- The client ---- */

/* Its one connection holds the input and then ends. A second would go to a socket that is not there. */
static hk_client *open_client_with(hk_span input, int *other_end) {
    int ends[2];
    hk_client *client = calloc(1, sizeof *client);
    hk_client_link *link = calloc(1, sizeof *link);
    assert_true(client && link && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    assert_ok(hk_endpoint_parse(&client->endpoint, "./absent.sock"));
    assert_true(send(ends[1], input.data, input.length, 0) >= 0 && shutdown(ends[1], SHUT_WR) == 0);
    link->endpoint = &client->endpoint;
    link->fd = ends[0];
    client->links = link;
    client->references = 1;
    *other_end = ends[1];
    return client;
}

static void close_client(hk_client *client, int other_end) {
    if (client->links) {
        close(client->links->fd);
        hk_buffer_free(&client->links->output);
    }
    close(other_end);
    free(client->links);
    free(client);
}

/* A write would see that bytes are waiting and connect anew, so its place is taken by opening and listing tables. */
void fuzz_client(hk_span input) {
    setting s;
    int other_end;
    setting_open(&s, &input);
    hk_client *client = open_client_with(input, &other_end);
    if (hk_operations[s.call.request.verb].traits & HK_WRITES) {
        hk_table *table;
        (void)hk_client_open_table(client, "t", &table);
        (void)hk_client_list_tables(client, &(hk_bytes){(char[8]){0}, (int64_t[3]){0}, 8}, &(size_t){2});
        hk_table_close(table);
    } else {
        hk_remote *remote = calloc(1, sizeof *remote + 1);
        assert_non_null(remote);
        remote->client = client;
        if (hk_remote_call(remote, s.options, &s.call.request) == HK_OK) expect_results_readable(&s);
        free(remote);
    }
    close_client(client, other_end);
    setting_close(&s);
}

static void write_line(hk_buffer *seed, char type, size_t number) {
    char line[32];
    put_bytes(seed, line, (size_t)snprintf(line, sizeof line, "%c%zu\r\n", type, number));
}

static void write_resp_reply(hk_buffer *seed, const hk_message *call, const hk_job *job, hk_status status) {
    static const char description[] = "*4\r\n$3\r\nkey\r\n$4\r\npair\r\n$6\r\ncolumn\r\n$1\r\na\r\n*1\r\n$1\r\nt\r\n";
    if (hk_operations[job->request.verb].traits & HK_WRITES) return put_bytes(seed, description, strlen(description));
    if (status != HK_OK) return put_bytes(seed, "-", 1), write_error(seed, job, status), put_bytes(seed, "\r\n", 2);
    write_line(seed, '*', job->reply.count);
    for (size_t i = 0; i < job->reply.count; i++) {
        write_line(seed, '$', job->reply.parts[i].length);
        put_bytes(seed, job->reply.parts[i].data, job->reply.parts[i].length);
        put_bytes(seed, "\r\n", 2);
    }
}

void sow_client(hk_strings *seeds) { sow_each_call(seeds, write_resp_reply); }

/* Addresses are only parsed. */
void fuzz_address(hk_span input) {
    hk_endpoint endpoint = {0};
    char *address = strndup((char *)input.data, input.length);
    if (succeeded(hk_endpoint_parse(&endpoint, address), ANY_OF(HK_EINVAL))) {
        assert_true(!*endpoint.path != !*endpoint.host);
        assert_true(strlen(endpoint.path) < sizeof endpoint.path && strlen(endpoint.host) < sizeof endpoint.host);
        if (*endpoint.host) assert_in_range(strtol(endpoint.port, NULL, 10), 1, UINT16_MAX);
    }
    (void)hk_device_find(address, &(int){0});
    free(address);
}

void sow_address(hk_strings *seeds) {
    sow_texts(seeds, 0, (const char *[]){"host", "127.0.0.1:6380", "[::1]:1", "::1", "a.sock", "/a/b", "cuda:0", NULL});
}
