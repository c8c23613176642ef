/* The regrouping problem's cost and its optimum, by plain means. */
#ifndef HK_TESTS_TREE_OPTIMUM_H
#define HK_TESTS_TREE_OPTIMUM_H

#include "tree/assign.h"

/* The distinct nodes of each group of `order`, summed. */
uint64_t cost_of(const hk_assignment *problem, const int64_t *order);

/* The least cost of any order. Time and memory grow with the product, over leaves, of their queries plus one. */
uint64_t optimum_of(const hk_assignment *problem);

#endif
