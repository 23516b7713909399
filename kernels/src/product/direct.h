// A product with no shared memory and no barriers, for processors whose caches do that work.
//
// Each thread computes OWN_ROWS by OWN_COLS sums, which the compiler keeps in vector registers. It locates its
// factors once for each run of terms that are evenly spaced.

#define OWN_ROWS $OWN_ROWS
#define OWN_COLS $OWN_COLS

#define ADD_RUN(row_exists)                                                                     \
    for (size_t term = 0; term < run; term++) {                                                 \
        GLOBAL const float* b = $B + b_offset + term * $B_TERM_STRIDE;                          \
        UNROLL for (uint i = 0; i < OWN_ROWS; i++) {                                            \
            const float a = row_exists ? $A[a_offsets[i] + term * $A_TERM_STRIDE] : 0.0f;       \
            UNROLL for (uint j = 0; j < OWN_COLS; j++) sums[i][j] += a * b[j * $B_LINE_STRIDE]; \
        }                                                                                       \
    }

KERNEL($THREADS) direct_product($PARAMETERS) {
    $POINTERS
    const uint tile = BLOCK_X * $THREADS + THREAD;
    const uint first_line = tile / $TILES_ACROSS % $TILES_DOWN * OWN_ROWS;
    const uint z = tile / ($TILES_ACROSS * $TILES_DOWN);
    const uint lines = $LINES, terms = $TERMS;
    if (z >= $BATCH || first_line >= lines) return;
    // The last tile of a row overlaps its neighbour, so that no load needs a test.
    const uint first_new_col = tile % $TILES_ACROSS * OWN_COLS, first_col = min(first_new_col, $COLS - OWN_COLS);

    float sums[OWN_ROWS][OWN_COLS] = {{0.0f}};
    for (uint first_term = 0; first_term < terms; first_term += $TERM_RUN) {
        uint a_offsets[OWN_ROWS], b_offset;
        bool exists[OWN_ROWS], all_exist = true;
        if (!b_locate(z, first_col, first_term, &b_offset)) continue;
        UNROLL for (uint i = 0; i < OWN_ROWS; i++) {
            exists[i] = a_locate(z, first_line + i, first_term, a_offsets + i) && first_line + i < lines;
            all_exist &= exists[i];
        }
        const size_t run = min($TERM_RUN, terms - first_term);
        // Only tiles at an edge pay for a test of each load.
        if (all_exist) ADD_RUN(true)
        else ADD_RUN(exists[i])
    }

    // A copy that may be indexed by variables, so that the epilogue is compiled once and `sums` stays in registers.
    float totals[OWN_ROWS * OWN_COLS];
    UNROLL for (uint at = 0; at < OWN_ROWS * OWN_COLS; at++) totals[at] = sums[at / OWN_COLS][at % OWN_COLS];
    _Pragma("unroll 1") for (uint line = first_line; line < min(lines, first_line + OWN_ROWS); line++) {
        _Pragma("unroll 1") for (uint col = first_new_col; col < first_col + OWN_COLS; col += $LANES) {
            const float* total = totals + (line - first_line) * OWN_COLS + (col - first_col);
            $DELIVER
        }
    }
}
