#include "formats/torch_zip/descriptions.h"

#include "formats/shared/storage_ids.h"
#include "pickle/pickle.h"
#include "zip/layout.h"

enum { DESCRIPTOR_SIZE = 16, DESCRIPTOR64_SIZE = 24, MOST_GAPS = 256 };

typedef struct walk {
    sd_descriptions *descriptions;
    sd_zip_scan *scan;
    const sd_open_options *options;
    bool directory_given;
    size_t last_listed;
    sd_zip_local open; /* the latest record, if it had no descriptor at its expected size */
    bool shifted;      /* stays set for all later records */
    sd_zip_local edit; /* the newest whole pickle that follows a directory */
    uint64_t next;     /* where the latest closed record ends */
    bool in_gap;       /* one has come since the latest storage */
    size_t gaps;
    bool inner_search_failed;
    bool search_failed; /* a search for a descriptor ran to the end; none is tried again */
} walk;

bool sd_is_pickle_name(sd_text name)
{
    return sd_text_ends(name, "/data.pkl") || sd_text_is(name, "data.pkl");
}

bool sd_is_setting_name(sd_text name)
{
    static const char *const ends[] = {"/byteorder", "/version", "/.format_version",
                                       "/.storage_alignment", "/.data/serialization_id"};
    for (size_t i = 0; i < SD_COUNT_OF(ends); i++) {
        if (sd_text_ends(name, ends[i]))
            return true;
    }
    return false;
}

bool sd_local_is_whole(sd_zip_scan *scan, const sd_zip_local *local)
{
    const sd_zip_record *record = &local->record;
    uint32_t crc;
    return local->closed &&
           (record->crc == 0 ||
            (sd_zip_scan_crc(scan, record->data_offset, record->size, &crc) && crc == record->crc));
}

const sd_storage *sd_described_storage(const sd_descriptions *descriptions, sd_text name)
{
    if (descriptions->pickle == SD_ABSENT || !descriptions->described)
        return NULL;
    sd_text folder = descriptions->list.items[descriptions->pickle].name;
    folder.size -= strlen("data.pkl");
    if (!sd_text_starts(name, folder))
        return NULL;
    name = sd_text_from(name, folder.size);
    size_t index =
        sd_text_starts(name, sd_text_of("data/"))
            ? sd_find_storage(&descriptions->storage_keys, sd_text_from(name, strlen("data/")))
            : SD_ABSENT;
    return index != SD_ABSENT && index < descriptions->described->storages.count
               ? descriptions->described->storages.items[index]
               : NULL;
}

static void fail_memory(walk *w)
{
    if (w->scan->status == SD_OK)
        w->scan->status = sd_fail_memory(w->scan->err);
}

/* Valid until the next call. NULL if memory ran out. */
static sd_description *description_named(walk *w, sd_text name)
{
    sd_descriptions *descriptions = w->descriptions;
    const size_t *index = sd_map_put(&descriptions->by_name, name, descriptions->list.count);
    if (!index || (*index == descriptions->list.count &&
                   !SD_PUSH(&descriptions->list, (sd_description){.name = name}))) {
        fail_memory(w);
        return NULL;
    }
    if (descriptions->pickle == SD_ABSENT && sd_is_pickle_name(name))
        descriptions->pickle = *index;
    return &descriptions->list.items[*index];
}

static bool names_its_record(walk *w, const sd_zip_record *entry)
{
    sd_zip_local local;
    return sd_zip_scan_local(w->scan, entry->header_offset, &local) &&
           sd_text_equal(local.record.name, entry->name);
}

/* A flipped bit can give one entry the name of another. */
static void add_listed(walk *w, sd_zip_record entry)
{
    if (w->last_listed != SD_ABSENT)
        w->descriptions->list.items[w->last_listed].next_listed = entry.header_offset;
    w->last_listed = SD_ABSENT;
    entry.name.data = sd_arena_text(w->scan->names, entry.name);
    sd_description *description = entry.name.data ? description_named(w, entry.name) : NULL;
    if (!description) {
        fail_memory(w);
    } else if (!description->listed.name.data ||
               (!names_its_record(w, &description->listed) && names_its_record(w, &entry))) {
        description->listed = entry;
        w->last_listed = (size_t)(description - w->descriptions->list.items);
    }
}

