/* The module's kernels, built for the host. */
#include "compare.cu"
#include "model.cu"
