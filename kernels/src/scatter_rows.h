// Scatter-add of whole rows without atomics, as for an embedding's gradient. A block owns a few targets and a tile of
// their columns. Its threads share the search for the rows that name those targets, list them in order, and then add
// them up a column to a thread. So the sums keep the order of the rows.

#define THREADS $THREADS
#define OWNED $OWNED
#define LANES $LANES
// Each thread searches as many indices as a mask has bits.
#define SEARCHED (THREADS * 32)
// Rows loaded before the first is added, which hides their latency when one target has most of them.
#define IN_FLIGHT 8

KERNEL(THREADS) scatter_rows($PARAMETERS) {
    $POINTERS
    SHARED float sums[OWNED * LANES * THREADS];
    SHARED uint found_by[THREADS];
    // A row within the search, times OWNED, plus its target within the block's.
    SHARED ushort found[SEARCHED];

    const uint col = BLOCK_X % $TILES * (LANES * THREADS) + THREAD;
    const uint first_target = BLOCK_X / $TILES % $GROUPS * OWNED, outer = BLOCK_X / $TILES / $GROUPS;
    // Every block takes every barrier, since PoCL miscompiles a return that precedes one.
    const bool exists = outer < $OUTER;
    const uint count = exists ? $COUNT : 0;
    for (uint i = 0; i < OWNED * LANES; i++) sums[i * THREADS + THREAD] = 0.0f;

    for (uint start = 0; start < $COUNT_CAPACITY; start += SEARCHED) {
        const uint first_row = outer * $COUNT_CAPACITY + start;
        uint mask = 0, mine = 0;
        for (uint bit = 0; bit < 32; bit++) {
            const uint j = THREAD * 32 + bit;
            if (start + j < count && $INDICES[first_row + j] - first_target < OWNED) mask |= 1u << bit, mine++;
        }
        found_by[THREAD] = mine;
        block_barrier();

        uint place = 0, total = 0;
        for (uint thread = 0; thread < THREADS; thread++) {
            if (thread == THREAD) place = total;
            total += found_by[thread];
        }
        for (uint j = THREAD * 32; mask != 0; j++, mask >>= 1)
            if (mask & 1) found[place++] = j * OWNED + ($INDICES[first_row + j] - first_target);
        block_barrier();

        for (uint next = 0; next < total; next += IN_FLIGHT) {
            float values[IN_FLIGHT * LANES];
            UNROLL for (uint i = 0; i < IN_FLIGHT * LANES; i++) {
                const uint entry = next + i / LANES, at = col + i % LANES * THREADS;
                values[i] = 0.0f;
                if (entry < total && at < $INNER)
                    values[i] = load_$VALUES_DTYPE($VALUES + ((first_row + found[entry] / OWNED) * $INNER + at));
            }
            UNROLL for (uint i = 0; i < IN_FLIGHT * LANES; i++) {
                const uint entry = next + i / LANES;
                if (entry < total) sums[(found[entry] % OWNED * LANES + i % LANES) * THREADS + THREAD] += values[i];
            }
        }
    }

    for (uint i = 0; i < OWNED * LANES; i++) {
        const uint target = first_target + i / LANES, at = col + i % LANES * THREADS;
        if (exists && target < $TARGETS && at < $INNER)
            store_$OUTPUT_DTYPE($OUTPUT + ((outer * $TARGETS + target) * $INNER + at), sums[i * THREADS + THREAD]);
    }
}
