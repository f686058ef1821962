#include "common/json.h"

#include "common/messages.h"
#include "common/text.h"

#include <math.h>
#include <stdlib.h>

static size_t fields;
static bool in_list;
static size_t items;

static int write_out(const char *text, size_t size, void *stream)
{
    for (size_t i = 0; i < size; i++)
        putc_unlocked(text[i], stream);
    return 0;
}

/* ASCII keeps marks that reorder text, and the C1 controls, away from a terminal. */
static void dump(json_t *value)
{
    json_dump_callback(must(value), write_out, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    json_decref(value);
}

static void end_list(void)
{
    if (in_list)
        fputs(items ? "\n]" : "]", stdout);
    in_list = false;
}

static void start_field(const char *name)
{
    end_list();
    printf("%s\"%s\": ", fields++ ? ",\n" : "{", name);
}

void json_field(const char *name, json_t *value)
{
    start_field(name);
    dump(value);
}

void json_list(const char *name)
{
    start_field(name);
    putchar('[');
    in_list = true;
    items = 0;
}

void json_item(json_t *value)
{
    fputs(items++ ? ",\n" : "\n", stdout);
    dump(value);
}

static size_t outer_fields;
static size_t outer_items;

void json_open_item(void)
{
    fputs(items ? ",\n" : "\n", stdout);
    outer_fields = fields;
    outer_items = items + 1;
    fields = 0;
    in_list = false;
}

void json_close_item(void)
{
    end_list();
    putchar('}');
    fields = outer_fields;
    items = outer_items;
    in_list = true;
}

void json_finish(void)
{
    json_list("warnings");
    for (const char *const *text = all_warnings(); *text; text++)
        json_item(json_text(*text));
    end_list();
    puts("}");
}

sd_status json_listing(const sd_listing *listing, sd_listing_write_options options, sd_error *err)
{
    options.warnings = all_warnings();
    fields++;
    sd_status status = sd_listing_write(listing, stdout, &options, err);
    /* cli_finish() tells of a stream that failed. */
    return ferror(stdout) ? SD_OK : status;
}

bool json_started(void)
{
    return fields > 0;
}

void json_set(json_t *object, const char *name, json_t *value)
{
    if (json_object_set_new_nocheck(object, name, value) != 0)
        must(NULL);
}

void json_append(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) != 0)
        must(NULL);
}

json_t *json_text(const char *text)
{
    json_t *string = text ? json_string(text) : json_null();
    return string ? string : json_string(escaped(text));
}

json_t *json_number(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *json_count(uint64_t count)
{
    return count <= INT64_MAX ? json_integer((json_int_t)count) : json_real((double)count);
}

json_t *json_value(const sd_value *value)
{
    char usual[256];
    size_t size = sd_value_json(value, usual, sizeof usual);
    char *text = size < sizeof usual ? usual : must(malloc(size + 1));
    if (text != usual)
        size = sd_value_json(value, text, size + 1);
    json_t *json = must(json_loadb(text, size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL));
    if (text != usual)
        free(text);
    return json;
}

json_t *json_path(const sd_path *path)
{
    json_t *steps = must(json_array());
    for (; path; path = sd_path_parent(path)) {
        if (json_array_insert_new(steps, 0, json_value(sd_path_key(path))) != 0)
            must(NULL);
    }
    return steps;
}

json_t *json_sizes(size_t rank, const int64_t *shape)
{
    json_t *sizes = must(json_array());
    for (size_t d = 0; d < rank; d++)
        json_append(sizes, json_integer(shape[d]));
    return sizes;
}

json_t *json_shape(const sd_tensor *tensor)
{
    if (sd_tensor_layout(tensor) == SD_NESTED || sd_tensor_layout(tensor) == SD_JAGGED)
        return json_null();
    return json_sizes(sd_tensor_rank(tensor), sd_tensor_shape(tensor));
}
