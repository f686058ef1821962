/* A torch.distributed.checkpoint folder: data files named __RANK_N.distcp, and .metadata, a plain
 * pickle of an object with these attributes.
 *
 *     state_dict_metadata   flat name -> an object with a tensor's properties, size and chunks, or
 *                           an empty one for any other value
 *     storage_data          (fqn: flat name, offset: a chunk's) -> (relative_path, offset, length)
 *     planner_data          flat name -> the keys and positions that were joined to make it
 *
 * Each slice of a data file is a whole file in the zip format, with one chunk or one value. It may
 * be compressed, or all of a file's chunks may lie in one safetensors file at its end. Ranks that
 * save without talking to each other leave a __RANK.metadata each, in place of the one. */
#ifndef SD_FORMATS_DCP_H
#define SD_FORMATS_DCP_H

#include "formats/format.h"
#include "formats/shared/assembly.h"
#include "io/spool.h"
#include "view/member_finder.h"

#include <jansson.h>

#define SD_DCP_METADATA ".metadata"
#define SD_DCP_CLASSES "torch.distributed.checkpoint.metadata"

typedef struct sd_dcp_file {
    sd_source *source;
    sd_checkpoint *tensors; /* its safetensors part, once that is read */
    sd_member_finder finder;
    json_t *offsets;
} sd_dcp_file;

/* The slices of the data files that one metadata file names. They are opened as they are needed. */
typedef struct sd_dcp_slices {
    const sd_checkpoint *checkpoint;
    const sd_source *metadata;
    const sd_node *table;
    sd_map by_item; /* places in table */
    sd_arena keys;
    sd_map by_file; /* indexes in files */
    SD_VECTOR(sd_dcp_file) files;
    sd_source *unpacked; /* all compressed slices, one after another; NULL if there are none */
    uint64_t *ranges;    /* within that, as start and end by place in table */
} sd_dcp_slices;

/* Call sd_dcp_slices_close() afterwards, whatever the result. */
sd_status sd_dcp_slices_open(sd_dcp_slices *slices, const sd_checkpoint *checkpoint,
                             const sd_source *metadata, const sd_node *storage_data, sd_error *err);
void sd_dcp_slices_close(sd_dcp_slices *slices);

/* Opens the chunk at offsets of the tensor with that flat name. Other values have NULL offsets. */
sd_status sd_dcp_open_slice(sd_checkpoint **out, sd_dcp_slices *slices, sd_text name,
                            const sd_node *offsets, sd_error *err);

/* Adds what a source holds in Zstandard's format to the spool. A failure is returned, and does not
 * stick in the spool unless it is the spool's own. */
sd_status sd_dcp_unpack(sd_spool *spool, const sd_checkpoint *checkpoint, const sd_source *packed);

/* saving->path is that of the metadata. It makes and commits its outputs itself. */
sd_status sd_dcp_write(sd_saving *saving, sd_error *err);

/* Undoes the flattening of a dict. paths is planner_data, whose order is the original one. */
sd_status sd_dcp_nest(sd_node **root, sd_checkpoint *checkpoint, const sd_node *flat,
                      const sd_node *paths, const char *file, sd_error *err);

#endif
