#include "numeric/transpose.h"

#include <string.h>

#define INLINE __attribute__((always_inline)) static inline

enum { VECTOR_SIZE = 16 };

/* Both CPUs always have these. ZIP interleaves the low or the high halves of two vectors. */
#if defined(__x86_64__)
#include <emmintrin.h>
typedef __m128i vector;
#define ZIP_LOW(bits, a, b) _mm_unpacklo_epi##bits(a, b)
#define ZIP_HIGH(bits, a, b) _mm_unpackhi_epi##bits(a, b)
#elif defined(__aarch64__)
#include <arm_neon.h>
typedef uint8x16_t vector;
typedef uint8x16_t lanes8;
typedef uint16x8_t lanes16;
typedef uint32x4_t lanes32;
#define ZIP_LOW(bits, a, b) (vector) vzip1q_u##bits((lanes##bits)(a), (lanes##bits)(b))
#define ZIP_HIGH(bits, a, b) (vector) vzip2q_u##bits((lanes##bits)(a), (lanes##bits)(b))
#endif

/* Copies the elements from a row and a column on, one by one. */
INLINE void copy_rest(sd_transposition t, const uint8_t *from, uint8_t *to, size_t first_row,
                      size_t first_column)
{
    for (size_t column = first_column; column < t.columns; column++) {
        for (size_t row = first_row; row < t.rows; row++)
            memcpy(to + column * t.to_stride + row * t.width,
                   from + row * t.from_stride + column * t.width, t.width);
    }
}

#ifdef ZIP_LOW

INLINE void zip(vector pair[2], vector a, vector b, size_t width)
{
    pair[0] = width == 1 ? ZIP_LOW(8, a, b) : width == 2 ? ZIP_LOW(16, a, b) : ZIP_LOW(32, a, b);
    pair[1] = width == 1 ? ZIP_HIGH(8, a, b) : width == 2 ? ZIP_HIGH(16, a, b) : ZIP_HIGH(32, a, b);
}

/* Interleaving the upper rows with the lower ones log2(side) times transposes a square. */
INLINE void copy_square(sd_transposition t, const uint8_t *from, uint8_t *to)
{
    size_t side = VECTOR_SIZE / t.width;
    vector rows[VECTOR_SIZE];
    vector next[VECTOR_SIZE];
#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++)
        memcpy(&rows[i], from + i * t.from_stride, VECTOR_SIZE);
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctzll(side); round++) {
#pragma GCC unroll 8
        for (size_t i = 0; i < side / 2; i++)
            zip(next + 2 * i, rows[i], rows[i + side / 2], t.width);
#pragma GCC unroll 16
        for (size_t i = 0; i < side; i++)
            rows[i] = next[i];
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++)
        memcpy(to + i * t.to_stride, &rows[i], VECTOR_SIZE);
}

INLINE void copy_all(sd_transposition t, const uint8_t *from, uint8_t *to, size_t width)
{
    t.width = width; /* now a constant */
    size_t side = VECTOR_SIZE / width;
    size_t rows = t.rows - t.rows % side;
    size_t columns = t.columns - t.columns % side;
    for (size_t column = 0; column < columns; column += side) {
        for (size_t row = 0; row < rows; row += side)
            copy_square(t, from + row * t.from_stride + column * width,
                        to + column * t.to_stride + row * width);
    }
    copy_rest(t, from, to, 0, columns);
    t.columns = columns;
    copy_rest(t, from, to, rows, 0);
}

#else

INLINE void copy_all(sd_transposition t, const uint8_t *from, uint8_t *to, size_t width)
{
    t.width = width;
    copy_rest(t, from, to, 0, 0);
}

#endif

void sd_transpose(const sd_transposition *shape, const uint8_t *from, uint8_t *to)
{
    if (shape->width == 1)
        copy_all(*shape, from, to, 1);
    else if (shape->width == 2)
        copy_all(*shape, from, to, 2);
    else if (shape->width == 4)
        copy_all(*shape, from, to, 4);
    else
        copy_rest(*shape, from, to, 0, 0);
}
