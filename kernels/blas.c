#include "blas.h"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <dlfcn.h>
#include <pthread.h>

/* The version that we were built with comes first, since the driver is known to suit it. */
#ifndef SD_BLAS_LIBRARIES
#if CUDART_VERSION >= 13000
#define SD_BLAS_LIBRARIES "libcublas.so.13", "libcublas.so.12"
#else
#define SD_BLAS_LIBRARIES "libcublas.so.12", "libcublas.so.13"
#endif
#endif

/* clang-format off */
#define EACH_FUNCTION(X) \
    X(cublasCreate_v2) X(cublasDestroy_v2) X(cublasSetStream_v2) X(cublasSetMathMode) \
    X(cublasGetProperty) X(cublasGetStatusString) X(cublasSgemm_v2) X(cublasGemmEx) \
    X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescSetAttribute) X(cublasLtMatmulDescDestroy) \
    X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy) X(cublasLtMatmul)
/* clang-format on */

#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define FIND(name)                         \
    SD_LOOK_UP(blas.name, library, #name); \
    blas.is_loaded &= blas.name != NULL;

static struct {
    pthread_once_t once;
    bool is_loaded;
    EACH_FUNCTION(DECLARE)
} blas = {.once = PTHREAD_ONCE_INIT};

static void find_functions(void)
{
    static const char *const names[] = {SD_BLAS_LIBRARIES};
    for (size_t i = 0; i < sizeof names / sizeof *names && !blas.is_loaded; i++) {
        void *library = dlopen(names[i], RTLD_LAZY);
        if (library) {
            blas.is_loaded = true;
            EACH_FUNCTION(FIND)
        }
    }
}

static sd_outcome load(void)
{
    pthread_once(&blas.once, find_functions);
    return (sd_outcome){.trouble = blas.is_loaded ? SD_TROUBLE_NONE : SD_TROUBLE_NO_BLAS};
}

static sd_outcome outcome_of(cublasStatus_t status, const char *call)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return (sd_outcome){0};
    return (sd_outcome){status == CUBLAS_STATUS_ALLOC_FAILED ? SD_TROUBLE_MEMORY : SD_TROUBLE_OTHER,
                        call, blas.cublasGetStatusString(status)};
}

#define BLAS(function, ...) outcome_of(blas.function(__VA_ARGS__), #function)

sd_outcome sd_blas_release(uint32_t *release)
{
    static const libraryPropertyType parts[] = {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL};
    sd_outcome outcome = load();
    for (size_t i = 0; i < sizeof parts / sizeof *parts && !outcome.trouble; i++) {
        int part = 0;
        outcome = BLAS(cublasGetProperty, parts[i], &part);
        *release = *release * 1000 + (uint32_t)part;
    }
    return outcome;
}

static sd_outcome start(cublasHandle_t *handle, const sd_stream *stream, cublasMath_t mode)
{
    cublasHandle_t made = NULL;
    sd_outcome outcome = load();
    if (!outcome.trouble)
        outcome = BLAS(cublasCreate_v2, &made);
    if (outcome.trouble)
        return outcome;
    *handle = made;
    outcome = BLAS(cublasSetStream_v2, made, stream->handle);
    return outcome.trouble ? outcome : BLAS(cublasSetMathMode, made, mode);
}

void sd_blas_close(sd_stream *stream)
{
    if (stream->exact_blas)
        (void)blas.cublasDestroy_v2(stream->exact_blas);
    if (stream->fast_blas)
        (void)blas.cublasDestroy_v2(stream->fast_blas);
}

/* cuBLAS is column-major, so it sees each of our matrices transposed, and is asked for b' a'. */
static sd_outcome multiply(const sd_stream *stream, const sd_product *p)
{
    const float one = 1;
    const float zero = 0;
    return BLAS(cublasSgemm_v2, stream->exact_blas, p->flip_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                p->flip_a ? CUBLAS_OP_T : CUBLAS_OP_N, p->columns, p->rows, p->depth, &one, p->b,
                p->flip_b ? p->depth : p->columns, p->a, p->flip_a ? p->rows : p->depth, &zero,
                p->c, p->columns);
}

void sd_blas_multiply(sd_stream *stream, const sd_product *product)
{
    /* Pedantic means true float32: no TF32 and no emulation. */
    if (!stream->exact_blas)
        SD_ENQUEUE(stream, start(&stream->exact_blas, stream, CUBLAS_PEDANTIC_MATH));
    SD_ENQUEUE(stream, multiply(stream, product));
}

