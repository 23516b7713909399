// A weight, with zeros up to its padded size.
_Pragma("unroll 8") for (uint at = THREAD * $PIECE_LENGTH; at < $HEIGHT * $WIDTH; at += THREADS * $PIECE_LENGTH) {
    const uint row = at / $WIDTH, col = at % $WIDTH;
    const bool exists = row < $ROWS && col < $COLS;
#if $ASYNCHRONOUS
    start_copy<sizeof($PIECE)>($TO + (row * $PITCH + col), $FROM + (exists ? row * $STRIDE + col : 0), exists);
#else
    $PIECE piece = $ZERO_PIECE;
    if (exists) piece = *(GLOBAL const $PIECE*)($FROM + (row * $STRIDE + col));
    *(IN_SHARED $PIECE*)($TO + (row * $PITCH + col)) = piece;
#endif
}
