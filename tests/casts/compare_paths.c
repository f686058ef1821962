/* Compares the CPU's vector path with the portable one, on every 16-bit input and on every STEPth
 * block of float32 inputs. It needs no test library, so that it can be built for another CPU. */
#include "numeric/half.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A block is every float32 with one upper half, so it holds each way of rounding. */
enum { BLOCK = 1 << 16 };

static bool agree(sd_convert_fn *fast, sd_convert_fn *plain, const void *input, size_t width)
{
    /* One byte in, since no path may count on alignment. */
    static unsigned char results[2][1 + 4 * BLOCK];
    return fast(input, results[0] + 1, BLOCK) == plain(input, results[1] + 1, BLOCK) &&
           memcmp(results[0] + 1, results[1] + 1, width * BLOCK) == 0;
}

static bool is_edge(uint32_t upper)
{
    uint32_t size = upper & 0x7FFF;
    return size == 0 || size == SD_FLOAT16_LIMIT >> 16 || size == SD_BFLOAT16_LIMIT >> 16 ||
           size == SD_FLOAT32_INFINITY >> 16;
}

int main(int argc, char **argv)
{
    const sd_float_path *fast = sd_fastest_floats();
    const sd_float_path *plain = &sd_portable_floats;
    unsigned long step = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    if (step == 0)
        return 2;
    static unsigned char input[1 + 4 * BLOCK];
    for (uint32_t i = 0; i < BLOCK; i++)
        memcpy(input + 1 + 2 * (size_t)i, &i, 2);
    if (!agree(fast->from_float16, plain->from_float16, input + 1, 4) ||
        !agree(fast->from_bfloat16, plain->from_bfloat16, input + 1, 4)) {
        printf("%s differs in widening\n", fast->name);
        return 1;
    }
    for (uint32_t upper = 0; upper < BLOCK; upper++) {
        if (upper % step != 0 && !is_edge(upper))
            continue;
        for (uint32_t i = 0; i < BLOCK; i++)
            memcpy(input + 1 + 4 * (size_t)i, &(uint32_t){upper << 16 | i}, 4);
        if (!agree(fast->to_float16, plain->to_float16, input + 1, 2) ||
            !agree(fast->to_bfloat16, plain->to_bfloat16, input + 1, 2)) {
            printf("%s differs in the block 0x%04x\n", fast->name, (unsigned)upper);
            return 1;
        }
    }
    printf("%s agrees\n", fast->name);
    return 0;
}
