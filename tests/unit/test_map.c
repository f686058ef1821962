#include "base/map.h"
#include "support.h"

#include <stdio.h>

enum { KEYS = 300 };

START_TEST(it_agrees_with_a_plain_table)
{
    static char names[KEYS][24];
    size_t expected[KEYS];
    for (size_t i = 0; i < KEYS; i++) {
        snprintf(names[i], sizeof names[i], "%0*zu", (int)(i % 20), i);
        expected[i] = SD_ABSENT;
    }
    sd_map map = {0};
    uint32_t state = 1;
    for (size_t round = 0; round < 5000; round++) {
        state = state * 1664525 + 1013904223;
        size_t i = (state >> 8) % KEYS;
        if (state >> 30 == 0) {
            sd_map_remove(&map, sd_text_of(names[i]));
            expected[i] = SD_ABSENT;
        } else {
            expected[i] = expected[i] == SD_ABSENT ? round : expected[i];
            const size_t *value = sd_map_put(&map, sd_text_of(names[i]), round);
            ck_assert(value && *value == expected[i]);
        }
        size_t present = 0;
        size_t wrong = 0;
        for (size_t k = 0; k < KEYS; k++) {
            present += expected[k] != SD_ABSENT;
            wrong += sd_map_get(&map, sd_text_of(names[k])) != expected[k];
        }
        ck_assert(wrong == 0 && map.count == present);
    }
    sd_map_free(&map);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, it_agrees_with_a_plain_table);
}
