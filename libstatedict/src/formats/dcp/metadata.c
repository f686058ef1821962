/* Spells the classes of torch.distributed.checkpoint with the fields that every release reads. */
#include "formats/dcp/items.h"

typedef struct field {
    const char *name;
    sd_node *value;
} field;

static sd_node *make_instance(sd_graph *graph, const char *module, const char *class,
                              sd_node *state)
{
    sd_node *object = sd_make_object(graph, SD_BY_NEW, sd_make_global(graph, module, class),
                                     sd_make_items(graph, SD_NODE_TUPLE, NULL, 0));
    if (object)
        object->object->state = state;
    return state ? object : NULL;
}

/* The fields end with one without a name. */
static sd_node *make_fields(sd_graph *graph, const field *fields)
{
    sd_node *dict = sd_make(graph, SD_NODE_DICT);
    for (; fields->name && dict; fields++) {
        if (!sd_append_entry(graph, dict, sd_make_string(graph, fields->name), fields->value))
            return NULL;
    }
    return dict;
}

#define FIELDS(graph, ...) make_fields(graph, (const field[]){__VA_ARGS__, {0}})

static sd_node *make_call(sd_graph *graph, const char *module, const char *name, sd_node *argument)
{
    return sd_make_object(graph, SD_BY_CALL, sd_make_global(graph, module, name),
                          SD_MAKE_TUPLE(graph, argument));
}

static sd_node *make_size(sd_graph *graph, const int64_t *sizes, size_t rank)
{
    return make_call(graph, "torch", "Size", sd_make_int_tuple(graph, sizes, rank));
}

static sd_node *describe_tensor(sd_graph *graph, const sd_tensor *tensor, sd_node *offsets)
{
    sd_node *no = sd_make_bool(graph, false);
    /* (dtype, layout, requires_grad, memory format, pinned) */
    sd_node *properties = SD_MAKE_TUPLE(
        graph, sd_make_global(graph, "torch", sd_dtype_name(tensor->dtype)),
        make_call(graph, "torch.serialization", "_get_layout",
                  sd_make_string(graph, "torch.strided")),
        no, make_call(graph, SD_DCP_CLASSES, "_MEM_FORMAT_ENCODING", sd_make_int(graph, 0)), no);
    sd_node *size = make_size(graph, tensor->shape, tensor->rank);
    sd_node *chunk = make_instance(graph, SD_DCP_CLASSES, "ChunkStorageMetadata",
                                   FIELDS(graph, {"offsets", offsets}, {"sizes", size}));
    return make_instance(
        graph, SD_DCP_CLASSES, "TensorStorageMetadata",
        FIELDS(graph,
               {"properties", make_instance(graph, SD_DCP_CLASSES, "TensorProperties", properties)},
               {"size", size}, {"chunks", sd_make_items(graph, SD_NODE_LIST, &chunk, 1)}));
}

sd_node *sd_dcp_make_metadata(sd_dcp_items *items, const char *data_file)
{
    static const int64_t origin[SD_MAX_RANK];
    sd_graph *graph = &items->graph;
    sd_node *file = sd_make_string(graph, data_file);
    sd_node *descriptions = sd_make(graph, SD_NODE_DICT);
    sd_node *paths = sd_make(graph, SD_NODE_DICT);
    sd_node *slices = sd_make(graph, SD_NODE_DICT);
    for (size_t i = 0; i < items->list.count; i++) {
        const sd_dcp_item *item = &items->list.items[i];
        const sd_tensor *tensor = sd_node_tensor(item->value);
        sd_node *offsets = tensor ? make_size(graph, origin, tensor->rank) : sd_make_none(graph);
        sd_node *description = tensor ? describe_tensor(graph, tensor, offsets)
                                      : make_instance(graph, SD_DCP_CLASSES, "BytesStorageMetadata",
                                                      sd_make(graph, SD_NODE_DICT));
        sd_node *index = make_instance(graph, SD_DCP_CLASSES, "MetadataIndex",
                                       FIELDS(graph, {"fqn", item->name},
                                              {"index", tensor ? sd_make_int(graph, 0) : offsets},
                                              {"offset", offsets}));
        sd_node *slice =
            make_instance(graph, "torch.distributed.checkpoint.filesystem", "_StorageInfo",
                          FIELDS(graph, {"relative_path", file},
                                 {"offset", sd_make_int(graph, (int64_t)item->offset)},
                                 {"length", sd_make_int(graph, (int64_t)item->size)}));
        if (!sd_append_entry(graph, descriptions, item->name, description) ||
            !sd_append_entry(graph, paths, item->name, item->path) ||
            !sd_append_entry(graph, slices, index, slice))
            return NULL;
    }
    return make_instance(graph, SD_DCP_CLASSES, "Metadata",
                         FIELDS(graph, {"state_dict_metadata", descriptions},
                                {"planner_data", paths}, {"storage_data", slices},
                                {"version", sd_make_string(graph, "1.0.0")}));
}
