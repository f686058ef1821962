/* Look at a tensor's numbers: their statistics, and the values themselves.
 *
 * A quantized tensor counts as the values that it stands for, and a sparse one as its dense form.
 * The statistics of a complex tensor are those of its magnitudes. */
#ifndef STATEDICT_STATS_H
#define STATEDICT_STATS_H

#include <statedict/tensor.h>

#include <stdio.h>

SD_BEGIN_DECLS

#define SD_HISTOGRAM_BINS 32

/* What may be wrong with a floating-point tensor. None of these proves it: a mask may hold
 * infinities, and a bias may be all zeros. */
typedef enum sd_concern {
    SD_CONCERN_NAN = 1,
    SD_CONCERN_INFINITY = 2,
    SD_CONCERN_ALL_ZEROS = 4,
    SD_CONCERN_ABOVE_FLOAT16 = 8, /* a finite value would become infinite in float16 */
    SD_CONCERN_BELOW_FLOAT16 = 16 /* all values would become zero there */
} sd_concern;

/* Such as "all zeros". NULL unless concern is exactly one of the above. */
SD_API const char *sd_concern_text(sd_concern concern);

typedef struct sd_stats {
    /* These five are over the finite values, worked out in float64. If there are none, l2 is 0 and
     * the others are NaN. */
    double min;
    double max;
    double mean;
    double std; /* of the population */
    double l2;
    uint64_t zeros;
    uint64_t nans;
    uint64_t infinities;
    unsigned concerns; /* a sum of sd_concern */
    /* Bins of equal width from min to max. They count all finite values of a tensor that has up to
     * 16,384 elements, and those of an evenly spread sample of that size otherwise. The bins of min
     * and max are never empty. */
    uint16_t histogram[SD_HISTOGRAM_BINS];
} sd_stats;

/* False for a meta tensor, and where an element is not a number, as with float4 and bits dtypes. */
SD_API bool sd_tensor_has_numbers(const sd_tensor *tensor);

typedef struct sd_print_options {
    size_t struct_size;
    bool full; /* do not cut a tensor of over 1,000 elements down to its corners */
    /* Print nested lists in JSON, with every value exact. NaN and the infinities are the strings
     * "nan", "inf" and "-inf", and a complex number is a list of two. */
    bool json;
} sd_print_options;

/* Prints the values as PyTorch does, without a newline at the end, after checking their CRC. It
 * gives SD_ERR_UNSUPPORTED unless sd_tensor_has_numbers(). For statistics, see
 * sd_listing_measure(). */
SD_API sd_status sd_tensor_print(const sd_tensor *tensor, FILE *stream,
                                 const sd_print_options *options, sd_error *err);

SD_END_DECLS

#endif
