#include "pickle/scanner.h"

#include <inttypes.h>
#include <locale.h>

/* Python's own limit on decimal integers, which also keeps their conversion quick. */
enum { LONGEST_LINE = 4302 };

void *sd_scan_fail(sd_scanner *scanner, const char *cause)
{
    if (scanner->status == SD_OK)
        scanner->status =
            sd_fail_damaged(scanner->err, scanner->source->name,
                            "damaged pickle at byte %" PRIu64 ": %s", scanner->position, cause);
    return NULL;
}

void *sd_scan_fail_memory(sd_scanner *scanner)
{
    if (scanner->status == SD_OK)
        scanner->status = sd_fail_memory(scanner->err);
    return NULL;
}

sd_status sd_fail_pickle_size(sd_error *err, const char *name, uint64_t max_size)
{
    return sd_fail_with(err, SD_CAUSE_MAX_PICKLE_SIZE,
                        "%s: its pickle is larger than the limit of %" PRIu64 " bytes", name,
                        max_size);
}

static sd_status fail_cut_off(const sd_scanner *scanner)
{
    return sd_fail_damaged(scanner->err, scanner->source->name,
                           "cut off: its pickle breaks off at byte %" PRIu64,
                           scanner->source->size);
}

static bool has_more(sd_scanner *scanner, uint64_t size)
{
    const sd_source *source = scanner->source;
    if (scanner->status != SD_OK)
        return false;
    if (!sd_source_has(source, scanner->position, size))
        scanner->status = fail_cut_off(scanner);
    else if (scanner->position - scanner->start + size > scanner->max_size)
        scanner->status = sd_fail_pickle_size(scanner->err, source->name, scanner->max_size);
    return scanner->status == SD_OK;
}

static void refill(sd_scanner *scanner)
{
    const sd_source *source = scanner->source;
    uint64_t left = sd_min(source->size - scanner->position,
                           scanner->max_size - (scanner->position - scanner->start));
    if (source->fd < 0 && source->memory) {
        scanner->next = source->memory + scanner->position;
        scanner->available = left;
        return;
    }
    size_t size = sd_min(left, sizeof scanner->window);
    scanner->status =
        sd_source_read(source, scanner->position, scanner->window, size, scanner->err);
    scanner->next = scanner->window;
    scanner->available = scanner->status == SD_OK ? size : 0;
}

void sd_scan_bytes(sd_scanner *scanner, void *buffer, size_t size)
{
    for (size_t done = 0; done < size && has_more(scanner, size - done);) {
        if (scanner->available == 0)
            refill(scanner);
        size_t part = sd_min(size - done, scanner->available);
        memcpy((char *)buffer + done, scanner->next, part);
        scanner->next += part;
        scanner->available -= part;
        scanner->position += part;
        done += part;
    }
}

void sd_scan_jump(sd_scanner *scanner, uint64_t size)
{
    scanner->position += has_more(scanner, size) ? size : 0;
    scanner->available = 0;
}

sd_node *sd_scan_place(sd_scanner *scanner, size_t length_width)
{
    uint64_t size = sd_scan_number(scanner, length_width);
    uint64_t offset = scanner->position;
    scanner->start += size; /* what is passed over does not count against the limit */
    scanner->position += size;
    scanner->available = 0;
    if (scanner->status == SD_OK && !sd_source_has(scanner->source, offset, size))
        scanner->status = fail_cut_off(scanner);
    if (scanner->status != SD_OK)
        return NULL;
    return sd_make_int_tuple(scanner->graph, (int64_t[]){(int64_t)offset, (int64_t)size}, 2);
}

sd_node *sd_scan_text(sd_scanner *scanner, sd_node_kind kind, uint64_t size)
{
    char *data = has_more(scanner, size) ? sd_make_room_for_text(scanner->graph, size) : NULL;
    if (data)
        sd_scan_bytes(scanner, data, size);
    return scanner->status == SD_OK ? sd_adopt_text(scanner->graph, kind, data, size) : NULL;
}

