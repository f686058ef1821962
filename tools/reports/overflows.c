#include "reports/overflows.h"

#include "common/json.h"
#include "common/messages.h"
#include "common/text.h"
#include "reports/listing.h"

enum { MOST_OVERFLOW_WARNINGS = 20 };

static void tell_of_overflow(const rewrite *job, const sd_entry *entry, uint64_t count, size_t told)
{
    if (cli.json)
        json_item(
            json_pack("{s:o, s:o}", "path", json_path(entry->path), "count", json_count(count)));
    if (told < MOST_OVERFLOW_WARNINGS)
        warning(job->input, "'%s': %s became infinite in %s", path_text(entry->path),
                counted(count, "finite value"), sd_dtype_name(sd_tensor_dtype(entry->tensor)));
}

void tell_of_overflows(const rewrite *job)
{
    sd_listing *listing;
    sd_error err;
    size_t told = 0;
    bool in_float16 = false;
    if (cli.json)
        json_list("overflows");
    sd_status status = sd_listing_new(&listing, job->checkpoint, job->edit.selection, &err);
    const sd_entry *entry;
    for (size_t i = 0; status == SD_OK && (entry = entry_or_other(listing, i)); i++) {
        uint64_t count = 0;
        if (entry->tensor)
            status = sd_tensor_overflows(entry->tensor, &count, NULL, &err);
        in_float16 |= count > 0 && sd_tensor_dtype(entry->tensor) == SD_FLOAT16;
        if (count > 0)
            tell_of_overflow(job, entry, count, told++);
    }
    sd_listing_free(listing);
    if (told > MOST_OVERFLOW_WARNINGS)
        warning(job->input, "so did values in %s; --json lists them",
                counted(told - MOST_OVERFLOW_WARNINGS, "more tensor"));
    if (in_float16)
        note(job->input, "float16 ends at 65504, while bfloat16 has the range of float32");
    if (status != SD_OK)
        warning(job->input, "could not look for overflows: %s", err.message);
}
