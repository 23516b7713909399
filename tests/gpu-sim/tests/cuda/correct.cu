// Correct kernels, which the simulator must run without complaint and with the right answers.
#define KERNEL extern "C" __global__ void
#define ALL 0xffffffffu

// Row f of y holds function f of x.
KERNEL functions(const float* __restrict__ x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, n = gridDim.x * blockDim.x;
    float v = x[i], a = fabsf(v);
    double d = v;
    float results[] = {
        expf(v), logf(a), log1pf(a), tanhf(v), sinf(v), cosf(v), sinf(v * 1048576.0f), powf(a, 1.7f), sqrtf(a),
        rsqrtf(a), 3.0f / v, expm1f(v), atanf(v), fmodf(v, 0.75f), roundf(v), floorf(v), __expf(v), __logf(a),
        erff(v) + erfcf(v), (float)exp(d), (float)log(d * d), (float)sin(d * 1099511627776.0), (float)pow(d * d, 0.3),
        (float)tanh(d), (float)cbrt(d), (float)rsqrt(d * d),
    };
#pragma unroll
    for (int f = 0; f < sizeof(results) / sizeof(float); f++) y[f * n + i] = results[f];
}

__constant__ int primes[6] = {2, 3, 5, 7, 11, 13};
__device__ int squares[4] = {0, 1, 4, 9};
__device__ int* odd_squares = squares + 1;
struct Pair { int low, high; };

__device__ __noinline__ Pair collatz(int* start) {
    Pair pair = {0, *start};
    for (int n = *start; n != 1; pair.low++) {
        n = n % 2 ? 3 * n + 1 : n / 2;
        pair.high = max(pair.high, n);
    }
    return pair;
}

// Lanes diverge in loops, calls and a switch, and reach three state spaces through one generic pointer.
KERNEL divergent(int* y, Pair given) {
    __shared__ int slots[64];
    int t = threadIdx.x, own[8];
    for (int k = 0; k < 8; k++) own[(k + t) % 8] = t + 1 + k;
    slots[t] = y[t] = t + 1;
    Pair pair = collatz(t % 3 == 0 ? slots + t : t % 3 == 1 ? y + t : own + t % 8);
    int value;
    switch (t % 7) {
        case 0: value = pair.low; break;
        case 1: value = pair.high; break;
        case 2: value = primes[t % 6]; break;
        case 3: value = odd_squares[t % 3]; break;
        case 4: value = (&given.low)[t & 1]; break;
        case 5: value = -1000 / t; break;
        default: value = own[3];
    }
    y[t] = value;
    y[64 + t] = __activemask();
}

KERNEL collectives(unsigned* y) {
    unsigned t = threadIdx.x, v = t * t, half = t % 32 < 16 ? 0xffffu : 0xffff0000u;
    y += 12 * t;
    y[0] = __shfl_xor_sync(ALL, v, 5);
    y[1] = __shfl_down_sync(ALL, v, 3, 8);
    y[2] = __shfl_up_sync(ALL, v, 2, 16);
    y[3] = __shfl_sync(ALL, v, 9, 4);
    y[4] = __ballot_sync(half, t % 3 == 0);
    y[5] = __all_sync(ALL, t < 40) + 2 * __any_sync(ALL, t == 40);
    y[6] = __match_any_sync(ALL, t / 4);
#if __CUDA_ARCH__ >= 800
    y[7] = __reduce_add_sync(ALL, t) + __reduce_min_sync(ALL, -(int)t);
#else
    y[7] = t < 32 ? 465 : 1457;
#endif
    y[8] = __syncthreads_count(t % 5 == 0);
    y[9] = __syncthreads_and(t < 63) + 2 * __syncthreads_or(t == 63);
    __shared__ unsigned board[64];
    board[t] = v;
    if (t % 2) {
        __syncwarp();
        y[10] = board[t - 1];
    } else {
        asm volatile("{ bar.warp.sync -1; }" ::: "memory");
        y[10] = board[t + 1] + 1;
    }
    if (t % 32 >= 8) return;
    y[11] = __shfl_xor_sync(0xff, v, 7);
}

