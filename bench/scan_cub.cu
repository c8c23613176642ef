/* Times CUB on the scan/ cases, and prints rows of bench/results/peers-scan.csv.
 *
 *     pip install --target cccl nvidia-cuda-cccl
 *     nvcc -O3 -arch=sm_90 -I cccl/nvidia/cu13/include/cccl bench/scan_cub.cu -o scan_cub
 *
 * CUB has its scratch ready beforehand, and for the scan by key a key for each element. */
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <cub/device/device_segmented_scan.cuh>
#include <cub/thread/thread_search.cuh>

#include <algorithm>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

constexpr size_t M = 1 << 20, MOST = 256 * M, OCCUPYING_BYTES = 64 * M, SCRATCH_BYTES = 64 * M;
static float *in, *out;
static int *keys, *offsets;
static char *scratch, *occupied;

static void require(bool right, const char *what) {
    if (right) return;
    fprintf(stderr, "%s failed: %s\n", what, cudaGetErrorString(cudaGetLastError()));
    exit(1);
}

/* Small whole numbers of both signs, so that every sum is exact. */
static __host__ __device__ float value_at(size_t i) { return (float)(i * 2654435761u % 7) - 3; }

static __global__ void prepare(float *in, int *keys, const int *offsets, int segments) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    in[i] = value_at(i);
    keys[i] = cub::UpperBound(offsets, segments, i);
}

/* As `hotkeel bench` does it: the median, with the GPU kept busy while the call is issued. */
template <typename Call>
static void report(const std::string &name, const char *library, const float *last, float expected, Call call) {
    cudaEvent_t start, end;
    cudaEventCreate(&start);
    cudaEventCreate(&end);
    std::vector<float> times;
    for (float total = 0; times.size() < 3 || (times.size() < 25 && total < 20); total += times.back()) {
        cudaMemsetAsync(occupied, 0, OCCUPYING_BYTES);
        cudaEventRecord(start);
        require(call(SCRATCH_BYTES) == cudaSuccess, library);
        cudaEventRecord(end);
        cudaEventSynchronize(end);
        cudaEventElapsedTime(&times.emplace_back(), start, end);
    }
    float got;
    cudaMemcpy(&got, last, sizeof got, cudaMemcpyDeviceToHost);
    require(got == expected, name.c_str());
    std::sort(times.begin(), times.end());
    printf("scan/%s,%s,%.1f\n", name.c_str(), library, times[times.size() / 2] * 1e3);
}

/* A length of 0 draws lengths from a power law. */
static void run(const std::string &name, int n, int length, bool reduce = false) {
    std::mt19937 random;
    std::vector<int> starts = {0};
    while (starts.back() < n)
        starts.push_back(std::min<size_t>(n, starts.back() + (length ? length : (1ull << 32) / (random() + 256))));
    int segments = starts.size() - 1;
    cudaMemcpy(offsets, starts.data(), starts.size() * sizeof(int), cudaMemcpyHostToDevice);
    prepare<<<n / 256, 256>>>(in, keys, offsets, segments);
    float total = 0;
    for (int i = starts[segments - 1]; i < std::min(n, starts[segments - 1] + (n - starts[segments - 1]) % 7); i++)
        total += value_at(i); /* Any seven in a row cancel. */
    if (reduce)
        return report(name, "CUB segmented reduce", out + segments - 1, total, [&](size_t bytes) {
            return cub::DeviceSegmentedReduce::Sum(scratch, bytes, in, out, segments, offsets, offsets + 1);
        });
    if (segments == 1)
        return report(name, "CUB", out + n - 1, total,
                      [&](size_t bytes) { return cub::DeviceScan::InclusiveSum(scratch, bytes, in, out, n); });
    report(name, "CUB scan by key", out + n - 1, total,
           [&](size_t bytes) { return cub::DeviceScan::InclusiveSumByKey(scratch, bytes, keys, in, out, n); });
    report(name, "CUB segmented scan", out + n - 1, total, [&](size_t bytes) {
        return cub::DeviceSegmentedScan::InclusiveSegmentedSum(scratch, bytes, in, out, offsets, offsets + 1, segments);
    });
}

int main() {
    require(!cudaMalloc(&in, MOST * sizeof *in) && !cudaMalloc(&out, MOST * sizeof *out) &&
                !cudaMalloc(&keys, MOST * sizeof *keys) && !cudaMalloc(&offsets, MOST) &&
                !cudaMalloc(&scratch, SCRATCH_BYTES) && !cudaMalloc(&occupied, OCCUPYING_BYTES),
            "cudaMalloc");
    run("flat-4K", 4096, 4096);
    for (int size : {1, 16, 256}) run("flat-" + std::to_string(size) + "M", size * M, size * M);
    run("rows-4096x65536", MOST, 65536);
    run("rows-64x4M", MOST, 4 * M);
    run("rows-4Mx64", MOST, 64);
    for (int length : {4, 32, 1024}) run("segments-" + std::to_string(length), 64 * M, length);
    run("segments-1M", 64 * M, M);
    run("segments-skewed", 64 * M, 0);
    for (int length : {4, 64, 1024, 1 << 20}) run("reduce-length-" + std::to_string(length), 64 * M, length, true);
}
