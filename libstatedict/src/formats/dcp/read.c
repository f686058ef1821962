#include "formats/dcp/dcp.h"
#include "formats/shared/salvage.h"
#include "pickle/opcodes.h"
#include "pickle/pickle.h"
#include "torch/calls.h"
#include "view/import.h"
#include "view/model.h"
#include "zip/archive.h"

#include <stdio.h>

/* One metadata file. */
typedef struct listing {
    sd_source *source;
    const sd_node *root;
    sd_member_finder items;
    sd_dcp_slices slices;
} listing;

typedef struct reader {
    sd_checkpoint *checkpoint;
    const char *file;
    sd_graph graph; /* of the metadata */
    SD_VECTOR(listing) ranks;
    sd_assembly assembly;
    sd_error *err;
} reader;

/* The state of the properties is a tuple that starts with the dtype, or in older files a dict. */
static bool describe_whole(sd_whole *whole, int64_t *shape, const sd_node *description)
{
    const sd_node *properties = sd_attribute(description, "properties");
    const sd_node *state = sd_is(properties, SD_NODE_OBJECT) ? properties->object->state : NULL;
    whole->dtype = sd_dtype_of_node(sd_is_sequence(state) ? sd_item(state, 0)
                                                          : sd_entry_value(state, "dtype"));
    whole->shape = shape;
    return whole->dtype && sd_read_size(shape, &whole->rank, sd_attribute(description, "size")) &&
           sd_count_elements(shape, whole->rank) != UINT64_MAX &&
           sd_is_sequence(sd_attribute(description, "chunks"));
}

/* A chunk that is the whole keeps all that it is: its strides, layout or scales. It is put into
 * *alone, unless that is NULL. */
static sd_status read_chunk(sd_node **alone, reader *r, size_t rank, const sd_whole *whole,
                            const sd_node *description)
{
    int64_t offsets[SD_MAX_RANK];
    int64_t sizes[SD_MAX_RANK];
    size_t ranks[2];
    const sd_node *place = sd_attribute(description, "offsets");
    if (!sd_read_size(offsets, &ranks[0], place) ||
        !sd_read_size(sizes, &ranks[1], sd_attribute(description, "sizes")) ||
        ranks[0] != whole->rank || ranks[1] != whole->rank)
        return sd_fail_item(r->err, r->file, whole->name,
                            "the description of a chunk is malformed");
    if (sd_count_elements(sizes, whole->rank) == 0)
        return SD_OK;
    sd_checkpoint *slice;
    sd_status status =
        sd_dcp_open_slice(&slice, &r->ranks.items[rank].slices, whole->name, place, r->err);
    const sd_tensor *tensor = status == SD_OK ? sd_node_tensor(slice->root) : NULL;
    sd_tensor expected = {.rank = (uint8_t)whole->rank, .shape = sizes};
    bool is_whole = memcmp(sizes, whole->shape, whole->rank * sizeof *sizes) == 0;
    for (size_t d = 0; d < whole->rank; d++)
        is_whole &= offsets[d] == 0;
    if (tensor && tensor->storage && tensor->dtype == whole->dtype &&
        sd_tensor_same_shape(tensor, &expected))
        status = alone && is_whole
                     ? sd_import_tensor(alone, r->checkpoint, tensor, r->err)
                     : sd_assembly_add(&r->assembly, whole, tensor, offsets, rank, r->err);
    else if (status == SD_OK)
        status = sd_fail_item(r->err, slice->name, whole->name,
                              "a chunk differs from what .metadata says of it");
    sd_checkpoint_free(slice);
    return status;
}

/* *out is NULL if that rank did not save the item. */
static sd_status find_description(const sd_node **out, reader *r, size_t rank, const sd_node *name,
                                  size_t position)
{
    size_t index;
    sd_member_finder *items = &r->ranks.items[rank].items;
    bool ok = sd_find_member(&index, items, name, position);
    *out = sd_value_at(items->container, index);
    return ok ? SD_OK : sd_fail_memory(r->err);
}