/* A pickle that cannot be read only leaves the sizes unknown; whoever reads it next says why. */
static void learn_sizes(walk *w, const sd_zip_local *local)
{
    sd_descriptions *descriptions = w->descriptions;
    const sd_source *source = w->scan->source;
    sd_pickle pickle;
    sd_status status =
        sd_checkpoint_create(&descriptions->described, source->name, w->options, NULL);
    if (status == SD_OK)
        status = sd_pickle_read(&pickle, &descriptions->described->graph, source,
                                local->record.data_offset, w->options->max_pickle_size, NULL);
    if (status == SD_OK) {
        descriptions->described->root = pickle.root;
        status =
            sd_bind_storages(descriptions->described, 0, &descriptions->storage_keys, "", NULL);
    }
    if (status == SD_ERR_MEMORY)
        fail_memory(w);
}

/* The file may end, or turn to zeros, within the descriptor. Its CRC comes first, and suffices. */
static void close_by_remains(walk *w, sd_zip_local *local, uint64_t size)
{
    sd_zip_record *record = &local->record;
    uint64_t end = record->data_offset + size;
    uint64_t left = w->scan->source->size - end;
    uint64_t remains = sd_zip_scan_number(w->scan, end, 8);
    uint32_t magic = SD_ZIP_DESCRIPTOR_MAGIC;
    record->crc = left >= 8 ? (uint32_t)(remains >> 32) : 0;
    local->closed = memcmp(&remains, &magic, sd_min(left, sizeof magic)) == 0;
    if (local->closed) {
        record->size = record->stored_size = size;
        local->end = end + sizeof remains;
    }
}

/* Returns the size that the record should have, or UINT64_MAX if nothing says. */
static uint64_t close_record(walk *w, sd_zip_local *local, const sd_description *description)
{
    const sd_storage *storage = sd_described_storage(w->descriptions, description->name);
    uint64_t size = storage                         ? storage->size
                    : description->listed.name.data ? description->listed.size
                                                    : UINT64_MAX;
    if (local->closed || !(local->record.flags & SD_ZIP_FLAG_DESCRIPTOR))
        return size;
    sd_zip_close_at(w->scan, local, size);
    if (!local->closed && sd_source_has(w->scan->source, local->record.data_offset, size))
        close_by_remains(w, local, size);
    if (!local->closed && !storage && !w->search_failed) {
        sd_zip_close_anywhere(w->scan, local);
        w->search_failed = !local->closed;
    }
    return size;
}

/* Damage in place moves nothing. A record that starts inside the open one, or after that one's
 * descriptor in the wrong place, belongs to a save with another layout. */
static bool is_shifted(walk *w, uint64_t offset)
{
    const sd_zip_record *open = &w->open.record;
    if (!open->name.data)
        return false;
    uint64_t end = open->data_offset + open->size;
    if (offset < end + DESCRIPTOR_SIZE)
        return open->size > 0 && (open->flags & SD_ZIP_FLAG_DESCRIPTOR);
    if (offset == end + DESCRIPTOR_SIZE || offset == end + DESCRIPTOR64_SIZE)
        return false;
    /* Otherwise whole records lie between. Each takes a header, and has a descriptor of its own. */
    uint64_t narrow = sd_zip_scan_number(w->scan, offset - 4, 4);
    uint64_t size = narrow ? narrow : sd_zip_scan_number(w->scan, offset - 8, 8);
    return size > 0 && offset - end < size + SD_ZIP_LOCAL_SIZE + 2 * DESCRIPTOR_SIZE;
}

