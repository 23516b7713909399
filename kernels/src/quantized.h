// The convolution of 8-bit integers, as an implicit product of words that each hold four channels.
// A block computes PIXELS pixels by FILTERS filters of one group, and each of its threads 4 by 4.
//
// With zero points zx and zw, the sum of (x - zx)(w - zw) is sum(x w) - zw sum(x) - zx sum(w - zw). Padding reads as
// zx. Sums are unsigned, so that they may wrap on the way: the host has checked that the total fits an int.

#define ACROSS $ACROSS
#define DOWN $DOWN
#define THREADS (ACROSS * DOWN)
#define PIXELS (4 * DOWN)
#define FILTERS (4 * ACROSS)
#define STEP $STEP

#define DEPTH $DEPTH
#define WIDTH $WIDTH
#define QUADS ((DEPTH + 3) / 4)
#define TERMS ($KERNEL_H * $KERNEL_W * QUADS)
#define IN_CHANNELS ($GROUPS * DEPTH)
#define OUT_CHANNELS ($GROUPS * WIDTH)
#define IN_AREA ($INPUT_H * $INPUT_W)
#define OUT_AREA ($OUTPUT_H * $OUTPUT_W)
#define ROWS ($IMAGES * OUT_AREA)
#define FILTER_TILES ((WIDTH + FILTERS - 1) / FILTERS)

// The four channels that an output pixel meets through one word of a filter. Those past the group's are 0.
DEVICE uint signal_word(GLOBAL const uint* signal, uint row, uint group, uint term) {
    const uint tap = term / QUADS, first = term % QUADS * 4, image = row / OUT_AREA;
    const uint y = row % OUT_AREA / $OUTPUT_W * $STRIDE_H + tap / $KERNEL_W * $DILATION_H - $PADDING_H;
    const uint x = row % $OUTPUT_W * $STRIDE_W + tap % $KERNEL_W * $DILATION_W - $PADDING_W;
    const bool inside = y < $INPUT_H && x < $INPUT_W;
    const uint pixel = y * $INPUT_W + x, channel = group * DEPTH + first, padding = (uint)($SIGNAL_ZERO) & 0xffu;
#if $CHANNELS_FIRST
    const uint at = (image * IN_CHANNELS + channel) * IN_AREA + pixel, apart = IN_AREA;
#else
    const uint at = (image * IN_AREA + pixel) * IN_CHANNELS + channel, apart = 1;
    if (DEPTH % 4 == 0) return inside ? signal[at / 4] : padding * 0x01010101u;
#endif
    uint word = 0;
    UNROLL for (uint byte = 0; byte < 4; byte++) {
        if (first + byte < DEPTH) word |= (inside ? ((GLOBAL const uchar*)signal)[at + byte * apart] : padding) << 8 * byte;
    }
    return word;
}

DEVICE uint requantize(uint sum, float scale) {
    float x = (float)(int)sum * scale;
    x = x < -128.0f - ($OUTPUT_ZERO) ? -128.0f - ($OUTPUT_ZERO) : x;
    x = x > 127.0f - ($OUTPUT_ZERO) ? 127.0f - ($OUTPUT_ZERO) : x;
    return (uint)((int)rintf(x) + ($OUTPUT_ZERO)) & 0xffu;
}

KERNEL(THREADS) quantized($PARAMETERS) {
    $POINTERS
    // The spare words keep the threads that write one pixel's terms on different banks.
    SHARED uint signal_tile[STEP * (PIXELS + 4)];
    SHARED uint filter_tile[STEP * FILTERS];
    const uint first_filter = BLOCK_X % FILTER_TILES * FILTERS, group = BLOCK_X / FILTER_TILES % $GROUPS;
    const uint first_row = BLOCK_X / FILTER_TILES / $GROUPS * PIXELS;
    const uint own_filter = THREAD % ACROSS * 4, own_row = THREAD / ACROSS * 4;

    uint sums[4][4], signal_sums[4];
    UNROLL for (uint i = 0; i < 4; i++) {
        signal_sums[i] = 0;
        UNROLL for (uint j = 0; j < 4; j++) sums[i][j] = 0;
    }

    for (uint first_term = 0; first_term < TERMS; first_term += STEP) {
        for (uint index = THREAD; index < STEP * PIXELS; index += THREADS) {
            // Neighbouring threads read neighbouring memory.
            const uint step = $CHANNELS_FIRST ? index / PIXELS : index % STEP;
            const uint pixel = $CHANNELS_FIRST ? index % PIXELS : index / STEP;
            const uint term = first_term + step, row = first_row + pixel;
            signal_tile[step * (PIXELS + 4) + pixel] = term < TERMS && row < ROWS ? signal_word($SIGNAL, row, group, term) : 0;
        }
        for (uint index = THREAD; index < STEP * FILTERS; index += THREADS) {
            const uint term = first_term + index / FILTERS, filter = first_filter + index % FILTERS;
            filter_tile[index] = term < TERMS && filter < WIDTH ? $FILTER_WORDS[term * OUT_CHANNELS + group * WIDTH + filter] : 0;
        }
        block_barrier();
        UNROLL for (uint step = 0; step < STEP; step++) {
            const uint4 left = load4_u32(signal_tile + (step * (PIXELS + 4) + own_row));
            const uint4 right = load4_u32(filter_tile + (step * FILTERS + own_filter));
            const uint a[4] = {left.x, left.y, left.z, left.w}, b[4] = {right.x, right.y, right.z, right.w};
            UNROLL for (uint i = 0; i < 4; i++) {
                if (!$SYMMETRIC) signal_sums[i] = dot4_i8(a[i], 0x01010101u, signal_sums[i]);
                UNROLL for (uint j = 0; j < 4; j++) sums[i][j] = dot4_i8(a[i], b[j], sums[i][j]);
            }
        }
        block_barrier();
    }

    const uint filter = first_filter + own_filter, channel = group * WIDTH + filter;
    UNROLL for (uint i = 0; i < 4; i++) {
        const uint row = first_row + own_row + i;
        uint word = 0;
        UNROLL for (uint j = 0; j < 4; j++) {
            if (row >= ROWS || filter + j >= WIDTH) continue;
            const uint offsets = $ZEROS[channel + j] * signal_sums[i] + (uint)($SIGNAL_ZERO) * $TOTALS[channel + j];
            const uint byte = requantize(sums[i][j] - offsets + $BIASES[channel + j], as_float($SCALES[channel + j]));
            word |= byte << 8 * j;
#if $CHANNELS_FIRST
            ((GLOBAL uchar*)$OUTPUT)[(row / OUT_AREA * OUT_CHANNELS + channel + j) * OUT_AREA + row % OUT_AREA] = byte;
#else
            if (WIDTH % 4 != 0) ((GLOBAL uchar*)$OUTPUT)[row * OUT_CHANNELS + channel + j] = byte;
            else if (j == 3) $OUTPUT[(row * OUT_CHANNELS + channel) / 4] = word;
#endif
        }
    }
}