// Neighbouring threads and blocks share words of `bytes` and `halves`, and all store one value to `flag`.
KERNEL small_stores(signed char* bytes, short* halves, int* flag, unsigned* histogram) {
    int i = threadIdx.x * gridDim.x + blockIdx.x;
    bytes[i] = bytes[i] - 100;
    halves[i] = bytes[i] * 3;
    *flag = 1;
    atomicAdd(histogram + i % 3, 1);
    atomicMin((int*)histogram + 3, -i);
}

__device__ bool is_last(unsigned* counter, unsigned blocks) {
    __shared__ bool last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) last = atomicInc(counter, blocks - 1) == blocks - 1;
    __syncthreads();
    __threadfence();
    return last;
}

// Sums 16 blocks' values in two levels: the last block of each four, and then the last of those.
KERNEL two_level_sum(float* partial, unsigned* counters, float* total) {
    int t = threadIdx.x, group = blockIdx.x / 4;
    partial[64 * blockIdx.x + t] = blockIdx.x + t;
    if (!is_last(counters + group, 4)) return;
    float sum = 0;
    for (int k = 0; k < 4; k++) sum += __ldcg(partial + 64 * (4 * group + k) + 63 - t);
    __syncthreads();
    partial[256 * group + t] = sum;
    if (!is_last(counters + 4, 4)) return;
    sum = 0;
    for (int k = 0; k < 4; k++) sum += __ldcg(partial + 256 * k + t);
    total[t] = sum;
    partial[64 + t] = 0;
}

// C = A B in tiles of 128 by 128, eight by eight a thread. `A` is stored transposed.
KERNEL __launch_bounds__(256)
tiled_product(const float* __restrict__ A, const float* __restrict__ B, float* C, int size) {
    __shared__ float4 a[8][32], b[8][32];
    int t = threadIdx.x, row = t / 16, column = t % 16;
    float sums[8][8] = {};
#pragma unroll 1
    for (int first = 0; first < size; first += 8) {
        a[t / 32][t % 32] = ((const float4*)(A + (first + t / 32) * size + 128 * blockIdx.y))[t % 32];
        b[t / 32][t % 32] = ((const float4*)(B + (first + t / 32) * size + 128 * blockIdx.x))[t % 32];
        __syncthreads();
#pragma unroll 2
        for (int k = 0; k < 8; k++) {
            float4 x[2] = {a[k][row], a[k][16 + row]}, y[2] = {b[k][column], b[k][16 + column]};
#pragma unroll
            for (int i = 0; i < 64; i++) sums[i / 8][i % 8] += ((float*)x)[i / 8] * ((float*)y)[i % 8];
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 64; i++) {
        int r = 128 * blockIdx.y + i / 32 * 64 + 4 * row + i / 8 % 4;
        int c = 128 * blockIdx.x + i % 8 / 4 * 64 + 4 * column + i % 4;
        C[r * size + c] = sums[i / 8][i % 8];
    }
}

KERNEL strided(const float* x, float* y, int global_stride, int shared_stride) {
    __shared__ float tile[1024];
    tile[threadIdx.x * shared_stride] = x[threadIdx.x * global_stride];
    __syncwarp();
    y[threadIdx.x] = tile[0];
}

// From sm_100, this is one load and one store.
struct alignas(32) Wide { float values[8]; };
KERNEL wide_copy(const Wide* x, Wide* y) { y[threadIdx.x] = x[31 - threadIdx.x]; }

#if __CUDA_ARCH__ >= 800
// Thread t copies t % 17 of 16 bytes.
KERNEL zero_fill(const uint4* x, uint4* y) {
    __shared__ uint4 tile[32];
    int t = threadIdx.x;
    unsigned to = __cvta_generic_to_shared(tile + t);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(t % 17 ? x + t : nullptr), "r"(t % 17));
    asm volatile("cp.async.wait_all;" ::: "memory");
    y[t] = tile[t];
}
#endif
