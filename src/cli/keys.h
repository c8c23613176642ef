/* Keys as a user types them, gathered into a batch for a table. */
#ifndef HK_CLI_KEYS_H
#define HK_CLI_KEYS_H

#include "base/buffer.h"
#include "cli/text.h"

/* Set `options`, leave the rest zero, and end with hk_keys_free. */
typedef struct {
    const hk_table_options *options;
    size_t count;
    hk_buffer words;
    hk_strings texts; /* Bytes keys, or text entities as they were typed. */
    hk_bytes view;    /* Of `texts`. */
    hk_strings fields;
} hk_keys;

/* With `upper_end`, a date alone in the last column means the end of that day. A key that is refused leaves the batch
 * as it was. */
hk_status hk_keys_add(hk_keys *keys, hk_text text, bool upper_end);

/* The batch as a table's calls take it. */
const void *hk_keys_array(const hk_keys *keys);

void hk_keys_clear(hk_keys *keys);
void hk_keys_free(hk_keys *keys);

#endif
