/* The resident kernel: a warp for each read packet, and one block for writes.
 * It runs for one short lease at a time, because cudaDeviceSynchronize, cudaFree and the loading of any kernel wait for
 * it to end. It keeps to a few multiprocessors, since a kernel that needs a whole one cannot share it. */
#include "hash/tile.cuh"
#include "resident/ring.h"

#ifndef T_THREADS
#define T_THREADS 512
#endif
#ifndef T_PREFETCH
#define T_PREFETCH 2
#endif
#ifndef T_COLD
#define T_COLD 4000
#endif
enum { THREADS = T_THREADS, WARPS = THREADS / HK_WARP, READ_BLOCKS = HK_READ_PACKETS / WARPS, COLD_POLL_NS = T_COLD };
static_assert((int)HK_PACKET_WORDS == HK_WARP && (int)HK_WRITE_KEYS <= HK_TILE, "a lane a word; a write is one tile");

HK_DEVICE uint64_t now_ns(void) {
    uint64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

HK_DEVICE void prefetch(const void *address) { asm volatile("prefetch.global.L2 [%0];" : : "l"(address)); }

/* One warp's end of a packet. */
struct port {
    const volatile uint64_t *request;
    uint64_t sequence; /* of the request that is awaited or being served */
    uint64_t deadline;
    uint64_t last_check;
    bool hot, polled;
};

/* This lane's part of the checksum of words `first` to `first` + 31 of a packet that has `words`. */
HK_DEVICE uint64_t check_part(uint64_t salt, unsigned first, unsigned words, uint64_t word) {
    unsigned at = first + hk_lane();
    uint64_t next = __shfl_down_sync(HK_ALL_LANES, word, 1);
    return at % 2 == 0 && at < words ? hk_pair_check(salt, at, at ? word : 0, next) : 0;
}

/* Gives each lane its word of the next request; false when the lease is over. A lease polls at least once. */
HK_DEVICE bool receive(port *self, uint64_t *word) {
    uint64_t salt = hk_packet_salt(self->sequence);
    for (;;) {
        if (self->polled && __any_sync(HK_ALL_LANES, now_ns() >= self->deadline)) return false;
        self->polled = true;
        *word = self->request[hk_lane()];
        uint64_t check = __shfl_sync(HK_ALL_LANES, *word, 0), header = __shfl_sync(HK_ALL_LANES, *word, 1);
        if (check != self->last_check && check == hk_warp_sum(check_part(salt, 0, hk_header_words(header), *word))) {
            self->last_check = check;
            self->hot = true;
            return true;
        }
        if (!self->hot) __nanosleep(COLD_POLL_NS);
    }
}

/* Sends a reply's first 32 words, given the lanes' parts of the checksum of the rest. */
HK_DEVICE void send(port *self, uint64_t *reply, unsigned words, uint64_t word, uint64_t check) {
    check = hk_warp_sum(check + check_part(hk_packet_salt(self->sequence++), 0, words, word));
    if (hk_lane() < hk_even(words)) ((volatile uint64_t *)reply)[hk_lane()] = hk_lane() ? word : check;
}

/* A reading warp's shared memory. */
struct reader {
    uint64_t packet[HK_PACKET_WORDS];
    /* The last table served. Closing one waits for the lease to end, so within a lease an address names one table. */
    hk_hash_state *state;
    uint64_t generation;
    hk_hash table;
    /* For a long reply: each key's row, and the word at which it ends. */
    const uint64_t *rows[HK_WARP];
    uint32_t lengths[HK_WARP], ends[HK_WARP];
};

enum { NO_GENERATION = 1 << 16 };

/* Outside the gate, only the shape and the seed of the copy can be trusted. */
HK_DEVICE void copy_table(reader *own, hk_hash_state *state, uint64_t generation) {
    __syncwarp();
    if (hk_lane() < sizeof(hk_hash) / 8)
        ((uint64_t *)&own->table)[hk_lane()] = hk_atomic_load((const uint64_t *)&state->table + hk_lane());
    if (hk_lane() == 0) own->state = state, own->generation = generation;
    __syncwarp();
}

HK_DEVICE hk_span key_in_packet(reader *own, unsigned keys) {
    uint8_t *start = (uint8_t *)(own->packet + HK_LEAD_WORDS);
    size_t each = own->table.shape.key_bytes;
    if (each) return {start + hk_lane() * each, each};
    unsigned length = hk_lane() < keys ? start[hk_lane()] : 0, words = (unsigned)hk_words_for(length);
    return {start + (hk_words_for(keys) + hk_warp_running_sum(words) - words) * 8, length};
}

/* Word `at` of a reply whose rows begin at word `rows_at`. */
HK_DEVICE uint64_t reply_word(const reader *own, unsigned rows_at, unsigned at) {
    if (at < rows_at) return at < HK_LEAD_WORDS ? 0 : ((const uint64_t *)own->lengths)[at - HK_LEAD_WORDS];
    unsigned key = 0;
    for (unsigned step = HK_WARP / 2; step; step /= 2)
        if (own->ends[key + step - 1] <= at) key += step;
    return own->rows[key] ? own->rows[key][at - (key ? own->ends[key - 1] : rows_at)] : 0;
}

HK_DEVICE void send_stored_rows(port *self, reader *own, uint64_t *reply, unsigned keys, unsigned found, hk_span row) {
    enum { IN_FLIGHT = 4 };
    unsigned row_bytes = own->table.shape.row_bytes, rows_at = HK_LEAD_WORDS + (row_bytes ? 0 : (keys + 1) / 2);
    size_t length = hk_lane() >= keys ? 0 : row_bytes ? row_bytes : row.length;
    unsigned end = rows_at + hk_warp_running_sum((unsigned)hk_min(hk_words_for(length), HK_LONG_REPLY_WORDS));
    unsigned words = __shfl_sync(HK_ALL_LANES, end, HK_WARP - 1);
    if (words > HK_LONG_REPLY_WORDS) return send(self, reply, HK_LEAD_WORDS, (uint64_t)HK_REPLY_TOO_LONG << 32, 0);
    for (size_t at = 0; at < row.length; at += 64) prefetch(row.data + at);
    own->rows[hk_lane()] = (const uint64_t *)row.data;
    own->lengths[hk_lane()] = (uint32_t)length;
    own->ends[hk_lane()] = end;
    __syncwarp();

    uint64_t salt = hk_packet_salt(self->sequence), check = 0, lead = reply_word(own, rows_at, hk_lane());
    for (unsigned first = HK_WARP; first < words; first += IN_FLIGHT * HK_WARP) {
        uint64_t values[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++) values[k] = reply_word(own, rows_at, first + k * HK_WARP + hk_lane());
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++) {
            unsigned at = first + k * HK_WARP + hk_lane();
            check += check_part(salt, first + k * HK_WARP, words, values[k]);
            if (at < hk_even(words)) ((volatile uint64_t *)reply)[at] = values[k];
        }
    }
    send(self, reply, words, hk_lane() == 1 ? (uint64_t)words << 32 | found : lead, check);
}

