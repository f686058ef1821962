/* The kernels, as the module's C code calls them. The stream's device is current. */
#ifndef SD_KERNELS_LAUNCH_H
#define SD_KERNELS_LAUNCH_H

#ifdef __CUDACC__
#define SD_PORTABLE static __host__ __device__ __forceinline__
#endif

#include "device/backend.h"

#include <cuda_runtime_api.h>

SD_BEGIN_DECLS

cudaError_t sd_cuda_launch(cudaStream_t stream, const sd_launch *launch);
cudaError_t sd_cuda_compare(cudaStream_t stream, const sd_comparison_job *job);
cudaError_t sd_cuda_checksum(cudaStream_t stream, const void *data, size_t size, uint64_t *sum);
cudaError_t sd_cuda_sweep(cudaStream_t stream, const sd_sweep_job *job);

SD_END_DECLS

#endif
