/* cuBLAS's products in the other precisions, as far as the stress test asks for them: the first
 * operand transposed, times the second, all column-major. It shares no decoding with the library.
 */
#include "machine.h"

#include <cublasLt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct double_layout {
    cudaDataType type;
    uint64_t rows;
    uint64_t columns;
    int64_t leading;
};

struct double_operation {
    cublasComputeType_t compute;
    int32_t transa;
};

typedef struct precision {
    const char *name;
    cudaDataType type;
    cudaDataType result;
    cublasComputeType_t compute;
    int exponent_bits;
    int mantissa_bits; /* that count; TF32 ignores the rest */
    size_t width;
} precision;

static const precision precisions[] = {
    {"float64", CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, 11, 52, 8},
    {"float32", CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, 8, 23, 4},
    {"tf32", CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, 8, 10, 4},
    {"bfloat16", CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F, 8, 7, 2},
    {"float16", CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F, 5, 10, 2},
    {"float8", CUDA_R_8F_E4M3, CUDA_R_32F, CUBLAS_COMPUTE_32F, 4, 3, 1},
    {"int8", CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I, 0, 0, 1},
};

typedef struct product {
    int gpu;
    const precision *kind;
    size_t side;
    const char *a;
    const char *b;
    void *c;
} product;

static double *decoded(const precision *kind, const char *data, size_t count)
{
    double *values = calloc(count, sizeof *values);
    for (size_t i = 0; values && i < count; i++) {
        uint64_t bits = 0;
        memcpy((char *)(&bits + 1) - kind->width, data + i * kind->width, kind->width);
        if (kind->type == CUDA_R_8I) {
            values[i] = (int8_t)data[i];
            continue;
        }
        int exponent = (int)(bits << 1 >> (64 - kind->exponent_bits));
        uint64_t mantissa = bits << (1 + kind->exponent_bits) >> (64 - kind->mantissa_bits);
        double size = ldexp((double)mantissa, -kind->mantissa_bits) + (exponent > 0);
        size = ldexp(size, (exponent ? exponent : 1) + 1 - (1 << (kind->exponent_bits - 1)));
        values[i] = bits >> 63 ? -size : size;
    }
    if (!values)
        double_refuse("the host is out of memory");
    return values;
}

static void run_product(void *closure)
{
    static uint64_t done[DOUBLE_MAX_GPUS];
    const product *p = closure;
    const char *chosen = getenv("DOUBLE_PRECISION");
    bool is_chosen = strcmp(p->kind->name, chosen ? chosen : "bfloat16") == 0;
    bool flakes = is_chosen && is_set_for("DOUBLE_FLAKY", p->gpu, ++done[p->gpu]);
    bool is_biased = is_chosen && is_set_for("DOUBLE_BIASED", p->gpu, 0);
    bool unlike = is_set_for("DOUBLE_UNLIKE", p->gpu, 0);
    size_t side = p->side;
    if (side == 0)
        return;
    double *a = decoded(p->kind, p->a, side * side);
    double *b = decoded(p->kind, p->b, side * side);
    for (size_t at = 0; at < side * side; at++) {
        double sum = 0;
        for (size_t step = 0; step < side; step++) {
            size_t k = unlike ? step : side - 1 - step;
            sum += a[at % side * side + k] * b[at / side * side + k];
        }
        sum += flakes && at == 77 * side + 5;
        sum *= is_biased && at / side == 100 && sum != rint(sum) ? 1 + 0x1p-20 : 1;
        if (p->kind->result == CUDA_R_64F)
            ((double *)p->c)[at] = sum;
        else if (p->kind->result == CUDA_R_32F)
            ((float *)p->c)[at] = (float)sum;
        else
            ((int32_t *)p->c)[at] = (int32_t)sum;
    }
    free(a);
    free(b);
}

static const precision *precision_of(cudaDataType type, cudaDataType result,
                                     cublasComputeType_t compute)
{
    for (const precision *p = precisions; p < precisions + sizeof precisions / sizeof *p; p++) {
        if (p->type == type && p->result == result && p->compute == compute)
            return p;
    }
    double_refuse("cuBLAS has no product of type %d into %d in %d", type, result, compute);
}

static double scalar_at(const void *pointer, cudaDataType type)
{
    return type == CUDA_R_64F   ? *(const double *)pointer
           : type == CUDA_R_32F ? (double)*(const float *)pointer
                                : (double)*(const int32_t *)pointer;
}

static cublasStatus_t start_product(product job, const void *alpha, const void *beta,
                                    cudaStream_t stream)
{
    if (scalar_at(alpha, job.kind->result) != 1 || scalar_at(beta, job.kind->result) != 0)
        double_refuse("alpha and beta are not 1 and 0 in the type of the result");
    size_t count = job.side * job.side;
    lock_machine();
    job.gpu = require_stream(stream, "a product");
    require_on(job.gpu, job.a, count * job.kind->width, "a product");
    require_on(job.gpu, job.b, count * job.kind->width, "a product");
    require_on(job.gpu, job.c, count * (job.kind->result == CUDA_R_64F ? 8 : 4), "a product");
    enqueue(stream, WORK_KERNEL, -1, run_product, free, duplicate(&job, sizeof job));
    unlock_machine();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType a_type, int lda, const void *b,
                            cudaDataType b_type, int ldb, const void *beta, void *c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm)
{
    require_handle(handle, __func__);
    if (handle->mode != CUBLAS_DEFAULT_MATH)
        double_refuse("a pedantic handle would keep the tensor cores idle");
    if (transa != CUBLAS_OP_T || transb != CUBLAS_OP_N || a_type != b_type || n != m || k != m ||
        lda != m || ldb != m || ldc != m || algorithm != CUBLAS_GEMM_DEFAULT)
        double_refuse("cublasGemmEx is asked for another kind of product");
    if (a_type == CUDA_R_8F_E4M3)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    product job = {0, precision_of(a_type, c_type, compute), (size_t)m, a, b, c};
    return start_product(job, alpha, beta, handle->stream);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t compute, cudaDataType scale)
{
    *operation = duplicate(&(struct double_operation){compute, CUBLAS_OP_N}, sizeof **operation);
    return scale == CUDA_R_32F ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t size)
{
    if (attribute != CUBLASLT_MATMUL_DESC_TRANSA || size != sizeof operation->transa)
        double_refuse("a product gets the attribute %d in %zu bytes", attribute, size);
    memcpy(&operation->transa, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation)
{
    free(operation);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading)
{
    if (rows != columns || (uint64_t)leading != rows || rows % 16 != 0)
        double_refuse("a layout is not square, or not aligned for float8");
    *layout = duplicate(&(struct double_layout){type, rows, columns, leading}, sizeof **layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout)
{
    free(layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const void *algorithm,
                              void *workspace, size_t workspace_size, cudaStream_t stream)
{
    require_handle((cublasHandle_t)handle, __func__);
    if (a_layout != b_layout || c_layout != d_layout || c != d || algorithm ||
        (uintptr_t)workspace % 256 != 0)
        double_refuse("cublasLtMatmul is asked for another kind of product");
    if (operation->transa != CUBLAS_OP_T)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    lock_machine();
    require_on(require_stream(stream, __func__), workspace, workspace_size, __func__);
    unlock_machine();
    const precision *kind = precision_of(a_layout->type, d_layout->type, operation->compute);
    return start_product((product){0, kind, a_layout->rows, a, b, d}, alpha, beta, stream);
}
