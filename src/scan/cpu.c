/* The CPU back end. The input is cut into blocks of a fixed size, whatever the segments and the threads, so the order
 * of the arithmetic is fixed too. In a scan, a block hands the total of its unfinished segment to the next. A reduction
 * waits for nothing: the segments that cross blocks are put together afterwards. */
#include "device/shares.h"
#include "scan/chunk.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    BLOCK_BYTES = 256 << 10, /* Of held numbers. A block that is read twice is still in the L2 cache. */
    FEWEST_BLOCK_ROWS = 128, /* Beside these, a row of totals costs little. */
};

/* What a block leaves for later ones, in a row of held numbers for each of these. */
typedef enum { TAIL, HEAD } block_total;

typedef struct {
    const hk_scan_job *job;
    const hk_chunk_loops *copies;
    const hk_operation_loops *loops;
    size_t held_bytes, block_rows, blocks, slab_columns, slabs; /* A slab is as many columns as a chunk takes. */
    size_t short_length;                                        /* See hk_chunk. */
    bool alone;
    /* A scan's block writes its slab of its tail, then sets its flag with release; the next block acquires it. */
    char *totals;
    atomic_bool *handed;
} schedule;

/* One thread's place in its block. Rows and segments are numbered in the order of the scan. */
typedef struct {
    const schedule *plan;
    size_t task, block, column, segment;
    size_t start, cut, end;      /* The block's rows, and the first end of a segment after its start. */
    size_t most_rows, most_ends; /* of a chunk */
    hk_chunk chunk;
    alignas(64) char values[HK_CHUNK_BYTES + HK_CHUNK_SLACK], results[HK_CHUNK_BYTES + HK_CHUNK_SLACK];
} walker; /* Too large to zero. */

/* ---- Chunks ---- */

/* The first end of a segment after `row`, by the heads; past `limit` if there is none that far. */
static size_t next_cut(const hk_scan_job *job, size_t row, size_t limit) {
    enum { STRIDE = 32 };
    static const uint8_t none[STRIDE];
    const hk_segments *segments = &job->segments;
    size_t end = row + 1;
    while (end + STRIDE <= limit &&
           !memcmp(hk_heads(segments) + (job->reverse ? segments->rows - end - (STRIDE - 1) : end), none, STRIDE))
        end += STRIDE;
    while (end <= limit && !hk_heads_cut_at(segments, job->reverse, end)) end++;
    return end;
}

HK_HD size_t list_offsets(const hk_segments *segments, bool reverse, size_t first, size_t most, size_t row,
                          hk_chunk *chunk) {
    size_t count = 0, rows = chunk->rows;
    if (most &&
        hk_segment_end(segments, reverse, first + most - 1) - row <= rows) /* A loop with no test is of vectors. */
        for (; count < most; count++)
            chunk->ends[count] = (uint32_t)(hk_segment_end(segments, reverse, first + count) - row);
    for (size_t end; count < most && (end = hk_segment_end(segments, reverse, first + count) - row) <= rows;)
        chunk->ends[count++] = (uint32_t)end;
    return count;
}

/* Lists the ends in the chunk that starts at `row`, and shortens the chunk if there are too many. */
static void list_ends(walker *walk, size_t row) {
    const hk_segments segments = walk->plan->job->segments;
    const bool reverse = walk->plan->job->reverse;
    hk_chunk *chunk = &walk->chunk;
    size_t count = 0, rows = chunk->rows;
    if (segments.heads) {
        for (size_t end = next_cut(walk->plan->job, row, row + rows) - row; end <= rows; end++) {
            chunk->ends[count] = (uint32_t)end;
            count += hk_heads_cut_at(&segments, reverse, row + end);
        }
    } else {
        size_t room = walk->most_ends, first = walk->segment;
        size_t most = hk_min(room, segments.count - first);
        /* The usual form gets a loop of its own, with no choices in it. */
        if (segments.offsets && !segments.int32_offsets && !reverse)
            count = list_offsets(&segments, false, first, most, row, chunk);
        else
            count = list_offsets(&segments, reverse, first, most, row, chunk);
        if (count && count == room) chunk->rows = chunk->ends[count - 1];
    }
    chunk->end_count = count;
}

