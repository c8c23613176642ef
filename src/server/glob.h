/* The patterns of KEYS, SCAN and CONFIG GET. */
#ifndef HK_SERVER_GLOB_H
#define HK_SERVER_GLOB_H

#include "rows/batch.h"

/* A glob of * ? [a-z] [^a] and \ for the next byte itself. Time is at most the product of the lengths. */
bool hk_glob_matches(hk_span pattern, hk_span text);

#endif