/* Only an edit in place puts a record after a directory, and that is a new pickle. Others belong to
 * a second save. Returns where to go on. */
static uint64_t visit_appended(walk *w, sd_zip_local *local)
{
    sd_descriptions *descriptions = w->descriptions;
    if (descriptions->pickle == SD_ABSENT ||
        !sd_text_equal(local->record.name, descriptions->list.items[descriptions->pickle].name)) {
        descriptions->save_follows = w->edit.closed || sd_is_pickle_name(local->record.name);
        w->edit.closed = descriptions->edit_lost = false;
        return w->scan->source->size;
    }
    if (!local->closed)
        sd_zip_close_anywhere(w->scan, local);
    descriptions->edit_lost = !sd_local_is_whole(w->scan, local);
    if (!descriptions->edit_lost)
        w->edit = *local;
    return local->closed ? local->end : w->scan->source->size;
}

/* The file's own pickle comes first, or in a row with the records before it. Only that of an edit
 * in place comes after a gap, and a directory follows it. */
static bool starts_embedded(walk *w, sd_zip_local local)
{
    const sd_descriptions *descriptions = w->descriptions;
    uint64_t offset = local.record.header_offset;
    if (offset == w->next || !sd_is_pickle_name(local.record.name))
        return false;
    const sd_description *pickle =
        descriptions->pickle == SD_ABSENT ? NULL : &descriptions->list.items[descriptions->pickle];
    return !(pickle && pickle->listed.name.data && pickle->listed.header_offset == offset);
}

static bool is_within_open(const walk *w, uint64_t offset)
{
    return w->open.record.name.data && offset < w->open.record.data_offset + w->open.record.size;
}

/* After a gap, a record that does not fit the pickle may be another archive's. */
static bool is_foreign(walk *w, const sd_zip_local *local, const sd_description *description)
{
    const sd_storage *storage = sd_described_storage(w->descriptions, description->name);
    w->in_gap |= local->record.header_offset != w->next;
    if (!storage || !w->in_gap)
        return false;
    w->in_gap = false;
    return ++w->gaps > MOST_GAPS || sd_is_out_of_place(w->descriptions, storage, &local->record);
}

/* A header that has the sizes does not show a short write, but what follows the data does. */
static bool ends_at_structure(walk *w, const sd_zip_local *local)
{
    return (local->record.flags & SD_ZIP_FLAG_DESCRIPTOR) || local->end == w->scan->source->size ||
           sd_zip_scan_number(w->scan, local->end, 1) == 'P';
}

/* Returns where to go on. */
static uint64_t visit_record(walk *w, sd_zip_local *local)
{
    sd_descriptions *descriptions = w->descriptions;
    if (descriptions->directory_ends)
        return visit_appended(w, local);
    if (starts_embedded(w, *local))
        return sd_skip_embedded(w->scan, *local, &w->inner_search_failed);
    sd_description *description = description_named(w, local->record.name);
    if (!description)
        return w->scan->source->size;
    descriptions->compressed |=
        local->record.method != SD_ZIP_STORED && local->record.header_offset == 0;
    w->shifted |= is_shifted(w, local->record.header_offset);
    if (!descriptions->described && sd_is_pickle_name(description->name))
        learn_sizes(w, local);
    uint64_t size = close_record(w, local, description);
    w->shifted = w->shifted || is_foreign(w, local, description);
    if (description->found_count == 0)
        description->shifted = w->shifted;
    if (description->found_count < SD_COUNT_OF(description->found)) {
        description->found[description->found_count++] = *local;
        if (!SD_PUSH(&descriptions->order, (size_t)(description - descriptions->list.items)))
            fail_memory(w);
    }
    w->open = (sd_zip_local){0};
    if (local->closed) {
        w->next = local->end;
        return ends_at_structure(w, local) ? local->end : local->record.data_offset;
    }
    if (size == UINT64_MAX)
        return local->record.header_offset + 1;
    w->open = *local;
    w->open.record.size = size;
    /* After a short write, the next record lies within what should be this one's data. */
    return local->record.header_offset + 1;
}

