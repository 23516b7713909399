// Lets the blocks of a launch share work that needs the results of them all.
//
// A block that has finished waits a little for the others. If they all arrive, it claims slices of the work until none
// is left. If not, it leaves: the last block to arrive never waits, so the work is always done, and nothing relies on
// blocks running at the same time. The three counters start at zero and end at zero.

enum { ARRIVED, CLAIMED, DEPARTED };

// Called by whole blocks, before `block_claims_slice`. Tells thread 0 whether every block has arrived.
DEVICE bool block_meets_others(uint* counters, uint blocks, uint most_polls) {
    __threadfence();
    __syncthreads();
    if (THREAD != 0) return false;
    uint arrived = atomicAdd(counters + ARRIVED, 1) + 1;
    _Pragma("unroll 1") for (uint poll = 0; arrived < blocks && poll < most_polls; poll++) {
        arrived = atomicAdd(counters + ARRIVED, 0);
    }
    __threadfence();
    return arrived == blocks;
}

// The block's next slice. Once it returns `slices` or more, the block has departed and must not call it again.
DEVICE uint block_claims_slice(uint* counters, uint blocks, uint slices, bool all_arrived) {
    __shared__ uint claimed;
    __syncthreads();
    if (THREAD == 0) {
        const uint slice = all_arrived ? atomicAdd(counters + CLAIMED, 1) : slices;
        claimed = slice;
        if (slice >= slices) {
            __threadfence();
            if (atomicInc(counters + DEPARTED, blocks - 1) == blocks - 1) {
                __threadfence();
                atomicExch(counters + ARRIVED, 0);
                atomicExch(counters + CLAIMED, 0);
            }
        }
    }
    __syncthreads();
    return claimed;
}
