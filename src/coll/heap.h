/* Which parts of this PE's symmetric heap are in use. */
#ifndef HK_COLL_HEAP_H
#define HK_COLL_HEAP_H

#include "base/base.h"

/* Sets the start of the heap aside for the library, in the same way on every PE. Only while the job starts. */
HK_EXTERN void *hk_symmetric_reserve(size_t bytes);
HK_EXTERN void hk_symmetric_close(void);

#endif
