/* Times CUB's DeviceTopK and DeviceBatchedTopK on the topk/ cases that they can run, and prints rows of
 * bench/results/peers-topk.csv. CUB neither sorts nor settles ties, and has its scratch ready beforehand.
 *
 *     pip install --target cccl nvidia-cuda-cccl
 *     nvcc -O3 -arch=sm_90 --extended-lambda -I cccl/nvidia/cu13/include/cccl bench/topk_cub.cu -o topk_cub */
#include <algorithm>
#include <cstdio>
#include <cub/device/device_batched_topk.cuh>
#include <cub/device/device_topk.cuh>
#include <cuda/iterator>
#include <curand_kernel.h>
#include <vector>

enum { M = 1 << 20, REPEATS = 21 };
enum Input { UNIFORM, NORMAL, PACKED };

static float *data, *values;
static int64_t *indices;

static void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    fprintf(stderr, "%s\n", cudaGetErrorString(error));
    exit(1);
}

static __global__ void fill_kernel(float *out, Input input) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    curandStatePhilox4_32_10_t state;
    curand_init(1, i, 0, &state);
    out[i] = input == NORMAL ? curand_normal(&state) : curand_uniform(&state);
    if (input == PACKED) out[i] = 128.6f + 0.1f * out[i];
}

static __global__ void count_kernel(const float *row, float bar, unsigned *above) {
    if (row[(size_t)blockIdx.x * blockDim.x + threadIdx.x] > bar) atomicAdd(above, 1);
}

/* The first row's results must hold every element that is above their worst. */
static void check_answer(const char *name, size_t length, size_t k) {
    std::vector<float> best(k);
    check(cudaMemcpy(best.data(), values, k * sizeof(float), cudaMemcpyDeviceToHost));
    float worst = *std::min_element(best.begin(), best.end());
    unsigned above;
    check(cudaMemset(indices, 0, sizeof above));
    count_kernel<<<length / 256, 256>>>(data, worst, (unsigned *)indices);
    check(cudaMemcpy(&above, indices, sizeof above, cudaMemcpyDeviceToHost));
    if (above == std::count_if(best.begin(), best.end(), [&](float value) { return value > worst; })) return;
    fprintf(stderr, "%s gave a wrong answer\n", name);
    exit(1);
}

template <typename Call> static void measure(const char *name, size_t length, size_t k, Call call) {
    void *scratch = NULL;
    size_t bytes = 0;
    check(call(scratch, bytes));
    check(cudaMalloc(&scratch, bytes + 1));
    cudaEvent_t start, end;
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&end));
    std::vector<float> ms(REPEATS);
    for (float &sample : ms) {
        check(cudaEventRecord(start));
        check(call(scratch, bytes));
        check(cudaEventRecord(end));
        check(cudaEventSynchronize(end));
        check(cudaEventElapsedTime(&sample, start, end));
    }
    check_answer(name, length, k);
    std::sort(ms.begin(), ms.end());
    printf("topk/%s,CUB %d.%d on cuda,%.2f\n", name, CUB_MAJOR_VERSION, CUB_MINOR_VERSION, 1000 * ms[REPEATS / 2]);
    check(cudaFree(scratch));
}

static auto any_order(void) {
    using namespace cuda::execution;
    return cuda::std::execution::env{
        require(determinism::not_guaranteed, tie_break::unspecified, output_ordering::unsorted)};
}

static void one_row(const char *name, int length, int k) {
    measure(name, length, k, [&](void *scratch, size_t &bytes) {
        return cub::DeviceTopK::MaxPairs(scratch, bytes, data, values, cuda::counting_iterator<int64_t>(0), indices,
                                         length, k, any_order());
    });
}

template <typename T> static auto rows_of(T *array, int stride) {
    return cuda::make_strided_iterator(cuda::make_counting_iterator(array), stride);
}

template <int LENGTH, int K> static void batch(const char *name, int64_t rows) {
    measure(name, LENGTH, K, [&](void *scratch, size_t &bytes) {
        return cub::DeviceBatchedTopK::MaxPairs(scratch, bytes, rows_of(data, LENGTH), rows_of(values, K),
                                                cuda::make_constant_iterator(cuda::counting_iterator<int>(0)),
                                                rows_of(indices, K), cuda::args::constant<LENGTH>{},
                                                cuda::args::constant<K>{}, rows, any_order());
    });
}

int main(void) {
    check(cudaMalloc(&data, sizeof(float) * 256 * M));
    check(cudaMalloc(&values, sizeof(float) * 8 * M));
    check(cudaMalloc(&indices, sizeof(int64_t) * 8 * M));
    fill_kernel<<<M, 256>>>(data, UNIFORM);
    one_row("1M-k2048", M, 2048);
    one_row("16M-k2048", 16 * M, 2048);
    one_row("16M-k65536", 16 * M, 65536);
    one_row("16M-k1M", 16 * M, M);
    one_row("16M-k8M", 16 * M, 8 * M);
    one_row("256M-k32", 256 * M, 32);
    one_row("256M-k2048", 256 * M, 2048);
    one_row("256M-k1M", 256 * M, M);
    one_row("1x131072-k50", 131072, 50);
    batch<4096, 64>("4096x4096-k64", 4096);
    batch<256, 8>("65536x256-k8", 65536);
    fill_kernel<<<M, 256>>>(data, NORMAL);
    one_row("normal-256M-k2048", 256 * M, 2048);
    fill_kernel<<<M, 256>>>(data, PACKED);
    one_row("packed-256M-k2048", 256 * M, 2048);
    return 0;
}
