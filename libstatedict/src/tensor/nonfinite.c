#include "tensor/nonfinite.h"

#include "numeric/widen.h"
#include "tensor/hash_only.h"

enum { BATCH = 1024 };

/* Without its sign, an infinity has all the exponent's bits and no others, and a NaN is larger. */
#define DEFINE_COUNTER(name, type)                                                      \
    static void name(sd_nonfinite *sums, const void *data, size_t count, type infinity) \
    {                                                                                   \
        const type *numbers = data;                                                     \
        uint32_t nans = 0;                                                              \
        uint32_t infinities = 0;                                                        \
        for (size_t i = 0; i < count; i++) {                                            \
            type magnitude = numbers[i] & (type)((type)-1 >> 1);                        \
            nans += magnitude > infinity;                                               \
            infinities += magnitude == infinity;                                        \
        }                                                                               \
        sums->nans += nans;                                                             \
        sums->infinities += infinities;                                                 \
    }

DEFINE_COUNTER(count_16, uint16_t)
DEFINE_COUNTER(count_32, uint32_t)
DEFINE_COUNTER(count_64, uint64_t)

static void count_block(sd_nonfinite *sums, sd_dtype scalar, const void *block, size_t size)
{
    if (scalar == SD_FLOAT16 || scalar == SD_BFLOAT16) {
        count_16(sums, block, size / 2, scalar == SD_FLOAT16 ? 0x7C00 : 0x7F80);
    } else if (scalar == SD_FLOAT32) {
        count_32(sums, block, size / 4, 0x7F800000);
    } else if (scalar == SD_FLOAT64) {
        count_64(sums, block, size / 8, UINT64_C(0x7FF) << 52);
    } else { /* the 8-bit types, which each have their own rules */
        union {
            float values[BATCH];
            uint32_t bits[BATCH];
        } batch;
        for (size_t done = 0; done < size; done += BATCH) {
            size_t count = sd_min(size - done, BATCH);
            sd_to_floats(scalar, (const char *)block + done, count, batch.values);
            count_32(sums, batch.bits, count, 0x7F800000);
        }
    }
}

bool sd_may_be_nonfinite(const sd_tensor *tensor)
{
    sd_family family = sd_dtype_describe(tensor->dtype)->family;
    return tensor->storage && (family == SD_FAMILY_FLOAT || family == SD_FAMILY_COMPLEX);
}

sd_status sd_count_nonfinite(sd_nonfinite *sums, const sd_tensor *tensor, uint64_t start,
                             uint64_t end, void *block, sd_work *work, sd_error *err)
{
    sd_elements elements = sd_elements_open(tensor, start, end);
    sd_status status = SD_OK;
    while (status == SD_OK && elements.position < end) {
        size_t size = sd_min(end - elements.position, SD_BLOCK_SIZE);
        status = sd_elements_next(&elements, block, size, err);
        if (status != SD_OK)
            break;
        count_block(sums, sd_dtype_describe(tensor->dtype)->scalar, block, size);
        status = sd_work_advance(work, size, err);
    }
    sd_elements_close(&elements);
    return status;
}

sd_status sd_tensor_is_finite(bool *finite, const sd_tensor *tensor, sd_error *err)
{
    const sd_tensor_hashes *recorded = sd_recorded_hashes(tensor);
    *finite = !recorded || !recorded->nonfinite;
    if (recorded || !sd_may_be_nonfinite(tensor))
        return SD_OK;
    sd_nonfinite sums = {0};
    void *block = malloc(SD_BLOCK_SIZE);
    sd_status status =
        block ? sd_count_nonfinite(&sums, tensor, 0, sd_tensor_size(tensor), block, NULL, err)
              : sd_fail_memory(err);
    free(block);
    *finite = sums.nans + sums.infinities == 0;
    return status;
}
