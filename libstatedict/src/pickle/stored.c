#include "pickle/stored.h"

sd_node *sd_make_stored(sd_graph *graph, sd_stored_place place)
{
    place.head.data = sd_arena_text(&graph->arena, place.head);
    sd_stored *stored = place.head.data ? sd_arena_alloc(&graph->arena, sizeof *stored) : NULL;
    sd_node *node = stored ? sd_make(graph, SD_NODE_STORED) : NULL;
    if (!node)
        return NULL;
    sd_source_retain(place.source);
    stored->place = place;
    stored->next = graph->stored;
    /* Budgets allow a multiple of what the description holds, wherever it lies. */
    graph->arena.used += place.size;
    graph->stored = node->stored = stored;
    return node;
}

void sd_stored_free_all(sd_graph *graph)
{
    for (sd_stored *stored = graph->stored; stored; stored = stored->next) {
        sd_source_release(stored->place.source);
        free(stored->loaded);
    }
}

/* The pickle's CRC was checked on opening, which holds as long as the file is the same. */
sd_status sd_stored_read(const sd_stored_place *place, void *buffer, sd_error *err)
{
    sd_status status = sd_source_read(place->source, place->offset, buffer, place->size, err);
    return status == SD_OK ? sd_source_check_unchanged(place->source, err) : status;
}

static sd_status load(sd_text **out, const sd_stored_place *place, sd_error *err)
{
    sd_text *text = *out = malloc(sizeof *text + place->size + 1);
    if (!text)
        return sd_fail_memory(err);
    char *bytes = (char *)(text + 1);
    sd_status status = sd_stored_read(place, bytes, err);
    if (status != SD_OK)
        return status;
    sd_text rest = {bytes, place->spelled ? place->size : 0};
    size_t size = place->spelled ? sd_utf8_to_latin1(bytes, &rest) : place->size;
    if (rest.size > 0)
        return sd_fail_damaged(err, place->source->name,
                               "damaged pickle: the text that spells some bytes is not Latin-1");
    bytes[size] = '\0';
    sd_text *shrunk = realloc(text, sizeof *text + size + 1);
    *out = shrunk ? shrunk : text;
    **out = (sd_text){(const char *)(*out + 1), size};
    return shrunk ? SD_OK : sd_fail_memory(err);
}

sd_status sd_load_stored(const sd_node *node, sd_error *err)
{
    if (!sd_is(node, SD_NODE_STORED) || node->stored->loaded)
        return SD_OK;
    sd_text *text;
    sd_text *none = NULL;
    sd_status status = load(&text, &node->stored->place, err);
    if (status != SD_OK || !atomic_compare_exchange_strong(&node->stored->loaded, &none, text))
        free(text);
    return status;
}
