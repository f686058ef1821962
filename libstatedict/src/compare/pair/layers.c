/* Sums up a diff by layer, and folds the names of what has not changed. */
#include "base/key_groups.h"
#include "compare/pair/diff.h"

typedef struct layer_sums {
    sd_distance distance;
    bool is_named; /* among the unchanged, as a whole */
} layer_sums;

typedef struct summer {
    sd_diff *diff;
    sd_map by_name;
    SD_VECTOR(layer_sums) sums; /* by layer */
    sd_key_groups unchanged;
    sd_arena texts;
} summer;

/* Gives the layer's index, or SD_ABSENT if memory ran out. text is that of the path. */
static size_t layer_of(summer *s, const sd_path *path, const char **text)
{
    *text = sd_path_text_in(&s->texts, path);
    sd_text name = {*text, sd_path_layer_size(path)};
    const size_t *index = *text ? sd_map_put(&s->by_name, name, s->diff->layers.count) : NULL;
    if (!index || *index < s->diff->layers.count)
        return index ? *index : SD_ABSENT;
    sd_layer layer = {.name = sd_arena_text(&s->diff->arena, name)};
    return layer.name && SD_PUSH(&s->sums, (layer_sums){.is_named = false}) &&
                   SD_PUSH(&s->diff->layers, layer)
               ? *index
               : SD_ABSENT;
}

static bool count_tensor(summer *s, const sd_path *path, bool changed, const sd_distance *distance)
{
    const char *text;
    size_t index = layer_of(s, path, &text);
    if (index == SD_ABSENT)
        return false;
    s->diff->layers.items[index].tensors++;
    s->diff->layers.items[index].changed_tensors += changed;
    if (distance)
        sd_distance_merge(&s->sums.items[index].distance, distance);
    return true;
}

static bool count_tensors(summer *s)
{
    const sd_diff *diff = s->diff;
    bool ok = true;
    for (size_t i = 0; i < diff->pairs.count && ok; i++) {
        const sd_tensor_pair *pair = &diff->pairs.items[i];
        bool is_float = sd_dtype_is(sd_comparable_tensor(pair->a)->dtype, SD_FAMILY_FLOAT);
        ok = count_tensor(s, pair->path, pair->changed, is_float ? pair->distance : NULL);
    }
    for (size_t i = 0; i < diff->unpaired_differences && ok; i++) {
        const sd_difference *d = &diff->differences.items[i];
        if (d->kind != SD_DIFFERENT_PREFIX && sd_concerns_tensors(diff, d))
            ok = count_tensor(s, d->path, true, NULL);
    }
    return ok;
}

static bool add_unchanged(summer *s, const sd_path *path)
{
    const char *text;
    size_t index = layer_of(s, path, &text);
    if (index == SD_ABSENT)
        return false;
    const sd_layer *layer = &s->diff->layers.items[index];
    size_t size = strlen(layer->name);
    if (layer->changed_tensors > 0 || layer->tensors == 1)
        return sd_key_groups_add(&s->unchanged, sd_text_of(text), "");
    if (s->sums.items[index].is_named)
        return true;
    s->sums.items[index].is_named = true;
    const char *all = sd_arena_join(&s->texts, (sd_text){text, size},
                                    sd_text_of(text[size] == '/' ? "/*" : ".*"));
    if (!all || !sd_key_groups_add(&s->unchanged, sd_text_of(all), ""))
        return false;
    s->unchanged.items[s->unchanged.count - 1].keys = layer->tensors;
    return true;
}

static bool fold_unchanged(summer *s)
{
    sd_diff *diff = s->diff;
    bool ok = true;
    for (size_t i = 0; i < diff->pairs.count && ok; i++)
        ok = diff->pairs.items[i].changed || add_unchanged(s, diff->pairs.items[i].path);
    ok = ok && sd_key_groups_fold(&s->unchanged, &s->texts);
    for (size_t i = 0; i < s->unchanged.count && ok; i++) {
        const sd_key_group *group = &s->unchanged.items[i];
        sd_layer folded = {sd_arena_text(&diff->arena, group->name), .tensors = group->keys};
        ok = folded.name && SD_PUSH(&diff->unchanged, folded);
    }
    return ok;
}

bool sd_diff_sum_layers(sd_diff *diff)
{
    if (diff->differences.count == diff->unpaired_differences)
        return true;
    summer s = {.diff = diff};
    bool ok = count_tensors(&s);
    for (size_t i = 0; i < s.sums.count && ok; i++) {
        sd_layer *layer = &diff->layers.items[i];
        layer->rel_l2 =
            layer->changed_tensors ? sd_relative_distance(&s.sums.items[i].distance) : 0;
    }
    ok = ok && fold_unchanged(&s);
    sd_map_free(&s.by_name);
    sd_arena_free(&s.texts);
    free(s.sums.items);
    free(s.unchanged.items);
    return ok;
}

const sd_layer *sd_diff_layer(const sd_diff *diff, size_t index)
{
    return diff && index < diff->layers.count ? &diff->layers.items[index] : NULL;
}

const sd_layer *sd_diff_unchanged(const sd_diff *diff, size_t index)
{
    return diff && index < diff->unchanged.count ? &diff->unchanged.items[index] : NULL;
}
