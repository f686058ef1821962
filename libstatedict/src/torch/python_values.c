#include "torch/python_values.h"

#include "numeric/widen.h"
#include "pickle/stored.h"

static bool set_view(sd_node *node, sd_role role, sd_node *view)
{
    node->role = (uint8_t)role;
    node->object->view = view;
    return view != NULL;
}

/* bytes(), _codecs.encode(text, "latin1"), and the same two forms of bytearray. */
static bool view_bytes(sd_graph *graph, sd_node *node)
{
    bool is_array = sd_is_object_of(node, "builtins", "bytearray");
    if (node->object->view || !(is_array || sd_is_object_of(node, "builtins", "bytes") ||
                                sd_is_object_of(node, "_codecs", "encode")))
        return true;
    const sd_node *text = sd_argument(node, 0);
    if (!text)
        return set_view(node, SD_ROLE_PLAIN, sd_make_text(graph, SD_NODE_BYTES, sd_text_of("")));
    if (!sd_is(text, SD_NODE_STRING) || !sd_names_latin1(sd_argument(node, 1)))
        return true;
    sd_text rest = text->text;
    char *bytes = sd_arena_alloc(&graph->arena, rest.size + 1);
    if (!bytes)
        return false;
    size_t size = sd_utf8_to_latin1(bytes, &rest);
    return rest.size > 0 ||
           set_view(node, SD_ROLE_PLAIN, sd_adopt_text(graph, SD_NODE_BYTES, bytes, size));
}

/* Lends through *bytes the node with the content, or NULL if node is not bytes. */
static bool find_bytes(sd_graph *graph, sd_node *node, sd_node **bytes)
{
    bool ok = !sd_is(node, SD_NODE_OBJECT) || view_bytes(graph, node);
    sd_node *plain = sd_plain(node);
    bool found =
        (sd_has_text(plain) && plain->kind >= SD_NODE_OLD_STRING) || sd_is(plain, SD_NODE_STORED);
    *bytes = ok && found ? plain : NULL;
    return ok;
}

static bool is_numpy(const sd_node *node, const char *name)
{
    const sd_node *callee = sd_is(node, SD_NODE_OBJECT) ? node->object->callee : NULL;
    return sd_is(callee, SD_NODE_GLOBAL) && sd_text_is(*callee->name, name) &&
           (sd_text_is(*callee->module, "numpy") ||
            sd_text_starts(*callee->module, sd_text_of("numpy.")));
}

sd_dtype sd_dtype_of_numpy(const sd_node *node)
{
    static const struct {
        const char *code;
        sd_dtype dtype;
    } codes[] = {{"f4", SD_FLOAT32},   {"f8", SD_FLOAT64},    {"f2", SD_FLOAT16}, {"i1", SD_INT8},
                 {"i2", SD_INT16},     {"i4", SD_INT32},      {"i8", SD_INT64},   {"u1", SD_UINT8},
                 {"u2", SD_UINT16},    {"u4", SD_UINT32},     {"u8", SD_UINT64},  {"b1", SD_BOOL},
                 {"c8", SD_COMPLEX64}, {"c16", SD_COMPLEX128}};
    if (!is_numpy(node, "dtype") || sd_is_text(sd_item(node->object->state, 1), ">"))
        return SD_DTYPE_NONE;
    for (size_t i = 0; i < SD_COUNT_OF(codes); i++) {
        if (sd_is_text(sd_argument(node, 0), codes[i].code))
            return codes[i].dtype;
    }
    return SD_DTYPE_NONE;
}

static bool view_numpy_scalar(sd_graph *graph, sd_node *node)
{
    sd_dtype dtype = sd_dtype_of_numpy(sd_argument(node, 0));
    const sd_dtype_info *info = sd_dtype_describe(dtype);
    sd_node *bytes;
    if (!find_bytes(graph, sd_argument(node, 1), &bytes))
        return false;
    if (!dtype || info->family == SD_FAMILY_COMPLEX || !sd_has_text(bytes) ||
        bytes->text.size != info->size)
        return true;
    double real;
    sd_to_doubles(dtype, bytes->text.data, 1, &real);
    if (info->family == SD_FAMILY_FLOAT)
        return set_view(node, SD_ROLE_PLAIN, sd_make_float(graph, real));
    if (dtype == SD_BOOL)
        return set_view(node, SD_ROLE_PLAIN, sd_make_bool(graph, real != 0));
    int64_t integer = info->size == 8 ? (int64_t)sd_load_le(bytes->text.data, 8) : (int64_t)real;
    if (dtype == SD_UINT64 && integer < 0)
        return true;
    return set_view(node, SD_ROLE_PLAIN, sd_make_int(graph, integer));
}

static bool view_numpy_array(sd_graph *graph, sd_node *node, sd_node *dtype, sd_node *shape,
                             bool fortran, sd_node *data)
{
    sd_node *bytes;
    if (!find_bytes(graph, data, &bytes))
        return false;
    if (!dtype || !sd_is_sequence(shape) || !bytes)
        return true;
    if (sd_has_text(bytes))
        bytes = sd_adopt_text(graph, SD_NODE_BYTES, bytes->text.data, bytes->text.size);
    return set_view(node, SD_ROLE_ARRAY,
                    SD_MAKE_TUPLE(graph, dtype, shape, sd_make_bool(graph, fortran), bytes));
}

bool sd_is_filled_counter(const sd_node *node)
{
    return sd_is_object_of(node, "collections", "Counter") &&
           sd_is(sd_argument(node, 0), SD_NODE_DICT);
}

/* Its argument, and then whatever was set in it. */
static sd_node *counter_entries(sd_graph *graph, const sd_node *node)
{
    const sd_node *later = node->object->entries;
    if (!later)
        return sd_argument(node, 0);
    sd_node *all = sd_make_copy(graph, sd_argument(node, 0));
    return sd_append(graph, all, later->items, later->count) ? all : NULL;
}

bool sd_view_python_value(sd_graph *graph, sd_node *node)
{
    const sd_node *state = node->object->state;
    sd_node *first = sd_argument(node, 0);
    if (is_numpy(node, "scalar"))
        return view_numpy_scalar(graph, node);
    if (is_numpy(node, "_reconstruct")) {
        const sd_node *order = sd_item(state, 3);
        return view_numpy_array(graph, node, sd_item(state, 2), sd_item(state, 1),
                                sd_is(order, SD_NODE_BOOL) && order->integer, sd_item(state, 4));
    }
    if (is_numpy(node, "_frombuffer") && !sd_argument(node, 4))
        return view_numpy_array(graph, node, sd_argument(node, 1), sd_argument(node, 2),
                                sd_is_text(sd_argument(node, 3), "F"), first);
    if (sd_is_sequence(first) && (sd_is_object_of(node, "builtins", "set") ||
                                  sd_is_object_of(node, "builtins", "frozenset")))
        return set_view(node, SD_ROLE_PLAIN,
                        sd_make_items(graph, SD_NODE_SET, first->items, first->count));
    if (sd_is(first, SD_NODE_TUPLE) && sd_is_object_of(node, "torch", "Size"))
        return set_view(node, SD_ROLE_PLAIN, first);
    if (sd_is_filled_counter(node))
        return set_view(node, SD_ROLE_PLAIN, counter_entries(graph, node));
    if (sd_is_object_of(node, "builtins", "bytearray") && first && !sd_argument(node, 1)) {
        sd_node *bytes;
        return find_bytes(graph, first, &bytes) && (!bytes || set_view(node, SD_ROLE_PLAIN, bytes));
    }
    return view_bytes(graph, node);
}
