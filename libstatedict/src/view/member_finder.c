#include "view/member_finder.h"

static sd_map *map_for(sd_member_finder *finder, const sd_node *key)
{
    return sd_is_string(key) ? &finder->by_text : &finder->by_number;
}

bool sd_find_member(size_t *index, sd_member_finder *finder, const sd_node *key, size_t position)
{
    size_t count = sd_value_count(finder->container);
    const sd_node *there = sd_value_key(finder->container, position);
    sd_text wanted = sd_key_bytes(key);
    bool is_there = !wanted.data
                        ? !sd_key_bytes(there).data
                        : sd_key_bytes(there).data && sd_is_string(there) == sd_is_string(key) &&
                              sd_text_equal(sd_key_bytes(there), wanted);
    *index = is_there && position < count ? position : SD_ABSENT;
    if (is_there || !wanted.data)
        return true;
    for (size_t i = 0; i < count && !finder->is_indexed; i++) {
        const sd_node *own = sd_value_key(finder->container, i);
        if (sd_key_bytes(own).data && !sd_map_put(map_for(finder, own), sd_key_bytes(own), i))
            return false;
    }
    finder->is_indexed = true;
    *index = sd_map_get(map_for(finder, key), wanted);
    return true;
}

void sd_member_finder_free(sd_member_finder *finder)
{
    sd_map_free(&finder->by_text);
    sd_map_free(&finder->by_number);
}
