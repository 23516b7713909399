// A loop: each row has a team of $ACROSS threads. All threads take every round, since teams join their results.
_Pragma("unroll 2") for (uint round = 0; round < $ROUNDS; round++) {
    const uint place = round * THREADS + THREAD, col = place % $ACROSS * $LANES;
    const uint row = first_row + place / $ACROSS;
    const bool row_exists = place / $ACROSS < live_rows;
    $ROW
}
