/* A table that stands for one elsewhere: on a server, or spread over a cluster. It has options and a delegate, and no
 * index. Each public call hands itself over at its top:
 *
 *     if (hk_table_is_elsewhere(table))
 *         return hk_table_delegate(table, (hk_table_request){HK_DO_RANK, n, keys, .numbers = ranks}, stream); */
#ifndef HK_TABLE_ELSEWHERE_H
#define HK_TABLE_ELSEWHERE_H

#include "table/request.h"

typedef hk_status hk_table_visitor(void *context, const void *keys, const void *rows, size_t n);

typedef struct {
    /* Does what the public call would, from any thread. The arrays are in host memory and have been checked. It sets
     * *total and the size of each hk_bytes among the results, also with HK_ESPACE. */
    hk_status (*perform)(void *context, const hk_table_options *options, const hk_table_request *request);
    void (*close)(void *context); /* or NULL */
    void *context;
} hk_delegate;

/* options->device is kept as it is, to describe the owner; hk_table_device gives HK_CPU. hk_table_close closes the
 * delegate, and a failure here does not. */
HK_EXTERN hk_status hk_table_create_elsewhere(const hk_table_options *options, hk_delegate delegate, hk_table **table);

/* Checks the request, brings any GPU arrays to the host and back, and has the delegate perform it. Waits. */
HK_EXTERN hk_status hk_table_delegate(hk_table *table, hk_table_request request, hk_stream stream);

/* The same for a call that fills in a struct of facts, which may be NULL and begins with its size, checked by the
 * caller. */
HK_EXTERN hk_status hk_table_delegate_facts(hk_table *table, hk_table_request request, void *facts, size_t known_size,
                                            hk_stream stream);

/* The last step of hk_table_close. */
HK_EXTERN void hk_table_close_elsewhere(hk_table *table);

#endif
