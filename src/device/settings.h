/* What the environment asks of the CPU back end. */
#ifndef HK_DEVICE_SETTINGS_H
#define HK_DEVICE_SETTINGS_H

#include "device/isa.h"

/* HK_EINVAL, and the default, if the variable makes no sense. The defaults are 0 threads and the widest instructions.
 */
HK_EXTERN hk_status hk_threads_setting(size_t *threads);
HK_EXTERN hk_status hk_isa_setting(hk_isa *widest);

/* Reports either mistake. Once there has been none, it costs one load. */
HK_EXTERN hk_status hk_check_settings(void);

#endif
