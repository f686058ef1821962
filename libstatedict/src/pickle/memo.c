#include "pickle/memo.h"

#include "pickle/opcodes.h"

enum { FILLED = 1, FETCHED = 2 };

/* Picklers number their slots in turn, so the table never outgrows the pickle. */
static bool is_in_range(const sd_scanner *in, uint64_t slot)
{
    return slot <= in->position - in->start + 256;
}

static uint8_t *mark_of(sd_memo *memo, uint64_t slot)
{
    if (slot >= memo->marks.count) {
        if (!SD_RESERVE(&memo->marks, slot + 1))
            return NULL;
        memset(memo->marks.items + memo->marks.count, 0, memo->marks.capacity - memo->marks.count);
        memo->marks.count = memo->marks.capacity;
    }
    return &memo->marks.items[slot];
}

/* The width of an opcode's number. With COUNTED, that many bytes follow. TEXT has one line for
 * each unit of its width. */
enum { WIDTH = 15, COUNTED = 16, SLOT = 32, TEXT = 64, UNPLANNED = 128 };

/* clang-format off */
static const uint8_t operands[256] = {
    [OP_PROTO] = 1, [OP_BININT1] = 1, [OP_BINPUT] = 1, [OP_EXT1] = 1,
    [OP_BININT2] = 2, [OP_EXT2] = 2,
    [OP_BININT] = 4, [OP_LONG_BINPUT] = 4, [OP_EXT4] = 4,
    [OP_BINFLOAT] = 8, [OP_FRAME] = 8,
    [OP_BINGET] = SLOT | 1, [OP_LONG_BINGET] = SLOT | 4,
    [OP_LONG1] = COUNTED | 1, [OP_SHORT_BINUNICODE] = COUNTED | 1,
    [OP_SHORT_BINSTRING] = COUNTED | 1, [OP_SHORT_BINBYTES] = COUNTED | 1,
    [OP_LONG4] = COUNTED | 4, [OP_BINUNICODE] = COUNTED | 4,
    [OP_BINSTRING] = COUNTED | 4, [OP_BINBYTES] = COUNTED | 4,
    [OP_BINUNICODE8] = COUNTED | 8, [OP_BINBYTES8] = COUNTED | 8, [OP_BYTEARRAY8] = COUNTED | 8,
    [OP_INT] = TEXT | 1, [OP_LONG] = TEXT | 1, [OP_FLOAT] = TEXT | 1, [OP_PERSID] = TEXT | 1,
    [OP_PUT] = TEXT | 1, [OP_GLOBAL] = TEXT | 2, [OP_INST] = TEXT | 2,
    [OP_GET] = UNPLANNED, [OP_STRING] = UNPLANNED, [OP_UNICODE] = UNPLANNED,
};
/* clang-format on */

static void skip_lines(sd_scanner *in, size_t count)
{
    while (count > 0 && in->status == SD_OK)
        count -= sd_scan_number(in, 1) == '\n';
}

bool sd_memo_plan(sd_memo *memo, const sd_source *source, uint64_t offset, uint64_t max_size)
{
    sd_scanner in = {source, .start = offset, .max_size = max_size, .position = offset};
    size_t slots = 0;
    for (uint64_t opcode; (opcode = sd_scan_number(&in, 1)) != OP_STOP;) {
        unsigned operand = operands[opcode];
        /* The reader then says what is wrong, or keeps every slot of a pickle in protocol 0. */
        if (in.status != SD_OK || operand == UNPLANNED)
            return true;
        if (operand & TEXT) {
            skip_lines(&in, operand & WIDTH);
        } else if (operand & (COUNTED | SLOT)) {
            size_t width = operand & WIDTH;
            uint64_t number = width == 1   ? sd_scan_number(&in, 1)
                              : width == 4 ? sd_scan_number(&in, 4)
                                           : sd_scan_number(&in, 8);
            if (operand & COUNTED) {
                sd_scan_skip(&in, number);
            } else if (is_in_range(&in, number)) {
                uint8_t *mark = mark_of(memo, number);
                if (!mark)
                    return false;
                *mark = FETCHED;
                slots = sd_max(slots, number + 1);
            }
        } else {
            sd_scan_skip(&in, operand);
        }
    }
    /* Its pages take memory only where a slot is fetched. */
    memo->nodes.items = calloc(slots + 1, sizeof(sd_node *));
    memo->nodes.count = memo->nodes.capacity = slots;
    return memo->is_planned = memo->nodes.items != NULL;
}

void sd_memo_put(sd_memo *memo, sd_scanner *in, uint64_t slot, sd_node *node)
{
    if (!is_in_range(in, slot)) {
        sd_scan_fail(in, "a memo slot is out of range");
        return;
    }
    uint8_t *mark = mark_of(memo, slot);
    bool ok = mark != NULL;
    while (ok && !memo->is_planned && memo->nodes.count <= slot)
        ok = SD_PUSH(&memo->nodes, NULL);
    if (!ok) {
        sd_scan_fail_memory(in);
        return;
    }
    memo->used += !(*mark & FILLED);
    *mark |= FILLED;
    if (!memo->is_planned || (*mark & FETCHED)) {
        memo->nodes.items[slot] = node;
        node->is_fetched = true;
    }
}

sd_node *sd_memo_get(const sd_memo *memo, sd_scanner *in, uint64_t slot)
{
    bool known = slot < memo->nodes.count && memo->nodes.items[slot];
    return known ? memo->nodes.items[slot] : sd_scan_fail(in, "a reference to nothing");
}

void sd_memo_free(sd_memo *memo)
{
    free(memo->nodes.items);
    free(memo->marks.items);
}
