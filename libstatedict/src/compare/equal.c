#include "compare/equal.h"

#include "view/describe.h"
#include "view/view.h"

static sd_text present_name(const sd_node *global)
{
    static const char *const renamed[][2] = {
        {"xrange", "range"}, {"long", "int"}, {"unicode", "str"}};
    for (size_t i = 0; i < SD_COUNT_OF(renamed) && sd_text_is(*global->module, "__builtin__");
         i++) {
        if (sd_text_is(*global->name, renamed[i][0]))
            return sd_text_of(renamed[i][1]);
    }
    return *global->name;
}

static bool same_globals(const sd_node *a, const sd_node *b)
{
    sd_text x[2];
    sd_text y[2];
    sd_module_name(a, x);
    sd_module_name(b, y);
    return sd_text_equal(x[0], y[0]) && sd_text_equal(x[1], y[1]) &&
           sd_text_equal(present_name(a), present_name(b));
}

/* Python 2's str served for both text and bytes. */
static bool same_texts(const sd_node *a, const sd_node *b)
{
    bool alike = (a->kind == SD_NODE_BIG_INT) == (b->kind == SD_NODE_BIG_INT) &&
                 (sd_is_string(a) == sd_is_string(b) || a->kind == SD_NODE_OLD_STRING ||
                  b->kind == SD_NODE_OLD_STRING);
    return alike && sd_text_equal(a->text, b->text);
}

static const sd_node *without_source(const sd_node *node)
{
    bool is_class = node->kind == SD_NODE_PERSISTENT && !node->storage_use;
    return is_class ? sd_item(node->persistent_id, 1) : sd_plain(node);
}

/* For what stands in a class's place without being a global, such as a class that dill saved. */
static bool look_alike(const sd_node *a, const sd_node *b)
{
    char texts[2][1024];
    return strcmp(sd_value_describe(a, texts[0], sizeof texts[0]),
                  sd_value_describe(b, texts[1], sizeof texts[1])) == 0;
}

bool sd_same_leaves(const sd_node *a, const sd_node *b, const sd_tolerance *tolerance,
                    sd_tally *tally)
{
    a = without_source(a);
    b = without_source(b);
    if (sd_has_text(a) && sd_has_text(b))
        return same_texts(a, b);
    if (a->kind != b->kind)
        return false;
    uint64_t before = tally->count;
    switch (a->kind) {
    case SD_NODE_NONE:
    case SD_NODE_BOOL:
    case SD_NODE_EXTENSION:
        return a->integer == b->integer;
    case SD_NODE_INT:
        sd_tally_add(tally, SD_INT64, &a->integer, &b->integer, 1, 0, &(sd_tolerance){0});
        return tally->count == before;
    case SD_NODE_FLOAT:
        sd_tally_add(tally, SD_FLOAT64, &a->real, &b->real, 1, 0, tolerance);
        return tally->count == before;
    case SD_NODE_GLOBAL:
        return same_globals(a, b);
    default:
        return look_alike(a, b);
    }
}

void sd_spell_leaf(sd_buffer *bytes, const sd_node *leaf)
{
    leaf = without_source(leaf);
    sd_node_kind kind = leaf->kind == SD_NODE_BYTEARRAY ? SD_NODE_BYTES : leaf->kind;
    if (kind == SD_NODE_OLD_STRING)
        kind = sd_utf8_valid(leaf->text) ? SD_NODE_STRING : SD_NODE_BYTES;
    sd_buffer_add_le(bytes, kind, 1);
    if (sd_has_text(leaf)) {
        sd_buffer_add(bytes, leaf->text.data, leaf->text.size);
    } else if (kind == SD_NODE_GLOBAL) {
        sd_text parts[4] = {[2] = {"", 1}, [3] = present_name(leaf)};
        sd_module_name(leaf, parts);
        for (size_t i = 0; i < SD_COUNT_OF(parts); i++)
            sd_buffer_add(bytes, parts[i].data, parts[i].size);
    } else if (kind <= SD_NODE_FLOAT || kind == SD_NODE_EXTENSION) {
        sd_buffer_add(bytes, &leaf->integer, sizeof leaf->integer);
    }
}
