/* The option --html. */
#ifndef SD_TOOLS_PAGE_H
#define SD_TOOLS_PAGE_H

#include "reports/omissions.h"

extern const char *page_path; /* NULL unless it was given */
extern const cli_option page_options[];

/* Ends the process if the page could not be written. */
void check_page_path(void);

/* One of the three results is not NULL. summary and not_checked may be NULL. It does nothing
 * without the option. */
typedef struct page_content {
    const sd_listing *listing;
    const sd_diff *diff;
    const sd_census *census;
    const char *summary;
    const omissions *not_checked;
} page_content;

sd_status save_page(page_content content, sd_error *err);

#endif
