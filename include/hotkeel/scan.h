/* Scans and reductions of arrays. Include <hotkeel.h>. */
#ifndef HOTKEEL_SCAN_H
#define HOTKEEL_SCAN_H

#include "base.h"

#endif
