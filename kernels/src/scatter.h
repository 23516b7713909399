// Scatter-add without atomics: each thread owns one element of the output, and looks through every index for it.

KERNEL($THREADS) scatter($PARAMETERS) {
    $POINTERS
    const uint element = BLOCK_X * $THREADS + THREAD;
    const uint inner = element % $INNER, target = element / $INNER % $TARGETS, outer = element / $INNER / $TARGETS;
    if (outer >= $OUTER) return;

    const uint count = $COUNT;
    float sum = 0.0f;
    for (uint j = 0; j < count; j++) {
        const uint row = outer * $COUNT_CAPACITY + j;
        if ($INDICES[$SHARED_INDICES ? row : row * $INNER + inner] == target)
            sum += load_$VALUES_DTYPE($VALUES + (row * $INNER + inner));
    }
    store_$OUTPUT_DTYPE($OUTPUT + element, sum);
}
