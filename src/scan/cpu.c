/* The CPU back end. The input is cut into blocks of a fixed size, whatever the segments and the threads, so the order
 * of the arithmetic is fixed too. A block hands the total of its unfinished segment to the next. */
#include "device/threads.h"
#include "scan/chunk.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { BLOCK_WORDS = 1 << 15 }; /* A block that is read twice is still in the L2 cache. */
static_assert(BLOCK_WORDS <= UINT16_MAX, "a direct chunk's ends may span a block");

typedef struct {
    const hk_scan_job *job;
    const hk_chunk_loops *loops;
    size_t block_rows, blocks, slabs; /* A slab is as many columns as a chunk takes. */
    bool alone;
    /* A block writes its slab of its row of handovers, then sets its flag with release; the next block acquires it. */
    uint64_t *handovers;
    atomic_bool *handed;
} schedule;

/* One thread's place in its block. Rows and segments are numbered in the order of the scan. */
typedef struct {
    const hk_scan_job *job;
    const hk_chunk_loops *loops;
    size_t column, segment;
    hk_chunk chunk;
} walker;

static void clear_row(const walker *walk, hk_chunk_row *row) {
    uint64_t identity = hk_identity(walk->job->combiner, walk->job->encoding.real);
    for (size_t i = 0; i < walk->chunk.columns + HK_CHUNK_SLACK; i++) row->words[i] = identity;
}

/* The first end of a segment after `row`, by the heads; past `limit` if there is none that far. */
static size_t next_cut(const hk_scan_job *job, size_t row, size_t limit) {
    enum { STRIDE = 32 };
    static const uint8_t none[STRIDE];
    const hk_segments *segments = &job->segments;
    size_t end = row + 1;
    while (end + STRIDE <= limit &&
           !memcmp(segments->heads + (job->reverse ? segments->rows - end - (STRIDE - 1) : end), none, STRIDE))
        end += STRIDE;
    while (end <= limit && !hk_heads_cut_at(segments, job->reverse, end)) end++;
    return end;
}

HK_HD size_t list_offsets(const hk_segments *segments, bool reverse, size_t first, size_t most, size_t row,
                          hk_chunk *chunk) {
    size_t count = 0, rows = chunk->rows;
    for (size_t end; count < most && (end = hk_segment_end(segments, reverse, first + count) - row) <= rows;)
        chunk->ends[count++] = (uint16_t)end;
    return count;
}

