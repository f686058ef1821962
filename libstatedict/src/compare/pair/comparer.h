/* Bytes that lie away from the host may offer to compare their tensors there. */
#ifndef SD_COMPARE_PAIR_COMPARER_H
#define SD_COMPARE_PAIR_COMPARER_H

#include "base/work.h"
#include "numeric/distance.h"
#include "numeric/tally.h"
#include "tensor/tensor.h"

/* Two tensors that agree in dtype and shape, and whose bytes have the same comparer. */
typedef struct sd_offered_pair {
    const sd_tensor *a;
    const sd_tensor *b;
    sd_tally *tally;
    sd_distance *distance;
    bool *done; /* a pair that stays false is compared on the host */
} sd_offered_pair;

typedef struct sd_comparer {
    sd_status (*compare)(const sd_offered_pair *pairs, size_t count, const sd_tolerance *tolerance,
                         sd_work *work, sd_error *err);
} sd_comparer;

#endif
