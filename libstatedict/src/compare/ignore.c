#include "compare/ignore.h"

#include "torch/key_wrappers.h"

#include <fnmatch.h>

sd_status sd_is_ignored(bool *ignored, const char *const *patterns, size_t count,
                        const sd_path *path, sd_error *err)
{
    *ignored = false;
    if (count == 0 || !path)
        return SD_OK;
    sd_arena arena = {0};
    size_t capacity = sd_path_text(path, NULL, 0) + 1;
    char *text = sd_arena_alloc(&arena, capacity);
    sd_split_key split;
    bool named = sd_is_string(path->key);
    bool ok =
        text && (!named || sd_split_wrappers(&split, &arena, path->key->text, SD_LEADING_MODULE));
    if (ok)
        sd_path_text(path, text, capacity);
    for (size_t i = 0; i < count && ok && !*ignored; i++)
        *ignored = fnmatch(patterns[i], text, 0) == 0 ||
                   (named && (fnmatch(patterns[i], path->key->text.data, 0) == 0 ||
                              fnmatch(patterns[i], split.bare.data, 0) == 0));
    sd_arena_free(&arena);
    return ok ? SD_OK : sd_fail_memory(err);
}
