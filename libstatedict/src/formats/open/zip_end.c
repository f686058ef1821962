/* Finds the end of a zip that other bytes may follow. An end record gives its own distance from the
 * start of its zip, which tells it from that of a checkpoint within a tensor's data. */
#include "formats/open/saves.h"
#include "formats/shared/storage_ids.h"
#include "formats/torch_zip/torch_zip.h"
#include "pickle/pickle.h"
#include "zip/layout.h"
#include "zip/scan.h"

typedef struct ending {
    uint64_t start;     /* of its zip; UINT64_MAX if the bytes are no end record */
    uint64_t directory; /* from that start */
    uint64_t end;
} ending;

bool sd_zip_starts_with_pickle(sd_text head)
{
    if (head.size < SD_ZIP_LOCAL_SIZE || sd_load_le(head.data, 4) != SD_ZIP_LOCAL_MAGIC)
        return false;
    sd_text name = sd_text_from(head, SD_ZIP_LOCAL_SIZE);
    name.size = sd_min(name.size, sd_load_le(head.data + 26, 2));
    return sd_text_ends(name, "/data.pkl");
}

static ending read_ending(const sd_source *source, uint64_t offset)
{
    enum { BEFORE = SD_ZIP_END64_SIZE + SD_ZIP_LOCATOR_SIZE };
    uint8_t bytes[BEFORE + SD_ZIP_END_SIZE];
    const uint8_t *locator = bytes + SD_ZIP_END64_SIZE;
    const uint8_t *end = bytes + BEFORE;
    ending found = {.start = UINT64_MAX};
    if (offset < BEFORE ||
        sd_source_read(source, offset - BEFORE, bytes, sizeof bytes, NULL) != SD_OK ||
        sd_load_le(end, 4) != SD_ZIP_END_MAGIC)
        return found;
    bool zip64 = sd_load_le(locator, 4) == SD_ZIP_LOCATOR_MAGIC;
    found.directory = zip64 ? sd_load_le(bytes + 48, 8) : sd_load_le(end + 16, 4);
    found.end = sd_min(offset + SD_ZIP_END_SIZE + sd_load_le(end + 20, 2), source->size);
    uint64_t place = zip64 ? offset - BEFORE : offset;
    uint64_t stated =
        zip64 ? sd_load_le(locator + 8, 8) : found.directory + sd_load_le(end + 12, 4);
    if (stated <= place)
        found.start = place - stated;
    return found;
}

static ending last_ending(const sd_source *source)
{
    return read_ending(source, source->size - sd_min(source->size, SD_ZIP_END_SIZE));
}

bool sd_zip_fills(const sd_source *source)
{
    return last_ending(source).start == 0;
}

/* The storages that the pickle names lie before the end, so the search need not read them. */
static uint64_t least_size(sd_zip_scan *scan, const sd_checkpoint *input)
{
    sd_zip_local first;
    sd_checkpoint *scratch = NULL;
    sd_pickle pickle;
    sd_storage_keys keys = {0};
    bool known = sd_zip_scan_local(scan, 0, &first) && first.record.method == SD_ZIP_STORED &&
                 (first.record.flags & SD_ZIP_FLAG_DESCRIPTOR) &&
                 sd_text_ends(first.record.name, "/data.pkl") &&
                 sd_checkpoint_like(&scratch, input, NULL, NULL) == SD_OK &&
                 sd_pickle_read(&pickle, &scratch->graph, scan->source, first.record.data_offset,
                                input->options.max_pickle_size, NULL) == SD_OK &&
                 sd_bind_storages(scratch, 0, &keys, input->name, NULL) == SD_OK;
    uint64_t size = known ? pickle.end + sd_min(scratch->stored, scan->source->size) : 0;
    sd_map_free(&keys.others);
    sd_checkpoint_free(scratch);
    return size;
}

/* An edit in place appends a pickle and then a directory. It aligns the pickle from the start of
 * the old zip, while a further save aligns it from its own start and goes on with more records. */
static bool edit_starts_at(sd_zip_scan *scan, uint64_t offset)
{
    sd_zip_local local;
    if (!sd_zip_scan_local(scan, offset, &local) || !sd_text_ends(local.record.name, "/data.pkl") ||
        local.record.data_offset % SD_DEFAULT_ALIGNMENT != 0)
        return false;
    if (!local.closed)
        sd_zip_close_anywhere(scan, &local);
    return !local.closed || sd_zip_scan_number(scan, local.end, 4) != SD_ZIP_LOCAL_MAGIC;
}

static uint64_t search_end(sd_zip_scan *scan, uint64_t from)
{
    const sd_source *source = scan->source;
    for (uint64_t at = from; (at = sd_zip_scan_next(scan, at)) < source->size; at++) {
        ending found = read_ending(source, at);
        if (found.start == 0 && !edit_starts_at(scan, found.end))
            return found.end;
    }
    return source->size;
}

/* Without an end of its own, a zip would be read by the end of a later one of the same layout. */
static uint64_t start_of_twin(sd_zip_scan *scan)
{
    ending last = last_ending(scan->source);
    bool is_twin = last.start < scan->source->size && last.directory < last.start &&
                   sd_zip_scan_number(scan, last.start, 4) == SD_ZIP_LOCAL_MAGIC &&
                   sd_zip_scan_number(scan, last.directory, 4) == SD_ZIP_CENTRAL_MAGIC;
    return is_twin ? last.start : scan->source->size;
}

sd_status sd_zip_find_end(uint64_t *end, bool *is_one, const sd_checkpoint *input,
                          sd_source *source, sd_error *err)
{
    *end = source->size;
    *is_one = true;
    if (sd_zip_fills(source))
        return SD_OK;
    sd_arena names = {0};
    sd_zip_scan scan = {.source = source, .names = &names, .err = err};
    *end = search_end(&scan, least_size(&scan, input));
    if (*end == source->size) {
        *end = start_of_twin(&scan);
        *is_one = *end == source->size;
    }
    sd_arena_free(&names);
    return scan.status;
}
