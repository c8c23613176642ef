#include "server/loans.h"

bool hk_loans_add(hk_loans *loans, size_t at, hk_span string) {
    if (loans->count == loans->capacity) {
        size_t capacity = 2 * loans->capacity + 4;
        hk_loan *list = realloc(loans->list, capacity * sizeof *list);
        if (!list) return false;
        loans->list = list;
        loans->capacity = capacity;
    }
    loans->list[loans->count++] = (hk_loan){.at = at, .string = string};
    return true;
}

static size_t first_ending_after(const hk_loans *loans, size_t at) {
    size_t low = 0;
    for (size_t high = loans->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (loans->list[middle].at + loans->list[middle].string.length > at)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

hk_loan *hk_loans_find(const hk_loans *loans, size_t at, size_t end) {
    size_t next = first_ending_after(loans, at);
    return next < loans->count && loans->list[next].at < end ? &loans->list[next] : NULL;
}

hk_span hk_loans_piece(const hk_loans *loans, const hk_buffer *buffer, size_t at, size_t end) {
    const hk_loan *loan = hk_loans_find(loans, at, end);
    if (!loan || at < loan->at) return (hk_span){(uint8_t *)buffer->data + at, (loan ? loan->at : end) - at};
    return (hk_span){loan->string.data + (at - loan->at), hk_min(end, loan->at + loan->string.length) - at};
}

void hk_loans_cut(hk_loans *loans, size_t at) { loans->count = first_ending_after(loans, at); }

void hk_loans_settle(hk_loans *loans, const hk_buffer *buffer, size_t at) {
    for (size_t i = first_ending_after(loans, at); i < loans->count; i++) {
        hk_loan loan = loans->list[i];
        size_t skipped = at - hk_min(at, loan.at);
        memcpy(buffer->data + loan.at + skipped, loan.string.data + skipped, loan.string.length - skipped);
    }
    loans->count = 0;
}

void hk_loans_free(hk_loans *loans) {
    free(loans->list);
    *loans = (hk_loans){0};
}
