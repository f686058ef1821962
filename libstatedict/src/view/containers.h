/* The containers within a selection, each once: its first path, whether it holds tensors, and
 * whether it is a model's state dict. Operations start from one. */
#ifndef SD_VIEW_CONTAINERS_H
#define SD_VIEW_CONTAINERS_H

#include "view/path.h"

typedef struct sd_container {
    sd_node *node;
    const sd_path *path;
    size_t parent; /* index of the container that the path leads through; SD_ABSENT at the start */
    bool holds_tensors; /* at any depth */
    bool is_state_dict; /* after sd_find_state_dicts() */
} sd_container;

typedef struct sd_containers {
    const sd_checkpoint *checkpoint;
    sd_arena arena; /* holds the paths */
    sd_selected start;
    SD_VECTOR(sd_container) list; /* depth first, so a parent precedes its children */
    uint32_t *index_of;           /* by node id: 1 + index, or 0 */
    uint32_t node_count;
} sd_containers;

/* Call sd_containers_free() afterwards, whatever the result. */
sd_status sd_containers_find(sd_containers *containers, const sd_checkpoint *checkpoint,
                             const char *selection, sd_error *err);
void sd_containers_free(sd_containers *containers);

/* NULL for a node that is no container, or was not reached. */
sd_container *sd_container_of(const sd_containers *containers, const sd_node *node);

/* Whether the node is a tensor, or a container that holds one. */
bool sd_holds_tensors(const sd_containers *containers, const sd_node *node);

/* The path of the first tensor that passes the test. False if there is none. */
bool sd_find_tensor(sd_containers *containers, bool (*test)(const sd_tensor *, const void *),
                    const void *context, const sd_path **path);

/* Marks the model's state dicts, and returns how many there are. SD_ABSENT if memory ran out. */
size_t sd_find_state_dicts(sd_containers *containers);

/* The only state dict. Otherwise SD_ERR_NOT_FOUND, or SD_ERR_AMBIGUOUS with their paths. */
sd_status sd_choose_state_dict(sd_containers *containers, const sd_container **container,
                               sd_error *err);

/* "NAME: no state dict in it", with advice. */
sd_status sd_fail_no_state_dict(sd_error *err, const sd_containers *containers);

/* Whether the value has an optimizer's "state" and "param_groups". */
bool sd_is_optimizer(const sd_node *node);

/* The dict of a state dict's _metadata attribute; NULL if it has none. */
sd_node *sd_metadata_of(const sd_node *dict);

#endif