static sd_status read_tensor(sd_node **out, reader *r, size_t first, const sd_node *name,
                             size_t position)
{
    int64_t shapes[2][SD_MAX_RANK];
    sd_whole wholes[] = {{.name = name->text}, {.name = name->text}};
    sd_status status = SD_OK;
    for (size_t rank = first; rank < r->ranks.count && status == SD_OK; rank++) {
        const sd_node *description;
        sd_whole *own = &wholes[rank > first];
        status = find_description(&description, r, rank, name, position);
        if (status != SD_OK || !description)
            continue;
        if (!describe_whole(own, shapes[rank > first], description))
            return sd_fail_item(
                r->err, r->file, name->text,
                "its description is malformed, or its dtype unknown to this version");
        if (own->rank != wholes->rank ||
            memcmp(own->shape, wholes->shape, own->rank * sizeof **shapes) != 0)
            return sd_fail_item(r->err, r->file, name->text, "the ranks give it different shapes");
        const sd_node *chunks = sd_attribute(description, "chunks");
        for (size_t i = 0; i < chunks->count && status == SD_OK; i++)
            status = read_chunk(r->ranks.count == 1 && chunks->count == 1 ? out : NULL, r, rank,
                                wholes, chunks->items[i]);
    }
    return status != SD_OK || *out ? status : sd_assembly_make(out, &r->assembly, wholes, r->err);
}

static bool have_same_records(sd_source *a, sd_source *b)
{
    sd_zip zips[2] = {0};
    bool same = sd_zip_open(&zips[0], a, NULL) == SD_OK &&
                sd_zip_open(&zips[1], b, NULL) == SD_OK && zips[0].count == zips[1].count;
    for (size_t i = 0; i < zips[0].count && same; i++)
        same = zips[0].records[i].crc == zips[1].records[i].crc;
    sd_zip_close(&zips[0]);
    sd_zip_close(&zips[1]);
    return same;
}

/* Ranks that save on their own each write every value. */
static sd_status read_value(sd_node **out, reader *r, size_t first, const sd_node *name,
                            size_t position)
{
    sd_checkpoint *slice;
    bool same = true;
    sd_status status =
        sd_dcp_open_slice(&slice, &r->ranks.items[first].slices, name->text, NULL, r->err);
    for (size_t rank = first + 1; rank < r->ranks.count && status == SD_OK && same; rank++) {
        const sd_node *description;
        sd_checkpoint *other = NULL;
        status = find_description(&description, r, rank, name, position);
        if (status == SD_OK && description)
            status =
                sd_dcp_open_slice(&other, &r->ranks.items[rank].slices, name->text, NULL, r->err);
        same = status != SD_OK || !other || have_same_records(slice->source, other->source);
        sd_checkpoint_free(other);
    }
    if (!same)
        sd_assembly_note_own(&r->assembly, name->text);
    if (status == SD_OK)
        status = sd_import(out, r->checkpoint, slice->root, r->err);
    sd_checkpoint_free(slice);
    return status;
}

/* The first failure stands for all, since one cut file fails for many items. */
static sd_status do_without(sd_node **out, const reader *r)
{
    if (r->checkpoint->salvage->found.count == 0)
        sd_salvage_note_failure(r->checkpoint->salvage, r->err);
    *out = sd_make_lost_value(r->checkpoint, "a data file with a part of it is missing or damaged");
    return *out ? SD_OK : sd_fail_memory(r->err);
}