/* Only its directory may show that records were those of an embedded archive. */
static void forget_records_from(walk *w, uint64_t offset)
{
    sd_descriptions *descriptions = w->descriptions;
    while (descriptions->order.count > 1) {
        size_t index = descriptions->order.items[descriptions->order.count - 1];
        sd_description *description = &descriptions->list.items[index];
        sd_zip_local *last = &description->found[description->found_count - 1];
        if (last->record.header_offset < offset)
            return;
        *last = (sd_zip_local){0};
        description->found_count--;
        descriptions->order.count--;
    }
}

/* Returns where to go on. */
static uint64_t visit_entries(walk *w, uint64_t offset)
{
    sd_descriptions *descriptions = w->descriptions;
    sd_entry_run run = sd_examine_entries(descriptions, offset, is_within_open(w, offset));
    if (descriptions->directory_ends)
        return run.end;
    if (!run.is_own) {
        forget_records_from(w, run.first_record);
        return run.end;
    }
    for (sd_zip_record entry;
         !w->directory_given && sd_zip_scan_entry(w->scan, offset, &entry, &offset);)
        add_listed(w, entry);
    if (run.has_ending) {
        descriptions->directory_ends = true;
        descriptions->ending = run.end;
        descriptions->moved = run.moved;
    }
    return run.end;
}

static uint64_t visit(walk *w, uint64_t offset)
{
    sd_zip_local local;
    sd_zip_record entry;
    uint64_t end;
    if (sd_zip_scan_local(w->scan, offset, &local))
        return visit_record(w, &local);
    if (sd_zip_scan_entry(w->scan, offset, &entry, &end))
        return visit_entries(w, offset);
    if (!w->descriptions->directory_ends && sd_zip_scan_end(w->scan, offset)) {
        w->descriptions->directory_ends = true;
        w->descriptions->ending = offset;
    }
    return sd_zip_scan_next(w->scan, offset + 1);
}

/* The pickle that counts is the given directory's, or else that of the latest edit in place. */
static void settle_pickle(walk *w)
{
    if (w->descriptions->pickle == SD_ABSENT)
        return;
    sd_description *pickle = &w->descriptions->list.items[w->descriptions->pickle];
    if (w->directory_given) {
        w->descriptions->edit_lost = false;
        if (!pickle->listed.name.data ||
            !sd_zip_scan_local(w->scan, pickle->listed.header_offset, &w->edit))
            return;
        sd_zip_close_at(w->scan, &w->edit, pickle->listed.size);
    }
    if (!w->edit.closed)
        return;
    w->descriptions->edited = pickle->found[0].record.header_offset != w->edit.record.header_offset;
    pickle->listed = w->edit.record;
    pickle->found[0] = w->edit;
    pickle->found_count = 1;
}

sd_status sd_descriptions_collect(sd_descriptions *descriptions, sd_zip_scan scan,
                                  const sd_zip *directory, const sd_open_options *options)
{
    *descriptions = (sd_descriptions){.scan = scan, .pickle = SD_ABSENT};
    walk w = {.descriptions = descriptions,
              .scan = &descriptions->scan,
              .options = options,
              .directory_given = directory != NULL,
              .last_listed = SD_ABSENT};
    for (size_t i = 0; directory && i < directory->count; i++)
        add_listed(&w, directory->records[i]);
    for (uint64_t at = 0; at < scan.source->size && descriptions->scan.status == SD_OK;)
        at = visit(&w, at);
    settle_pickle(&w);
    return descriptions->scan.status;
}

void sd_descriptions_free(sd_descriptions *descriptions)
{
    free(descriptions->list.items);
    free(descriptions->order.items);
    sd_map_free(&descriptions->by_name);
    sd_map_free(&descriptions->storage_keys.others);
    sd_checkpoint_free(descriptions->described);
}
