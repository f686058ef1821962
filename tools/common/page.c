#include "common/page.h"

#include "common/messages.h"
#include "common/progress.h"

#include <stdlib.h>
#include <string.h>

const char *page_path;

const cli_option page_options[] = {
    {0, "html", "FILE", "write a page to look at, which needs no network", .text = &page_path},
    {0},
};

void check_page_path(void)
{
    sd_error err;
    if (page_path && sd_page_check(page_path, &err) != SD_OK)
        exit(cli_finish(report_error(&err)));
}

sd_status save_page(page_content content, sd_error *err)
{
    if (!page_path)
        return SD_OK;
    cli_list notes = {0};
    json_t *texts = content.not_checked ? content.not_checked->texts : NULL;
    for (void *at = json_object_iter(texts); at; at = json_object_iter_next(texts, at))
        cli_append(&notes, json_object_iter_key(at));
    cli_append(&notes, NULL);
    char *summary = content.summary ? must(strdup(content.summary)) : NULL;
    sd_page_options options = {sizeof options, summary, (const char *const *)cli.inputs,
                               content.not_checked ? notes.items : NULL,
                               progress_start("Measuring")};
    cli.is_saving = true;
    sd_status status = content.diff ? sd_diff_save_page(content.diff, page_path, &options, err)
                       : content.census
                           ? sd_census_save_page(content.census, page_path, &options, err)
                           : sd_listing_save_page(content.listing, page_path, &options, err);
    cli.is_saving = false;
    progress_clear();
    free((void *)notes.items);
    free(summary);
    if (status == SD_OK)
        note(page_path, "the page is written; open it in a browser");
    return status;
}
