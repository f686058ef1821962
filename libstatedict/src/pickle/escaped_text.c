/* Protocol 0 writes text as a line: Python 2's str as its repr(), and other text in the encoding
 * raw-unicode-escape, which is Latin-1 with \uXXXX and \UXXXXXXXX. */
#include "pickle/scanner.h"

#include <ctype.h>

enum { LAST_CHARACTER = 0x10FFFF };

static char next(sd_scanner *scanner)
{
    return (char)sd_scan_number(scanner, 1);
}

static uint32_t scan_hex(sd_scanner *scanner, size_t width)
{
    char digits[9] = "";
    for (size_t i = 0; i < width; i++) {
        digits[i] = next(scanner);
        if (!isxdigit((unsigned char)digits[i]))
            sd_scan_fail(scanner, "a malformed escape");
    }
    return (uint32_t)strtoul(digits, NULL, 16);
}

static void add_character(sd_scanner *scanner, sd_buffer *text, uint32_t code)
{
    char bytes[4];
    if (code > LAST_CHARACTER)
        sd_scan_fail(scanner, "a malformed escape");
    else
        sd_buffer_add(text, bytes, sd_utf8_encode(bytes, code));
}

/* Python writes a backslash of the text as an escape too. */
static void scan_unicode(sd_scanner *scanner, sd_buffer *text)
{
    for (char c; (c = next(scanner)) != '\n' && scanner->status == SD_OK;) {
        uint32_t code = (uint8_t)c;
        if (c == '\\') {
            c = next(scanner);
            if (c != 'u' && c != 'U')
                sd_scan_fail(scanner, "a malformed escape");
            code = scan_hex(scanner, c == 'u' ? 4 : 8);
        }
        add_character(scanner, text, code);
    }
}

static char scan_escape(sd_scanner *scanner)
{
    static const char letters[] = "nrt\\'\"";
    static const char meanings[] = "\n\r\t\\'\"";
    char c = next(scanner);
    if (c == 'x')
        return (char)scan_hex(scanner, 2);
    const char *found = c ? strchr(letters, c) : NULL;
    if (found)
        return meanings[found - letters];
    sd_scan_fail(scanner, "a malformed escape");
    return c;
}

static void scan_quoted(sd_scanner *scanner, sd_buffer *text)
{
    char quote = next(scanner);
    if (quote != '\'' && quote != '"')
        sd_scan_fail(scanner, "a string has no quotes");
    for (char c; (c = next(scanner)) != quote && scanner->status == SD_OK;) {
        if (c == '\\')
            c = scan_escape(scanner);
        sd_buffer_add(text, &c, 1);
    }
    if (next(scanner) != '\n')
        sd_scan_fail(scanner, "a string does not end its line");
}

sd_node *sd_scan_escaped(sd_scanner *scanner, sd_node_kind kind)
{
    sd_buffer text = {0};
    if (kind == SD_NODE_STRING)
        scan_unicode(scanner, &text);
    else
        scan_quoted(scanner, &text);
    sd_node *node = NULL;
    if (scanner->status == SD_OK && !text.failed)
        node = sd_make_text(scanner->graph, kind,
                            (sd_text){text.data ? (const char *)text.data : "", text.size});
    sd_buffer_free(&text);
    return node;
}
