// Joins a chain's totals in a launch of their own.

KERNEL(THREADS) chain_totals($PARAMETERS) {
    $POINTERS
    SHARED float memory[THREADS * 4];
    const uint slice = BLOCK_X, blocks = min($BLOCKS, ($ROWS + $TILE_ROWS - 1) / $TILE_ROWS);
    $JOIN
}
