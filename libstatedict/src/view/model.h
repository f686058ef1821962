/* Which containers are a model's state dicts, and which entries are its weights. */
#ifndef SD_VIEW_MODEL_H
#define SD_VIEW_MODEL_H

#include "view/containers.h"

/* Marks the model's state dicts, and returns how many there are. SD_ABSENT if memory ran out. */
size_t sd_find_state_dicts(sd_containers *containers);

typedef struct sd_model {
    const sd_container *container;
    /* A dict of the container's true entries. If the selection is a dict of dicts that make up one
     * model, they are joined under dotted keys, in nodes that the containers own. */
    const sd_node *entries;
    bool is_nested;
} sd_model;

/* The only model. Otherwise SD_ERR_NOT_FOUND, or SD_ERR_AMBIGUOUS with the state dicts' paths. */
sd_status sd_choose_model(sd_model *model, sd_containers *containers, sd_error *err);

/* False for the optimizer, and the rest of the training state, that some state dicts hold beside
 * the weights. */
bool sd_is_model_entry(const sd_container *state_dict, const sd_node *key, const sd_node *value);

/* Whether a tensor is an empty weight, as ZeRO-3 leaves in place of one that the ranks share. */
bool sd_is_placeholder(const sd_node *key, const sd_tensor *tensor);

/* Whether the model has such weights. Then all its empty tensors are placeholders. */
bool sd_has_placeholders(const sd_containers *containers, const sd_model *model);

/* How many packed or frozen weights the model has outside its entries. */
size_t sd_count_hidden_weights(const sd_containers *containers, const sd_model *model);

/* Whether any state dict has a quantized or float8 weight. False if memory ran out. */
bool sd_find_narrow_weight(bool *found, const sd_containers *containers);

/* Whether a container beside the state dicts, which are marked, has the name of scales. */
bool sd_has_table_of_scales(const sd_containers *containers);

/* Whether there is an optimizer anywhere in the checkpoint. */
sd_status sd_has_optimizer(bool *found, const sd_checkpoint *checkpoint, sd_error *err);

/* Whether a key is that of the vector into which FSDP1 joins a layer's parameters. */
bool sd_names_flat_parameter(sd_text key);

#define SD_FLAT_PARAMETER_REASON \
    "a flat parameter from FSDP1's local state dict, which only the model can take apart"
#define SD_PLACEHOLDER_REASON "an empty placeholder, as ZeRO-3 saves; the values are in other files"

/* "NAME: no state dict in it", with advice. */
sd_status sd_fail_no_state_dict(sd_error *err, const sd_containers *containers);

#endif
