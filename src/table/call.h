/* A call's arrays: checking them, finding where they live, and bringing host arrays to a GPU table and back. */
#ifndef HK_TABLE_CALL_H
#define HK_TABLE_CALL_H

#include "device/stage.h"
#include "table/table.h"

/* A set of a batch's arrays. HK_OTHERS stands for any that the call has beside its batch. */
enum { HK_KEYS = 1, HK_ROWS = 2, HK_MASK = 4, HK_NEAREST = 8, HK_OTHERS = 16 };

typedef struct {
    hk_table *table;
    hk_batch batch;
    hk_stream stream;
    unsigned on_host, on_gpu; /* An array that is not given is in neither. */
} hk_call;

/* These check an array's pointers, and find its device. */
HK_EXTERN hk_status hk_locate_array(const char *name, const void *data, size_t alignment, hk_stream stream,
                                    int *device);
HK_EXTERN hk_status hk_locate_strings(const char *name, const hk_bytes *strings, hk_stream stream, int *device);

HK_EXTERN hk_status hk_check_batch_length(size_t n);

/* Those of the arrays that are in `inputs` must be given, and are checked if they are on the host. */
HK_EXTERN hk_status hk_call_parse(hk_call *call, hk_table *table, const void *keys, const void *rows, uint8_t *mask,
                                  size_t n, unsigned inputs, hk_stream stream);

/* Makes the call a floor or a ceil. */
HK_EXTERN hk_status hk_call_ask(hk_call *call, hk_lookup lookup, void *nearest);

/* One of HK_OTHERS. */
typedef struct {
    void *given, *there; /* the caller's, and where the table's device has it */
    bool on_host;
    size_t bytes; /* set by hk_transfer_add */
} hk_extra;

/* Checks such an array, which may be NULL. */
HK_EXTERN hk_status hk_call_add(hk_call *call, hk_extra *array, const char *name, const void *data, size_t alignment);

/* A batch's fill, from the caller's one element or NULL. */
HK_EXTERN uint64_t hk_fill_word(hk_dtype dtype, const void *fill);

HK_EXTERN hk_status hk_call_refuse_capture(const hk_call *call);

/* Before a keyed read of a GPU table: what a call that has host arrays, or that waits, must do first. */
HK_EXTERN hk_status hk_call_begin_read(const hk_call *call, bool waits);

/* Makes the call's keys and rows, as outputs, hold nothing. */
HK_EXTERN hk_status hk_call_give_nothing(hk_call *call);

/* Passes on the status of a call that wrote `written` for the caller's `column`, giving its size or naming its need. */
HK_EXTERN hk_status hk_call_report_size(const char *name, void *column, const hk_bytes *written, hk_status status);

/* A call on an entered GPU, with stand-ins there for its host arrays. */
typedef struct {
    const hk_call *call;
    hk_queue queue; /* the caller's if any array is on the GPU, else the stage's */
    hk_batch batch;
    hk_stage *stage;
    void *stand_ins[9];
    size_t count;
} hk_transfer;

/* Makes the stand-ins, and uploads those in `inputs`. That for fixed-size rows holds `rows` of them. */
HK_EXTERN hk_status hk_transfer_begin(hk_transfer *transfer, const hk_call *call, unsigned inputs, size_t rows);
/* Brings the host arrays in `outputs` back, as far as transfer->batch says that they are filled. */
HK_EXTERN hk_status hk_transfer_download(hk_transfer *transfer, unsigned outputs);
/* The same two for one of HK_OTHERS. They do nothing if the table's device has the array already. */
HK_EXTERN hk_status hk_transfer_add(hk_transfer *transfer, hk_extra *array, size_t bytes, bool upload);
HK_EXTERN hk_status hk_transfer_download_extra(hk_transfer *transfer, const hk_extra *array);
/* And for a second batch, of keys and rows that the call writes. `there` is as transfer->batch is for the first. */
HK_EXTERN hk_status hk_transfer_add_outputs(hk_transfer *transfer, const hk_call *outputs, hk_batch *there);
HK_EXTERN hk_status hk_transfer_download_outputs(hk_transfer *transfer, const hk_call *outputs, const hk_batch *there);
/* Always follows hk_transfer_begin. It waits for the queue if told to, and passes `status` on. */
HK_EXTERN hk_status hk_transfer_end(hk_transfer *transfer, bool wait, hk_status status);

#endif
