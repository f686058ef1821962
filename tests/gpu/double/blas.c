/* cuBLAS's handles and its float32 product, column-major as documented. */
#include "machine.h"

#include <stdlib.h>

/* Element (i, j) of an operand, after any transposition, is at data[i * down + j * across]. */
typedef struct operand {
    const float *data;
    size_t down;
    size_t across;
} operand;

typedef struct product {
    int gpu;
    operand a;
    operand b;
    float *c;
    size_t ldc;
    size_t m, n, k;
    float alpha;
    float beta;
} product;

static uint64_t products_done[DOUBLE_MAX_GPUS];

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value)
{
    *value = type == MAJOR_VERSION ? CUDART_VERSION / 1000 : 0;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? "success" : "a failure";
}

void require_handle(cublasHandle_t handle, const char *call)
{
    if (handle->gpu != current_gpu(call))
        double_refuse("%s on GPU %d is given a handle of GPU %d", call, current_gpu(call),
                      handle->gpu);
}

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    *handle = duplicate(&(struct cublasContext){.gpu = current_gpu(__func__)}, sizeof **handle);
    lock_machine();
    count_resources(1);
    unlock_machine();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    require_handle(handle, __func__);
    free(handle);
    lock_machine();
    count_resources(-1);
    unlock_machine();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    require_handle(handle, __func__);
    if (handle->stream)
        double_refuse("a cuBLAS handle serves two streams, so results would not be reproducible");
    lock_machine();
    require_stream(stream, __func__);
    unlock_machine();
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    require_handle(handle, __func__);
    handle->mode = mode;
    return CUBLAS_STATUS_SUCCESS;
}

/* It rounds in another way than the cpu back end, as the real one does. */
static float dot(const product *p, size_t i, size_t j, bool unlike)
{
    float sum = 0;
    for (size_t step = 0; step < p->k; step++) {
        size_t l = unlike ? step : p->k - 1 - step;
        sum = (float)(sum + (double)p->a.data[i * p->a.down + l * p->a.across] *
                                p->b.data[l * p->b.down + j * p->b.across]);
    }
    return sum;
}

static void run_product(void *closure)
{
    const product *p = closure;
    bool unlike = is_set_for("DOUBLE_UNLIKE", p->gpu, 0);
    for (size_t j = 0; j < p->n; j++) {
        for (size_t i = 0; i < p->m; i++) {
            float *c = &p->c[j * p->ldc + i];
            *c = p->alpha * dot(p, i, j, unlike) + (p->beta != 0 ? p->beta * *c : 0);
        }
    }
    uint64_t count = ++products_done[p->gpu];
    if (is_set_for("DOUBLE_SKEW", p->gpu, 0) || is_set_for("DOUBLE_GLITCH", p->gpu, count))
        p->c[0] *= 1 + 0x1p-19F;
}

static operand require_matrix(int gpu, const float *data, cublasOperation_t operation, int rows,
                              int columns, int leading)
{
    bool plain = operation == CUBLAS_OP_N;
    int stored_rows = plain ? rows : columns;
    int stored_columns = plain ? columns : rows;
    if (rows < 1 || columns < 1 || leading < stored_rows || (uintptr_t)data % sizeof *data != 0)
        double_refuse("cublasSgemm is given a %d x %d matrix with leading dimension %d at %p",
                      stored_rows, stored_columns, leading, (const void *)data);
    size_t count = (size_t)leading * (size_t)(stored_columns - 1) + (size_t)stored_rows;
    require_on(gpu, data, count * sizeof *data, "cublasSgemm");
    return plain ? (operand){data, 1, (size_t)leading} : (operand){data, (size_t)leading, 1};
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, int k, const float *alpha,
                           const float *a, int lda, const float *b, int ldb, const float *beta,
                           float *c, int ldc)
{
    require_handle(handle, __func__);
    if (handle->mode != CUBLAS_PEDANTIC_MATH)
        double_refuse("cublasSgemm is not held to true float32");
    lock_machine();
    int gpu = require_stream(handle->stream, __func__);
    product job = {.gpu = gpu,
                   .a = require_matrix(gpu, a, transa, m, k, lda),
                   .b = require_matrix(gpu, b, transb, k, n, ldb),
                   .c = c,
                   .ldc = require_matrix(gpu, c, CUBLAS_OP_N, m, n, ldc).across,
                   .m = (size_t)m,
                   .n = (size_t)n,
                   .k = (size_t)k,
                   .alpha = *alpha,
                   .beta = *beta};
    enqueue(handle->stream, WORK_KERNEL, -1, run_product, free, duplicate(&job, sizeof job));
    unlock_machine();
    return CUBLAS_STATUS_SUCCESS;
}
