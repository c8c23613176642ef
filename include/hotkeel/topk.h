/* Top-k of arrays. Include <hotkeel.h>. */
#ifndef HOTKEEL_TOPK_H
#define HOTKEEL_TOPK_H

#include "base.h"

#endif
