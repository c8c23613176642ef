#include "scan/strides.h"
#include "device/shares.h"
#include "scan/chunk.h"

enum { SHORT_RUN = 8, PIECE_BYTES = 128 << 10 };

void hk_gather(void *to, const void *array, hk_strides strides, size_t width, size_t first, size_t count) {
    const hk_chunk_loops *loops = HK_ISA_PICK(hk_chunk_loops);
    const size_t run = strides.run;
    const ptrdiff_t size = (ptrdiff_t)width, step = strides.step * size, run_step = strides.run_step * size;
    char *out = to;
    for (size_t row = first / run, place = first % run; count; place = 0) {
        const char *from = (const char *)array + (ptrdiff_t)row * run_step + (ptrdiff_t)place * step;
        size_t rows = !place && run < SHORT_RUN ? count / run : 0, taken = rows * run;
        if (rows) { /* Short runs are copied a column at a time. */
            for (ptrdiff_t i = 0; i < (ptrdiff_t)run; i++)
                loops->copy_rows(out + i * size, (ptrdiff_t)run * size, from + i * step, run_step, rows, width);
        } else {
            taken = hk_min(count, run - place);
            loops->copy_rows(out, size, from, step, taken, width);
        }
        row += hk_max(rows, 1);
        out += taken * width;
        count -= taken;
    }
}

typedef struct {
    char *to;
    const void *array;
    hk_strides strides;
    size_t width, count;
} packing;

static void pack_piece(void *context, size_t piece) {
    const packing *work = context;
    size_t each = PIECE_BYTES / work->width, first = piece * each;
    hk_gather(work->to + first * work->width, work->array, work->strides, work->width, first,
              hk_min(each, work->count - first));
}

void hk_pack(void *to, const void *array, hk_strides strides, size_t width, size_t count) {
    hk_parallel_shares(hk_ceil_div(count, PIECE_BYTES / width), pack_piece,
                       &(packing){to, array, strides, width, count});
}
