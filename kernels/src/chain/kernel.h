// A run of products and loops, for a tile of rows at a time.
//
// A block copies the weights into shared memory once, and then takes its tiles through every step. What passes between
// steps stays in shared memory. Totals over the rows, which are the gradients, add up over the block's tiles. They
// end in the block's own stretch of `partials`, and join.h adds those up in order of the blocks.

#define TILE_ROWS $TILE_ROWS

KERNEL_WITH_ROOM(THREADS, $RESIDENT_BLOCKS) chain($PARAMETERS) {
    $POINTERS
    $MEMORY
    const uint rows = $ROWS, blocks = min($BLOCKS, (rows + TILE_ROWS - 1) / TILE_ROWS);
    if (BLOCK_X >= blocks) return;
    $DECLARATIONS
    $WEIGHTS

    _Pragma("unroll 1") for (uint turn = 0; turn < $TURNS; turn++) {
        const uint first_row = (turn * $BLOCKS + BLOCK_X) * TILE_ROWS;
        if (turn > 0 && first_row >= rows) break;
        const uint live_rows = min(TILE_ROWS, rows - first_row);
        $STEPS
    }
    $TOTALS
}
