/* What a cell that was not read as a number or a time may have been meant as. These only choose what load says. */
#ifndef HK_CLI_LOOKS_H
#define HK_CLI_LOOKS_H

#include "cli/text.h"

bool hk_looks_like_amount(hk_text text);  /* $1,200.50, 12%, (20.25), 1 200, 5 kg */
bool hk_looks_like_gap(hk_text text);     /* -, ?, None */
bool hk_looks_like_date(hk_text text);    /* 31.01.24, 2024-01, Jan-24, 5. Januar 2024 */
bool hk_looks_like_total(hk_text text);   /* Grand Total: */
bool hk_looks_like_summary(hk_text text); /* That, or Average, North Total, Total (2 regions) */
bool hk_looks_like_error(hk_text text);   /* #REF!, #N/A, ######## */
bool hk_looks_like_rule(hk_text text);    /* ---, :--: */
bool hk_looks_rounded(hk_text text);      /* 1.23457E+11 */

/* 45292, under a name such as order_date. */
bool hk_looks_like_day_number(hk_text text);
bool hk_names_a_date(hk_text name);

#endif
