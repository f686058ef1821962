#include "formats/shared/json.h"

#include <errno.h>
#include <inttypes.h>

typedef struct feed {
    const sd_source *source;
    uint64_t offset;
    uint64_t end;
    sd_status status;
    sd_error *err;
    sd_text left; /* of the block */
    char block[64 << 10];
} feed;

static size_t feed_parser(void *buffer, size_t size, void *context)
{
    feed *f = context;
    if (f->left.size == 0) {
        f->left = (sd_text){f->block, sd_min(sizeof f->block, f->end - f->offset)};
        f->status = sd_source_read(f->source, f->offset, f->block, f->left.size, f->err);
        f->offset += f->left.size;
    }
    if (f->status != SD_OK)
        return SIZE_MAX;
    size = sd_min(size, f->left.size);
    memcpy(buffer, f->left.data, size);
    f->left = sd_text_from(f->left, size);
    return size;
}

sd_status sd_json_read(json_t **out, const sd_checkpoint *checkpoint, const sd_source *source,
                       uint64_t offset, uint64_t size, const char *what, sd_error *err)
{
    *out = NULL;
    if (size > checkpoint->options.max_pickle_size)
        return sd_fail_limit(err, checkpoint, SD_CAUSE_MAX_PICKLE_SIZE,
                             checkpoint->options.max_pickle_size, "bytes of description");
    feed f = {.source = source, .offset = offset, .end = offset + size, .err = err};
    json_error_t fault;
    errno = 0;
    json_t *value =
        json_load_callback(feed_parser, &f, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
    /* jansson takes a failed allocation for bad syntax, or drops a letter and goes on. */
    if (f.status == SD_OK && errno == ENOMEM)
        f.status = sd_fail_memory(err);
    if (f.status == SD_OK && json_is_object(value)) {
        *out = value;
        return SD_OK;
    }
    bool parsed = value != NULL;
    json_decref(value);
    if (f.status != SD_OK)
        return f.status;
    if (parsed)
        return sd_fail_damaged(err, source->name, "%s is not a JSON object", what);
    if (json_error_code(&fault) == json_error_out_of_memory || !fault.text[0])
        return sd_fail_memory(err);
    return sd_fail_damaged(err, source->name, "%s is not valid JSON: %s, at byte %" PRIu64, what,
                           fault.text, offset + (uint64_t)fault.position);
}

static int add_to_buffer(const char *text, size_t size, void *buffer)
{
    sd_buffer_add(buffer, text, size);
    return 0;
}

void sd_json_write(sd_buffer *out, const json_t *value, size_t flags)
{
    if (!value || json_dump_callback(value, add_to_buffer, out, flags | JSON_ENCODE_ANY) != 0)
        out->failed = true;
}

sd_text sd_json_skip_space(sd_text text)
{
    while (text.size > 0 && text.data[0] && strchr(" \t\r\n", text.data[0]))
        text = sd_text_from(text, 1);
    return text;
}

bool sd_json_can_hold(sd_text text)
{
    for (size_t size; text.size > 0; text = sd_text_from(text, size)) {
        uint32_t code;
        size = sd_utf8_decode(text, &code);
        if (size == 0 || code == 0 || (code >= 0xD800 && code <= 0xDFFF))
            return false;
    }
    return true;
}

static sd_node *make_note(sd_graph *graph, const json_t *value)
{
    if (json_is_string(value))
        return sd_make_text(graph, SD_NODE_STRING,
                            (sd_text){json_string_value(value), json_string_length(value)});
    sd_buffer text = {0};
    sd_json_write(&text, value, 0);
    sd_node *note = text.failed ? NULL
                                : sd_make_text(graph, SD_NODE_BYTES,
                                               (sd_text){(const char *)text.data, text.size});
    sd_buffer_free(&text);
    return note;
}

sd_node *sd_notes_from_json(sd_graph *graph, json_t *object)
{
    sd_node *notes = sd_make(graph, SD_NODE_DICT);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        if (!sd_append_entry(graph, notes, sd_make_string(graph, json_object_iter_key(at)),
                             make_note(graph, json_object_iter_value(at))))
            return NULL;
    }
    return notes;
}

bool sd_notes_to_json(json_t *object, const sd_node *notes, bool only_strings)
{
    for (size_t i = 0; notes && i < notes->count; i += 2) {
        const char *key = notes->items[i]->text.data;
        const sd_node *note = notes->items[i + 1];
        if (json_object_get(object, key) || (only_strings && !sd_is_string(note)))
            continue;
        json_t *value = sd_is_string(note) ? json_stringn(note->text.data, note->text.size)
                                           : json_loadb(note->text.data, note->text.size,
                                                        JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        if (json_object_set_new(object, key, value) != 0)
            return false;
    }
    return object != NULL;
}

json_t *sd_joined_notes(const sd_checkpoint *checkpoint)
{
    json_t *notes = json_object();
    bool ok = true;
    for (size_t i = 0; i < checkpoint->shards.count && ok; i++)
        ok = sd_notes_to_json(notes, checkpoint->shards.items[i].notes, true);
    if (ok && sd_notes_to_json(notes, checkpoint->notes, true))
        return notes;
    json_decref(notes);
    return NULL;
}
