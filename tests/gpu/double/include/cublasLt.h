/* A test double of cuBLASLt: the part that the module uses. See ../machine.h. */
#ifndef SD_DOUBLE_CUBLASLT_H
#define SD_DOUBLE_CUBLASLT_H

#include <cublas_v2.h>

#pragma GCC visibility push(default)

typedef struct cublasLtContext *cublasLtHandle_t;
typedef struct double_operation *cublasLtMatmulDesc_t;
typedef struct double_layout *cublasLtMatrixLayout_t;
typedef enum { CUBLASLT_MATMUL_DESC_TRANSA = 3 } cublasLtMatmulDescAttributes_t;

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t compute, cudaDataType scale);
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t size);
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation);
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading);
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout);
cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const void *algorithm,
                              void *workspace, size_t workspace_size, cudaStream_t stream);

#pragma GCC visibility pop

#endif
