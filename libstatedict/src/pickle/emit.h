/* The opcodes that spell a value which has no children, or only integers. */
#ifndef SD_PICKLE_EMIT_H
#define SD_PICKLE_EMIT_H

#include "pickle/graph.h"
#include "pickle/opcodes.h"

/* OP_TUPLE needs a mark before the items. */
static inline uint8_t sd_tuple_opcode(size_t count)
{
    return count == 0 ? OP_EMPTY_TUPLE : count > 3 ? OP_TUPLE : (uint8_t)(OP_TUPLE1 + count - 1);
}

/* An opcode, then width bytes of operand. */
static inline void sd_emit(sd_buffer *out, int opcode, uint64_t operand, size_t width)
{
    sd_buffer_add_le(out, (uint64_t)opcode, 1);
    sd_buffer_add_le(out, operand, width);
}

void sd_emit_leaf(sd_buffer *out, int protocol, const sd_node *node);
void sd_emit_int(sd_buffer *out, int64_t value);
void sd_emit_int_tuple(sd_buffer *out, const int64_t *values, size_t count);

/* It copies them from their file, without decoding them where the protocol allows. */
sd_status sd_emit_stored(sd_buffer *out, int protocol, const sd_node *node, sd_error *err);

#endif
