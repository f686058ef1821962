#include "page/writer.h"

#include "page/assets.h"
#include "view/path.h"

static const char OUR_MARK[] = "<!doctype html>\n<!-- written by libstatedict -->\n";

static bool is_our_page(const char *path)
{
    sd_source *source = NULL;
    char start[sizeof OUR_MARK - 1];
    bool ours = sd_os_stat(path).kind == SD_FILE_REGULAR && strcmp(path, "-") != 0 &&
                sd_source_open(&source, path, false, NULL) == SD_OK &&
                sd_source_has(source, 0, sizeof start) &&
                sd_source_read(source, 0, start, sizeof start, NULL) == SD_OK &&
                memcmp(start, OUR_MARK, sizeof start) == 0;
    sd_source_release(source);
    return ours;
}

sd_status sd_page_check(const char *path, sd_error *err)
{
    sd_status status = sd_output_check(path, is_our_page(path), err);
    if (status == SD_ERR_EXISTS) {
        sd_error_fill(err, status, "%s: exists already, and is not one of our pages", path);
        sd_advise(err, "Choose another name for the page.");
    }
    return status;
}

static void add(sd_page *page, const char *text)
{
    sd_sink_add(&page->sink, text, strlen(text));
}

static void check_memory(sd_page *page, bool ok)
{
    if (!ok && page->sink.status == SD_OK)
        sd_sink_fail(&page->sink, sd_fail_memory(page->sink.err));
}

/* Takes over the value. Without a "<", no text can end the element that holds it. */
static void add_json(sd_page *page, json_t *value)
{
    sd_buffer text = {0};
    sd_json_write(&text, value, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    check_memory(page, !text.failed);
    for (size_t i = 0; i < text.size && !text.failed; i++) {
        if (text.data[i] == '<')
            add(page, "\\u003c");
        else
            sd_sink_add(&page->sink, &text.data[i], 1);
    }
    sd_buffer_free(&text);
    json_decref(value);
}

static json_t *printable(const char *text)
{
    sd_arena arena = {0};
    json_t *json = json_string(sd_arena_escaped(&arena, sd_text_of(text)));
    sd_arena_free(&arena);
    return json;
}

sd_status sd_page_start(sd_page *page, const char *path, const sd_page_options *options,
                        sd_error *err)
{
    *page = (sd_page){.work = sd_work_start(NULL)};
    sd_status status = sd_options_take(&page->options, sizeof page->options, options, err);
    if (status == SD_OK)
        status = sd_page_check(path, err);
    if (status != SD_OK)
        return status;
    status = sd_output_open(&page->output, path, is_our_page(path), err);
    if (status != SD_OK) {
        sd_output_close(&page->output);
        return status;
    }
    page->sink = sd_sink_start(page->output.fd, path, &page->work, err);
    page->names = json_array();
    page->notes = json_array();
    for (const char *const *note = page->options.notes; note && *note; note++)
        check_memory(page, json_array_append_new(page->notes, printable(*note)) == 0);
    add(page, OUR_MARK);
    add(page, (const char *)page_html);
    add(page, "<style>\n");
    add(page, (const char *)page_css);
    add(page, "</style>\n<script id=\"data\" type=\"application/json\">\n{\"rows\":[");
    return SD_OK;
}

void sd_page_add_input(sd_page *page, const char *name)
{
    const char *const *given = page->options.names;
    json_t *text = printable(given ? given[json_array_size(page->names)] : name);
    check_memory(page, json_array_append_new(page->names, text) == 0);
}

void sd_page_add_omission(sd_page *page, const sd_omission *omission)
{
    if (page->options.notes)
        return;
    sd_arena arena = {0};
    const char *name = omission->file ? omission->file : sd_path_text_in(&arena, omission->path);
    json_t *note = name ? json_sprintf("'%s' (%s)", name, omission->reason) : NULL;
    check_memory(page, json_array_append_new(page->notes, note) == 0);
    sd_arena_free(&arena);
}

void sd_page_add_row(sd_page *page, const sd_path *path, json_t *fields)
{
    size_t capacity = sd_path_text(path, NULL, 0) + 1;
    size_t layer = sd_path_layer_size(path);
    char *text = malloc(capacity);
    if (text)
        sd_path_text(path, text, capacity);
    check_memory(page, text &&
                           json_object_set_new(fields, "layer", json_stringn(text, layer)) == 0 &&
                           json_object_set_new(fields, "rest", json_string(text + layer)) == 0);
    add(page, page->rows++ ? ",\n" : "\n");
    add_json(page, fields);
    free(text);
}

sd_status sd_page_finish(sd_page *page, const char *kind)
{
    sd_error *err = page->sink.err;
    const char *summary = page->options.summary;
    add(page, "],\n\"about\":");
    add_json(page, json_pack("{s:s, s:o, s:o, s:o}", "kind", kind, "names", page->names, "notes",
                             page->notes, "summary", printable(summary ? summary : "")));
    add(page, "}\n</script>\n<script>\n");
    add(page, (const char *)page_js);
    add(page, "</script>\n");
    sd_status status = sd_sink_finish(&page->sink);
    if (status == SD_OK)
        status = sd_output_commit(&page->output, err);
    sd_output_close(&page->output);
    return status;
}
