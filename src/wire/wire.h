/* A table call, and its reply, as a list of byte strings. docs/server-tables.md specifies them.
 *
 *   call:   required fields, in order | NAME value, for each option that is not at its default
 *   reply:  every result, in order; an unwanted one is empty          error:  one line of text, "STATUS message"
 *
 * An array is one part, packed and little-endian, or for strings two: offsets, then data. A scalar is text. The verb
 * and the table's name travel outside the list. Parts point into the arrays themselves, on both sides:
 *
 *     caller                                              owner
 *     hk_wire_encode(options, request, &call)       ->    hk_job_parse(&job, options, verb, parts, count)
 *     hk_wire_results(options, request, &reply)           hk_job_run(&job, table, limit)
 *     for each part: hk_wire_receive, then fill it  <-    job.reply, or hk_job_error(&job, status, line)
 *     hk_wire_accept, or hk_wire_read_error
 *
 * Neither side trusts what it receives. */
#ifndef HK_WIRE_WIRE_H
#define HK_WIRE_WIRE_H

#include "base/buffer.h"
#include "table/request.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays travel as they lie in memory");

enum { HK_MAX_PARTS = 32, HK_DECIMAL_BYTES = 20, HK_ERROR_BYTES = 640 };

/* The most results that a server sends in one reply to its own client. */
enum { HK_PAGE_BYTES = 2 << 20 };

enum { HK_MAX_TABLE_NAME_BYTES = 255 };

/* Its parts may point into its own text, so it must not be moved. */
typedef struct {
    size_t count, text_used;
    hk_span parts[HK_MAX_PARTS];
    char text[HK_MAX_PARTS / 2 * HK_DECIMAL_BYTES];
} hk_message;

/* ---- The caller's side. A request is as a delegate gets it. ---- */

HK_EXTERN void hk_wire_encode(const hk_table_options *options, const hk_table_request *request, hk_message *call);

/* The request's results as parts: before the call, where each goes and its room; after it, what it holds. */
HK_EXTERN void hk_wire_results(const hk_table_options *options, const hk_table_request *request, hk_message *reply);

/* Fails with HK_EFORMAT, for a reply that no owner would give. */
HK_EXTERN hk_status hk_wire_senseless(const char *what);

/* Says that part i has `length` bytes, which may then be written to reply->parts[i].data.
 * Here and below, HK_EFORMAT means a reply that this request cannot have. */
HK_EXTERN hk_status hk_wire_receive(hk_message *reply, size_t i, size_t length);

/* After every part: checks their lengths and offsets against each other, and sets the size of each hk_bytes. */
HK_EXTERN hk_status hk_wire_accept(const hk_table_options *options, const hk_table_request *request,
                                   const hk_message *reply);

/* All three steps, for a reply that is in memory. */
HK_EXTERN hk_status hk_wire_read_reply(const hk_table_options *options, const hk_table_request *request,
                                       const hk_span *parts, size_t count);

/* Gives the status of an error line, never HK_OK, and sets hk_last_error. With HK_ESPACE it sets the sizes needed.
 * `options` and `request` are NULL for an error that no table call caused. */
HK_EXTERN hk_status hk_wire_read_error(const hk_table_options *options, const hk_table_request *request, hk_span line);

/* ---- The owner's side ---- */

/* Start from {0}. It keeps its memory from one call to the next, and must not be moved meanwhile. */
typedef struct {
    hk_table_request request;
    hk_message reply;
    hk_buffer inputs;  /* copies of those that came unaligned */
    hk_buffer results; /* What the reply points to. To keep that, take `data` and zero the buffer. */
    hk_bytes strings[HK_MAX_FIELDS];
    size_t sizes[HK_MAX_FIELDS],
        rooms[HK_MAX_FIELDS]; /* bytes of strings, or the total: wanted, and the caller's most */
    bool unwanted[HK_MAX_FIELDS];
    size_t total;
} hk_job;

/* Checks a call completely, as hk_request_check_inputs says, and changes no table. The parts must outlive the job's
 * run.
 */
HK_EXTERN hk_status hk_job_parse(hk_job *job, const hk_table_options *options, hk_verb verb, const hk_span *parts,
                                 size_t count);

/* The same verdict, with fewer copies, for a job that will not be run. */
HK_EXTERN hk_status hk_job_check(hk_job *job, const hk_table_options *options, hk_verb verb, const hk_span *parts,
                                 size_t count);

/* Runs it, and sets job->reply. HK_ELIMIT: the results would take more than `limit` bytes; nothing has changed, and
 * hk_job_result_bytes says how many. */
HK_EXTERN hk_status hk_job_run(hk_job *job, hk_table *table, size_t limit);

/* After hk_job_parse, the least that the results will take. */
HK_EXTERN size_t hk_job_result_bytes(const hk_job *job, const hk_table_options *options);

/* Writes the line for `status` and hk_last_error, with a NUL and no line break. `job` may be NULL but for HK_ESPACE. */
HK_EXTERN size_t hk_job_error(const hk_job *job, hk_status status, char line[HK_ERROR_BYTES]);

/* The word that begins the line of a failure. */
HK_EXTERN const char *hk_wire_status_word(hk_status status);

HK_EXTERN void hk_job_free(hk_job *job);

/* ---- A table's options, as NAME value pairs ---- */

HK_EXTERN hk_status hk_wire_encode_options(const hk_table_options *options, hk_strings *pairs);

/* `options` then points into `memory`, which the caller frees. hk_table_create makes the remaining checks. */
HK_EXTERN hk_status hk_wire_parse_options(const hk_span *parts, size_t count, hk_table_options *options,
                                          hk_buffer *memory);

/* HK_EINVAL, naming the first difference, unless a table made with `wanted` would be like this one, devices aside. */
HK_EXTERN hk_status hk_wire_match_options(const hk_table_options *existing, const hk_table_options *wanted);

/* Fills `spans` with an hk_span for each string. */
HK_EXTERN hk_status hk_wire_list_parts(const hk_strings *strings, hk_buffer *spans);

/* ---- A list as one block, for a transport that has no lists ----
 * | count | length of each part | each part, padded to 8 bytes |     Numbers are uint64. */

HK_EXTERN size_t hk_wire_flat_bytes(const hk_span *parts, size_t count);
HK_EXTERN void hk_wire_flatten(const hk_span *parts, size_t count, void *block);
/* *count is the capacity of `parts`, then their number. They point into the block. HK_EFORMAT: it is no such block. */
HK_EXTERN hk_status hk_wire_unflatten(hk_span block, hk_span *parts, size_t *count);

/* ---- Text ---- */

static inline hk_span hk_span_of(const char *text) { return (hk_span){(uint8_t *)text, strlen(text)}; }

/* Whether the span is this lower-case word, in any case. */
HK_EXTERN bool hk_wire_is_word(hk_span span, const char *word);
HK_EXTERN hk_status hk_wire_parse_number(hk_span span, const char *name, uint64_t *number);
/* Writes at most HK_DECIMAL_BYTES, and no NUL. */
static inline size_t hk_wire_print_number(uint64_t number, char *text) {
    size_t length = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10) length++;
    for (size_t i = length; i--; number /= 10) text[i] = (char)('0' + number % 10);
    return length;
}

#endif
