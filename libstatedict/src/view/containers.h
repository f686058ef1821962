/* The containers within a selection, each once: its first path, whether it holds tensors, and
 * whether it is a model's state dict. Operations start from one. */
#ifndef SD_VIEW_CONTAINERS_H
#define SD_VIEW_CONTAINERS_H

#include "view/path.h"

typedef struct sd_container {
    sd_node *node;
    const sd_path *path;
    size_t parent; /* index of the container that the path leads through; SD_ABSENT at the start */
    /* Its members are this node's. After sd_containers_find_all(), the hidden ones follow the
     * sd_value_count() of its own. */
    sd_node *members;
    sd_hidden_kind hidden_kind;
    bool is_hidden;     /* only hidden members lead to it */
    bool holds_tensors; /* at any depth */
    bool shows_tensors; /* the same without hidden members */
    /* After sd_find_state_dicts(): */
    bool is_state_dict;
    bool has_optimizer; /* a state dict with optimizer state among its entries */
    bool in_state_dict; /* within one, at any depth */
    bool in_subclass;   /* within a wrapper subclass, or one itself */
    bool in_optimizer;  /* within one, or one itself */
    bool is_auxiliary;  /* the same for the state of a callback, scheduler or RNG */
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
/* The same with hidden members, so that every stored tensor within the selection has a path. */
sd_status sd_containers_find_all(sd_containers *containers, const sd_checkpoint *checkpoint,
                                 const char *selection, sd_error *err);
void sd_containers_free(sd_containers *containers);

/* NULL for a node that is no container, or was not reached. */
sd_container *sd_container_of(const sd_containers *containers, const sd_node *node);

/* Whether the node is a tensor or a wrapper subclass, or a container that holds one. */
bool sd_holds_tensors(const sd_containers *containers, const sd_node *node);

/* The path of the first tensor that passes the test. False if there is none. */
bool sd_find_tensor(sd_containers *containers, bool (*test)(const sd_tensor *, const void *),
                    const void *context, const sd_path **path);

#endif
