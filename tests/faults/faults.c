#include "faults.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>

bool (*faults_anywhere)(bool struck);

static struct {
    atomic_uint kinds, struck;
    atomic_size_t nth, calls;
    atomic_bool and_later, watching;
    _Atomic(const char *) first;
} plan;

void faults_plan(unsigned kinds, size_t nth, bool and_later) {
    plan.kinds = kinds;
    plan.nth = nth;
    plan.and_later = and_later;
    plan.calls = 0;
    plan.first = NULL;
}

bool faults_strike(fault_kind kind, const char *call) {
    if (!plan.watching || !(plan.kinds & kind)) return false;
    size_t number = plan.calls++;
    if (number < plan.nth || (number > plan.nth && !plan.and_later)) return false;
    if (number == plan.nth) {
        plan.first = call;
        plan.kinds = kind; /* A full disk leaves the memory alone. */
    }
    plan.struck |= kind;
    errno = kind == FAULT_FILE ? ENOSPC : ENOMEM;
    return true;
}

const char *faults_describe(void) {
    static char text[80];
    (void)snprintf(text, sizeof text, "with call %zu (%s)%s failing", plan.nth, plan.first,
                   plan.and_later ? " and all later ones" : "");
    return plan.first ? text : "with no fault";
}

void faults_watch(void) {
    plan.struck = 0;
    plan.watching = true;
}

unsigned faults_unwatch(void) {
    plan.watching = false;
    return plan.struck;
}

void faults_relent(void) { plan.kinds = 0; }

bool faults_retry(hk_status status) {
    unsigned struck = faults_unwatch();
    if (status == HK_OK || !struck) return false;
    if (status != (struck & (FAULT_FILE | FAULT_SOCKET) ? HK_EIO : HK_ENOMEM) || !*hk_last_error())
        fail_msg("%s, the status is %d: %s", faults_describe(), status, hk_last_error());
    faults_relent();
    return true;
}

size_t faults_each(void (*attempt)(void *context), void *context) {
    faults_plan(0, 0, false);
    attempt(context);
    size_t nth = 0;
    for (int and_later = 0; and_later <= (nth > 1); and_later++)
        for (nth = 0;; nth++) {
            faults_plan(FAULT_ANY, nth, and_later);
            ledger_open(SIZE_MAX);
            attempt(context);
            ledger_close();
            if (!(faults_anywhere ? faults_anywhere(plan.first) : !!plan.first)) break;
        }
    faults_plan(0, 0, false);
    return nth;
}
