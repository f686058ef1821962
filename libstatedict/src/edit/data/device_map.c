#include "edit/data/device_map.h"

#include "tensor/tensor.h"

/* Cuts the text at its first separator, and returns what follows, or NULL. */
static char *cut_at(char *text, char separator)
{
    char *found = strchr(text, separator);
    if (found)
        *found++ = '\0';
    return found;
}

static sd_text trimmed(char *text)
{
    text += strspn(text, " ");
    size_t size = strlen(text);
    while (size > 0 && text[size - 1] == ' ')
        text[--size] = '\0';
    return (sd_text){text, size};
}

static sd_status fail_spec(const char *spec, const char *cause, sd_error *err)
{
    sd_error_fill(err, SD_ERR_ARGUMENT, "the device map '%s' %s", spec, cause);
    sd_advise(err, "Give one device, such as cpu, or pairs, such as cuda:1=cuda:0,mps=cpu.");
    return SD_ERR_ARGUMENT;
}

static sd_status add_pair(sd_device_map *map, char *text, bool alone, const char *spec,
                          sd_error *err)
{
    char *to = cut_at(text, '=');
    sd_device_pair pair = {.from = to ? trimmed(text) : (sd_text){0},
                           .to = trimmed(to ? to : text)};
    if (to ? pair.from.size == 0 : !alone)
        return fail_spec(spec, "has a part that is not FROM=TO", err);
    for (size_t i = 0; to && i < map->count; i++) {
        if (sd_text_equal(map->pairs[i].from, pair.from))
            return fail_spec(spec, "maps one device twice", err);
    }
    map->pairs[map->count++] = pair;
    return sd_check_device_tag(pair.to, err);
}

sd_status sd_device_map_parse(sd_device_map *map, sd_arena *arena, const char *spec, sd_error *err)
{
    if (!spec)
        return sd_fail(err, SD_ERR_ARGUMENT, "the device map is NULL");
    size_t count = 1;
    for (const char *c = spec; *c; c++)
        count += *c == ',';
    *map = (sd_device_map){.pairs = sd_arena_alloc(arena, count * sizeof *map->pairs)};
    char *rest = sd_arena_text(arena, sd_text_of(spec));
    sd_status status = map->pairs && rest ? SD_OK : sd_fail_memory(err);
    while (rest && status == SD_OK) {
        char *pair = rest;
        rest = cut_at(pair, ',');
        status = add_pair(map, pair, count == 1, spec, err);
    }
    return status;
}

sd_text sd_device_map_apply(sd_device_map *map, sd_text tag)
{
    for (size_t i = 0; i < map->count; i++) {
        sd_device_pair *pair = &map->pairs[i];
        if (!pair->from.data || sd_text_equal(pair->from, tag)) {
            pair->used = true;
            return pair->to;
        }
    }
    return tag;
}
