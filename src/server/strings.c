/* GET, SET, INCR and their families. */
#include "server/keys.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>

static inline hk_value count_read(const hk_query *request, size_t key) {
    hk_value value = hk_value_of(request, key);
    request->server->keyspace.hits += value.exists;
    request->server->keyspace.misses += !value.exists;
    return value;
}

static inline hk_value reply_value(const hk_query *request, size_t key) {
    hk_value value = count_read(request, key);
    if (!value.exists)
        hk_reply_null(request->reply);
    else if (request->peer->role == HK_OUTSIDER) /* Its replies leave before the table changes. */
        hk_reply_lend_bulk(request->reply, value.bytes);
    else
        hk_reply_bulk(request->reply, value.bytes.data, value.bytes.length);
    return value;
}

hk_status hk_run_get(const hk_query *request) {
    reply_value(request, 0);
    return HK_OK;
}

hk_status hk_run_mget(const hk_query *request) {
    hk_reply_array(request->reply, request->count - 1);
    for (size_t key = 0; key < request->count - 1 && !request->reply->overflowed; key++) reply_value(request, key);
    return HK_OK;
}

hk_status hk_run_strlen(const hk_query *request) {
    return hk_reply_integer(request->reply, (int64_t)hk_value_of(request, 0).bytes.length);
}

/* Options of SET and GETEX. Of each kind, only one may be given, though more than once. */
enum { CONDITION, LIFETIME, ANSWER, KINDS };
enum { KEEPTTL = HK_AT_MS + 1, PERSIST, NX, XX, IFEQ, GET };
static const struct {
    const char *name;
    int kind;
    bool has_value, for_set, for_getex;
} words[] = {
    [HK_IN_SECONDS] = {"ex", LIFETIME, true, true, true},   [HK_IN_MS] = {"px", LIFETIME, true, true, true},
    [HK_AT_SECONDS] = {"exat", LIFETIME, true, true, true}, [HK_AT_MS] = {"pxat", LIFETIME, true, true, true},
    [KEEPTTL] = {"keepttl", LIFETIME, false, true, false},  [PERSIST] = {"persist", LIFETIME, false, false, true},
    [NX] = {"nx", CONDITION, false, true, false},           [XX] = {"xx", CONDITION, false, true, false},
    [IFEQ] = {"ifeq", CONDITION, true, true, false},        [GET] = {"get", ANSWER, false, true, false},
};

enum { NONE = -1 };
typedef struct {
    int chosen[KINDS];
    hk_span values[KINDS];
} options;

static hk_status read_options(const hk_query *request, bool for_set, options *given) {
    *given = (options){.chosen = {NONE, NONE, NONE}};
    for (size_t i = for_set ? 3 : 2; i < request->count; i++) {
        size_t word = 0;
        while (word < HK_COUNT(words) && !hk_wire_is_word(request->args[i], words[word].name)) word++;
        if (word == HK_COUNT(words) || !(for_set ? words[word].for_set : words[word].for_getex))
            return hk_wrong_syntax();
        int *chosen = &given->chosen[words[word].kind];
        if ((*chosen != NONE && (*chosen != (int)word || word == IFEQ)) ||
            (i += words[word].has_value) == request->count)
            return hk_wrong_syntax();
        *chosen = (int)word;
        given->values[words[word].kind] = request->args[i];
    }
    return HK_OK;
}

/* Leaves *deadline_ms as it is unless the options give a time. */
static hk_status read_deadline(const hk_query *request, const options *given, int64_t *deadline_ms) {
    int form = given->chosen[LIFETIME];
    if (form == NONE || form > HK_AT_MS) return HK_OK;
    return hk_deadline_of(request, given->values[LIFETIME], (hk_time_form)form, true, deadline_ms);
}

static hk_status set_with_options(const hk_query *request) {
    options given;
    int64_t deadline_ms = 0;
    HK_TRY(read_options(request, true, &given));
    HK_TRY(read_deadline(request, &given, &deadline_ms));
    bool gets = given.chosen[ANSWER] == GET;
    hk_value old = gets ? reply_value(request, 0) : hk_value_of(request, 0);
    int condition = given.chosen[CONDITION];
    bool holds = condition == NONE || (condition == NX ? !old.exists : old.exists);
    if (condition == IFEQ) holds = holds && hk_same_string(old.bytes, given.values[CONDITION]);
    if (holds && deadline_ms)
        hk_set_value_until(request, request->args[2], deadline_ms);
    else if (holds)
        hk_set_value(request, 0, request->args[2], given.chosen[LIFETIME] == KEEPTTL ? old.deadline_ms : 0);
    if (!gets && !holds) hk_reply_null(request->reply);
    return !gets && holds ? hk_reply_ok(request->reply) : HK_OK;
}

hk_status hk_run_set(const hk_query *request) {
    if (request->count > 3) return set_with_options(request);
    hk_set_value(request, 0, request->args[2], 0);
    return hk_reply_ok(request->reply);
}

