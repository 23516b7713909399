// What all the kernels for products share.

// Moves 1, 2 or 4 neighbouring floats between a thread's array and memory in one access. `count` is a constant.

DEVICE void spread2(float* to, float2 v) { to[0] = v.x, to[1] = v.y; }
DEVICE void spread4(float* to, float4 v) { to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w; }

#define READ_RUN(count, to, from)                            \
    do {                                                     \
        if ((count) == 4) spread4(to, load4_f32(from));      \
        else if ((count) == 2) spread2(to, load2_f32(from)); \
        else *(to) = load_f32(from);                         \
    } while (0)

#define READ_SHARED(count, to, from)                       \
    do {                                                   \
        if ((count) == 4) spread4(to, load4_shared(from)); \
        else READ_RUN(count, to, from);                    \
    } while (0)

#define WRITE_RUN(count, to, from)                                                                 \
    do {                                                                                           \
        if ((count) == 4) store4_f32(to, make_float4((from)[0], (from)[1], (from)[2], (from)[3])); \
        else if ((count) == 2) store2_f32(to, make_float2((from)[0], (from)[1]));                  \
        else store_f32(to, *(from));                                                               \
    } while (0)

// Adds up `count` runs of 1 or 4 floats that other blocks wrote, `stride` floats apart, in order.
DEVICE void add_published(uint lanes, float* total, GLOBAL const float* first, uint count, uint stride) {
    UNROLL for (uint lane = 0; lane < lanes; lane++) total[lane] = 0.0f;
    _Pragma("unroll 8") for (uint part = 0; part < count; part++) {
        float run[4];
        if (lanes == 4) spread4(run, load4_published(first + part * stride));
        else run[0] = load_published(first + part * stride);
        UNROLL for (uint lane = 0; lane < lanes; lane++) total[lane] += run[lane];
    }
}