static sd_status read_item(reader *r, sd_node *flat, size_t rank, size_t position)
{
    sd_checkpoint *checkpoint = r->checkpoint;
    const sd_node *items = r->ranks.items[rank].items.container;
    const sd_node *name = sd_value_key(items, position);
    sd_node *value = NULL;
    sd_status status = sd_attribute(sd_value_at(items, position), "chunks")
                           ? read_tensor(&value, r, rank, name, position)
                           : read_value(&value, r, rank, name, position);
    sd_assembly_clear(&r->assembly);
    if (sd_salvage_can_skip(checkpoint, status, r->err))
        status = do_without(&value, r);
    if (sd_names_flat_parameter(name->text) && !checkpoint->share.unmarked) {
        checkpoint->share.unmarked = SD_FLAT_PARAMETER_REASON;
        if (!sd_add_caveat(checkpoint, "it holds ", SD_FLAT_PARAMETER_REASON))
            return sd_fail_memory(r->err);
    }
    return status != SD_OK ||
                   sd_append_entry(&checkpoint->graph, flat,
                                   sd_make_text(&checkpoint->graph, name->kind, name->text), value)
               ? status
               : sd_fail_memory(r->err);
}

static sd_status read_items(sd_node **root, reader *r)
{
    sd_node *flat = sd_make(&r->checkpoint->graph, SD_NODE_DICT);
    sd_node *paths = sd_make(&r->graph, SD_NODE_DICT);
    sd_map seen = {0};
    sd_status status = flat && paths ? SD_OK : sd_fail_memory(r->err);
    for (size_t rank = 0; rank < r->ranks.count && status == SD_OK; rank++) {
        const listing *own = &r->ranks.items[rank];
        size_t known = seen.count;
        for (size_t i = 0; i < sd_value_count(own->items.container) && status == SD_OK; i++) {
            const sd_node *name = sd_value_key(own->items.container, i);
            if (!sd_is_string(name))
                status =
                    sd_fail_damaged(r->err, r->file, "damaged: the name of an item is not text");
            else if (!sd_map_find(&seen, name->text))
                status = sd_map_put(&seen, name->text, 0) ? read_item(r, flat, rank, i)
                                                          : sd_fail_memory(r->err);
        }
        const sd_node *own_paths = sd_entries(sd_attribute(own->root, "planner_data"));
        if (status == SD_OK && own_paths && seen.count > known &&
            !sd_append(&r->graph, paths, own_paths->items, own_paths->count))
            status = sd_fail_memory(r->err);
    }
    sd_map_free(&seen);
    return status == SD_OK ? sd_dcp_nest(root, r->checkpoint, flat, paths, r->file, r->err)
                           : status;
}

static sd_status read_listing(reader *r, sd_source *source)
{
    if (!SD_PUSH(&r->ranks, (listing){.source = source}))
        return sd_fail_memory(r->err);
    sd_source_retain(source);
    listing *own = &r->ranks.items[r->ranks.count - 1];
    sd_pickle metadata;
    sd_status status = sd_pickle_read(&metadata, &r->graph, source, 0,
                                      r->checkpoint->options.max_pickle_size, r->err);
    if (status != SD_OK)
        return status;
    own->root = metadata.root;
    own->items.container = sd_entries(sd_attribute(own->root, "state_dict_metadata"));
    if (!own->items.container)
        return sd_fail_damaged(r->err, source->name, "damaged: it does not list what was saved");
    return sd_dcp_slices_open(&own->slices, r->checkpoint, source,
                              sd_attribute(own->root, "storage_data"), r->err);
}

/* The number in __3.metadata or __3_0.distcp. */
static bool read_rank(uint64_t *rank, const char *name)
{
    return strncmp(name, "__", 2) == 0 &&
           sd_text_to_number((sd_text){name + 2, strspn(name + 2, "0123456789")}, rank) &&
           (sd_text_ends(sd_text_of(name), SD_DCP_METADATA) ||
            sd_text_ends(sd_text_of(name), ".distcp"));
}

