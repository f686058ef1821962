/* The operands of opcodes, read from a source through a window. The first failure sticks; after
 * it, reads give zeros and NULLs. */
#ifndef SD_PICKLE_SCANNER_H
#define SD_PICKLE_SCANNER_H

#include "pickle/pickle.h"

enum { SD_SCANNER_WINDOW = 16 << 10 };

typedef struct sd_scanner {
    const sd_source *source;
    sd_graph *graph;
    sd_error *err;
    sd_status status;
    uint64_t start;
    uint64_t max_size;
    uint64_t position;
    const uint8_t *next; /* the bytes at position, of which `available` are at hand */
    size_t available;
    uint8_t window[SD_SCANNER_WINDOW];
} sd_scanner;

/* Both return NULL, for the caller to pass on. */
void *sd_scan_fail(sd_scanner *scanner, const char *cause);
void *sd_scan_fail_memory(sd_scanner *scanner);

void sd_scan_bytes(sd_scanner *scanner, void *buffer, size_t size);

static inline uint64_t sd_scan_number(sd_scanner *scanner, size_t width)
{
    uint64_t value = 0;
    if (scanner->available < width) {
        sd_scan_bytes(scanner, &value, width);
        return value;
    }
    value = sd_load_le(scanner->next, width);
    scanner->next += width;
    scanner->available -= width;
    scanner->position += width;
    return value;
}

void sd_scan_jump(sd_scanner *scanner, uint64_t size);

static inline void sd_scan_skip(sd_scanner *scanner, uint64_t size)
{
    if (scanner->available < size) {
        sd_scan_jump(scanner, size);
        return;
    }
    scanner->next += size;
    scanner->available -= size;
    scanner->position += size;
}

sd_node *sd_scan_text(sd_scanner *scanner, sd_node_kind kind, uint64_t size);

/* Text after its length, which has length_width bytes. */
sd_node *sd_scan_counted(sd_scanner *scanner, sd_node_kind kind, size_t length_width);
sd_node *sd_scan_binary_long(sd_scanner *scanner, size_t length_width);

/* Operands that end with a newline. */
sd_node *sd_scan_line(sd_scanner *scanner);
sd_node *sd_scan_decimal(sd_scanner *scanner);
sd_node *sd_scan_decimal_float(sd_scanner *scanner);

/* The escaped text of protocol 0. kind is SD_NODE_STRING or SD_NODE_OLD_STRING. */
sd_node *sd_scan_escaped(sd_scanner *scanner, sd_node_kind kind);

/* Passes over counted bytes, and gives the tuple (offset, size). */
sd_node *sd_scan_place(sd_scanner *scanner, size_t length_width);

#endif
