// Adds up the splits of a product that an earlier launch computed, in order, and runs the epilogue.

KERNEL($THREADS) join_splits($PARAMETERS) {
    $POINTERS
    const uint at = (BLOCK_X * $THREADS + THREAD) * $LANES;
    const uint col = at % $COLS, z = at / $COLS % $BATCH_CAPACITY, line = at / ($COLS * $BATCH_CAPACITY);
    const uint lines = $LINES;
    if (z >= $BATCH || line >= lines) return;
    float total[4];
    $JOIN
}
