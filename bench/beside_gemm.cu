/* What a thread that gets one key after another costs cuBLAS, whose kernels want every multiprocessor whole.
 * Build: nvcc -O2 -arch=native -Iinclude bench/beside_gemm.cu build/libhotkeel.a -lcublas -o build/beside_gemm */
#include <hotkeel.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cublas_v2.h>
#include <thread>

enum { LARGEST = 8192, PRODUCTS_A_WAIT = 32, TIMED_MS = 200, UNTIL_IDLE_MS = 120 };

static void require(bool ok, const char *what) {
    if (ok) return;
    fprintf(stderr, "%s failed %s\n", what, hk_last_error());
    exit(1);
}

/* The mean time of back-to-back bfloat16 products of n by n. */
static double product_us(cublasHandle_t blas, cudaStream_t stream, uint16_t *matrices, int n) {
    float one = 1, zero = 0;
    size_t each = (size_t)LARGEST * LARGEST, count = 0;
    auto start = std::chrono::steady_clock::now();
    std::chrono::duration<double, std::micro> elapsed;
    do {
        for (int i = 0; i < PRODUCTS_A_WAIT; i++, count++)
            require(!cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &one, matrices, CUDA_R_16BF, n,
                                  matrices + each, CUDA_R_16BF, n, &zero, matrices + 2 * each, CUDA_R_16BF, n,
                                  CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                    "a product");
        require(!cudaStreamSynchronize(stream), "waiting");
        elapsed = std::chrono::steady_clock::now() - start;
    } while (elapsed.count() < TIMED_MS * 1e3);
    return elapsed.count() / count;
}

static void get_until(hk_table *table, int64_t key, float expected, const std::atomic<bool> *stop) {
    for (float row; !*stop;)
        require(!hk_table_get(table, &key, 1, &row, NULL, NULL, HK_HOST) && row == expected, "a get");
}

int main() {
    hk_table *table;
    hk_table_options options = {.size = sizeof options, .device = "cuda"};
    int64_t key = 7;
    float row = 3;
    require(!hk_table_create(&options, &table) && !hk_table_put(table, &key, 1, &row, HK_HOST), "making a table");
    cublasHandle_t blas;
    cudaStream_t stream;
    uint16_t *matrices;
    size_t bytes = 3 * sizeof *matrices * LARGEST * LARGEST;
    require(!cublasCreate(&blas) && !cudaStreamCreate(&stream) && !cublasSetStream(blas, stream) &&
                !cudaMalloc(&matrices, bytes) && !cudaMemset(matrices, 1, bytes),
            "starting cuBLAS");
    puts("case,alone_us,beside_gets_us");
    for (int n = 512; n <= LARGEST; n *= 2) {
        std::this_thread::sleep_for(std::chrono::milliseconds(UNTIL_IDLE_MS));
        product_us(blas, stream, matrices, n);
        double alone = product_us(blas, stream, matrices, n);
        std::atomic<bool> stop{false};
        std::thread client(get_until, table, key, row, &stop);
        printf("gemm-%d,%.2f,%.2f\n", n, alone, product_us(blas, stream, matrices, n));
        stop = true;
        client.join();
    }
    hk_table_close(table);
}
