#include "numeric/cast.h"

#include "base/memory.h"
#include "numeric/widen.h"

#include <math.h>

enum { BATCH = 2048 };

static sd_convert_fn *converter(const sd_float_path *path, sd_dtype from, sd_dtype to)
{
    if (from == SD_FLOAT32)
        return to == SD_FLOAT16 ? path->to_float16 : path->to_bfloat16;
    return from == SD_FLOAT16 ? path->from_float16 : path->from_bfloat16;
}

/* One side is float32, and the other has 16 bits. */
static size_t convert(const sd_float_path *path, sd_dtype from, const char *input, sd_dtype to,
                      char *output, size_t count)
{
    size_t most = count - count % path->lanes;
    return converter(path, from, to)(input, output, most) +
           converter(&sd_portable_floats, from, to)(
               input + most * sd_dtype_size(from), output + most * sd_dtype_size(to), count - most);
}

static bool is_half(sd_dtype dtype)
{
    return dtype == SD_FLOAT16 || dtype == SD_BFLOAT16;
}

static size_t to_floats(const sd_float_path *path, sd_dtype from, const char *input, float *output,
                        size_t count)
{
    if (is_half(from))
        return convert(path, from, input, SD_FLOAT32, (char *)output, count);
    sd_to_floats(from, input, count, output);
    size_t overflows = 0;
    for (size_t i = 0; from == SD_FLOAT64 && i < count; i++) {
        double wide;
        memcpy(&wide, input + i * sizeof wide, sizeof wide);
        overflows += isinf(output[i]) && !isinf(wide);
    }
    return overflows;
}

/* Rounding twice can go wrong beside a tie. So each inexact float becomes the odd one of the two
 * around its double: that is never a tie, and lies on the double's side of all of them. */
static void to_odd_floats(const char *input, float *output, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        double wide;
        memcpy(&wide, input + i * sizeof wide, sizeof wide);
        float nearest = (float)wide;
        uint32_t bits;
        memcpy(&bits, &nearest, sizeof bits);
        bits -= fabs((double)nearest) > fabs(wide);
        bits |= (uint32_t)islessgreater((double)nearest, wide);
        memcpy(&output[i], &bits, sizeof bits);
    }
}

/* PyTorch has vector code to bfloat16 only from float32 and float64. Its other code has another
 * NaN. */
static void use_scalar_nans(char *halves, size_t count)
{
    static const uint16_t nan = 0x7FC0;
    for (size_t i = 0; i < count; i++) {
        if (sd_load_le(halves + i * sizeof nan, sizeof nan) == 0xFFFF)
            memcpy(halves + i * sizeof nan, &nan, sizeof nan);
    }
}

static void to_doubles(sd_dtype from, const char *input, char *output, size_t count)
{
    for (size_t done = 0; done < count; done += BATCH) {
        double doubles[BATCH];
        size_t part = sd_min(count - done, BATCH);
        sd_to_doubles(from, input + done * sd_dtype_size(from), part, doubles);
        memcpy(output + done * sizeof *doubles, doubles, part * sizeof *doubles);
    }
}

/* All that is not to become float64 goes through float32. */
size_t sd_cast(const sd_float_path *path, sd_dtype from, const void *input, sd_dtype to,
               void *output, size_t count)
{
    if (to == SD_FLOAT64) {
        to_doubles(from, input, output, count);
        return 0;
    }
    if (from == SD_FLOAT32 || (to == SD_FLOAT32 && is_half(from)))
        return convert(path, from, input, to, output, count);
    size_t overflows = 0;
    for (size_t done = 0; done < count; done += BATCH) {
        float floats[BATCH];
        size_t part = sd_min(count - done, BATCH);
        char *room = (char *)output + done * sd_dtype_size(to);
        const char *numbers = (const char *)input + done * sd_dtype_size(from);
        if (from == SD_FLOAT64 && to != SD_FLOAT32)
            to_odd_floats(numbers, floats, part);
        else
            overflows += to_floats(path, from, numbers, floats, part);
        if (to == SD_FLOAT32)
            memcpy(room, floats, part * sizeof *floats);
        else
            overflows += convert(path, SD_FLOAT32, (const char *)floats, to, room, part);
        if (to == SD_BFLOAT16 && from != SD_FLOAT64 && memchr(room, 0xFF, 2 * part))
            use_scalar_nans(room, part);
    }
    return overflows;
}
