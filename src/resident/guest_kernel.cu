/* The resident kernel for guests. Seated packets have a warp each, as in the owner's own ring. Teams, a block each,
 * answer all the others: they watch the bells, and when one rings, look once at each packet that it names. */
#include "resident/roster.h"
#include "resident/serve.cuh"

enum { THREADS = 512, WARPS = THREADS / HK_WARP, BELLS_A_THREAD = HK_MAX_GUESTS / THREADS };
/* Seats spread thinly, which answers a lone guest sooner, until they have this many multiprocessors. */
enum { THIN_SEATS_A_BLOCK = 6, THIN_BLOCKS = 9 };

/* A guest takes longer from one call to the next than the owner's threads do, since it has a bell to ring. */
enum { REST_CYCLES = 1400 };

/* A warp's shared memory. A withdrawn grant waits for the lease to end, so the last one used stays good. */
struct guest_reader {
    reader reads;
    uint64_t grant;
};

/* Makes `own` hold the table that a guest has been granted as `number`, if there is one. */
HK_DEVICE bool find_table(guest_reader *own, const hk_guest_record *record, uint64_t number) {
    if (number >= HK_MAX_GRANTS) return false;
    const uint64_t *grant = &record->grants[number];
    if ((uintptr_t)grant == own->grant) return true;
    uint64_t target = __shfl_sync(HK_ALL_LANES, hk_atomic_load(grant), 0);
    if (!target) return false;
    if (target != own->reads.target) copy_table(&own->reads, target);
    __syncwarp();
    if (hk_lane() == 0) own->grant = (uintptr_t)grant;
    __syncwarp();
    return true;
}

/* Answers the packet's next requests until the deadline, and looks at least once. */
HK_DEVICE void serve_packet(guest_reader *own, hk_guest_ring *ring, hk_guest_record *record, unsigned packet,
                            uint64_t deadline) {
    hk_ring_view view = hk_guest_ring_view(ring);
    port self = port_for(view.requests + packet * HK_PACKET_WORDS,
                         hk_guest_sequence(packet, record->served[packet] + 1), deadline);
    for (uint64_t word; receive(&self, &word);) {
        uint64_t header = keep_request(&own->reads, word);
        bool has_place = hk_guest_has_place(packet, header);
        if (has_place && find_table(own, record, hk_header_target(header)) &&
            hk_request_is_sound(shape_of(&own->reads), hk_target_is_ordered(own->reads.target), own->reads.packet))
            answer(&self, &own->reads, &view, packet, header);
        else
            send_setback(&self, hk_place_of(&view, packet, has_place ? hk_header_place(header) : 0), HK_REPLY_REFUSED);
        if (!self.over) rest(REST_CYCLES);
        __syncwarp();
    }
    if (hk_lane() == 0) record->served[packet] = hk_guest_requests(self.sequence - 1);
    __syncwarp();
}

/* The packets from `first` to `end` of a guest that has rung. */
struct summons {
    hk_guest_ring *ring;
    uint16_t guest;
    uint8_t first, end;
};

struct team {
    summons list[HK_MAX_GUESTS];
    unsigned count;
};

struct watch {
    hk_post post;
    uint64_t heard, due_ns;
};

HK_DEVICE void listen(team *shared, watch *watches, uint64_t now) {
    uint64_t bells[BELLS_A_THREAD];
#pragma unroll
    for (int k = 0; k < BELLS_A_THREAD; k++) {
        bool due = watches[k].post.ring && now >= watches[k].due_ns;
        bells[k] = due ? *(const volatile uint64_t *)&watches[k].post.ring->bell : watches[k].heard;
        if (due) watches[k].due_ns = now + watches[k].post.period_ns;
    }
#pragma unroll
    for (int k = 0; k < BELLS_A_THREAD; k++) {
        hk_post post = watches[k].post;
        if (bells[k] != watches[k].heard && hk_bell_asks(bells[k]) > post.packet)
            shared->list[atomicAdd(&shared->count, 1)] = {post.ring, post.guest, (uint8_t)post.packet,
                                                          (uint8_t)hk_bell_asks(bells[k])};
        watches[k].heard = bells[k];
    }
}

