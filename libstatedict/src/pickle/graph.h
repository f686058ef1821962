/* What a pickle holds, as data: plain values, and inert records of the calls that it asks for.
 * Sharing and cycles are kept, so a node may have many uses. To edit, replace a use. */
#ifndef SD_PICKLE_GRAPH_H
#define SD_PICKLE_GRAPH_H

#include "base/memory.h"
#include "pickle/python_names.h"

/* The public sd_value is this same struct, seen through view/view.h. */
typedef struct sd_value sd_node;

typedef enum sd_node_kind {
    SD_NODE_NONE,
    SD_NODE_BOOL,
    SD_NODE_INT,
    SD_NODE_FLOAT,
    SD_NODE_BIG_INT, /* text: two's complement, little-endian, more than 8 bytes */
    SD_NODE_STRING,
    SD_NODE_OLD_STRING, /* Python 2's str: bytes, which torch.load reads as UTF-8 */
    SD_NODE_BYTES,
    SD_NODE_BYTEARRAY,
    SD_NODE_TUPLE,
    SD_NODE_LIST,
    SD_NODE_SET,
    SD_NODE_FROZENSET,
    SD_NODE_DICT, /* items: key, value, key, value... */
    SD_NODE_GLOBAL,
    SD_NODE_EXTENSION, /* integer: a global by its code in copyreg */
    SD_NODE_STORED,    /* large bytes that are still in the file; see stored.h */
    SD_NODE_OBJECT,
    SD_NODE_PERSISTENT,
} sd_node_kind;

/* How an object is made: its callee is called, or given to __new__, or is a Python 2 class. */
typedef enum sd_making { SD_BY_CALL, SD_BY_NEW, SD_BY_INSTANCE } sd_making;

enum { SD_OBJECT_SLOTS = 8 };

typedef struct sd_object {
    union {
        struct { /* in the order of writing; all after args may be NULL */
            sd_node *callee;
            sd_node *args;
            sd_node *kwargs;
            sd_node *items;   /* a list of what was appended to it */
            sd_node *entries; /* a dict of what was set in it */
            sd_node *state;
            sd_node *later_states; /* a list; Python repeats BUILD on some cycles */
            sd_node *effects;      /* a list of calls made for their effect on it, as by dill */
        };
        sd_node *slots[SD_OBJECT_SLOTS];
    };
    /* What the view layer recognised. */
    sd_node *view;
    struct sd_extra *extra; /* see checkpoint/roles.h */
} sd_object;

struct sd_value {
    uint8_t kind;
    uint8_t making : 2;  /* of an object */
    bool is_fetched : 1; /* its pickle may use it again, so it is not recycled */
    uint8_t role;        /* see checkpoint/roles.h */
    union {
        bool old_names; /* a global of protocol 2 or less, whose Python 2 name the loader maps */
        bool is_number; /* a string that a format made of an integer key; see sd_key_number() */
    };
    uint32_t id; /* dense, for tables beside the graph */
    union {
        int64_t integer;
        double real;
        sd_text text; /* followed by a NUL */
        struct {
            sd_node **items;
            uint32_t count;
            uint32_t capacity;
        };
        struct {
            const sd_text *module;
            const sd_text *name;
        };
        struct {
            sd_object *object;
            struct sd_tensor *tensor; /* what the torch layer recognised */
        };
        struct sd_stored *stored;
        struct {
            sd_node *persistent_id;
            struct sd_storage_use *storage_use; /* see tensor/tensor.h */
        };
    };
};

typedef SD_VECTOR(sd_node *) sd_nodes;

/* Bytes in a pickle that start as a zip or another pickle does. Up to protocol 2, Python 3 spells
 * bytes as a string with a character for each. */
typedef struct sd_packed_value {
    const sd_node *node;
    uint64_t offset; /* of its text in the pickle's source; 0 if the text has escapes there */
} sd_packed_value;

