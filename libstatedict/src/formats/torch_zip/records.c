#include "formats/torch_zip/records.h"

static void copy_in_lower_case(char *to, sd_text text)
{
    for (size_t i = 0; i < text.size; i++)
        to[i] = (char)(text.data[i] >= 'A' && text.data[i] <= 'Z' ? text.data[i] + 'a' - 'A'
                                                                  : text.data[i]);
}

/* The text itself if it is so already. Its data is NULL if memory ran out. */
static sd_text in_lower_case(sd_arena *arena, sd_text text)
{
    size_t at = 0;
    while (at < text.size && (text.data[at] < 'A' || text.data[at] > 'Z'))
        at++;
    if (at == text.size)
        return text;
    char *lower = sd_arena_alloc(arena, text.size);
    if (lower)
        copy_in_lower_case(lower, text);
    return (sd_text){lower, text.size};
}

static sd_text folder_of(sd_text name)
{
    const char *slash = sd_text_last(name, '/');
    return (sd_text){name.data, slash ? (size_t)(slash - name.data) + 1 : 0};
}

bool sd_record_has_content(const sd_zip_record *record)
{
    sd_text base = sd_text_from(record->name, folder_of(record->name).size);
    return base.size > 0 && !sd_text_is(base, ".DS_Store") &&
           !sd_text_starts(record->name, sd_text_of("__MACOSX/"));
}

static bool is_main_pickle(const sd_zip_record *record)
{
    sd_text base = sd_text_from(record->name, folder_of(record->name).size);
    return base.size == strlen("data.pkl") && strncasecmp(base.data, "data.pkl", base.size) == 0 &&
           sd_record_has_content(record);
}

/* Several unpacked checkpoints may have been zipped together. */
static sd_status refuse_second_folder(const sd_records *records, sd_error *err)
{
    const sd_zip *zip = &records->zip;
    sd_choices folders = {0};
    sd_choices_add(&folders, records->folder.data, records->folder.size);
    for (size_t i = 0; i < zip->count; i++) {
        sd_text name = zip->records[i].name;
        if (is_main_pickle(&zip->records[i]) && !sd_text_starts(name, records->folder))
            sd_choices_add(&folders, name.data, folder_of(name).size);
    }
    if (folders.count == 1)
        return SD_OK;
    sd_error_fill_cause(err, SD_CAUSE_SEVERAL_MEMBERS, "%s: holds several checkpoints, in %s",
                        zip->source->name, sd_choices_text(&folders, "'"));
    sd_advise(err, "Unpack it, and zip each of those folders on its own.");
    sd_error_offer(err, &folders);
    return SD_ERR_AMBIGUOUS;
}

/* PyTorch takes the first record's folder. Looking for the pickle instead also serves archives
 * that were unpacked and zipped again. */
static sd_text find_folder(const sd_zip *zip)
{
    sd_text best = {0};
    for (size_t i = 0; i < zip->count; i++) {
        sd_text name = zip->records[i].name;
        sd_text folder = folder_of(name);
        if (is_main_pickle(&zip->records[i]) && (!best.data || folder.size < best.size))
            best = folder;
    }
    if (best.data || zip->count == 0)
        return best.data ? best : sd_text_of("");
    sd_text first = zip->records[0].name;
    const char *slash = memchr(first.data, '/', first.size);
    return (sd_text){first.data, slash ? (size_t)(slash - first.data) + 1 : 0};
}

static sd_status index_record(sd_records *records, size_t index, sd_error *err)
{
    sd_text full = records->zip.records[index].name;
    sd_text name = sd_text_from(full, records->folder.size);
    sd_text lower = in_lower_case(&records->names, name);
    const size_t *known = lower.data ? sd_map_put(&records->by_name, lower, index) : NULL;
    if (!known)
        return sd_fail_memory(err);
    if (*known == index)
        return SD_OK;
    return sd_fail_damaged(err, records->zip.source->name,
                           "it has two records named '%.*s', and nothing says which one counts",
                           (int)full.size, full.data);
}

/* Right for the usual name, which is in lower case already. */
static void expect_record(const sd_records *records, size_t index)
{
    if (index < records->zip.count && records->zip.records[index].name.size > records->folder.size)
        sd_map_expect(&records->by_name,
                      sd_text_from(records->zip.records[index].name, records->folder.size));
}

sd_status sd_records_open(sd_records *records, sd_source *source, sd_error *err)
{
    *records = (sd_records){0};
    sd_status status = sd_zip_open(&records->zip, source, err);
    if (status != SD_OK)
        return status;
    sd_zip_keep_only_names(&records->zip);
    return sd_records_index(records, err);
}

sd_status sd_records_index(sd_records *records, sd_error *err)
{
    const sd_zip *zip = &records->zip;
    sd_status status = SD_OK;
    records->folder = find_folder(zip);
    records->taken = calloc(zip->count + 1, sizeof *records->taken);
    if (!records->taken || !sd_map_reserve(&records->by_name, zip->count))
        return sd_fail_memory(err);
    status = refuse_second_folder(records, err);
    for (size_t i = 0; i < zip->count && status == SD_OK; i++) {
        expect_record(records, i + SD_MAP_LOOKAHEAD);
        if (sd_record_has_content(&zip->records[i]) &&
            sd_text_starts(zip->records[i].name, records->folder))
            status = index_record(records, i, err);
    }
    return status;
}

void sd_records_close(sd_records *records)
{
    sd_zip_close(&records->zip);
    sd_map_free(&records->by_name);
    sd_arena_free(&records->names);
    free(records->taken);
    sd_source_release(records->restored);
}

size_t sd_records_take(sd_records *records, const char *name_start, sd_text name_end)
{
    char name[UINT16_MAX];
    sd_text start = sd_text_of(name_start);
    if (name_end.size > sizeof name - start.size)
        return SD_ABSENT;
    copy_in_lower_case(name, start);
    copy_in_lower_case(name + start.size, name_end);
    /* Storages mostly lie in the order in which they are asked for. */
    const sd_map_entry *entry = sd_map_find_from(
        &records->by_name, (sd_text){name, start.size + name_end.size}, records->next);
    if (!entry)
        return SD_ABSENT;
    records->next = (size_t)(entry - records->by_name.entries) + 1;
    records->taken[entry->value] = true;
    return entry->value;
}
