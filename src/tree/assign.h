/* Query regrouping as an assignment problem, after Chang et al.: put queries into groups, so that the distinct nodes on
 * each group's paths are fewest in all. Finding the optimum is as hard as bin packing, so this is a heuristic. */
#ifndef HK_TREE_ASSIGN_H
#define HK_TREE_ASSIGN_H

#include "base/base.h"

enum { HK_MAX_ASSIGN_LEVELS = 64 };

typedef struct {
    const uint64_t *nodes; /* n paths of `levels` ids, root first. Within a level the ids rise with the key. */
    size_t n, levels;
    size_t group; /* Queries in each group but the last; at most HK_GROUP_QUERIES. */
} hk_assignment;

/* Writes the order, and the plan but for its size. Both depend on the paths alone. Host arrays. */
HK_EXTERN hk_status hk_assign(const hk_assignment *problem, int64_t *order, hk_regroup_plan *plan);

#endif
