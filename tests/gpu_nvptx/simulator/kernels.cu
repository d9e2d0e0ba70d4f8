// Kernels for test_nvcc.py. Every parameter is 64 bits wide.

__device__ float warp_sum(float x) {
    for (int distance = 16; distance; distance /= 2) x += __shfl_down_sync(~0u, x, distance);
    return x;
}

extern "C" __global__ void total(float *out, const float *__restrict__ in, long count) {
    __shared__ float partial[32];
    float sum = 0;
    for (long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) sum += in[i];
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x < 32) {
        sum = warp_sum(threadIdx.x < blockDim.x / 32 ? partial[threadIdx.x] : 0);
        if (threadIdx.x == 0) atomicAdd(out, sum);
    }
}

extern "C" __global__ void histogram(unsigned *out, const uchar4 *in) {
    __shared__ unsigned bins[256];
    for (int i = threadIdx.x; i < 256; i += blockDim.x) bins[i] = 0;
    __syncthreads();
    uchar4 bytes = in[blockIdx.x * blockDim.x + threadIdx.x];
    atomicAdd(bins + bytes.x, 1), atomicAdd(bins + bytes.y, 1);
    atomicAdd(bins + bytes.z, 1), atomicAdd(bins + bytes.w, 1);
    __syncthreads();
    for (int i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(out + i, bins[i]);
}

// An insertion sort of each thread's 8 numbers, on its stack.
extern "C" __global__ void sort(short *data) {
    short *mine = data + 8 * (blockIdx.x * blockDim.x + threadIdx.x), sorted[8];
    for (int i = 0; i < 8; i++) {
        int j = i;
        for (; j && sorted[j - 1] > mine[i]; j--) sorted[j] = sorted[j - 1];
        sorted[j] = mine[i];
    }
    for (int i = 0; i < 8; i++) mine[i] = sorted[i];
}

// NVIDIA's own elementary functions, which lean on exact fused and directed rounding.
extern "C" __global__ void elementary(float *singles, double *doubles) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, which = blockIdx.x;
    float x = singles[i];
    double y = doubles[i];
    singles[i] = which == 0 ? expf(x) : which == 1 ? logf(x) : which == 2 ? tanhf(x) : sinf(x);
    doubles[i] = which == 0 ? exp(y) : which == 1 ? log(y) : which == 2 ? tanh(y) : atan(y);
}

// Tiles of 16 by 16, for square matrices.
extern "C" __global__ void product(float *c, const float *a, const float *b, long size) {
    __shared__ float a_tile[16][16], b_tile[16][16];
    int n = size, y = threadIdx.x / 16, x = threadIdx.x % 16;
    int row = blockIdx.x / (n / 16) * 16 + y, column = blockIdx.x % (n / 16) * 16 + x;
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += a_tile[y][k] * b_tile[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// Each warp adds a product of A (16 by K) and B (K by 8) to C. All three are stored by rows.
#define FRAGMENTS(K)                                                                     \
    int warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32;                             \
    int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;                          \
    a += warp * 16 * K, b += warp * K * 8, c += warp * 128 + group * 8 + member * 2;
#define ACCUMULATORS "+f"(c[0]), "+f"(c[1]), "+f"(c[64]), "+f"(c[65])
#define A(K, row, k) "r"(a[(row) * K + (k) + 2 * member] | a[(row) * K + (k) + 2 * member + 1] << 16)
#define B(k) "r"(b[((k) + 2 * member) * 8 + group] | b[((k) + 2 * member + 1) * 8 + group] << 16)
#define HALF_KERNELS(type)                                                                                  \
    extern "C" __global__ void type##_k8(float *c, const unsigned short *a, const unsigned short *b) {      \
        FRAGMENTS(8)                                                                                        \
        asm("mma.sync.aligned.m16n8k8.row.col.f32." #type "." #type ".f32 "                                 \
            "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"                                                  \
            : ACCUMULATORS : A(8, group, 0), A(8, group + 8, 0), B(0));                                     \
    }                                                                                                       \
    extern "C" __global__ void type##_k16(float *c, const unsigned short *a, const unsigned short *b) {     \
        FRAGMENTS(16)                                                                                       \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 "                                \
            "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                         \
            : ACCUMULATORS                                                                                  \
            : A(16, group, 0), A(16, group + 8, 0), A(16, group, 8), A(16, group + 8, 8), B(0), B(8));      \
    }
HALF_KERNELS(f16)
HALF_KERNELS(bf16)

extern "C" __global__ void tf32_k8(float *c, const unsigned *a, const unsigned *b) {
    FRAGMENTS(8)
    a += group * 8 + member, b += member * 8 + group;
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : ACCUMULATORS : "r"(a[0]), "r"(a[64]), "r"(a[4]), "r"(a[68]), "r"(b[0]), "r"(b[32]));
}

// The same product for two warps a block, by way of asynchronous copies and ldmatrix.
extern "C" __global__ void staged_k16(float *c, const unsigned short *a, const unsigned short *b) {
    FRAGMENTS(16)
    __shared__ uint4 tiles[2][48];
    int lane = threadIdx.x % 32;
    unsigned base = __cvta_generic_to_shared(tiles[threadIdx.x / 32]), x[4], y[2];
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(base + 16 * lane), "l"(a + 8 * lane));
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(base + 512 + 8 * lane), "l"(b + 4 * lane));
    asm volatile("cp.async.commit_group; cp.async.wait_group 0;");
    __syncwarp();
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(base + lane % 16 * 32 + lane / 16 * 16));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
                 : "=r"(y[0]), "=r"(y[1]) : "r"(base + 512 + 16 * lane));
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : ACCUMULATORS : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
}
