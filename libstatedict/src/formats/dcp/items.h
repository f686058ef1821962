/* A checkpoint as the items of a distributed one, flattened as torch.distributed.checkpoint does,
 * and the metadata that lists them. */
#ifndef SD_FORMATS_DCP_ITEMS_H
#define SD_FORMATS_DCP_ITEMS_H

#include "formats/dcp/dcp.h"

typedef struct sd_dcp_item {
    sd_node *name; /* in the items' graph, as is the path */
    sd_node *path;
    const sd_node *value; /* the checkpoint's */
    uint64_t offset;      /* of its slice, once that is written */
    uint64_t size;
} sd_dcp_item;

typedef struct sd_dcp_items {
    SD_VECTOR(sd_dcp_item) list;
    uint64_t data_size;
    sd_graph graph;
} sd_dcp_items;

/* Also tells of what the format does not keep. Call sd_dcp_items_free() afterwards, whatever the
 * result. */
sd_status sd_dcp_flatten(sd_dcp_items *items, const sd_saving *saving, sd_error *err);
void sd_dcp_items_free(sd_dcp_items *items);

/* The object to pickle, for items that all lie in one data file. NULL if memory ran out. */
sd_node *sd_dcp_make_metadata(sd_dcp_items *items, const char *data_file);

#endif
