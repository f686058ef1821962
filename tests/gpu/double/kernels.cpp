/* The module's kernels, built for the host. */
#include "compare.cu"
#include "memory.cu"
#include "model.cu"