/* Lists the ends in the chunk that starts at `row`, and shortens the chunk if there are too many. */
static void list_ends(walker *walk, size_t row) {
    const hk_segments segments = walk->job->segments;
    const bool reverse = walk->job->reverse;
    hk_chunk *chunk = &walk->chunk;
    size_t count = 0, rows = chunk->rows;
    if (segments.heads) {
        for (size_t end = next_cut(walk->job, row, row + rows) - row; end <= rows; end++) {
            chunk->ends[count] = (uint16_t)end;
            count += hk_heads_cut_at(&segments, reverse, row + end);
        }
    } else {
        size_t room = HK_CHUNK_WORDS / chunk->columns, first = walk->segment;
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

/* Writes the totals of the walker's next `count` segments. */
static void write_totals(walker *walk, uint64_t *totals, size_t count) {
    const hk_scan_job *job = walk->job;
    size_t columns = walk->chunk.columns;
    for (size_t i = 0; job->op == HK_OP_MEAN && i < count; i++) {
        size_t rows = hk_segment_rows(&job->segments, walk->segment + i);
        for (uint64_t *total = totals + i * columns; total < totals + (i + 1) * columns; total++)
            *total = hk_mean_of(*total, rows);
    }
    walk->loops->narrow(job, walk->segment * job->dim + walk->column, count, columns, totals);
}

static void work_chunk(walker *walk, size_t row, bool write) {
    const hk_scan_job *job = walk->job;
    hk_chunk *chunk = &walk->chunk;
    size_t first = (job->reverse ? job->segments.rows - row - chunk->rows : row) * job->dim + walk->column;
    bool direct = hk_job_is_direct(job) && (!chunk->end_count || chunk->rows > HK_CHUNK_WORDS);
    if (direct) {
        walk->loops->work_directly(job, chunk, first, write);
    } else {
        walk->loops->widen(job, first, chunk->rows, chunk->columns, chunk->values);
        if (job->reverse) walk->loops->reverse(chunk->values, chunk->rows, chunk->columns);
        walk->loops->work(job, chunk);
    }
    if (job->reduce) {
        write_totals(walk, chunk->results, chunk->end_count);
    } else if (write && !direct) {
        if (job->reverse) walk->loops->reverse(chunk->results, chunk->rows, chunk->columns);
        walk->loops->narrow(job, first, chunk->rows, chunk->columns, chunk->results);
    }
}

typedef enum { TOTAL_ONLY, ONE_SEGMENT, ALL_SEGMENTS } pass;

/* Works the rows from `row` up to `end`, starting from the identity. The last total stays in chunk.running. */
static void work_rows(walker *walk, size_t row, size_t end, pass kind) {
    hk_chunk *chunk = &walk->chunk;
    size_t most = HK_CHUNK_WORDS / chunk->columns;
    bool unbounded = hk_job_is_direct(walk->job) && (walk->job->reduce || kind != ALL_SEGMENTS);
    clear_row(walk, &chunk->running);
    chunk->end_count = 0;
    do {
        chunk->rows = unbounded ? end - row : hk_min(most, end - row);
        if (kind == ALL_SEGMENTS) list_ends(walk, row);
        work_chunk(walk, row, kind != TOTAL_ONLY);
        walk->segment += chunk->end_count;
        row += chunk->rows;
    } while (row < end || chunk->end_count == most); /* A full list may have left empty segments behind. */
}

static uint64_t *handover_of(const schedule *plan, const walker *walk, size_t task) {
    return plan->handovers + task / plan->slabs * plan->job->dim + walk->column;
}

static void hand_over(const schedule *plan, const walker *walk, size_t task) {
    if (task / plan->slabs == plan->blocks - 1) return;
    memcpy(handover_of(plan, walk, task), walk->chunk.running.words, walk->chunk.columns * sizeof(uint64_t));
    atomic_store_explicit(&plan->handed[task], true, memory_order_release);
}

static void take_carry(const schedule *plan, walker *walk, size_t task) {
    if (task < plan->slabs) return;
    task -= plan->slabs;
    for (unsigned steps = 0; !atomic_load_explicit(&plan->handed[task], memory_order_acquire);) hk_back_off(&steps);
    memcpy(walk->chunk.carry.words, handover_of(plan, walk, task), walk->chunk.columns * sizeof(uint64_t));
}

/* A block inside one segment. With other threads waiting, a scan finds its total first and its results after. */
static void work_open_block(const schedule *plan, walker *walk, size_t task, size_t start, size_t end) {
    bool in_one_pass = plan->alone && !plan->job->reduce;
    if (!in_one_pass) work_rows(walk, start, end, TOTAL_ONLY);
    take_carry(plan, walk, task);
    if (in_one_pass) work_rows(walk, start, end, ONE_SEGMENT);
    walk->loops->add_carry(plan->job, &walk->chunk);
    hand_over(plan, walk, task);
    if (!in_one_pass && !plan->job->reduce) work_rows(walk, start, end, ONE_SEGMENT);
}

/* A block in which a segment ends, first at `cut`. Only the rows before that need the carry, so they come last. */
static void work_cut_block(const schedule *plan, walker *walk, size_t task, size_t start, size_t cut, size_t end) {
    size_t first_segment = walk->segment++;
    work_rows(walk, cut, end, ALL_SEGMENTS);
    hand_over(plan, walk, task);
    if (plan->job->reduce) work_rows(walk, start, cut, TOTAL_ONLY);
    take_carry(plan, walk, task);
    if (plan->job->reduce) {
        walk->segment = first_segment;
        walk->loops->add_carry(plan->job, &walk->chunk);
        write_totals(walk, walk->chunk.running.words, 1);
    } else {
        work_rows(walk, start, cut, ONE_SEGMENT);
    }
}

static void work_block(void *context, size_t task) {
    const schedule *plan = context;
    const hk_scan_job *job = plan->job;
    const hk_segments *segments = &job->segments;
    size_t start = task / plan->slabs * plan->block_rows, end = hk_min(start + plan->block_rows, segments->rows);
    walker walk; /* Too large to zero. */
    walk.job = job;
    walk.loops = plan->loops;
    walk.column = task % plan->slabs * HK_CHUNK_COLUMNS;
    walk.segment = start && !segments->heads ? hk_segment_at(segments, job->reverse, start, 0) : 0;
    walk.chunk.columns = hk_min(HK_CHUNK_COLUMNS, job->dim - walk.column);
    clear_row(&walk, &walk.chunk.carry);
    size_t cut = segments->heads ? next_cut(job, start, end) : hk_segment_end(segments, job->reverse, walk.segment);
    if (cut > end)
        work_open_block(plan, &walk, task, start, end);
    else
        work_cut_block(plan, &walk, task, start, cut, end);
}

static hk_status run(const hk_scan_job *job, hk_queue queue) {
    (void)queue;
    if (!(job->reduce ? job->segments.count : job->segments.rows)) return HK_OK;
    schedule plan = {
        .job = job,
        .loops = HK_ISA_PICK(hk_chunk_loops),
        .block_rows = BLOCK_WORDS / hk_min(job->dim, HK_CHUNK_COLUMNS),
        .slabs = hk_ceil_div(job->dim, HK_CHUNK_COLUMNS),
        .alone = hk_thread_count() == 1,
    };
    plan.blocks = hk_max(hk_ceil_div(job->segments.rows, plan.block_rows), 1);
    if (plan.blocks > 1) {
        size_t words = (plan.blocks - 1) * job->dim, flags = (plan.blocks - 1) * plan.slabs;
        HK_TRY(hk_malloc(words * sizeof(uint64_t) + flags * sizeof(atomic_bool), 1, &plan.handovers));
        plan.handed = memset(plan.handovers + words, 0, flags * sizeof(atomic_bool));
    }
    hk_parallel(plan.blocks * plan.slabs, work_block, &plan);
    free(plan.handovers);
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

typedef struct {
    const hk_segments *segments;
    atomic_bool falls;
} offsets_check;

static void check_block(void *context, size_t block) {
    offsets_check *check = context;
    size_t first = block * BLOCK_WORDS, last = hk_min(first + BLOCK_WORDS, check->segments->count);
    if (!HK_ISA_PICK(hk_chunk_loops)->offsets_rise(check->segments, first, last)) check->falls = true;
}

hk_status hk_check_host_offsets(const hk_segments *segments) {
    offsets_check check = {segments, false};
    hk_parallel(hk_ceil_div(segments->count, BLOCK_WORDS), check_block, &check);
    if (!check.falls && hk_offsets_span_input(segments)) return HK_OK;
    if (!segments->count && segments->rows)
        return hk_fail(HK_EINVAL, "offsets has one entry, so no segment holds the %zu elements", segments->rows);
    size_t wrong = 0;
    for (size_t least = 0, most = 0; wrong < segments->count; wrong++, most = segments->rows) {
        size_t offset = hk_stored_offset(segments, wrong);
        if (offset < least || offset > most) break;
        least = offset;
    }
    return hk_fail(HK_EINVAL, "offsets must rise from 0 to the input's length, %zu, but offsets[%zu] is %" PRId64,
                   segments->rows, wrong, (int64_t)hk_stored_offset(segments, wrong));
}

hk_status hk_check_host_heads(const hk_segments *segments) {
    size_t found = 0;
    for (size_t end = 1; end <= segments->rows; end++) found += hk_heads_cut_at(segments, false, end);
    if (found == segments->count) return HK_OK;
    return hk_fail(HK_EINVAL, "the heads mark %zu segments, not %zu", found, segments->count);
}
