#include "formats/listing/keys.h"

#include <statedict/value.h>

#include <math.h>

enum { DESCRIPTION_SIZE = 201 };

/* Unlike a pickle, JSON has no place for surrogates. */
static bool fits_json(sd_text text)
{
    for (uint32_t code = 0; text.size > 0;) {
        size_t size = sd_text_plain_start(text);
        size = size ? size : sd_utf8_decode(text, &code);
        if (size == 0 || (code >= 0xd800 && code <= 0xdfff))
            return false;
        text = sd_text_from(text, size);
    }
    return true;
}

bool sd_listed_value(sd_node *out, sd_arena *arena, const sd_node *value)
{
    *out = *sd_plain(value);
    out->is_number = false;
    if (out->kind < SD_NODE_FLOAT || (out->kind == SD_NODE_FLOAT && isfinite(out->real)))
        return true;
    bool is_string = sd_is_string(out);
    out->kind = SD_NODE_STRING;
    if (is_string && fits_json(out->text))
        return true;
    char room[DESCRIPTION_SIZE];
    const char *text =
        is_string ? sd_arena_escaped(arena, out->text)
                  : sd_arena_text(arena, sd_text_of(sd_value_describe(value, room, sizeof room)));
    out->text = sd_text_of(text ? text : "");
    return text != NULL;
}

sd_node *sd_make_listed_key(sd_graph *graph, const sd_node *key)
{
    sd_node listed;
    if (!sd_listed_value(&listed, &graph->arena, key))
        return NULL;
    return listed.kind == SD_NODE_STRING ? sd_make_text(graph, SD_NODE_STRING, listed.text)
           : listed.kind == SD_NODE_INT  ? sd_make_int(graph, listed.integer)
           : listed.kind == SD_NODE_BOOL ? sd_make_bool(graph, listed.integer != 0)
           : listed.kind == SD_NODE_NONE ? sd_make_none(graph)
                                         : sd_make_float(graph, listed.real);
}
