/* What ZeRO's and universal checkpoints share: the model files, and the making of the result. */
#ifndef SD_FORMATS_DEEPSPEED_MODEL_H
#define SD_FORMATS_DEEPSPEED_MODEL_H

#include "formats/deepspeed/deepspeed.h"

typedef struct sd_zero_model {
    sd_checkpoint *whole;
    const sd_rank_set *set;
    sd_assembly assembly;
    sd_rank_files model_files;
    sd_rank_files optimizer_files;
    bool is_partitioned;  /* there is a model file for each rank, as under stage 3 */
    bool is_split;        /* by model parallelism */
    sd_checkpoint *first; /* model file */
    sd_node *parameters;  /* a dict of those that are whole so far */
    sd_nodes vectors;     /* for each flat vector, a list of the parameters that start in it */
    sd_node *optimizer;
    sd_node *state;  /* the optimizer's */
    sd_node *groups; /* its param_groups */
    sd_error *err;
} sd_zero_model;

/* Sorts the files and opens the first model file. Call sd_zero_model_finish() afterwards, whatever
 * the result. */
sd_status sd_zero_model_open(sd_zero_model *model, sd_checkpoint *whole, const sd_rank_set *set,
                             sd_error *err);

/* After a success so far, adds buffers, frozen and tied parameters, and makes the root. */
sd_status sd_zero_model_finish(sd_zero_model *model, sd_status status);

static inline const sd_node *sd_zero_field(const sd_zero_model *model, const char *name)
{
    return sd_value_find(model->first->root, name);
}

/* Two steps of sd_zero_model_finish(). */
sd_status sd_zero_read_partitioned(sd_zero_model *model);
sd_status sd_zero_make_module(sd_node **out, sd_zero_model *model);

/* Makes an empty list in vectors for each of count. */
sd_status sd_zero_start_vectors(sd_zero_model *model, size_t count);

/* Copies the optimizer's groups, with the names of their parameters in place of their vectors. */
sd_status sd_zero_add_groups(sd_zero_model *model, const sd_node *groups);

/* Keeps what an "optimizer_state_dict" has besides the flat vectors and their layout. */
sd_status sd_zero_keep_settings(sd_zero_model *model, const sd_checkpoint *file,
                                const sd_node *settings);

/* The size elements of a vector from start on, as a tensor that borrows shape. */
static inline sd_tensor sd_zero_range(const sd_tensor *vector, uint64_t start, int64_t *size)
{
    sd_tensor range = *vector;
    range.shape = size;
    range.offset += (int64_t)start * vector->strides[0];
    range.count = (uint64_t)*size;
    return range;
}

/* NULL unless the node is a plain tensor of one dimension, with data. */
const sd_tensor *sd_zero_vector(const sd_node *node);

/* Describes a parameter by its entry in a dict of shapes. room has SD_MAX_RANK numbers. */
sd_status sd_zero_read_shape(sd_whole *out, int64_t *room, const sd_zero_model *model,
                             const sd_node *shapes, size_t index);

#endif
