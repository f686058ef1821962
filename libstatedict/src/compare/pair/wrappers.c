#include "compare/pair/diff.h"
#include "torch/key_wrappers.h"

/* Wrappers that both sides start with are no difference. */
static void drop_common_start(sd_text *a, sd_text *b)
{
    size_t common = 0;
    for (size_t i = 0; i < a->size && i < b->size && a->data[i] == b->data[i]; i++)
        common = a->data[i] == '.' ? i + 1 : common;
    if (common < a->size || common < b->size) {
        *a = sd_text_from(*a, common);
        *b = sd_text_from(*b, common);
    }
}

static sd_difference *find_difference(sd_diff *diff, const sd_difference *where, sd_text a,
                                      sd_text b, sd_arena *scratch)
{
    a.size++; /* its NUL keeps the two apart */
    sd_text both = {sd_arena_join(scratch, a, b), a.size + b.size};
    size_t index = both.data ? sd_map_get(&diff->prefixes, both) : SD_ABSENT;
    if (index != SD_ABSENT)
        return &diff->differences.items[index];
    both.data = both.data ? sd_arena_text(&diff->arena, both) : NULL;
    if (!both.data || !sd_map_put(&diff->prefixes, both, diff->differences.count))
        return NULL;
    sd_difference *difference =
        sd_diff_add(diff, SD_DIFFERENT_PREFIX, where->path, where->a, where->b);
    if (difference) {
        difference->prefix_a = both.data;
        difference->prefix_b = both.data + a.size;
    }
    return difference;
}

bool sd_diff_note_wrappers(sd_diff *diff, const sd_difference *where, sd_text a, sd_text b,
                           bool *same_bare)
{
    sd_arena scratch = {0};
    sd_split_key x;
    sd_split_key y;
    bool ok = sd_split_wrappers(&x, &scratch, a, SD_ANY_MODULE) &&
              sd_split_wrappers(&y, &scratch, b, SD_ANY_MODULE);
    *same_bare = ok && sd_text_equal(x.bare, y.bare);
    if (*same_bare)
        diff->summary.renamed += where->count;
    if (*same_bare && !diff->options.ignore_prefix) {
        drop_common_start(&x.wrappers, &y.wrappers);
        sd_difference *difference = find_difference(diff, where, x.wrappers, y.wrappers, &scratch);
        ok = difference != NULL;
        if (ok)
            difference->count += where->count;
    }
    sd_arena_free(&scratch);
    return ok;
}