static void divide(char *totals, size_t held_bytes, size_t count, size_t rows) {
    if (held_bytes == sizeof(float))
        for (size_t i = 0; i < count; i++) ((float *)totals)[i] /= (float)rows;
    else
        for (size_t i = 0; i < count; i++) ((double *)totals)[i] /= (double)rows;
}

/* Writes the totals of the walker's next `count` segments. */
static void write_totals(walker *walk, char *totals, size_t count) {
    const schedule *plan = walk->plan;
    const hk_scan_job *job = plan->job;
    size_t columns = walk->chunk.columns, size = columns * plan->held_bytes, run = columns == job->dim ? count : 1;
    size_t alike = job->segments.offsets ? 1 : count; /* Segments with one divisor. */
    for (size_t i = 0; job->op == HK_OP_MEAN && i < count; i += alike)
        divide(totals + i * size, plan->held_bytes, alike * columns,
               hk_segment_rows(&job->segments, walk->segment + i));
    for (size_t i = 0; i < count; i += run)
        plan->loops->finish(job, totals + i * size, run * columns,
                            (char *)job->out + ((walk->segment + i) * job->dim + walk->column) * job->out_bytes);
}

/* Copies a chunk's rows, back to front in a reverse scan. */
static void copy_chunk(const walker *walk, char *to, size_t to_step, const char *from, size_t from_step) {
    const hk_scan_job *job = walk->plan->job;
    size_t rows = walk->chunk.rows;
    ptrdiff_t step = (ptrdiff_t)(from_step * job->out_bytes);
    if (rows)
        walk->plan->copies->copy_rows(to, (ptrdiff_t)(to_step * job->out_bytes),
                                      job->reverse ? from + (ptrdiff_t)(rows - 1) * step : from,
                                      job->reverse ? -step : step, rows, walk->chunk.columns * job->out_bytes);
}

/* Whether the loops can read the input as it is. */
static bool is_plain(const hk_scan_job *job) { return job->in_dtype == job->out_dtype && !job->strides.run; }

/* Brings the chunk that starts at element `first` into walk->values. */
static void buffer_input(walker *walk, size_t first) {
    const hk_scan_job *job = walk->plan->job;
    size_t rows = walk->chunk.rows, columns = walk->chunk.columns, run = columns == job->dim ? rows : 1;
    if (!rows) return;
    if (is_plain(job)) {
        copy_chunk(walk, walk->values, columns, (const char *)job->in + first * job->in_bytes, job->dim);
        return;
    }
    char *converted = job->reverse ? walk->results : walk->values;
    for (size_t row = 0; row < rows; row += run) {
        char *to = converted + row * columns * job->out_bytes;
        size_t at = first + row * job->dim;
        if (job->strides.run)
            hk_gather(to, job->in, job->strides, job->in_bytes, at, run * columns);
        else
            walk->plan->copies->convert(job, (const char *)job->in + at * job->in_bytes, run * columns, to);
    }
    if (job->reverse) copy_chunk(walk, walk->values, columns, converted, columns);
}

/* How many rows from `row` on lie a vector or more before `end`. */
static size_t rows_with_slack(const hk_scan_job *job, size_t row, size_t end) {
    size_t slack = job->dim >= HK_CHUNK_SLACK ? 1 : HK_CHUNK_SLACK;
    return end - hk_min(end, row + slack);
}

/* How many rows from `row` on a reduction can read where they lie. Strided ones must be a slice's: rows that are
 * apart, or a long run of rows. What the loops read past them is then still within the sliced array. */
