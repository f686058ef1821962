/* Large bytes in a pickle, such as a numpy array's, stay in the file until they are asked for. */
#ifndef SD_PICKLE_STORED_H
#define SD_PICKLE_STORED_H

#include "io/source.h"
#include "pickle/graph.h"

enum { SD_SMALLEST_STORED = 1 << 20, SD_STORED_HEAD_SIZE = 2048 };

typedef struct sd_stored_place {
    sd_source *source;
    uint64_t offset;
    uint64_t size;
    bool spelled; /* as protocol 2 has bytes: UTF-8 text with a character for each */
    sd_text head; /* the first of the bytes, for descriptions */
} sd_stored_place;

typedef struct sd_stored {
    sd_stored_place place;
    _Atomic(sd_text *) loaded;
    struct sd_stored *next;
} sd_stored;

/* It retains the source and copies the head. NULL if memory ran out. */
sd_node *sd_make_stored(sd_graph *graph, sd_stored_place place);
void sd_stored_free_all(sd_graph *graph);

/* Copies the place as it is in the file. */
sd_status sd_stored_read(const sd_stored_place *place, void *buffer, sd_error *err);

/* Reads and decodes a stored node, once, on any thread. It leaves other nodes alone, and NULL. */
sd_status sd_load_stored(const sd_node *node, sd_error *err);

/* A node's text or loaded bytes, followed by a NUL. The data is NULL if it has neither. */
static inline sd_text sd_content(const sd_node *node)
{
    if (!sd_is(node, SD_NODE_STORED))
        return sd_has_text(node) ? node->text : (sd_text){0};
    const sd_text *loaded = node->stored->loaded;
    return loaded ? *loaded : (sd_text){0};
}

static inline sd_node_kind sd_content_kind(const sd_node *node)
{
    return node->kind == SD_NODE_STORED ? SD_NODE_BYTES : (sd_node_kind)node->kind;
}

static inline bool sd_names_latin1(const sd_node *encoding)
{
    return sd_is_text(encoding, "latin1") || sd_is_text(encoding, "latin-1");
}

#endif
