/* A tensor's values as text. The layout is that of print() in PyTorch, with its default options. */
#include "numeric/widen.h"
#include "tensor/elements.h"

#include <statedict/stats.h>

#include <errno.h>
#include <inttypes.h>
#include <math.h>

enum { LINE_WIDTH = 80, MOST_UNCUT = 1000, EDGE = 3, INDENT = sizeof "tensor(" - 1 };
enum { WINDOW = 4096, TEXT_SIZE = 64 };

typedef struct element {
    double parts[2];
    uint64_t bits; /* of an integer, which a double may not hold */
} element;

/* The numbers that are shown decide how all of them are written. */
typedef struct notation {
    double least; /* this and the next two are of the finite ones other than 0 */
    double greatest;
    bool has_fraction;
    int width;
} notation;

typedef enum pass { FIND_RANGE, FIND_WIDTH, PRINT } pass;

typedef struct printer {
    const sd_tensor *tensor;
    sd_dtype dtype; /* of what is in the window */
    size_t parts;
    bool is_cut;
    bool json;
    pass pass;
    notation notations[2];
    FILE *stream;
    size_t column;
    sd_status status;
    sd_error *err;
    uint64_t window_start;
    size_t window_count;
    float window[WINDOW / sizeof(float)];
} printer;

static void put(printer *p, const char *text)
{
    if (p->pass != PRINT || p->status != SD_OK)
        return;
    p->column = text[0] == '\n' ? 0 : p->column + strlen(text);
    if (fputs(text, p->stream) == EOF)
        p->status = sd_fail_system(p->err, "the values", "write", errno);
}

static void break_line(printer *p, size_t lines, size_t indent)
{
    put(p, ",");
    for (size_t i = 0; i < (p->json ? 1 : lines + indent); i++)
        put(p, !p->json && i < lines ? "\n" : " ");
}

static element element_at(printer *p, uint64_t index)
{
    size_t width = sd_dtype_size(p->dtype);
    if (index - p->window_start >= p->window_count) {
        size_t count = sd_min(p->tensor->count - index, p->is_cut ? EDGE : WINDOW / width);
        p->status =
            p->tensor->quantizer
                ? sd_tensor_read_float32(p->tensor, index, p->window, count, p->err)
                : sd_tensor_read(p->tensor, index * width, p->window, count * width, p->err);
        p->window_start = index;
        p->window_count = count;
    }
    const char *stored = (const char *)p->window + (index - p->window_start) * width;
    element e = {.bits = sd_load_le(stored, sd_min(width, sizeof e.bits))};
    sd_to_doubles(sd_dtype_describe(p->dtype)->scalar, stored, p->parts, e.parts);
    return e;
}

static void spell_float(char *text, const notation *n, double value, bool json)
{
    bool is_wide = n->greatest / n->least > 1000 || n->greatest > 1e8 || n->least < 1e-4;
    if (!isfinite(value))
        snprintf(text, TEXT_SIZE, json ? "\"%s\"" : "%s",
                 isnan(value) ? "nan"
                 : value > 0  ? "inf"
                              : "-inf");
    else if (json)
        sd_spell_double(text, value);
    else if (n->greatest > 0 && is_wide)
        snprintf(text, TEXT_SIZE, "%.4e", value);
    else
        snprintf(text, TEXT_SIZE, n->has_fraction ? "%.4f" : "%.0f.", value);
}

static void spell(char *text, const printer *p, const element *e, size_t part)
{
    static const char *const truths[] = {"False", "True", "false", "true"};
    if (p->dtype == SD_BOOL)
        snprintf(text, TEXT_SIZE, "%s", truths[2 * p->json + (e->bits != 0)]);
    else if (p->dtype == SD_UINT64)
        snprintf(text, TEXT_SIZE, "%" PRIu64, e->bits);
    else if (sd_dtype_is(p->dtype, SD_FAMILY_INTEGER))
        snprintf(text, TEXT_SIZE, "%" PRId64,
                 p->dtype == SD_INT64 ? (int64_t)e->bits : (int64_t)e->parts[0]);
    else
        spell_float(text, &p->notations[part], e->parts[part], p->json);
}

static void study(printer *p, const element *e, size_t part)
{
    notation *n = &p->notations[part];
    double size = fabs(e->parts[part]);
    char text[TEXT_SIZE];
    if (!sd_dtype_is(p->dtype, SD_FAMILY_INTEGER) && (size == 0 || !isfinite(size)))
        return;
    if (p->pass == FIND_RANGE) {
        n->least = fmin(n->least, size);
        n->greatest = fmax(n->greatest, size);
        n->has_fraction |= size != ceil(size);
    } else {
        spell(text, p, e, part);
        n->width = (int)sd_max((size_t)n->width, strlen(text));
    }
}

