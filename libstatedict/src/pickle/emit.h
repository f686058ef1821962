/* The opcodes that spell a value which has no children. */
#ifndef SD_PICKLE_EMIT_H
#define SD_PICKLE_EMIT_H

#include "pickle/graph.h"

/* An opcode, then width bytes of operand. */
static inline void sd_emit(sd_buffer *out, int opcode, uint64_t operand, size_t width)
{
    sd_buffer_add_le(out, (uint64_t)opcode, 1);
    sd_buffer_add_le(out, operand, width);
}

void sd_emit_leaf(sd_buffer *out, int protocol, const sd_node *node);

#endif
