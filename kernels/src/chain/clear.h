// Products read the padding and the rows past a short batch, which no step writes.
#if $PADDING > 0
for (uint at = THREAD; at < TILE_ROWS * $PADDING; at += THREADS) {
    $TILE[at / $PADDING * $PITCH + $COLS + at % $PADDING] = 0;
}
#endif
_Pragma("unroll 1") for (uint at = live_rows * $COLS + THREAD; at < TILE_ROWS * $COLS; at += THREADS) {
    $TILE[at / $COLS * $PITCH + at % $COLS] = 0;
}
