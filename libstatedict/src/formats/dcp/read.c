#include "formats/dcp/dcp.h"
#include "formats/shared/salvage.h"
#include "pickle/opcodes.h"
#include "pickle/pickle.h"
#include "tensor/lazy/assembled.h"
#include "torch/recognize.h"
#include "view/import.h"

static const char METADATA[] = ".metadata";
static const char CLASSES[] = "torch.distributed.checkpoint.metadata";

typedef struct reader {
    sd_checkpoint *checkpoint;
    const char *file;
    sd_dcp_slices slices;
    sd_error *err;
} reader;

/* A tensor being put together. */
typedef struct item {
    sd_text name;
    sd_tensor whole;
    int64_t shape[SD_MAX_RANK];
    int64_t strides[SD_MAX_RANK];
    SD_VECTOR(sd_chunk) chunks; /* with tensors that stand alone */
    sd_arena offsets;
    sd_node *value; /* set once it is in the checkpoint */
} item;

static sd_status fail(const reader *r, const item *it, const char *fault)
{
    return sd_dcp_fail_item(r->err, r->file, it->name, fault);
}

/* The state of the properties is a tuple that starts with the dtype, or in older files a dict. */
static bool describe_whole(item *it, const sd_node *description)
{
    const sd_node *properties = sd_attribute(description, "properties");
    const sd_node *state = sd_is(properties, SD_NODE_OBJECT) ? properties->object->state : NULL;
    sd_dtype dtype = sd_dtype_of_node(sd_is_sequence(state) ? sd_item(state, 0)
                                                            : sd_entry_value(state, "dtype"));
    size_t rank;
    if (!dtype || !sd_dcp_read_size(it->shape, &rank, sd_attribute(description, "size")))
        return false;
    it->whole = (sd_tensor){
        .dtype = dtype, .rank = (uint8_t)rank, .shape = it->shape, .strides = it->strides};
    return sd_row_major_strides(it->shape, rank, it->strides) && !sd_tensor_check(&it->whole, 0);
}

static sd_status keep_chunk(reader *r, item *it, const sd_tensor *tensor, const int64_t *offsets)
{
    /* A chunk that is the whole keeps all that it is: its strides, layout or scales. */
    if (tensor->count == it->whole.count && !it->value) {
        sd_status status = sd_import_tensor(&it->value, r->checkpoint, tensor, r->err);
        if (status != SD_OK)
            return status;
    } else if (sd_dtype_describe(tensor->dtype)->family == SD_FAMILY_QUANTIZED) {
        return fail(r, it, "a quantized tensor cannot be put together from chunks");
    }
    sd_chunk chunk = {sd_tensor_detach(tensor),
                      .offsets =
                          sd_arena_copy(&it->offsets, offsets, tensor->rank * sizeof *offsets)};
    if (chunk.tensor && chunk.offsets && SD_PUSH(&it->chunks, chunk))
        return SD_OK;
    sd_tensor_free((sd_tensor *)chunk.tensor);
    return sd_fail_memory(r->err);
}

static sd_status read_chunk(reader *r, item *it, const sd_node *description)
{
    int64_t offsets[SD_MAX_RANK];
    int64_t sizes[SD_MAX_RANK];
    size_t ranks[2];
    const sd_node *place = sd_attribute(description, "offsets");
    if (!sd_dcp_read_size(offsets, &ranks[0], place) ||
        !sd_dcp_read_size(sizes, &ranks[1], sd_attribute(description, "sizes")) ||
        ranks[0] != it->whole.rank || ranks[1] != it->whole.rank)
        return fail(r, it, "the description of a chunk is malformed");
    for (size_t d = 0; d < ranks[1]; d++) {
        if (sizes[d] == 0)
            return SD_OK;
    }
    sd_checkpoint *slice;
    sd_status status = sd_dcp_open_slice(&slice, &r->slices, it->name, place, r->err);
    if (status != SD_OK)
        return status;
    const sd_tensor *tensor = sd_node_tensor(slice->root);
    sd_tensor expected = {.rank = it->whole.rank, .shape = sizes};
    if (tensor && tensor->storage && tensor->dtype == it->whole.dtype &&
        sd_tensor_same_shape(tensor, &expected))
        status = keep_chunk(r, it, tensor, offsets);
    else
        status = sd_dcp_fail_item(r->err, slice->name, it->name,
                                  "a chunk differs from what .metadata says of it");
    sd_checkpoint_free(slice);
    return status;
}

static sd_status assemble(reader *r, item *it)
{
    sd_storage storage = {.size = sd_tensor_size(&it->whole),
                          .device = sd_text_of("cpu"),
                          .index = SD_ABSENT,
                          .swap_width = sd_dtype_swap_width(it->whole.dtype)};
    storage.bytes = it->chunks.count > 0
                        ? sd_assemble(&it->whole, it->chunks.items, it->chunks.count)
                        : sd_bytes_range(r->checkpoint->source, 0, 0);
    if (storage.bytes && storage.size == 0)
        storage.bytes->has_crc = true;
    sd_tensor tensor = it->whole;
    tensor.storage = &storage;
    it->value = storage.bytes ? sd_make_tensor(r->checkpoint, &tensor) : NULL;
    sd_bytes_release(storage.bytes);
    return it->value ? SD_OK : sd_fail_memory(r->err);
}

