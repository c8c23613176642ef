/* The EXPIRE and TTL families. */
#include "server/keys.h"

hk_status hk_deadline_of(const hk_query *request, hk_span arg, hk_time_form form, bool positive, int64_t *deadline_ms) {
    int64_t time, unit = form == HK_IN_SECONDS || form == HK_AT_SECONDS ? 1000 : 1;
    HK_TRY(hk_arg_integer(arg, &time));
    if ((positive && time <= 0) || __builtin_mul_overflow(time, unit, &time) ||
        __builtin_add_overflow(time, form < HK_AT_SECONDS ? request->server->keyspace.now_ms : 0, deadline_ms))
        return hk_fail(HK_EINVAL, "invalid expire time in '%s' command", request->command->name);
    return HK_OK;
}

void hk_set_value_until(const hk_query *request, hk_span bytes, int64_t deadline_ms) {
    if (deadline_ms <= request->server->keyspace.now_ms)
        hk_erase_value(request, 0);
    else
        hk_set_value(request, 0, bytes, deadline_ms);
}

enum { NX = 1, XX = 2, GT = 4, LT = 8 };

static hk_status read_conditions(const hk_query *request, unsigned *conditions) {
    static const char *const names[] = {"nx", "xx", "gt", "lt"};
    for (size_t i = 3; i < request->count; i++) {
        size_t bit = 0;
        while (bit < HK_COUNT(names) && !hk_wire_is_word(request->args[i], names[bit])) bit++;
        if (bit == HK_COUNT(names)) return hk_fail(HK_EINVAL, "Unsupported option %.*s", HK_SHOWN(request->args[i]));
        *conditions |= 1u << bit;
    }
    if (*conditions & NX && *conditions != NX)
        return hk_fail(HK_EINVAL, "NX and XX, GT or LT options at the same time are not compatible");
    if (*conditions & GT && *conditions & LT)
        return hk_fail(HK_EINVAL, "GT and LT options at the same time are not compatible");
    return HK_OK;
}

static hk_status expire(const hk_query *request, hk_time_form form) {
    unsigned conditions = 0;
    int64_t deadline_ms;
    HK_TRY(read_conditions(request, &conditions));
    HK_TRY(hk_deadline_of(request, request->args[2], form, false, &deadline_ms));
    hk_value value = hk_value_of(request, 0);
    int64_t old = value.deadline_ms;
    unsigned met = old ? XX | (deadline_ms > old ? GT : 0) | (deadline_ms < old ? LT : 0) : NX | LT;
    bool applies = value.exists && !(conditions & ~met);
    if (applies) hk_set_value_until(request, value.bytes, deadline_ms);
    return hk_reply_integer(request->reply, applies);
}

hk_status hk_run_expire(const hk_query *request) { return expire(request, HK_IN_SECONDS); }
hk_status hk_run_pexpire(const hk_query *request) { return expire(request, HK_IN_MS); }
hk_status hk_run_expireat(const hk_query *request) { return expire(request, HK_AT_SECONDS); }
hk_status hk_run_pexpireat(const hk_query *request) { return expire(request, HK_AT_MS); }

hk_status hk_run_persist(const hk_query *request) {
    hk_value value = hk_value_of(request, 0);
    if (value.deadline_ms) hk_set_value(request, 0, value.bytes, 0);
    return hk_reply_integer(request->reply, value.deadline_ms != 0);
}

static hk_status reply_deadline(const hk_query *request, hk_time_form form) {
    hk_value value = hk_value_of(request, 0);
    if (!value.deadline_ms) return hk_reply_integer(request->reply, value.exists ? -1 : -2);
    int64_t ms = value.deadline_ms - (form < HK_AT_SECONDS ? request->server->keyspace.now_ms : 0);
    if (ms < 0) ms = 0; /* A later deadline is being synced. */
    return hk_reply_integer(request->reply, form == HK_IN_MS || form == HK_AT_MS ? ms : ms / 1000 + (ms % 1000 >= 500));
}

hk_status hk_run_ttl(const hk_query *request) { return reply_deadline(request, HK_IN_SECONDS); }
hk_status hk_run_pttl(const hk_query *request) { return reply_deadline(request, HK_IN_MS); }
hk_status hk_run_expiretime(const hk_query *request) { return reply_deadline(request, HK_AT_SECONDS); }
hk_status hk_run_pexpiretime(const hk_query *request) { return reply_deadline(request, HK_AT_MS); }
