/* Sorts a sheet's rows a run at a time, so that the first can be used long before the last is sorted. */
#ifndef HK_CLI_RUNS_H
#define HK_CLI_RUNS_H

#include "cli/outlet.h"
#include "cli/sheet.h"
#include "tree/tree.h"

/* Makes a batch of a run, which has all the rows of its keys. The items are the numbers of the rows,
 * and ascend where keys are equal. Any thread. */
typedef hk_status hk_run_taker(void *context, const hk_sorted *run, size_t n, size_t worker, hk_items *batch);

static inline hk_tree_key hk_run_key(const hk_sorted *sorted, size_t words, size_t i) {
    return (hk_tree_key){sorted->highs[i], words == 2 ? sorted->lows[i] : 0};
}

typedef struct {
    const hk_sheet *sheet;
    hk_key_type key;
    const uint64_t *keys; /* Of every row, or NULL for the pieces' own. */
    size_t run_rows;      /* A wish. */
    hk_run_taker *take;
    void *context;
} hk_sorting;

/* The batches go to the outlet in the order of their keys. */
hk_status hk_sort_runs(const hk_sorting *sorting, hk_outlet *outlet);

#endif