static cudaDataType type_of(sd_dtype dtype)
{
    switch (dtype) {
    case SD_FLOAT64:
        return CUDA_R_64F;
    case SD_FLOAT16:
        return CUDA_R_16F;
    case SD_BFLOAT16:
        return CUDA_R_16BF;
    case SD_INT8:
        return CUDA_R_8I;
    case SD_INT32:
        return CUDA_R_32I;
    default:
        return CUDA_R_32F;
    }
}

/* Here too the operands change places. Only the first may be transposed in int8 and float8. */
static cublasStatus_t multiply_plainly(const sd_stream *stream, const sd_matrices *m)
{
    static const double doubles[] = {1, 0};
    static const float floats[] = {1, 0};
    static const int32_t integers[] = {1, 0};
    sd_dtype result = sd_result_dtype(m->dtype);
    const char *one = result == SD_FLOAT64 ? (const char *)doubles
                      : result == SD_INT32 ? (const char *)integers
                                           : (const char *)floats;
    cublasComputeType_t compute = result == SD_FLOAT64 ? CUBLAS_COMPUTE_64F
                                  : result == SD_INT32 ? CUBLAS_COMPUTE_32I
                                  : m->tf32            ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                       : CUBLAS_COMPUTE_32F;
    int side = (int)m->side;
    return blas.cublasGemmEx(stream->fast_blas, CUBLAS_OP_T, CUBLAS_OP_N, side, side, side, one,
                             m->b, type_of(m->dtype), side, m->a, type_of(m->dtype), side,
                             one + sd_scalar_width(result), m->c, type_of(result), side, compute,
                             CUBLAS_GEMM_DEFAULT);
}

/* Only cuBLASLt has float8. It accepts a handle of cuBLAS as its own. */
static cublasStatus_t multiply_float8(const sd_stream *stream, const sd_matrices *m)
{
    const float one = 1;
    const float zero = 0;
    const int32_t transposed = CUBLAS_OP_T;
    cublasLtMatmulDesc_t operation = NULL;
    cublasLtMatrixLayout_t in = NULL;
    cublasLtMatrixLayout_t out = NULL;
    cublasStatus_t status =
        blas.cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = blas.cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA,
                                                     &transposed, sizeof transposed);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = blas.cublasLtMatrixLayoutCreate(&in, CUDA_R_8F_E4M3, m->side, m->side, m->side);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = blas.cublasLtMatrixLayoutCreate(&out, CUDA_R_32F, m->side, m->side, m->side);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = blas.cublasLtMatmul((cublasLtHandle_t)stream->fast_blas, operation, &one, m->b, in,
                                     m->a, in, &zero, m->c, out, m->c, out, NULL, m->workspace,
                                     (size_t)2 * m->side * m->side, stream->handle);
    if (out)
        (void)blas.cublasLtMatrixLayoutDestroy(out);
    if (in)
        (void)blas.cublasLtMatrixLayoutDestroy(in);
    if (operation)
        (void)blas.cublasLtMatmulDescDestroy(operation);
    return status;
}

/* An older GPU would quietly take TF32 for float32. */
static sd_outcome multiply_matrices(const sd_stream *stream, const sd_matrices *m, bool *can)
{
    bool is_float8 = m->dtype == SD_FLOAT8_E4M3FN;
    int major = 0;
    int minor = 0;
    sd_outcome outcome =
        SD_CUDA(cudaDeviceGetAttribute, &major, cudaDevAttrComputeCapabilityMajor, stream->device);
    if (!outcome.trouble)
        outcome = SD_CUDA(cudaDeviceGetAttribute, &minor, cudaDevAttrComputeCapabilityMinor,
                          stream->device);
    *can = 10 * major + minor >= (is_float8 ? 89 : m->tf32 || m->dtype == SD_BFLOAT16 ? 80 : 0);
    if (outcome.trouble || !*can)
        return outcome;
    cublasStatus_t status = is_float8 ? multiply_float8(stream, m) : multiply_plainly(stream, m);
    *can = status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_ARCH_MISMATCH;
    return *can ? outcome_of(status, is_float8 ? "cublasLtMatmul" : "cublasGemmEx") : outcome;
}

bool sd_blas_multiply_matrices(sd_stream *stream, const sd_matrices *matrices)
{
    bool can = true;
    if (!stream->fast_blas)
        SD_ENQUEUE(stream, start(&stream->fast_blas, stream, CUBLAS_DEFAULT_MATH));
    SD_ENQUEUE(stream, multiply_matrices(stream, matrices, &can));
    return can;
}
