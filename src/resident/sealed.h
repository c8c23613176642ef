/* Memory to share with a process that is not trusted. Its size is sealed, so neither side can make the other fault. */
#ifndef HK_RESIDENT_SEALED_H
#define HK_RESIDENT_SEALED_H

#include "base/base.h"

/* Makes zeroed memory, and a descriptor to pass on. `out` is the address of a pointer. */
HK_EXTERN hk_status hk_sealed_create(size_t bytes, bool others_write, void *out, int *descriptor);
/* Maps what another process made; the descriptor stays open. HK_EINVAL: it is too small, or could shrink. */
HK_EXTERN hk_status hk_sealed_map(int descriptor, size_t bytes, bool writable, void *out);
/* NULL is fine. */
HK_EXTERN void hk_sealed_unmap(const void *memory, size_t bytes);

#endif