static size_t rows_in_place(const hk_scan_job *job, size_t row) {
    enum { SHORTEST_RUN = 256 };
    const hk_strides *strides = &job->strides;
    const size_t rows = rows_with_slack(job, row, job->segments.rows), run = strides->run;
    if (!job->reduce || job->in_dtype != job->out_dtype) return 0;
    if (!run) return rows;
    if (strides->step != 1 || strides->run_step < (ptrdiff_t)run) return 0;
    if (run == job->dim) return rows;
    return run < SHORTEST_RUN || run % job->dim ? 0 : hk_min(rows, (run - row * job->dim % run) / job->dim);
}

typedef enum { TOTAL_ONLY, ONE_SEGMENT, ALL_SEGMENTS } pass;

/* The pass will go on to write the rows up to `end`. */
static void work_chunk(walker *walk, size_t row, size_t end, pass kind) {
    const hk_scan_job *job = walk->plan->job;
    hk_chunk *chunk = &walk->chunk;
    size_t first = (job->reverse ? job->segments.rows - row - chunk->rows : row) * job->dim + walk->column;
    /* Floats must be totalled in the order in which they are scanned. */
    bool reduces = job->reduce || (kind == TOTAL_ONLY && !job->encoding.real), writes = !reduces && kind != TOTAL_ONLY;
    size_t run = job->dim > 1 ? chunk->columns : chunk->rows;
    bool spills = run * walk->plan->held_bytes % HK_CHUNK_SLACK ||
                  (job->dim == 1 && (reduces || chunk->end_count || chunk->short_length));
    bool may_read = job->in != job->out && chunk->rows <= rows_with_slack(job, row, job->segments.rows);
    bool may_write = may_read && chunk->columns == job->dim && chunk->rows <= rows_with_slack(job, row, end);
    bool reads_array = chunk->rows && (is_plain(job) ? !job->reverse && (!spills || may_read)
                                                     : chunk->rows <= rows_in_place(job, row));
    bool writes_array = writes && !job->reverse && (!spills || may_write);
    if (!reads_array) buffer_input(walk, first);
    chunk->in = reads_array ? (const char *)job->in + hk_strided_place(job->strides, first) * (ptrdiff_t)job->in_bytes
                            : walk->values;
    chunk->in_step = !reads_array                   ? chunk->columns
                     : job->strides.run == job->dim ? (size_t)job->strides.run_step
                                                    : job->dim;
    chunk->out = writes_array ? (char *)job->out + first * job->out_bytes : walk->results;
    chunk->out_step = writes_array ? job->dim : chunk->columns;
    (reduces ? walk->plan->loops->reduce : walk->plan->loops->scan)(job, chunk);
    if (job->reduce) write_totals(walk, walk->results, chunk->end_count);
    if (writes && !writes_array)
        copy_chunk(walk, (char *)job->out + first * job->out_bytes, job->dim, walk->results, chunk->columns);
}

/* Works the rows from `row` up to `end`, starting from the identity. The last total stays in chunk.running. */
static void work_rows(walker *walk, size_t row, size_t end, pass kind) {
    const hk_scan_job *job = walk->plan->job;
    hk_chunk *chunk = &walk->chunk;
    walk->plan->loops->clear(&chunk->running, chunk->columns);
    chunk->end_count = 0;
    do {
        size_t most = rows_in_place(job, row); /* These are not held to what fits a buffer. */
        chunk->rows = hk_min(most && job->strides.run ? most : hk_max(most, walk->most_rows), end - row);
        if (chunk->short_length)
            chunk->rows -= chunk->rows % chunk->short_length;
        else if (kind == ALL_SEGMENTS)
            list_ends(walk, row);
        work_chunk(walk, row, end, kind);
        walk->segment += chunk->end_count;
        row += chunk->rows;
    } while (row < end || chunk->end_count == walk->most_ends); /* A full list may have left empty segments behind. */
}