/* A zeroed graph is empty. */
typedef struct sd_graph {
    sd_arena arena;
    uint32_t node_count;
    uint64_t item_count;      /* of all its containers */
    sd_node *recycled;        /* a list, through persistent_id */
    struct sd_stored *stored; /* a list too */
    sd_nodes pending;  /* objects and persistent ids that sd_recognize() has not looked at; none is
                          compact */
    bool unwritable;   /* the pickle did something that the graph cannot repeat */
    bool opcodes[256]; /* that its pickles used */
    SD_VECTOR(sd_packed_value) packed;
    sd_node *constants[3];
    sd_node *empty_tuple;
    sd_node *small_ints[256];
} sd_graph;

void sd_graph_free(sd_graph *graph);

/* Every maker returns NULL if memory ran out or a node that it was given is NULL, so a nested
 * construction is checked once. */
sd_node *sd_make(sd_graph *graph, sd_node_kind kind);
sd_node *sd_make_none(sd_graph *graph);
sd_node *sd_make_bool(sd_graph *graph, bool value);
sd_node *sd_make_int(sd_graph *graph, int64_t value);
sd_node *sd_make_float(sd_graph *graph, double value);
sd_node *sd_make_text(sd_graph *graph, sd_node_kind kind, sd_text text);
sd_node *sd_make_string(sd_graph *graph, const char *string);
sd_node *sd_make_items(sd_graph *graph, sd_node_kind kind, sd_node *const *items, size_t count);
sd_node *sd_make_int_tuple(sd_graph *graph, const int64_t *values, size_t count);
sd_node *sd_make_global_text(sd_graph *graph, sd_text module, sd_text name);
sd_node *sd_make_global(sd_graph *graph, const char *module, const char *name);
sd_node *sd_make_object(sd_graph *graph, sd_making making, sd_node *callee, sd_node *args);
sd_node *sd_make_persistent(sd_graph *graph, sd_node *id);

/* A compact node is a plain tensor that keeps no record of its call, since its sd_tensor says all
 * that the call does. It is an object without parts, and all of them share this one. */
extern const sd_object sd_no_parts;

static inline bool sd_is_compact(const sd_node *node)
{
    return node && node->kind == SD_NODE_OBJECT && node->object == &sd_no_parts;
}

/* Both take the graph's only use of something, and let its memory serve again. The second is for
 * a call's arguments, and spares the globals, the text of strings and whatever is fetched. */
void sd_drop_call(sd_graph *graph, sd_node *object);
void sd_recycle(sd_graph *graph, sd_node *node);

#define SD_MAKE_TUPLE(graph, ...)                                   \
    sd_make_items(graph, SD_NODE_TUPLE, (sd_node *[]){__VA_ARGS__}, \
                  sizeof((sd_node *[]){__VA_ARGS__}) / sizeof(sd_node *))

/* Zeroed room for size bytes and a NUL, to fill and then adopt. */
char *sd_make_room_for_text(sd_graph *graph, size_t size);

/* Text that the graph's arena holds already. */
sd_node *sd_adopt_text(sd_graph *graph, sd_node_kind kind, const char *data, size_t size);

/* Text that is not UTF-8 came from Python 2, and stays its str. */
static inline uint8_t sd_file_string_kind(sd_text text)
{
    return sd_utf8_valid(text) ? SD_NODE_STRING : SD_NODE_OLD_STRING;
}

/* A string over text from a file, which must outlive the graph and end in a NUL. */
sd_node *sd_make_file_string(sd_graph *graph, sd_text text);

/* A new container or object with the same children. An object gets its own items and entries. */
sd_node *sd_make_copy(sd_graph *graph, const sd_node *node);
/* A copy of a container with one item replaced. */
sd_node *sd_make_with_item(sd_graph *graph, const sd_node *tuple, size_t index, sd_node *item);

/* False if memory ran out or a node is NULL. */
bool sd_append(sd_graph *graph, sd_node *container, sd_node *const *items, size_t count);
bool sd_append_entry(sd_graph *graph, sd_node *dict, sd_node *key, sd_node *value);

