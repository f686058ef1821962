/* Entries hold no objects, so one ends at the first brace after which a key or the end follows. */
#include "formats/safetensors/members.h"

#include <errno.h>

enum { SHOWN = 60, MOST_BROKEN = 16 };

static size_t entry_size(sd_text rest)
{
    for (size_t i = 0; i < rest.size; i++) {
        if (rest.data[i] != '}')
            continue;
        sd_text after = sd_json_skip_space(sd_text_from(rest, i + 1));
        if (sd_text_starts(after, sd_text_of(",")) &&
            sd_text_starts(sd_json_skip_space(sd_text_from(after, 1)), sd_text_of("\"")))
            return (size_t)(after.data - rest.data);
    }
    return rest.size;
}

/* The bytes on both sides of the entry become its braces. A key that comes twice gets no
 * description. False if the entry does not parse. */
static bool add_entry(json_t *header, char *entry, size_t size)
{
    entry[-1] = '{';
    entry[size] = '}';
    json_t *parsed = json_loadb(entry - 1, size + 2, JSON_REJECT_DUPLICATES, NULL);
    void *at = json_object_iter(parsed);
    bool ok = at != NULL;
    for (; at && ok; at = json_object_iter_next(parsed, at)) {
        const char *key = json_object_iter_key(at);
        ok = json_object_set(header, key,
                             json_object_get(header, key) ? json_null()
                                                          : json_object_iter_value(at)) == 0;
    }
    json_decref(parsed);
    return ok;
}

static void add_entries(json_t *header, const sd_safetensors_reader *r, char *text, size_t size)
{
    sd_text broken[MOST_BROKEN];
    size_t count = 0;
    for (size_t at = 0; at < size; at++) {
        sd_text entry = {text + at, entry_size((sd_text){text + at, size - at})};
        if (!add_entry(header, text + at, entry.size)) {
            if (count == MOST_BROKEN) {
                json_object_clear(header);
                return;
            }
            broken[count++] = entry;
        }
        at += entry.size;
    }
    for (size_t i = 0; i < count && json_object_size(header) > 0; i++)
        sd_salvage_note(r->checkpoint, r->source, SD_DAMAGE_LOST,
                        "the entry of its header that starts with %.*s is not valid JSON",
                        (int)sd_min(broken[i].size, SHOWN), broken[i].data);
    if (json_object_size(header) > 0)
        sd_salvage_note(r->checkpoint, r->source, SD_DAMAGE_STRUCTURE, "its header is damaged");
}

/* Where the header's length is what is wrong, the data does not start after it. */
static bool find_entries(sd_text *inside)
{
    *inside = sd_json_skip_space(*inside);
    while (inside->size > 0 &&
           sd_json_skip_space(sd_text_from(*inside, inside->size - 1)).size == 0)
        inside->size--;
    if (!sd_text_starts(*inside, sd_text_of("{")) || !sd_text_ends(*inside, "}}"))
        return false;
    *inside = (sd_text){inside->data + 1, inside->size - 2};
    return true;
}

sd_status sd_safetensors_salvage_header(json_t **header, const sd_safetensors_reader *r,
                                        sd_error *err)
{
    size_t size = r->data_start - sizeof(uint64_t);
    char *text = malloc(size + 1);
    json_t *entries = json_object();
    sd_status status = text && entries
                           ? sd_source_read(r->source, sizeof(uint64_t), text, size, err)
                           : sd_fail_memory(err);
    sd_text inside = {text, size};
    /* jansson takes a failed allocation for bad syntax. */
    errno = 0;
    if (status == SD_OK && find_entries(&inside))
        add_entries(entries, r, text + (inside.data - text), inside.size);
    if (status == SD_OK && errno == ENOMEM)
        status = sd_fail_memory(err);
    *header = status == SD_OK && json_object_size(entries) > 0 ? json_incref(entries) : NULL;
    json_decref(entries);
    free(text);
    return status;
}