static hk_status set_for(const hk_query *request, hk_time_form form) {
    int64_t deadline_ms;
    HK_TRY(hk_deadline_of(request, request->args[2], form, true, &deadline_ms));
    hk_set_value(request, 0, request->args[3], deadline_ms);
    return hk_reply_ok(request->reply);
}

hk_status hk_run_setex(const hk_query *request) { return set_for(request, HK_IN_SECONDS); }
hk_status hk_run_psetex(const hk_query *request) { return set_for(request, HK_IN_MS); }

hk_status hk_run_getset(const hk_query *request) {
    reply_value(request, 0);
    hk_set_value(request, 0, request->args[2], 0);
    return HK_OK;
}

hk_status hk_run_getdel(const hk_query *request) {
    reply_value(request, 0);
    hk_erase_value(request, 0);
    return HK_OK;
}

hk_status hk_run_getex(const hk_query *request) {
    options given;
    int64_t deadline_ms = 0;
    HK_TRY(read_options(request, false, &given));
    HK_TRY(read_deadline(request, &given, &deadline_ms));
    hk_value value = reply_value(request, 0);
    if (value.exists && deadline_ms)
        hk_set_value_until(request, value.bytes, deadline_ms);
    else if (given.chosen[LIFETIME] == PERSIST && value.deadline_ms)
        hk_set_value(request, 0, value.bytes, 0);
    return HK_OK;
}

static void set_pairs(const hk_query *request) {
    for (size_t key = 0; key < request->count / 2; key++) hk_set_value(request, key, request->args[2 * key + 2], 0);
}

hk_status hk_run_mset(const hk_query *request) {
    if (request->count % 2 == 0) return hk_wrong_arity(request->command);
    set_pairs(request);
    return hk_reply_ok(request->reply);
}

hk_status hk_run_msetnx(const hk_query *request) {
    if (request->count % 2 == 0) return hk_wrong_arity(request->command);
    for (size_t key = 0; key < request->count / 2; key++)
        if (hk_value_of(request, key).exists) return hk_reply_integer(request->reply, 0);
    set_pairs(request);
    return hk_reply_integer(request->reply, 1);
}

static hk_status add(const hk_query *request, int64_t step) {
    hk_value old = hk_value_of(request, 0);
    int64_t number = 0;
    if (old.exists) HK_TRY(hk_arg_integer(old.bytes, &number));
    if (__builtin_add_overflow(number, step, &number))
        return hk_fail(HK_EINVAL, "increment or decrement would overflow");
    char text[HK_REPLY_HEAD_BYTES];
    hk_set_value(request, 0, (hk_span){(uint8_t *)text, (size_t)(hk_spell_integer(text, number) - text)},
                 old.deadline_ms);
    return hk_reply_integer(request->reply, number);
}

hk_status hk_run_incr(const hk_query *request) { return add(request, 1); }
hk_status hk_run_decr(const hk_query *request) { return add(request, -1); }

hk_status hk_run_incrby(const hk_query *request) {
    int64_t step;
    HK_TRY(hk_arg_integer(request->args[2], &step));
    return add(request, step);
}

hk_status hk_run_decrby(const hk_query *request) {
    int64_t step;
    HK_TRY(hk_arg_integer(request->args[2], &step));
    return step == INT64_MIN ? hk_fail(HK_EINVAL, "decrement would overflow") : add(request, -step);
}

/* The largest long double in full, and its decimals. */
enum { FLOAT_TEXT_BYTES = 5 << 10 };

static hk_status read_float(hk_span given, long double *number) {
    char text[FLOAT_TEXT_BYTES], *end;
    if (given.length && given.length < sizeof text && !isspace(*given.data)) {
        memcpy(text, given.data, given.length);
        text[given.length] = 0;
        errno = 0;
        *number = strtold(text, &end);
        bool out_of_range = errno == ERANGE && (isinf(*number) || *number == 0);
        if (end == text + given.length && !out_of_range && !isnan(*number)) return HK_OK;
    }
    return hk_fail(HK_EINVAL, "value is not a valid float");
}

hk_status hk_run_incrbyfloat(const hk_query *request) {
    hk_value old = hk_value_of(request, 0);
    long double number = 0, step;
    if (old.exists) HK_TRY(read_float(old.bytes, &number));
    HK_TRY(read_float(request->args[2], &step));
    number += step;
    if (!isfinite(number)) return hk_fail(HK_EINVAL, "increment would produce NaN or Infinity");
    char text[FLOAT_TEXT_BYTES];
    hk_span sum = {(uint8_t *)text, (size_t)snprintf(text, sizeof text, "%.17Lf", number)};
    while (text[sum.length - 1] == '0') sum.length--;
    if (text[sum.length - 1] == '.') sum.length--;
    if (sum.length == 2 && memcmp(text, "-0", 2) == 0) sum = (hk_span){sum.data + 1, 1};
    hk_set_value(request, 0, sum, old.deadline_ms);
    hk_reply_bulk(request->reply, sum.data, sum.length);
    return HK_OK;
}
