// Joining partial results. Of an array of `count` of them, the first `sums` are sums and the rest are maxima.
// Every size here is a constant once inlined, so the arrays stay in registers.

// How many values cross `exchange` at once, and how many threads' values a thread adds up between two barriers.
#define EXCHANGED $EXCHANGED
#define RADIX 16u

DEVICE float join_value(bool is_sum, float a, float b) { return is_sum ? join_sum(a, b) : join_max(a, b); }

DEVICE void reset_values(float* values, uint count, uint sums) {
    UNROLL for (uint i = 0; i < count; i++) values[i] = i < sums ? 0.0f : NEGATIVE_INFINITY;
}

// Called by whole blocks. A team is `members` threads, `stride` apart; both are powers of two.
// Each thread is left with the results of its team, joined in a fixed order.
DEVICE void team_join(float* values, uint count, uint sums, uint members, uint stride, IN_SHARED float* exchange) {
    const uint span = members * stride;
    uint gap = stride;
#ifdef __CUDACC__
    UNROLL for (; gap < span && gap < 32; gap *= 2) {
        UNROLL for (uint i = 0; i < count; i++)
            values[i] = join_value(i < sums, values[i], __shfl_xor_sync(0xffffffffu, values[i], gap));
    }
#endif
    UNROLL for (; gap < span; gap *= RADIX) {
        const uint radix = span / gap < RADIX ? span / gap : RADIX;
        const uint leader = THREAD - THREAD / gap % radix * gap;
        UNROLL for (uint first = 0; first < count; first += EXCHANGED) {
            block_barrier();
            UNROLL for (uint i = 0; i < EXCHANGED; i++)
                if (first + i < count) exchange[i * THREADS + THREAD] = values[first + i];
            block_barrier();
            UNROLL for (uint i = 0; i < EXCHANGED; i++) {
                if (first + i >= count) continue;
                IN_SHARED const float* team = exchange + i * THREADS + leader;
                float joined = team[0];
                for (uint member = 1; member < radix; member++)
                    joined = join_value(first + i < sums, joined, team[member * gap]);
                values[first + i] = joined;
            }
        }
    }
}

// A thread's partial results lie `pitch` floats apart, so that neighbouring threads touch neighbouring floats.
DEVICE void publish_values(const float* values, uint count, GLOBAL float* partials, uint pitch) {
    UNROLL for (uint i = 0; i < count; i++) partials[i * pitch] = values[i];
}

DEVICE void join_published(float* values, uint count, uint sums, GLOBAL const float* partials, uint pitch) {
    UNROLL for (uint i = 0; i < count; i++)
        values[i] = join_value(i < sums, values[i], load_published(partials + i * pitch));
}