sd_node *sd_scan_counted(sd_scanner *scanner, sd_node_kind kind, size_t length_width)
{
    return sd_scan_text(scanner, kind, sd_scan_number(scanner, length_width));
}

/* Equal numbers get equal nodes: needless sign bytes go, and what fits becomes an integer. */
static sd_node *make_long(sd_graph *graph, const uint8_t *bytes, size_t size)
{
    uint8_t sign = size > 0 && bytes[size - 1] >= 0x80 ? 0xFF : 0;
    while (size > 1 && bytes[size - 1] == sign && (bytes[size - 2] & 0x80) == (sign & 0x80))
        size--;
    if (size > sizeof(int64_t))
        return sd_make_text(graph, SD_NODE_BIG_INT, (sd_text){(const char *)bytes, size});
    int64_t value = sign ? -1 : 0;
    memcpy(&value, bytes, size);
    return sd_make_int(graph, value);
}

sd_node *sd_scan_binary_long(sd_scanner *scanner, size_t length_width)
{
    const sd_node *raw = sd_scan_counted(scanner, SD_NODE_BYTES, length_width);
    return raw ? make_long(scanner->graph, (const uint8_t *)raw->text.data, raw->text.size) : NULL;
}

sd_node *sd_scan_line(sd_scanner *scanner)
{
    char line[LONGEST_LINE];
    for (size_t size = 0; size < sizeof line; size++) {
        line[size] = (char)sd_scan_number(scanner, 1);
        if (scanner->status != SD_OK)
            return NULL;
        if (line[size] == '\n') {
            sd_node *node = sd_make_text(scanner->graph, SD_NODE_STRING, (sd_text){line, size});
            return node ? node : sd_scan_fail_memory(scanner);
        }
    }
    return sd_scan_fail(scanner, "a name or number does not end");
}

static void multiply_add(uint8_t *bytes, size_t size, unsigned factor, unsigned carry)
{
    for (size_t i = 0; i < size; i++) {
        carry += bytes[i] * factor;
        bytes[i] = (uint8_t)carry;
        carry >>= 8;
    }
}

sd_node *sd_scan_decimal(sd_scanner *scanner)
{
    const sd_node *line = sd_scan_line(scanner);
    if (!line)
        return NULL;
    sd_text digits = line->text;
    if (sd_text_is(digits, "00") || sd_text_is(digits, "01")) /* protocol 1's False and True */
        return sd_make_bool(scanner->graph, digits.data[1] == '1');
    bool negative = digits.data[0] == '-';
    digits = sd_text_from(digits, negative);
    digits.size -= sd_text_ends(digits, "L");
    if (digits.size == 0 || strspn(digits.data, "0123456789") < digits.size)
        return sd_scan_fail(scanner, "a malformed integer");

    uint8_t bytes[LONGEST_LINE / 2 + 2] = {0};
    size_t size = digits.size / 2 + 2;
    for (size_t i = 0; i < digits.size; i++)
        multiply_add(bytes, size, 10, (unsigned)(digits.data[i] - '0'));
    if (negative) {
        for (size_t i = 0; i < size; i++)
            bytes[i] = (uint8_t)~bytes[i];
        multiply_add(bytes, size, 1, 1);
    }
    return make_long(scanner->graph, bytes, size);
}

sd_node *sd_scan_decimal_float(sd_scanner *scanner)
{
    const sd_node *line = sd_scan_line(scanner);
    locale_t plain = line ? newlocale(LC_ALL_MASK, "C", (locale_t)0) : (locale_t)0;
    if (!plain)
        return NULL;
    char *end;
    locale_t own = uselocale(plain);
    double value = strtod(line->text.data, &end);
    uselocale(own);
    freelocale(plain);
    if (line->text.size == 0 || end != line->text.data + line->text.size)
        return sd_scan_fail(scanner, "a malformed number");
    return sd_make_float(scanner->graph, value);
}