static sd_status read_listings_of_ranks(reader *r, const sd_source *any)
{
    char *folder = sd_folder_of(any->name);
    sd_folder_list files = {0};
    int code = folder ? sd_os_list(&files, folder) : 0;
    sd_status status = !folder ? sd_fail_memory(r->err)
                       : code  ? sd_fail_system(r->err, folder, "read", code)
                               : SD_OK;
    uint64_t last = 0;
    for (size_t i = 0; i < files.count; i++) {
        uint64_t rank;
        last = read_rank(&rank, sd_os_list_at(&files, i)) ? sd_max(last, rank) : last;
    }
    sd_os_list_free(&files);
    free(folder);
    for (uint64_t rank = 0; rank <= last && status == SD_OK; rank++) {
        char name[48];
        sd_source *source;
        snprintf(name, sizeof name, "__%" PRIu64 SD_DCP_METADATA, rank);
        status = sd_open_sibling(&source, r->checkpoint, any, sd_text_of(name), r->err);
        if (status == SD_OK)
            status = read_listing(r, source);
        else if (sd_error_cause(r->err) == SD_CAUSE_NO_SUCH_FILE)
            status = sd_fail_with(r->err, SD_CAUSE_BROKEN_SET,
                                  "%s: rank %" PRIu64 " is missing: there is no %s",
                                  r->checkpoint->name, rank, name);
        sd_source_release(source);
    }
    return status;
}

static sd_status read_dcp(sd_node **root, sd_checkpoint *checkpoint, sd_source *source,
                          sd_error *err)
{
    bool by_rank = read_rank(&(uint64_t){0}, sd_base_name(source->name));
    reader r = {checkpoint, source->name, .assembly = {checkpoint, .has_unmarked_copies = by_rank},
                .err = err};
    checkpoint->storages_give_order = true;
    sd_status status = by_rank ? read_listings_of_ranks(&r, source) : read_listing(&r, source);
    if (status == SD_OK)
        status = read_items(root, &r);
    for (size_t i = 0; i < r.ranks.count; i++) {
        sd_dcp_slices_close(&r.ranks.items[i].slices);
        sd_member_finder_free(&r.ranks.items[i].items);
        sd_source_release(r.ranks.items[i].source);
    }
    free(r.ranks.items);
    status = sd_assembly_finish(&r.assembly, status, err);
    sd_graph_free(&r.graph);
    return status;
}

/* The pickle starts with the name of its root's class. */
static bool probe(sd_text head, uint64_t size)
{
    enum { LONGEST_PREAMBLE = 16 };
    (void)size;
    return head.size > 0 && (uint8_t)head.data[0] == OP_PROTO &&
           memmem(head.data, sd_min(head.size, LONGEST_PREAMBLE + sizeof SD_DCP_CLASSES),
                  SD_DCP_CLASSES, sizeof SD_DCP_CLASSES - 1);
}

static sd_status fail_without_metadata(const char *folder, sd_error *err)
{
    sd_error_fill(err, SD_ERR_FORMAT, "%s: is a distributed checkpoint without its file %s", folder,
                  SD_DCP_METADATA);
    sd_advise(err, "That file is hidden, so copying often misses it. Rank 0 writes it last, so an "
                   "interrupted save has none.");
    return SD_ERR_FORMAT;
}

static sd_status find_entry(char entry[SD_NAME_SIZE], const char *folder,
                            const sd_folder_list *files, sd_error *err)
{
    bool has_data = false;
    const char *metadata = NULL;
    for (size_t i = 0; i < files->count; i++) {
        const char *name = sd_os_list_at(files, i);
        has_data |= sd_text_ends(sd_text_of(name), ".distcp");
        if (strcmp(name, SD_DCP_METADATA) == 0 ||
            (!metadata && sd_text_ends(sd_text_of(name), SD_DCP_METADATA) &&
             read_rank(&(uint64_t){0}, name)))
            metadata = name;
    }
    if (metadata)
        snprintf(entry, SD_NAME_SIZE, "%s", metadata);
    return metadata || !has_data ? SD_OK : fail_without_metadata(folder, err);
}

const sd_format_ops sd_dcp_format = {
    .format = SD_FORMAT_DCP,
    .name = "dcp",
    .probe = probe,
    .find_entry = find_entry,
    .read = read_dcp,
    .write = sd_dcp_write,
};
