/* CUB's radix sort. Include it through here alone. */
#ifndef HK_DEVICE_RADIX_SORT_CUH
#define HK_DEVICE_RADIX_SORT_CUH

/* CUB includes <iostream>, whose static constructor would make C programs link the C++ library. */
#define _GLIBCXX_IOSTREAM 1
#include <ostream>

#include <cub/device/device_radix_sort.cuh>

#endif
