#include "base/memory.h"
#include "support.h"

enum { LONGEST = 26 };

/* Plain text is scanned a word at a time, so each byte value is tried in each place of each length,
 * between the lowest and between the highest plain neighbours. */
START_TEST(no_unprintable_byte_passes_as_plain)
{
    size_t wrong = 0;
    for (size_t size = 1; size <= LONGEST; size++) {
        char *text = malloc(size);
        for (size_t at = 0; at < size; at++) {
            for (int byte = 0; byte < 256; byte++) {
                memset(text, _i ? '~' : ' ', size);
                text[at] = (char)byte;
                size_t expected = byte >= ' ' && byte <= '~' ? size : at;
                wrong += sd_text_plain_start((sd_text){text, size}) != expected;
            }
        }
        free(text);
    }
    ck_assert_uint_eq(wrong, 0);
}

START_TEST(an_arenas_copy_is_safe_to_print)
{
    static const char *const pairs[][2] = {{"", ""},
                                           {"layers.0.weight", "layers.0.weight"},
                                           {"layers.0.weight\033", "layers.0.weight\\x1b"},
                                           {"layers.0.\xc3\xa9\xff", "layers.0.\xc3\xa9\\xff"}};
    sd_arena arena = {0};
    for (size_t i = 0; i < SD_COUNT_OF(pairs); i++)
        ck_assert_str_eq(sd_arena_escaped(&arena, sd_text_of(pairs[i][0])), pairs[i][1]);
    sd_arena_free(&arena);
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, no_unprintable_byte_passes_as_plain, 0, 2);
    tcase_add_test(tests, an_arenas_copy_is_safe_to_print);
}
