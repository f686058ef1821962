/* Runs of elements take vector paths. One element at a time never does, so it is the judge. */
#include "numeric/tally.h"
#include "support.h"

#include <string.h>

enum { COUNT = 4000 };

static const sd_dtype dtypes[] = {SD_FLOAT32, SD_FLOAT64, SD_FLOAT16,       SD_BFLOAT16,
                                  SD_INT8,    SD_INT32,   SD_UINT32,        SD_INT64,
                                  SD_BOOL,    SD_QINT8,   SD_FLOAT8_E4M3FN, SD_COMPLEX64};

static const sd_tolerance tolerances[] = {
    {false, 0.5, 1}, {true, 0, 0}, {true, 1e-5, 1e-8}, {true, 0.05, 0}, {true, 0, 2}};

static uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return *state ^ *state >> 29;
}

/* Mostly near neighbours, among equal values, zeros of either sign and unrelated values. Unless
 * wild, the exponent stays small enough for every value to be finite. */
static void fill(uint8_t *a, uint8_t *b, size_t width, bool wild, uint64_t *state)
{
    uint64_t sign = UINT64_C(1) << (8 * width - 1);
    uint64_t allowed = wild ? UINT64_MAX : ~(sign >> 2);
    for (size_t i = 0; i < COUNT; i++) {
        uint64_t x = next_random(state) & allowed;
        uint64_t y = x ^ (next_random(state) & ((sign >> 4) - 1)) >> (i % (4 * width));
        uint64_t kind = next_random(state) % 16;
        x = kind < 2 ? x & sign : x;
        y = kind == 1 || kind == 2 ? next_random(state) & sign : y;
        y = kind == 3 ? next_random(state) & allowed : y;
        memcpy(a + i * width, &x, width);
        memcpy(b + i * width, &y, width);
    }
}

static void expect_same(const sd_tally *actual, const sd_tally *expected)
{
    ck_assert_uint_eq(actual->count, expected->count);
    ck_assert_uint_eq(actual->first_index, expected->first_index);
    ck_assert_uint_eq(actual->nonfinite, expected->nonfinite);
    ck_assert_uint_eq(actual->tolerated, expected->tolerated);
    ck_assert(actual->max_abs == expected->max_abs && actual->max_rel == expected->max_rel);
}

START_TEST(a_run_tallies_like_its_elements)
{
    static uint8_t a[8 * COUNT];
    static uint8_t b[8 * COUNT];
    /* Two lanes, four lanes, the screen of floats, and whole batches. */
    static const size_t runs[] = {10, 20, 40, COUNT};
    size_t width = sd_dtype_size(dtypes[_i]);
    uint64_t state = 1;
    for (size_t round = 0; round < 40; round++) {
        const sd_tolerance *tolerance = &tolerances[round % 5];
        size_t run = runs[round / 10];
        fill(a, b, width, round % 2, &state);
        sd_tally actual = SD_EMPTY_TALLY;
        sd_tally expected = SD_EMPTY_TALLY;
        for (size_t at = 0; at < COUNT; at += run) {
            sd_tally_add(&actual, dtypes[_i], a + at * width, b + at * width, run, at, tolerance);
            for (size_t i = at; i < at + run; i++)
                sd_tally_add(&expected, dtypes[_i], a + i * width, b + i * width, 1, i, tolerance);
            expect_same(&actual, &expected);
        }
        ck_assert_uint_gt(expected.count + expected.tolerated, COUNT / 10);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_run_tallies_like_its_elements, 0, sizeof dtypes / sizeof *dtypes);
}