template <bool INLINE>
HK_DEVICE void serve_read(port *self, reader *own, hk_ring *ring, unsigned packet, uint64_t header) {
    hk_hash_state *state = hk_header_state(header);
    unsigned keys = hk_header_keys(header);
    bool mine = hk_lane() < keys, with_rows = hk_header_with_rows(header);
    hk_hash table = own->table;
    if (INLINE) table.shape.storage = HK_INLINE;
    hk_span given = key_in_packet(own, keys);
    hk_key key = mine ? hk_key_of(&table.shape, table.seed, given) : hk_key{};
    /* The buckets travel while the gate answers. If the table has moved, a prefetch of its old place is harmless. */
    if (mine && own->generation != NO_GENERATION)
        for (uint32_t probe = 0; probe < T_PREFETCH; probe++) {
            prefetch(hk_bucket(&table.layout, key.hash, probe));
            prefetch(hk_bucket(&table.layout, key.hash, probe) + 2);
        }
    uint64_t pass = hk_lane() == 0 ? hk_gate_enter(&state->gate, HK_READER) : 0;
    __syncwarp();
    uint64_t generation = hk_gate_generation(__shfl_sync(HK_ALL_LANES, pass, 0));
    if (generation != own->generation) {
        copy_table(own, state, generation);
        table.layout = own->table.layout;
    }

    hk_spot spot = mine ? hk_hash_seek(&table, key, HK_TO_READ) : hk_spot{};
    unsigned found = __ballot_sync(HK_ALL_LANES, spot.outcome == HK_STORED);
    uint64_t *reply =
        hk_reply_is_long(&table.shape, keys, with_rows) ? ring->long_replies[packet] : ring->replies[packet];
    if (INLINE || !with_rows) {
        unsigned words = HK_LEAD_WORDS + (with_rows ? keys : 0);
        uint64_t row = __shfl_up_sync(HK_ALL_LANES, spot.seen.payload, HK_LEAD_WORDS);
        send(self, reply, words, hk_lane() == 1 ? (uint64_t)words << 32 | found : row, 0);
    } else {
        send_stored_rows(self, own, reply, keys, found,
                         spot.outcome == HK_STORED ? hk_spot_row(&table, &spot) : hk_span{});
    }
    __syncwarp();
#ifdef T_RELAXED
    if (hk_lane() == 0) {
        if (hk_gate_favours(pass, HK_READER)) hk_atomic_or(&state->gate.word, HK_GATE_WRITERS_TURN);
        hk_atomic_add(&state->gate.word, 0 - 1ull);
    }
#else
    if (hk_lane() == 0) hk_gate_leave(&state->gate, HK_READER, pass);
#endif
}