static sd_status read_tensor(sd_node **out, reader *r, sd_text name, const sd_node *description)
{
    item it = {.name = name};
    const sd_node *chunks = sd_attribute(description, "chunks");
    if (!describe_whole(&it, description) || !sd_is_sequence(chunks))
        return fail(r, &it, "its description is malformed, or its dtype unknown to this version");
    sd_status status = SD_OK;
    for (size_t i = 0; i < chunks->count && status == SD_OK; i++)
        status = read_chunk(r, &it, chunks->items[i]);
    const char *fault =
        status == SD_OK ? sd_check_chunks(&it.whole, it.chunks.items, it.chunks.count) : NULL;
    if (fault)
        status = fail(r, &it, fault);
    if (status == SD_OK && !it.value)
        status = assemble(r, &it);
    for (size_t i = 0; i < it.chunks.count; i++)
        sd_tensor_free((sd_tensor *)it.chunks.items[i].tensor);
    free(it.chunks.items);
    sd_arena_free(&it.offsets);
    *out = it.value;
    return status;
}

static sd_status read_value(sd_node **out, reader *r, sd_text name)
{
    sd_checkpoint *slice;
    sd_status status = sd_dcp_open_slice(&slice, &r->slices, name, NULL, r->err);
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

static sd_status read_items(sd_node **root, reader *r, const sd_node *metadata)
{
    sd_graph *graph = &r->checkpoint->graph;
    const sd_node *items = sd_entries(sd_attribute(metadata, "state_dict_metadata"));
    if (!items)
        return sd_fail_damaged(r->err, r->file, "damaged: it does not list what was saved");
    sd_node *flat = sd_make(graph, SD_NODE_DICT);
    sd_status status = flat ? SD_OK : sd_fail_memory(r->err);
    for (size_t i = 0; i < items->count && status == SD_OK; i += 2) {
        sd_node *name = items->items[i];
        const sd_node *description = items->items[i + 1];
        sd_node *value = NULL;
        if (!sd_is_string(name))
            return sd_fail_damaged(r->err, r->file, "damaged: the name of an item is not text");
        status = sd_attribute(description, "chunks")
                     ? read_tensor(&value, r, name->text, description)
                     : read_value(&value, r, name->text);
        if (sd_salvage_can_skip(r->checkpoint, status, r->err))
            status = do_without(&value, r);
        if (status == SD_OK &&
            !sd_append_entry(graph, flat, sd_make_text(graph, name->kind, name->text), value))
            status = sd_fail_memory(r->err);
    }
    if (status != SD_OK)
        return status;
    return sd_dcp_nest(root, r->checkpoint, flat, sd_attribute(metadata, "planner_data"), r->file,
                       r->err);
}

static sd_status read_dcp(sd_node **root, sd_checkpoint *checkpoint, sd_source *source,
                          sd_error *err)
{
    reader r = {.checkpoint = checkpoint, .file = source->name, .err = err};
    sd_graph graph = {0};
    sd_pickle metadata;
    checkpoint->storages_give_order = true;
    sd_status status =
        sd_pickle_read(&metadata, &graph, source, 0, checkpoint->options.max_pickle_size, err);
    if (status == SD_OK)
        status = sd_dcp_slices_open(&r.slices, checkpoint, source,
                                    sd_attribute(metadata.root, "storage_data"), err);
    if (status == SD_OK)
        status = read_items(root, &r, metadata.root);
    sd_dcp_slices_close(&r.slices);
    sd_graph_free(&graph);
    return status;
}

/* The pickle starts with the name of its root's class. */
static bool probe(sd_text head, uint64_t size)
{
    enum { LONGEST_PREAMBLE = 16 };
    (void)size;
    return head.size > 0 && (uint8_t)head.data[0] == OP_PROTO &&
           memmem(head.data, sd_min(head.size, LONGEST_PREAMBLE + sizeof CLASSES), CLASSES,
                  sizeof CLASSES - 1);
}

static sd_status fail_without_metadata(const char *folder, sd_error *err)
{
    sd_error_fill(err, SD_ERR_FORMAT, "%s: is a distributed checkpoint without its file %s", folder,
                  METADATA);
    sd_advise(err, "That file is hidden, so copying often misses it. Rank 0 writes it last, so an "
                   "interrupted save has none.");
    return SD_ERR_FORMAT;
}

static sd_status find_entry(char entry[SD_NAME_SIZE], const char *folder,
                            const sd_folder_list *files, sd_error *err)
{
    bool has_data = false;
    bool has_metadata = false;
    bool by_rank = false;
    for (size_t i = 0; i < files->count; i++) {
        const char *name = sd_os_list_at(files, i);
        has_data |= sd_text_ends(sd_text_of(name), ".distcp");
        has_metadata |= strcmp(name, METADATA) == 0;
        by_rank |= sd_text_ends(sd_text_of(name), METADATA);
    }
    if (has_metadata)
        memcpy(entry, METADATA, sizeof METADATA);
    if (has_metadata || !has_data)
        return SD_OK;
    return by_rank ? sd_dcp_fail_variant(err, folder, "with metadata for each rank")
                   : fail_without_metadata(folder, err);
}

const sd_format_ops sd_dcp_format = {
    .format = SD_FORMAT_DCP,
    .name = "dcp",
    .probe = probe,
    .find_entry = find_entry,
    .read = read_dcp,
};