/* ---- Blocks ---- */

static void enter_block(walker *walk, const schedule *plan, size_t task) {
    const hk_scan_job *job = plan->job;
    const hk_segments *segments = &job->segments;
    walk->plan = plan;
    walk->task = task;
    walk->block = task / plan->slabs;
    walk->column = task % plan->slabs * plan->slab_columns;
    walk->chunk.columns = hk_min(plan->slab_columns, job->dim - walk->column);
    walk->chunk.short_length = plan->short_length;
    walk->most_rows = HK_CHUNK_BYTES / (walk->chunk.columns * plan->held_bytes);
    walk->most_ends = hk_min(walk->most_rows, HK_CHUNK_ENDS);
    if (segments->heads) walk->most_rows = walk->most_ends;
    walk->start = walk->block * plan->block_rows;
    walk->end = hk_min(walk->start + plan->block_rows, segments->rows);
    walk->segment = walk->start && !segments->heads ? hk_segment_at(segments, job->reverse, walk->start, 0) : 0;
    walk->cut =
        segments->heads ? next_cut(job, walk->start, walk->end) : hk_segment_end(segments, job->reverse, walk->segment);
}

static char *total_of(const walker *walk, size_t block, block_total which) {
    const schedule *plan = walk->plan;
    return plan->totals + ((which * plan->blocks + block) * plan->job->dim + walk->column) * plan->held_bytes;
}

static void copy_total(const walker *walk, void *to, const void *from) {
    memcpy(to, from, walk->chunk.columns * walk->plan->held_bytes);
}

static void leave_total(const walker *walk, block_total which) {
    copy_total(walk, total_of(walk, walk->block, which), &walk->chunk.running);
}

static void add_carry(walker *walk) {
    walk->plan->loops->add_carry(&walk->chunk.carry, &walk->chunk.running, walk->chunk.columns);
}

static void hand_over(const walker *walk) {
    leave_total(walk, TAIL);
    atomic_store_explicit(&walk->plan->handed[walk->task], true, memory_order_release);
}

static void take_carry(walker *walk) {
    if (!walk->block) return;
    atomic_bool *handed = &walk->plan->handed[walk->task - walk->plan->slabs];
    for (unsigned steps = 0; !atomic_load_explicit(handed, memory_order_acquire);) hk_back_off(&steps);
    copy_total(walk, &walk->chunk.carry, total_of(walk, walk->block - 1, TAIL));
}

static void work_after_cut(walker *walk) {
    walk->segment++;
    work_rows(walk, walk->cut, walk->end, ALL_SEGMENTS);
}

/* A block of whole segments needs no other. */
static void work_whole_block(void *context, size_t task) {
    walker walk;
    enter_block(&walk, context, task);
    walk.plan->loops->clear(&walk.chunk.carry, walk.chunk.columns);
    work_rows(&walk, walk.start, walk.end, ALL_SEGMENTS);
}

static void scan_block(void *context, size_t task) {
    walker walk;
    enter_block(&walk, context, task);
    walk.plan->loops->clear(&walk.chunk.carry, walk.chunk.columns);
    if (walk.cut <= walk.end) { /* Only the rows before the cut need the carry, so they come last. */
        work_after_cut(&walk);
        hand_over(&walk);
        take_carry(&walk);
        work_rows(&walk, walk.start, walk.cut, ONE_SEGMENT);
    } else if (walk.plan->alone) {
        take_carry(&walk);
        work_rows(&walk, walk.start, walk.end, ONE_SEGMENT);
        add_carry(&walk);
        hand_over(&walk);
    } else { /* Other threads wait for the total. */
        work_rows(&walk, walk.start, walk.end, TOTAL_ONLY);
        take_carry(&walk);
        add_carry(&walk);
        hand_over(&walk);
        work_rows(&walk, walk.start, walk.end, ONE_SEGMENT);
    }
}

