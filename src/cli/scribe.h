/* Writes a sheet's rows in the order that they were read. */
#ifndef HK_CLI_SCRIBE_H
#define HK_CLI_SCRIBE_H

#include "cli/cells.h"
#include "cli/outlet.h"

/* Set the first two, leave the rest zero, and end with hk_scribe_free. */
typedef struct {
    const hk_column *columns; /* For their types. */
    hk_outlet outlet;
    hk_buffer copies[HK_MAX_THREADS];
} hk_scribe;

/* Writes pieces while the sheet is still read, as if its columns were to get the scribe's types. It never fails the
 * reading: a piece that does not fit them, or cannot be written, leaves a failure in the outlet. */
hk_sheet_follower hk_scribe_follower(hk_scribe *scribe);

/* Whether a settled sheet still has every row that was written. */
bool hk_scribe_was_right(const hk_scribe *scribe, const hk_sheet *sheet);

/* Writes the rows of a settled sheet that have not been written. */
hk_status hk_scribe_finish(hk_scribe *scribe, const hk_sheet *sheet);

void hk_scribe_free(hk_scribe *scribe);

#endif
