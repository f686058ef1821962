/* Values as a line of text, in the manner of Python's repr(). */
#include "pickle/stored.h"
#include "torch/python_values.h"
#include "view/view.h"

#include <inttypes.h>
#include <stdio.h>

enum { DEEPEST = 6 };

/* A value may be megabytes long, and only what can be shown is looked at. */
static void add_clipped(sd_line *line, sd_text text)
{
    text.size = sd_min(text.size, line->capacity + 4);
    sd_line_add(line, text);
}

static void add_global(sd_line *line, const sd_node *global, bool qualified)
{
    if (!sd_is(global, SD_NODE_GLOBAL)) {
        sd_line_printf(line, "object");
        return;
    }
    if (qualified && !sd_text_is(sd_python3_module(*global->module), "builtins")) {
        add_clipped(line, *global->module);
        sd_line_printf(line, ".");
    }
    add_clipped(line, *global->name);
}

static void add_float(sd_line *line, double value)
{
    char text[SD_DOUBLE_TEXT_SIZE];
    sd_spell_double(text, value);
    sd_line_printf(line, "%s", text);
}

static void add_big_int(sd_line *line, sd_text bytes)
{
    uint8_t number[32];
    if (bytes.size > sizeof number) {
        sd_line_printf(line, "<integer of %zu bytes>", bytes.size);
        return;
    }
    bool negative = (uint8_t)bytes.data[bytes.size - 1] >= 0x80;
    unsigned carry = negative;
    for (size_t i = 0; i < bytes.size; i++, carry >>= 8) {
        carry += (uint8_t)(negative ? ~bytes.data[i] : bytes.data[i]);
        number[i] = (uint8_t)carry;
    }
    char digits[3 * sizeof number] = "";
    char *first = digits + sizeof digits - 1;
    for (bool more = true; more;) {
        unsigned rest = 0;
        more = false;
        for (size_t i = bytes.size; i-- > 0; rest %= 10) {
            rest = rest << 8 | number[i];
            number[i] = (uint8_t)(rest / 10);
            more |= number[i] != 0;
        }
        *--first = (char)('0' + rest);
    }
    sd_line_printf(line, "%s%s", negative ? "-" : "", first);
}

static void add_bytes(sd_line *line, sd_text bytes)
{
    sd_line_printf(line, "b'");
    for (size_t i = 0; i < bytes.size && !sd_line_full(line); i++)
        sd_line_add(line, (sd_text){bytes.data + i, 1});
    sd_line_printf(line, "'");
}

static void add_tensor(sd_line *line, sd_dtype dtype, size_t rank, const int64_t *shape)
{
    sd_line_printf(line, "%s [", sd_dtype_name(dtype));
    for (size_t d = 0; d < rank; d++)
        sd_line_printf(line, "%s%" PRId64, d ? ", " : "", shape[d]);
    sd_line_printf(line, "]");
}

/* NOLINTBEGIN(misc-no-recursion): at most DEEPEST levels */
static void add_value(sd_line *line, const sd_node *value, int depth);

static void add_members(sd_line *line, const sd_node *members, const char *brackets, bool named,
                        int depth)
{
    bool keyed = members->kind == SD_NODE_DICT;
    sd_line_printf(line, "%c", brackets[0]);
    for (size_t i = 0; i < members->count && !sd_line_full(line); i++) {
        const sd_node *item = members->items[i];
        if (depth >= DEEPEST) {
            sd_line_printf(line, "...");
            break;
        }
        if (i > 0)
            sd_line_printf(line, "%s", !keyed || i % 2 == 0 ? ", " : named ? "=" : ": ");
        if (named && i % 2 == 0 && sd_is_string(item))
            add_clipped(line, item->text);
        else
            add_value(line, item, depth + 1);
    }
    bool lone = brackets[0] == '(' && members->count == 1 && depth < DEEPEST && brackets[2] == ',';
    sd_line_printf(line, "%s%c", lone ? "," : "", brackets[1]);
}

static void add_object(sd_line *line, const sd_node *value, int depth)
{
    const sd_node *view = value->object->view;
    if (value->role == SD_ROLE_ARRAY) {
        const char *dtype = sd_dtype_name(sd_dtype_of_numpy(view->items[0]));
        sd_line_printf(line, "numpy array%s%s ", dtype ? " " : "", dtype ? dtype : "");
        add_members(line, view->items[1], "[]", false, depth);
        return;
    }
    add_global(line, sd_class_of(value), false);
    if (view && value->role != SD_ROLE_MODULE)
        add_members(line, view, "()", view->kind == SD_NODE_DICT, depth);
    else
        sd_line_printf(line, "(...)");
}

static void add_value(sd_line *line, const sd_node *value, int depth)
{
    const sd_tensor *tensor = sd_comparable_tensor(value);
    const sd_subclass *stated = sd_value_subclass(value);
    if (tensor) {
        sd_line_printf(line, "%s", value->kind == SD_NODE_PERSISTENT ? "storage " : "");
        add_tensor(line, tensor->dtype, tensor->rank, tensor->shape);
        return;
    }
    if (stated) {
        const char *dot = strrchr(stated->class_name, '.');
        add_tensor(line, stated->dtype, stated->rank, stated->shape);
        sd_line_printf(line, " %.80s", dot ? dot + 1 : stated->class_name);
        return;
    }
    value = sd_plain(value);
    switch (value->kind) {
    case SD_NODE_NONE:
        sd_line_printf(line, "None");
        break;
    case SD_NODE_BOOL:
        sd_line_printf(line, "%s", value->integer ? "True" : "False");
        break;
    case SD_NODE_INT:
        sd_line_printf(line, "%" PRId64, value->integer);
        break;
    case SD_NODE_BIG_INT:
        add_big_int(line, value->text);
        break;
    case SD_NODE_FLOAT:
        add_float(line, value->real);
        break;
    case SD_NODE_STRING:
    case SD_NODE_OLD_STRING:
        sd_line_printf(line, "'");
        add_clipped(line, value->text);
        sd_line_printf(line, "'");
        break;
    case SD_NODE_BYTES:
    case SD_NODE_BYTEARRAY:
        add_bytes(line, value->text);
        break;
    case SD_NODE_STORED:
        add_bytes(line, value->stored->place.head);
        sd_line_printf(line, "...");
        break;
    case SD_NODE_TUPLE:
        add_members(line, value, "(),", false, depth);
        break;
    case SD_NODE_LIST:
        add_members(line, value, "[]", false, depth);
        break;
    case SD_NODE_SET:
    case SD_NODE_FROZENSET:
    case SD_NODE_DICT:
        add_members(line, value, "{}", false, depth);
        break;
    case SD_NODE_OBJECT:
        add_object(line, value, depth);
        break;
    default:
        add_global(line,
                   value->kind == SD_NODE_PERSISTENT ? sd_item(value->persistent_id, 1) : value,
                   true);
        break;
    }
}
/* NOLINTEND(misc-no-recursion) */

const char *sd_value_describe(const sd_value *value, char *buffer, size_t capacity)
{
    sd_line line = sd_line_start(buffer, capacity);
    if (value)
        add_value(&line, value, 0);
    return sd_line_finish(&line);
}

const char *sd_value_class(const sd_value *value, char *buffer, size_t capacity)
{
    sd_line line = sd_line_start(buffer, capacity);
    if (sd_class_of(value) && !sd_comparable_tensor(value))
        add_global(&line, sd_class_of(value), true);
    return sd_line_finish(&line);
}