HK_DEVICE void serve_reads(port *self, reader *own, hk_ring *ring, unsigned packet) {
    if (hk_lane() == 0) own->state = NULL;
    for (uint64_t word; receive(self, &word);) {
        own->packet[hk_lane()] = word;
        __syncwarp();
        uint64_t header = own->packet[1];
        if (hk_header_state(header) != own->state) copy_table(own, hk_header_state(header), NO_GENERATION);
        if (own->table.shape.storage == HK_INLINE)
            serve_read<true>(self, own, ring, packet, header);
        else
            serve_read<false>(self, own, ring, packet, header);
    }
}

/* The writing block's shared memory. */
struct writer {
    uint64_t packet[HK_PACKET_WORDS];
    hk_write_job job;
    uint32_t fault;
    hk_tile tile;
};

/* Brings the batch into GPU memory, and describes it in own->job. */
HK_DEVICE void unpack_write(writer *own, const hk_ring *ring, hk_ring_state *memory) {
    hk_write_job *job = &own->job;
    hk_write_order order = *(const hk_write_order *)&own->packet[HK_LEAD_WORDS];
    hk_hash_state *state = hk_header_state(own->packet[1]);
    if (threadIdx.x < sizeof(hk_hash) / 8)
        ((uint64_t *)&job->table)[threadIdx.x] = hk_atomic_load((const uint64_t *)&state->table + threadIdx.x);
    __syncthreads();
    hk_body_layout body = hk_body_layout_of(&job->table.shape, (hk_write_op)order.op, order.n, order.string_bytes);
    if (!hk_body_is_inline(body)) {
        enum { IN_FLIGHT = 4 };
        if (threadIdx.x < HK_WARP) asm volatile("fence.acq_rel.sys;" ::: "memory"); /* the polling warp's acquire */
        __syncthreads();
        for (size_t first = threadIdx.x; first * 16 < body.bytes; first += IN_FLIGHT * HK_BLOCK) {
            ulonglong2 values[IN_FLIGHT];
#pragma unroll
            for (size_t k = 0, i = first; k < IN_FLIGHT; k++, i += HK_BLOCK)
                if (i * 16 < body.bytes) values[k] = __ldcv((const ulonglong2 *)ring->write_body + i);
#pragma unroll
            for (size_t k = 0, i = first; k < IN_FLIGHT; k++, i += HK_BLOCK)
                if (i * 16 < body.bytes) ((ulonglong2 *)memory->body)[i] = values[k];
        }
    } else if (threadIdx.x * 8 < body.bytes) {
        ((uint64_t *)memory->body)[threadIdx.x] = own->packet[HK_WRITE_LEAD_WORDS + threadIdx.x];
    }
    if (threadIdx.x == 0) {
        hk_bytes keys = {memory->body + body.keys_at, body.keys_at ? (int64_t *)memory->body : NULL,
                         order.string_bytes};
        job->batch = {keys, {memory->body + body.rows_at}, order.n, memory->removed};
        job->op = (hk_write_op)order.op;
        job->state = state;
        job->fault = &own->fault;
        job->links = job->sums = NULL;
        own->fault = HK_FAULT_NONE;
    }
    __syncthreads();
}