/* For a container whose items nothing else points at: an array that it outgrows is recycled. */
bool sd_append_recycling(sd_graph *graph, sd_node *container, sd_node *const *items, size_t count);

/* The container in *slot, made first if there is none. */
sd_node *sd_ensure(sd_graph *graph, sd_node **slot, sd_node_kind kind);

/* Every use that a node makes of others, as an array in which some may be NULL. */
sd_node **sd_node_slots(const sd_node *node, size_t *count);

/* The tests below accept NULL. */
static inline bool sd_is(const sd_node *node, sd_node_kind kind)
{
    return node && node->kind == kind;
}

static inline bool sd_is_string(const sd_node *node)
{
    return node && (node->kind == SD_NODE_STRING || node->kind == SD_NODE_OLD_STRING);
}

static inline bool sd_is_text(const sd_node *node, const char *string)
{
    return node && sd_is_string(node) && sd_text_is(node->text, string);
}

/* The strings end with NULL. */
static inline bool sd_is_among(const sd_node *node, const char *const *strings)
{
    return node && sd_is_string(node) && sd_text_is_among(node->text, strings);
}

static inline bool sd_is_sequence(const sd_node *node)
{
    return sd_is(node, SD_NODE_TUPLE) || sd_is(node, SD_NODE_LIST);
}

static inline bool sd_has_text(const sd_node *node)
{
    return node && node->kind >= SD_NODE_BIG_INT && node->kind <= SD_NODE_BYTEARRAY;
}

static inline bool sd_has_items(const sd_node *node)
{
    return node && node->kind >= SD_NODE_TUPLE && node->kind <= SD_NODE_DICT;
}

/* A module also matches its Python 2 name. */
static inline bool sd_is_global(const sd_node *node, const char *module, const char *name)
{
    return node && node->kind == SD_NODE_GLOBAL && sd_text_is(*node->name, name) &&
           sd_text_is(sd_python3_module(*node->module), module);
}

static inline bool sd_is_object_of(const sd_node *node, const char *module, const char *name)
{
    return sd_is(node, SD_NODE_OBJECT) && sd_is_global(node->object->callee, module, name);
}

/* An item of a tuple or list, or an argument of an object; NULL if there is none. */
static inline sd_node *sd_item(const sd_node *sequence, size_t index)
{
    bool exists = sequence && sd_is_sequence(sequence) && index < sequence->count;
    return exists ? sequence->items[index] : NULL;
}

static inline sd_node *sd_argument(const sd_node *object, size_t index)
{
    return sd_is(object, SD_NODE_OBJECT) ? sd_item(object->object->args, index) : NULL;
}

/* The dict node of a dict, or of the entries set in an object; NULL if there is none. */
sd_node *sd_entries(const sd_node *node);

/* Where sd_entries(node) holds the value of a string key, and that value; NULL if it does not. */
sd_node **sd_entry_slot(const sd_node *node, const char *key);
sd_node *sd_entry_value(const sd_node *node, const char *key);

/* An object's attribute, from the state that BUILD gave it; NULL if there is none. */
sd_node *sd_attribute(const sd_node *node, const char *name);

/* Whether a key is an integer, or the text of one that is pickled and compared as that integer. */
static inline bool sd_key_number(const sd_node *key, int64_t *number)
{
    bool is_text = sd_is(key, SD_NODE_STRING) && key->is_number;
    *number = is_text ? strtoll(key->text.data, NULL, 10) : key->integer;
    return is_text || key->kind == SD_NODE_INT;
}

/* The bytes that identify a string among strings, or an integer among integers. Other keys give
 * NULL data. */
static inline sd_text sd_key_bytes(const sd_node *key)
{
    if (sd_is_string(key))
        return key->text;
    return (sd_text){sd_is(key, SD_NODE_INT) ? (const char *)&key->integer : NULL, sizeof(int64_t)};
}

static inline bool sd_is_true(const sd_node *node)
{
    return (sd_is(node, SD_NODE_BOOL) || sd_is(node, SD_NODE_INT)) && node->integer != 0;
}

#endif
