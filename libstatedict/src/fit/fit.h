/* The result of comparing a state dict with a model's needs. */
#ifndef SD_FIT_FIT_H
#define SD_FIT_FIT_H

#include "fit/needs.h"

struct sd_fit {
    SD_VECTOR(sd_misfit) misfits;
    sd_fit_summary totals;
    uint64_t untracked; /* absent num_batches_tracked that PyTorch lets pass */
    sd_arena arena;
    sd_buffer report;
};

#endif