static void reduce_block(void *context, size_t task) {
    walker walk;
    enter_block(&walk, context, task);
    work_rows(&walk, walk.start, hk_min(walk.cut, walk.end), TOTAL_ONLY);
    if (walk.cut <= walk.end) {
        if (walk.block)
            leave_total(&walk, HEAD);
        else
            write_totals(&walk, walk.chunk.running.bytes, 1);
        work_after_cut(&walk);
    }
    leave_total(&walk, TAIL);
}

/* Writes the totals of the segments that end at the first cuts of the later blocks. */
static void join_blocks(void *context, size_t slab) {
    const schedule *plan = context;
    walker walk;
    enter_block(&walk, plan, slab);
    copy_total(&walk, &walk.chunk.carry, total_of(&walk, 0, TAIL));
    for (size_t block = 1; block < plan->blocks; block++) {
        enter_block(&walk, plan, block * plan->slabs + slab);
        bool is_cut = walk.cut <= walk.end;
        copy_total(&walk, &walk.chunk.running, total_of(&walk, block, is_cut ? HEAD : TAIL));
        add_carry(&walk);
        if (is_cut) write_totals(&walk, walk.chunk.running.bytes, 1);
        copy_total(&walk, &walk.chunk.carry, is_cut ? total_of(&walk, block, TAIL) : walk.chunk.running.bytes);
    }
}

static hk_status run(const hk_scan_job *job, hk_queue queue) {
    (void)queue;
    if (!(job->reduce ? job->segments.count : job->segments.rows)) return HK_OK;
    schedule plan = {.job = job, .copies = HK_ISA_PICK(hk_chunk_loops), .alone = hk_thread_count() == 1};
    plan.loops = plan.copies->for_job(job);
    plan.held_bytes = hk_held_bytes(job->combiner, job->out_dtype, job->op == HK_OP_MEAN);
    plan.slab_columns = hk_min(job->dim, HK_CHUNK_ROW_BYTES / plan.held_bytes);
    plan.slabs = hk_ceil_div(job->dim, plan.slab_columns);
    plan.block_rows = hk_max(BLOCK_BYTES / (plan.slab_columns * plan.held_bytes), FEWEST_BLOCK_ROWS);
    const size_t length = job->segments.length;
    const bool fits = length && length <= plan.block_rows;
    if (fits) plan.block_rows -= plan.block_rows % length;
    if (!job->reduce && job->dim == 1 && length <= HK_CHUNK_LONGEST_SHORT &&
        length * plan.held_bytes <= plan.copies->vector_bytes)
        plan.short_length = length;
    plan.blocks = hk_max(hk_ceil_div(job->segments.rows, plan.block_rows), 1);
    size_t tasks = plan.blocks * plan.slabs, bytes = (1 + job->reduce) * plan.blocks * job->dim * plan.held_bytes;
    if (fits || plan.blocks == 1) {
        hk_parallel_shares(tasks, work_whole_block, &plan);
        return HK_OK;
    }
    HK_TRY(hk_malloc(bytes + tasks * sizeof(atomic_bool), 1, &plan.totals));
    plan.handed = memset(plan.totals + bytes, 0, tasks * sizeof(atomic_bool));
    if (job->reduce) {
        hk_parallel_shares(tasks, reduce_block, &plan);
        hk_parallel(plan.slabs, join_blocks, &plan);
    } else {
        hk_parallel(tasks, scan_block, &plan);
    }
    free(plan.totals);
    return HK_OK;
}

static hk_status offsets_from_heads(const hk_segments *segments, int64_t *offsets, hk_queue queue) {
    (void)queue;
    *offsets++ = 0;
    for (size_t end = 1; end <= segments->rows; end++)
        if (hk_heads_cut_at(segments, false, end)) *offsets++ = (int64_t)end;
    return HK_OK;
}

const hk_scan_backend hk_scan_cpu = {run, offsets_from_heads};
