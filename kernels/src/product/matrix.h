// Where the elements of a stack of matrix products lie.
//
// Every product kernel computes, for each `z`, the sums over `term` of a(z, line, term) * b(z, col, term), and asks
// these four functions for the rest. A `_locate` function that returns false means a zero, which is never loaded.

DEVICE bool a_locate(uint z, uint line, uint term, uint* offset) {
    *offset = $A_BATCH + line * $A_LINE_STRIDE + term * $A_TERM_STRIDE;
    return true;
}

DEVICE bool b_locate(uint z, uint col, uint term, uint* offset) {
    *offset = $B_BATCH + col * $B_LINE_STRIDE + term * $B_TERM_STRIDE;
    return true;
}

// The epilogue's row for a line of sums, or false if it has none.
DEVICE bool result_row(uint z, uint line, uint* row) {
    *row = z * $LINE_CAPACITY + line;
    return true;
}

DEVICE uint result_col(uint z, uint col) { return col; }