/* A packet to look at. */
struct job {
    hk_guest_ring *ring;
    unsigned guest, packet;
};

/* Where a warp is in its team's list. A packet belongs to one team for the whole lease; within it, warps take turns. */
struct cursor {
    unsigned entry, skip;
};

HK_DEVICE bool next_job(const team *shared, unsigned teams, cursor *at, job *next) {
    for (; at->entry < shared->count; at->entry++) {
        summons called = shared->list[at->entry];
        unsigned first = called.first + (blockIdx.x + called.guest + HK_MOST_LANES * teams - called.first) % teams;
        unsigned ours = (called.end + teams - 1 - first) / teams;
        if (at->skip < ours) {
            *next = {called.ring, called.guest, first + at->skip * teams};
            at->skip += WARPS;
            return true;
        }
        at->skip -= ours;
    }
    return false;
}

static __global__ void __launch_bounds__(THREADS, 1) guest_kernel(hk_guest_lease lease) {
    __shared__ guest_reader readers[WARPS];
    __shared__ team shared;
    unsigned warp = threadIdx.x / HK_WARP;
    uint64_t deadline = now_ns() + HK_LEASE_NS;
    guest_reader *own = &readers[warp];
    if (hk_lane() == 0) own->grant = own->reads.target = 0;
    __syncwarp();

    if (blockIdx.x >= lease.teams) {
        /* Neighbouring packets, which one guest fills together, go to different multiprocessors. */
        unsigned seat = warp * (gridDim.x - lease.teams) + blockIdx.x - lease.teams;
        if (seat >= lease.seats) return; /* Its registers are free for others. Warp 0 always has a seat. */
        hk_post post = lease.roster->seats[seat];
        serve_packet(own, post.ring, &lease.records->guests[post.guest], post.packet, deadline);
    } else {
        watch watches[BELLS_A_THREAD] = {};
#pragma unroll
        for (unsigned k = 0, i = threadIdx.x; k < BELLS_A_THREAD; k++, i += THREADS)
            if (i < lease.bells) watches[k].post = lease.roster->bells[i];
        for (bool over = false; !over;) {
            if (threadIdx.x == 0) shared.count = 0;
            __syncthreads();
            listen(&shared, watches, now_ns());
            __syncthreads();
            cursor at = {0, warp};
            for (job next; next_job(&shared, lease.teams, &at, &next);)
                serve_packet(own, next.ring, &lease.records->guests[next.guest], next.packet, 0);
            over = __syncthreads_or(now_ns() >= deadline);
        }
    }
    end_lease(&lease.records->blocks_done, lease.leases_ended, lease.number, true);
}

hk_status hk_guest_kernel_load(void) { return hk_cuda_load(guest_kernel); }

hk_status hk_guest_kernel_launch(hk_queue queue, const hk_guest_lease *lease) {
    size_t thin = hk_min(hk_ceil_div(lease->seats, THIN_SEATS_A_BLOCK), THIN_BLOCKS);
    unsigned blocks = lease->teams + (unsigned)hk_max(thin, hk_ceil_div(lease->seats, WARPS));
    hk_note_occupied(queue.device, HK_GUEST_KERNEL, blocks);
    guest_kernel<<<blocks, THREADS, 0, hk_cuda_stream(queue)>>>(*lease);
    return hk_cuda_launched();
}

hk_status hk_pin(void *memory, size_t bytes, void *on_gpu, bool *pinned_here) {
    *pinned_here = !hk_runtime_cuda.is_mapped(memory, bytes);
    if (*pinned_here)
        HK_TRY(hk_cuda_status(cudaHostRegister(memory, bytes, cudaHostRegisterMapped | cudaHostRegisterPortable)));
    hk_status status = hk_cuda_status(cudaHostGetDevicePointer((void **)on_gpu, memory, 0));
    if (status != HK_OK && *pinned_here) hk_unpin(memory);
    return status;
}

void hk_unpin(void *memory) { (void)hk_cuda_status(cudaHostUnregister(memory)); }
