#include "pickle/emit.h"

#include "pickle/opcodes.h"
#include "pickle/stored.h"

static void emit_counted(sd_buffer *out, int opcode, size_t length_width, sd_text text)
{
    sd_emit(out, opcode, text.size, length_width);
    sd_buffer_add(out, text.data, text.size);
}

void sd_emit_int(sd_buffer *out, int64_t value)
{
    if (value >= 0 && value <= UINT8_MAX)
        sd_emit(out, OP_BININT1, (uint64_t)value, 1);
    else if (value >= 0 && value <= UINT16_MAX)
        sd_emit(out, OP_BININT2, (uint64_t)value, 2);
    else if (value >= INT32_MIN && value <= INT32_MAX)
        sd_emit(out, OP_BININT, (uint64_t)value, 4);
    else
        emit_counted(out, OP_LONG1, 1, (sd_text){(const char *)&value, sizeof value});
}

void sd_emit_int_tuple(sd_buffer *out, const int64_t *values, size_t count)
{
    if (count > 3)
        sd_emit(out, OP_MARK, 0, 0);
    for (size_t i = 0; i < count; i++)
        sd_emit_int(out, values[i]);
    sd_emit(out, sd_tuple_opcode(count), 0, 0);
}

/* The first of three opcodes, with lengths of 1, 4 and 8 bytes, that can hold the text. */
static void emit_sized(sd_buffer *out, int opcode1, int opcode4, int opcode8, sd_text text)
{
    if (opcode1 && text.size <= UINT8_MAX)
        emit_counted(out, opcode1, 1, text);
    else if (text.size <= UINT32_MAX)
        emit_counted(out, opcode4, 4, text);
    else
        emit_counted(out, opcode8, 8, text);
}

static void emit_string(sd_buffer *out, sd_text text)
{
    /* The short form is not among the opcodes that weights_only accepts. */
    emit_sized(out, 0, OP_BINUNICODE, OP_BINUNICODE8, text);
}

static void emit_global_line(sd_buffer *out, sd_text module, sd_text name)
{
    sd_emit(out, OP_GLOBAL, 0, 0);
    sd_buffer_add(out, module.data, module.size);
    sd_buffer_add(out, "\n", 1);
    sd_buffer_add(out, name.data, name.size);
    sd_buffer_add(out, "\n", 1);
}

/* A loader maps Python 2 names only below protocol 3, and follows dots in a name only from 4 on.
 * A global that was copied from a pickle of another protocol switches to its own for a moment. */
static void emit_global(sd_buffer *out, int protocol, const sd_node *node)
{
    sd_text module = *node->module;
    sd_text name = *node->name;
    int needed = protocol;
    if (node->old_names)
        needed = 2;
    else if (protocol < 4 && memchr(name.data, '.', name.size))
        needed = 4;
    if (needed != protocol)
        sd_emit(out, OP_PROTO, (uint64_t)needed, 1);
    if (needed >= 4 || memchr(module.data, '\n', module.size) ||
        memchr(name.data, '\n', name.size)) {
        emit_string(out, module);
        emit_string(out, name);
        sd_emit(out, OP_STACK_GLOBAL, 0, 0);
    } else {
        emit_global_line(out, module, name);
    }
    if (needed != protocol)
        sd_emit(out, OP_PROTO, (uint64_t)protocol, 1);
}

/* Protocol 2 has no bytes. Python spells them _codecs.encode(text, "latin1"). */
static void start_encode_call(sd_buffer *out, size_t text_size)
{
    emit_global_line(out, sd_text_of("_codecs"), sd_text_of("encode"));
    sd_emit(out, OP_BINUNICODE, text_size, 4);
}

static void finish_encode_call(sd_buffer *out)
{
    emit_string(out, sd_text_of("latin1"));
    sd_emit(out, OP_TUPLE2, 0, 0);
    sd_emit(out, OP_REDUCE, 0, 0);
}

static void emit_bytes_as_call(sd_buffer *out, sd_text bytes)
{
    size_t size = bytes.size;
    for (size_t i = 0; i < bytes.size; i++)
        size += (uint8_t)bytes.data[i] >= 0x80;
    start_encode_call(out, size);
    for (size_t i = 0; i < bytes.size; i++) {
        char encoded[4];
        sd_buffer_add(out, encoded, sd_utf8_encode(encoded, (uint8_t)bytes.data[i]));
    }
    finish_encode_call(out);
}

sd_status sd_emit_stored(sd_buffer *out, int protocol, const sd_node *node, sd_error *err)
{
    const sd_stored_place *place = &node->stored->place;
    if (!place->spelled && protocol < 3) {
        sd_status status = sd_load_stored(node, err);
        if (status == SD_OK)
            sd_emit_leaf(out, protocol, &(sd_node){SD_NODE_BYTES, .text = sd_content(node)});
        return status;
    }
    bool is_long = place->size > UINT32_MAX;
    if (place->spelled)
        start_encode_call(out, place->size);
    else
        sd_emit(out, is_long ? OP_BINBYTES8 : OP_BINBYTES, place->size, is_long ? 8 : 4);
    sd_buffer_grow(out, place->size);
    if (out->failed)
        return sd_fail_memory(err);
    sd_status status = sd_stored_read(place, out->data + out->size, err);
    out->size += place->size;
    if (place->spelled)
        finish_encode_call(out);
    return status;
}

void sd_emit_leaf(sd_buffer *out, int protocol, const sd_node *node)
{
    int64_t number;
    switch (node->kind) {
    case SD_NODE_BOOL:
        sd_emit(out, node->integer ? OP_NEWTRUE : OP_NEWFALSE, 0, 0);
        break;
    case SD_NODE_INT:
        sd_emit_int(out, node->integer);
        break;
    case SD_NODE_FLOAT:
        sd_emit(out, OP_BINFLOAT, __builtin_bswap64(sd_load_le(&node->real, 8)), 8);
        break;
    case SD_NODE_BIG_INT:
        emit_sized(out, OP_LONG1, OP_LONG4, 0, node->text);
        break;
    case SD_NODE_STRING:
        if (sd_key_number(node, &number))
            sd_emit_int(out, number);
        else
            emit_string(out, node->text);
        break;
    case SD_NODE_OLD_STRING:
        emit_sized(out, OP_SHORT_BINSTRING, OP_BINSTRING, 0, node->text);
        break;
    case SD_NODE_BYTES:
        if (protocol < 3 && node->text.size <= UINT32_MAX / 2)
            emit_bytes_as_call(out, node->text);
        else
            emit_sized(out, OP_SHORT_BINBYTES, OP_BINBYTES, OP_BINBYTES8, node->text);
        break;
    case SD_NODE_BYTEARRAY:
        emit_counted(out, OP_BYTEARRAY8, 8, node->text);
        break;
    case SD_NODE_GLOBAL:
        emit_global(out, protocol, node);
        break;
    case SD_NODE_EXTENSION:
        sd_emit(out, OP_EXT4, (uint64_t)node->integer, 4);
        break;
    default:
        sd_emit(out, OP_NONE, 0, 0);
        break;
    }
}
