#include "common/terminal.h"
#include "common/text.h"
#include "reports/numbers.h"

enum { USUAL_TEXT = 1000, LONGEST_TEXT = 16 << 20 };

static sd_status print_value(const sd_entry *entry, bool full, sd_error *err)
{
    sd_print_options options = {sizeof options, .full = full};
    sd_tensor *array = NULL;
    sd_status status = SD_OK;
    if (sd_tensor_has_numbers(entry->tensor))
        status = sd_tensor_print(entry->tensor, stdout, &options, err);
    else if (entry->tensor)
        printf("%s, which has no numbers to show", value_text(entry->value, 48));
    else if (is_ok(sd_value_array(&array, entry->value, NULL)))
        status = sd_tensor_print(array, stdout, &options, err);
    else
        fputs(value_text(entry->value, full ? LONGEST_TEXT : USUAL_TEXT), stdout);
    sd_tensor_free(array);
    putchar('\n');
    /* cli_finish() tells of a stream that failed. */
    return ferror(stdout) ? SD_OK : status;
}

sd_status print_values(const listing_report *report, bool full, sd_error *err)
{
    const sd_entry *start = sd_listing_at(report->listing, 0);
    if (!start->expanded ||
        !(count_tensors(report->listing) || sd_listing_other(report->listing, 0)))
        return print_value(start, full, err);
    sd_status status = SD_OK;
    const sd_entry *entry;
    for (size_t i = 0; status == SD_OK && (entry = entry_or_other(report->listing, i)); i++) {
        if (entry->expanded)
            continue;
        fputs(paint(stdout, BOLD), stdout);
        print_fitted(formatted("%s:", path_name(entry->path)), 0, 2);
        printf("%s\n", paint(stdout, PLAIN));
        status = print_value(entry, full, err);
    }
    return status;
}
