/* A torch.distributed.checkpoint folder: data files named __RANK_N.distcp, and .metadata, a plain
 * pickle of an object with these attributes.
 *
 *     state_dict_metadata   flat name -> an object with a tensor's properties, size and chunks, or
 *                           an empty one for any other value
 *     storage_data          (fqn: flat name, offset: a chunk's) -> (relative_path, offset, length)
 *     planner_data          flat name -> the keys and positions that were joined to make it
 *
 * Each slice of a data file is a whole file in the zip format, with one chunk or one value. */
#ifndef SD_FORMATS_DCP_H
#define SD_FORMATS_DCP_H

#include "formats/format.h"

/* The slices of the data files, which are opened as they are needed. */
typedef struct sd_dcp_slices {
    const sd_checkpoint *checkpoint;
    const sd_source *metadata;
    const sd_node *table;
    sd_map by_item; /* places in table */
    sd_arena keys;
    sd_map by_file; /* indexes in files */
    SD_VECTOR(sd_source *) files;
} sd_dcp_slices;

/* Call sd_dcp_slices_close() afterwards, whatever the result. */
sd_status sd_dcp_slices_open(sd_dcp_slices *slices, const sd_checkpoint *checkpoint,
                             const sd_source *metadata, const sd_node *storage_data, sd_error *err);
void sd_dcp_slices_close(sd_dcp_slices *slices);

/* Opens the chunk at offsets of the tensor with that flat name. Other values have NULL offsets. */
sd_status sd_dcp_open_slice(sd_checkpoint **out, sd_dcp_slices *slices, sd_text name,
                            const sd_node *offsets, sd_error *err);

/* Reads a torch.Size. False if the node is none. */
bool sd_dcp_read_size(int64_t numbers[SD_MAX_RANK], size_t *rank, const sd_node *node);

/* Undoes the flattening of a dict. paths is planner_data, whose order is the original one. */
sd_status sd_dcp_nest(sd_node **root, sd_checkpoint *checkpoint, const sd_node *flat,
                      const sd_node *paths, const char *file, sd_error *err);

static inline sd_status sd_dcp_fail_item(sd_error *err, const char *file, sd_text name,
                                         const char *fault)
{
    return sd_fail_damaged(err, file, "damaged: the item '%.*s' cannot be read: %s",
                           (int)sd_min(name.size, 300), name.data, fault);
}

static inline sd_status sd_dcp_fail_variant(sd_error *err, const char *name, const char *how)
{
    sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: was saved %s, which this version cannot read", name,
                  how);
    sd_advise(err, "Load it with torch.distributed.checkpoint, and save it with the defaults.");
    return SD_ERR_UNSUPPORTED;
}

#endif
