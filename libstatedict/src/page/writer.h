/* A page is page.html, page.css and page.js around one JSON object, which page.js describes. */
#ifndef SD_PAGE_WRITER_H
#define SD_PAGE_WRITER_H

#include "formats/shared/json.h"
#include "io/output.h"
#include "io/sink.h"

#include <statedict/page.h>

/* The first failure sticks in the sink. */
typedef struct sd_page {
    sd_page_options options;
    sd_output output;
    sd_work work;
    sd_sink sink;
    json_t *names;
    json_t *notes;
    size_t rows;
} sd_page;

/* Unless it fails, sd_page_finish() must follow. */
sd_status sd_page_start(sd_page *page, const char *path, const sd_page_options *options,
                        sd_error *err);

/* Each yields to what the options say. */
void sd_page_add_input(sd_page *page, const char *name);
void sd_page_add_omission(sd_page *page, const sd_omission *omission);

/* Takes over the fields, which may be NULL after a failed allocation. */
void sd_page_add_row(sd_page *page, const sd_path *path, json_t *fields);

sd_status sd_page_finish(sd_page *page, const char *kind);

#endif
