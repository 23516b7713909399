// Channels-last pooling and its transposes. Each thread computes $LANES neighbouring channels of one pixel.

#define MAX 0
#define TAKE 1
#define PUT 2
#define SUM 3
#define SPREAD 4
#define PASS $PASS
#define LANES $LANES

#if LANES == 4
#define load_lanes(type, name, to, p)                       \
    const type##4 to##_vector = load4_##name(p);            \
    const type to[4] = {to##_vector.x, to##_vector.y, to##_vector.z, to##_vector.w}
#else
#define load_lanes(type, name, to, p) const type to[1] = {load_##name(p)}
#endif

// The coordinate of the source that a coordinate of the result meets through a tap. None gives `size` or more.
DEVICE uint meet(uint at, uint tap, uint stride, uint dilation, uint padding, uint size) {
#if PASS == PUT || PASS == SPREAD
    if (at + padding < tap * dilation) return size;
    const uint start = at + padding - tap * dilation;
    return start % stride == 0 ? start / stride : size;
#else
    return at * stride + tap * dilation - padding;
#endif
}

KERNEL($THREADS) pool($PARAMETERS) {
    $POINTERS
    const uint run = BLOCK_X * $THREADS + THREAD;
    const uint row = run / ($CHANNELS / LANES), col = run % ($CHANNELS / LANES) * LANES;
    const uint x = row % $RESULT_W, y = row / $RESULT_W % $RESULT_H, image = row / $RESULT_W / $RESULT_H;
    if (image >= $IMAGES) return;

    const uint none = 0xffffffffu;
    float result[LANES];
    uint best[LANES];
    UNROLL for (uint lane = 0; lane < LANES; lane++) result[lane] = 0.0f, best[lane] = none;
#if PASS == TAKE
    load_lanes(uint, u32, chosen, $POSITIONS + (row * $CHANNELS + col));
#endif

    for (uint tap_y = 0; tap_y < $KERNEL_H; tap_y++) {
        const uint source_y = meet(y, tap_y, $STRIDE_H, $DILATION_H, $PADDING_H, $SOURCE_H);
        for (uint tap_x = 0; tap_x < $KERNEL_W; tap_x++) {
            const uint source_x = meet(x, tap_x, $STRIDE_W, $DILATION_W, $PADDING_W, $SOURCE_W);
            if (source_y >= $SOURCE_H || source_x >= $SOURCE_W) continue;
            const uint tap = tap_y * $KERNEL_W + tap_x;
            const uint at = ((image * $SOURCE_H + source_y) * $SOURCE_W + source_x) * $CHANNELS + col;
            load_lanes(float, $DTYPE, value, $SOURCE + at);
#if PASS == PUT
            load_lanes(uint, u32, chosen, $POSITIONS + at);
#endif
            UNROLL for (uint lane = 0; lane < LANES; lane++) {
#if PASS == MAX
                // Nothing replaces a NaN, and a NaN replaces everything else.
                const bool larger = result[lane] == result[lane] && !(value[lane] <= result[lane]);
                if (best[lane] == none || larger) result[lane] = value[lane], best[lane] = tap;
#elif PASS == TAKE
                if (chosen[lane] == tap) result[lane] = value[lane];
#elif PASS == PUT
                if (chosen[lane] == tap) result[lane] += value[lane];
#else
                result[lane] += value[lane];
#endif
            }
        }
    }

#if PASS == MAX && $HAS_POSITIONS && LANES == 4
    store4_u32($POSITIONS + (row * $CHANNELS + col), make_uint4(best[0], best[1], best[2], best[3]));
#elif PASS == MAX && $HAS_POSITIONS
    store_u32($POSITIONS + (row * $CHANNELS + col), best[0]);
#endif
    $EPILOGUE
}