HK_DEVICE uint64_t write_reply_word(const writer *own) {
    unsigned at = hk_lane();
    if (at < HK_LEAD_WORDS) return own->fault;
    if (at < HK_WRITE_MASK_WORD) return hk_atomic_load((const uint64_t *)&own->job.state->counts + at - HK_LEAD_WORDS);
    uint64_t bits = 0;
    size_t first = (at - HK_WRITE_MASK_WORD) * 64;
    for (size_t i = first; own->job.op == HK_DELETE && i < hk_min(first + 64, own->job.batch.n); i++)
        bits |= (uint64_t)own->job.batch.mask[i] << (i - first);
    return bits;
}

/* The host orders a table's writes, so no other is running. */
static __device__ __noinline__ void serve_write(writer *own, const hk_ring *ring, hk_ring_state *memory) {
    unpack_write(own, ring, memory);
    const hk_write_job *job = &own->job;
    hk_tile_range range = {0, (unsigned)job->batch.n};
    switch (job->table.shape.storage) {
    case HK_INLINE: hk_tile_write<HK_INLINE>(&own->tile, job, job->op, range, 0); break;
    case HK_RECORDS: hk_tile_write<HK_RECORDS>(&own->tile, job, job->op, range, 0); break;
    default: hk_tile_write<HK_HEAP>(&own->tile, job, job->op, range, 0);
    }
    __syncthreads();
}

HK_DEVICE void serve_writes(port *self, writer *own, hk_ring *ring, hk_ring_state *memory) {
    bool talks = threadIdx.x < HK_WARP;
    for (;;) {
        uint64_t word;
        bool asked = talks && receive(self, &word);
        if (asked) own->packet[threadIdx.x] = word;
        if (!__syncthreads_or(asked)) return;
        serve_write(own, ring, memory);
        if (!talks) continue;
        __threadfence(); /* Whatever the caller does next, on any stream, finds the write done. */
        send(self, ring->replies[HK_WRITE_PACKET], HK_WRITE_MASK_WORD + HK_WRITE_KEYS / 64, write_reply_word(own), 0);
    }
}

static __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    resident_kernel(hk_ring *ring, hk_ring_state *memory, uint64_t lease, uint64_t hot) {
    __shared__ union {
        reader readers[WARPS];
        writer writes;
    } shared;
    bool writing = blockIdx.x == READ_BLOCKS;
    if (writing && threadIdx.x >= HK_BLOCK) return;
    /* Neighbouring packets, which one caller fills together, go to different multiprocessors. */
    unsigned warp = threadIdx.x / HK_WARP, packet = writing ? HK_WRITE_PACKET : warp * READ_BLOCKS + blockIdx.x;
    port self = {ring->requests[packet], memory->served[packet] + 1, now_ns() + HK_LEASE_NS, 0,
                 writing || hot >> packet & 1};
    if (writing)
        serve_writes(&self, &shared.writes, ring, memory);
    else
        serve_reads(&self, &shared.readers[warp], ring, packet);
    if (writing ? threadIdx.x == 0 : hk_lane() == 0) memory->served[packet] = self.sequence - 1;
    __syncthreads();
    if (threadIdx.x == 0 && (hk_atomic_fetch_add(&memory->blocks_done, 1) + 1) % gridDim.x == 0)
        *(volatile uint64_t *)&ring->leases_ended = lease;
}

hk_status hk_resident_load(void) { return hk_cuda_load(resident_kernel); }

hk_status hk_resident_launch(hk_queue queue, hk_ring *ring, hk_ring_state *state, uint64_t lease, uint64_t hot) {
    resident_kernel<<<READ_BLOCKS + 1, THREADS, 0, hk_cuda_stream(queue)>>>(ring, state, lease, hot);
    return hk_cuda_launched();
}
