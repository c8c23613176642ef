/* A table that stands for another in the same process. Its calls and their replies go through the wire's flat form. */
#ifndef HK_TESTS_WIRE_LOOP_H
#define HK_TESTS_WIRE_LOOP_H

#include "support/support.h"
#include "wire/wire.h"

/* Takes the owner, and closes it with the result. */
hk_table *loop_open(hk_table *owner);

#endif