static void visit_element(printer *p, uint64_t index)
{
    element e = element_at(p, index);
    char texts[2][TEXT_SIZE] = {""};
    char whole[3 * TEXT_SIZE];
    for (size_t part = 0; part < p->parts; part++) {
        if (p->pass == PRINT)
            spell(texts[part], p, &e, part);
        else
            study(p, &e, part);
    }
    if (p->pass != PRINT)
        return;
    if (p->parts == 1)
        snprintf(whole, sizeof whole, "%*s", p->notations[0].width, texts[0]);
    else if (p->json)
        snprintf(whole, sizeof whole, "[%s, %s]", texts[0], texts[1]);
    else
        snprintf(whole, sizeof whole, "%*s%s%sj", p->notations[0].width, texts[0],
                 texts[1][0] == '-' ? "" : "+", texts[1]);
    put(p, whole);
}

static void separate(printer *p, size_t dim, uint64_t shown)
{
    size_t inner = p->tensor->rank - 1 - dim;
    size_t room = INDENT + dim < LINE_WIDTH ? LINE_WIDTH - INDENT - dim : 0;
    int width = p->notations[0].width + 2 + (p->parts == 2 ? p->notations[1].width + 1 : 0);
    if (inner > 0 || shown % sd_max(1, room / (size_t)width) == 0)
        break_line(p, sd_max(1, inner), INDENT + dim + 1);
    else
        put(p, ", ");
}

/* NOLINTNEXTLINE(misc-no-recursion): a level for each dimension */
static void visit(printer *p, size_t dim, uint64_t outer)
{
    if (dim == p->tensor->rank) {
        visit_element(p, outer);
        return;
    }
    uint64_t size = (uint64_t)p->tensor->shape[dim];
    put(p, "[");
    for (uint64_t i = 0, shown = 0; i < size && p->status == SD_OK; i++, shown++) {
        if (shown > 0)
            separate(p, dim, shown);
        if (p->is_cut && i == EDGE && size > 2 * EDGE) {
            put(p, dim + 1 == p->tensor->rank ? " ..." : "...");
            i = size - EDGE - 1;
        } else {
            visit(p, dim + 1, outer * size + i);
        }
    }
    put(p, "]");
}

static void put_suffix(printer *p, const char *text)
{
    if (p->column + strlen(text) + 4 > LINE_WIDTH)
        break_line(p, 1, INDENT);
    else
        put(p, ", ");
    put(p, text);
}

static void put_suffixes(printer *p)
{
    const sd_tensor *tensor = p->tensor;
    char text[24 * SD_MAX_RANK];
    sd_line line = sd_line_start(text, sizeof text);
    if (tensor->count == 0 && tensor->rank != 1) {
        for (size_t d = 0; d < tensor->rank; d++)
            sd_line_printf(&line, "%s%" PRId64, d ? ", " : "size=(", tensor->shape[d]);
        sd_line_printf(&line, ")");
        put_suffix(p, text);
    }
    sd_dtype dtype = tensor->dtype;
    bool is_evident = dtype == SD_INT64 || dtype == SD_BOOL || dtype == SD_COMPLEX64;
    snprintf(text, sizeof text, "dtype=torch.%s", sd_dtype_name(dtype));
    if (dtype != SD_FLOAT32 && !(is_evident && tensor->count > 0))
        put_suffix(p, text);
}

sd_status sd_tensor_print(const sd_tensor *tensor, FILE *stream, const sd_print_options *options,
                          sd_error *err)
{
    sd_print_options how = {0};
    if (sd_options_take(&how, sizeof how, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    if (!tensor)
        return sd_fail_no_tensor(err);
    if (!sd_tensor_has_data(tensor))
        return sd_fail_meta(err);
    if (!sd_tensor_has_numbers(tensor))
        return sd_fail(err, SD_ERR_UNSUPPORTED, "the elements of this %s tensor are not numbers",
                       sd_dtype_name(tensor->dtype));
    printer p = {.tensor = tensor,
                 .dtype = tensor->quantizer ? SD_FLOAT32 : tensor->dtype,
                 .parts = sd_dtype_is(tensor->dtype, SD_FAMILY_COMPLEX) ? 2 : 1,
                 .is_cut = !how.full && !how.json && tensor->count > MOST_UNCUT,
                 .json = how.json,
                 .notations = {{INFINITY, .width = 1}, {INFINITY, .width = 1}},
                 .stream = stream,
                 .status = sd_bytes_verify(tensor->storage->bytes, NULL, err),
                 .err = err};
    for (p.pass = how.json ? PRINT : FIND_RANGE; p.pass <= PRINT && p.status == SD_OK; p.pass++) {
        put(&p, how.json ? "" : "tensor(");
        if (tensor->count > 0)
            visit(&p, 0, 0);
        else
            put(&p, "[]");
        if (!how.json)
            put_suffixes(&p);
        put(&p, how.json ? "" : ")");
    }
    return p.status;
}
