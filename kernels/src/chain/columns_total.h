// The block's column sums, from those that its threads have left in shared memory.
UNROLL for (uint round = 0; round < $ROUNDS; round++) {
    const uint col = round * $ACROSS + THREAD;
    if (THREAD >= $ACROSS || col >= $PITCH) break;
    float total = 0.0f;
    UNROLL for (uint down = 0; down < $DOWN; down++) {
        total += memory[($SLOT + round) * THREADS + down * $ACROSS + THREAD];
    }
    ($PARTIAL)[col] = total;
}
