/* The test double is worth only what it refuses. */
#include "gpu_support.h"

#include <cublas_v2.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static struct {
    float *memory;
    cudaStream_t stream;
    cublasHandle_t blas;
} gpus[2];

/* Leaves GPU 1 current. */
static void set_up(void)
{
    for (int i = 0; i < 2; i++) {
        CUDA(cudaSetDevice(i));
        CUDA(cudaMalloc((void **)&gpus[i].memory, 16));
        CUDA(cudaStreamCreateWithFlags(&gpus[i].stream, cudaStreamNonBlocking));
        cublasCreate(&gpus[i].blas);
        cublasSetStream(gpus[i].blas, gpus[i].stream);
        cublasSetMathMode(gpus[i].blas, CUBLAS_PEDANTIC_MATH);
    }
}

/* The crash that follows is meant, and should leave nothing behind. */
static void set_up_to_crash(void)
{
    set_up();
    rmdir(scratch_path(""));
    ck_assert_ptr_nonnull(freopen("/dev/null", "w", stderr));
    signal(SIGSEGV, SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
}

static void square(cublasHandle_t blas, float *memory)
{
    const float one = 1;
    cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, memory, 1, memory, 1, &one,
                memory + 1, 1);
}

static void touch(void *memory)
{
    *(volatile float *)memory = 1;
}

static void keep(void *memory)
{
    (void)memory;
}

static void run_kernel(float *memory)
{
    CUDA(double_launch(gpus[1].stream, touch, keep, memory));
    CUDA(cudaStreamSynchronize(gpus[1].stream));
}

START_TEST(right_use_passes_and_work_waits_to_be_asked_for)
{
    set_up();
    float result = 0;
    run_kernel(gpus[1].memory);
    CUDA(cudaMemsetAsync(gpus[1].memory + 1, 0, 4, gpus[1].stream));
    square(gpus[1].blas, gpus[1].memory);
    CUDA(cudaMemcpyAsync(&result, gpus[1].memory + 1, 4, cudaMemcpyDeviceToHost, gpus[1].stream));
    ck_assert_float_eq(result, 0);
    CUDA(cudaStreamSynchronize(gpus[1].stream));
    ck_assert_float_eq(result, 1);
    for (int i = 0; i < 2; i++) {
        CUDA(cudaSetDevice(i));
        cublasDestroy(gpus[i].blas);
        CUDA(cudaStreamDestroy(gpus[i].stream));
        CUDA(cudaFree(gpus[i].memory));
    }
}
END_TEST

enum { MISUSES = 8 };

START_TEST(a_misuse_aborts)
{
    set_up_to_crash();
    if (_i == 0)
        cudaMemsetAsync(gpus[0].memory, 0, 16, gpus[1].stream);
    if (_i == 1)
        cudaMemsetAsync(gpus[1].memory, 0, 16, gpus[0].stream);
    if (_i == 2)
        cudaMemsetAsync(gpus[1].memory, 0, 17, gpus[1].stream);
    if (_i == 3)
        square(gpus[0].blas, gpus[1].memory);
    if (_i == 4)
        square(gpus[1].blas, gpus[0].memory);
    if (_i == 5)
        cudaMemcpyPeerAsync(gpus[0].memory, 1, gpus[1].memory, 0, 16, gpus[1].stream);
    if (_i == 6) {
        run_kernel(gpus[1].memory + 4);
        cudaFree(gpus[1].memory);
    }
    /* Only the last case may reach the check for leaks. */
    if (_i == MISUSES - 1)
        exit(EXIT_SUCCESS);
    _exit(EXIT_SUCCESS);
}
END_TEST

START_TEST(memory_is_out_of_reach_of_the_host_and_other_gpus)
{
    set_up_to_crash();
    if (_i == 0)
        touch(gpus[1].memory);
    else
        run_kernel(gpus[0].memory);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, right_use_passes_and_work_waits_to_be_asked_for);
    tcase_add_loop_test_raise_signal(tests, a_misuse_aborts, SIGABRT, 0, MISUSES);
    tcase_add_loop_test_raise_signal(tests, memory_is_out_of_reach_of_the_host_and_other_gpus,
                                     SIGSEGV, 0, 2);
}
