// Brings tiles of one factor into shared memory, with zeros for what lies outside it.
//
// A tile keeps the factor's own orientation, so pieces that are contiguous in global memory stay so. Its rows have
// no padding. Instead the runs within each row are permuted, so that a column of runs lies in different banks.

DEVICE uint $FACTOR_at(uint line, uint term) {
    const uint row = $ALONG_TERMS ? line : term, col = $ALONG_TERMS ? term : line;
    return row * $TILE_WIDTH + (col ^ (row / $SWIZZLE_ROWS % $SWIZZLE_PHASES * $SWIZZLE_RUN));
}

// The place in a tile of one of this thread's pieces; false if the tile has too few pieces.
DEVICE bool $FACTOR_piece(uint piece, uint* line, uint* term) {
    // Both are multiples of powers of two, so neither sum carries, and the second terms are constants.
    const uint own = THREAD * $PIECE_LENGTH, skipped = piece * $THREADS * $PIECE_LENGTH;
    const uint row = own / $TILE_WIDTH + skipped / $TILE_WIDTH, col = own % $TILE_WIDTH + skipped % $TILE_WIDTH;
    *line = $ALONG_TERMS ? row : col;
    *term = $ALONG_TERMS ? col : row;
    return $THREADS * $PIECE_LENGTH <= $TILE_WIDTH * $TILE_HEIGHT || row < $TILE_HEIGHT;
}

// Starts loading a tile: straight into shared memory if copies are asynchronous, and otherwise into `held`.
DEVICE void $FACTOR_fetch($PIECE* held, IN_SHARED $ELEMENT* tile, GLOBAL const $ELEMENT* factor, uint z,
                    uint first_line, uint lines, uint first_term, uint end_term) {
    UNROLL for (uint piece = 0; piece < $PIECES; piece++) {
        uint line, term, offset;
        if (!$FACTOR_piece(piece, &line, &term)) continue;
        const bool located = $FACTOR_locate(z, first_line + line, first_term + term, &offset);
        const bool exists = located & (first_line + line < lines) & (first_term + term < end_term);
#if $ASYNCHRONOUS
        start_copy<sizeof($PIECE)>(tile + $FACTOR_at(line, term), factor + (exists ? offset : 0), exists);
#else
        held[piece] = $ZERO_PIECE;
        if (exists) held[piece] = *(GLOBAL const $PIECE*)(factor + offset);
#endif
    }
}

// Stores what the fetch left in `held`.
DEVICE void $FACTOR_deposit(const $PIECE* held, IN_SHARED $ELEMENT* tile) {
#if !$ASYNCHRONOUS
    UNROLL for (uint piece = 0; piece < $PIECES; piece++) {
        uint line, term;
        if ($FACTOR_piece(piece, &line, &term)) *(IN_SHARED $PIECE*)(tile + $FACTOR_at(line, term)) = held[piece];
    }
#endif
}
