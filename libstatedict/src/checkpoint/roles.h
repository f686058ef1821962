/* What a node stands for, once it is recognised and has its view (see view/view.h). */
#ifndef SD_CHECKPOINT_ROLES_H
#define SD_CHECKPOINT_ROLES_H

#include "tensor/tensor.h"

#include <statedict/value.h>

typedef enum sd_role {
    SD_ROLE_NONE,
    SD_ROLE_PLAIN,          /* an object that its view stands for: an OrderedDict, a set, bytes */
    SD_ROLE_MODULE,         /* its view is its state_dict() */
    SD_ROLE_ATTRIBUTES,     /* its view is a dict of attributes */
    SD_ROLE_ARGUMENTS,      /* its view is the tuple that it was made from */
    SD_ROLE_ARRAY,          /* a numpy array; its view is (dtype, shape, Fortran order, data) */
    SD_ROLE_VIEW_ARGUMENTS, /* the tuple that describes a tensor on a part of a storage */
} sd_role;

/* A container's hidden members are those that it holds but does not show: PyTorch would not put
 * them into a state dict. Two containers' can be compared if they are of one kind. */
typedef enum sd_hidden_kind {
    SD_HIDDEN_NONE,
    SD_HIDDEN_IN_MODULE, /* see torch/module_contents.h */
    SD_HIDDEN_IN_SCRIPT, /* a TorchScript archive's attributes and constants; no save keeps them */
    SD_HIDDEN_UNNAMED,   /* see view/hidden.c */
    SD_HIDDEN_LISTED,    /* the tensors of any of these, as a listing has them */
} sd_hidden_kind;

/* What few objects have besides a view. */
typedef struct sd_extra {
    const sd_subclass *subclass;
    sd_node *hidden; /* a dict */
    sd_hidden_kind hidden_kind;
    size_t buffers; /* how many of the hidden members, from the first, Module.half() would cast */
} sd_extra;

/* A zeroed one for a node that has none. */
static inline sd_extra sd_extra_of(const sd_node *node)
{
    return sd_is(node, SD_NODE_OBJECT) && node->object->extra ? *node->object->extra
                                                              : (sd_extra){0};
}

/* False if memory ran out. */
static inline bool sd_set_extra(sd_graph *graph, sd_node *object, sd_extra extra)
{
    object->object->extra = sd_arena_copy(&graph->arena, &extra, sizeof extra);
    return object->object->extra != NULL;
}

/* The view of an object that has one; otherwise the node itself. */
static inline sd_node *sd_view(const sd_node *node)
{
    return sd_is(node, SD_NODE_OBJECT) && node->object->view ? node->object->view : (sd_node *)node;
}

/* The node that a value is equal to: sd_view() where the class makes no difference. */
static inline sd_node *sd_plain(const sd_node *node)
{
    return node && node->role == SD_ROLE_PLAIN ? sd_view(node) : (sd_node *)node;
}

/* The container of a value's members; NULL if it cannot have any. */
static inline sd_node *sd_members(const sd_node *node)
{
    return node && node->role != SD_ROLE_ARRAY && sd_has_items(sd_view(node)) ? sd_view(node)
                                                                              : NULL;
}

/* NULL unless the node is a tensor. */
static inline sd_tensor *sd_node_tensor(const sd_node *node)
{
    return sd_is(node, SD_NODE_OBJECT) ? node->tensor : NULL;
}

/* A tensor, or a storage that is a value in its own right, seen as a tensor; otherwise NULL. */
static inline const sd_tensor *sd_comparable_tensor(const sd_node *node)
{
    if (sd_is(node, SD_NODE_PERSISTENT))
        return node->storage_use ? node->storage_use->whole : NULL;
    return sd_node_tensor(node);
}

/* The members of a value, if they are really the graph's and not worked out from it; else NULL. */
static inline sd_node *sd_stored_members(const sd_node *node)
{
    sd_node *members = sd_members(node);
    const sd_object *object = members && members != node ? node->object : NULL;
    bool stored = !object || members == object->entries || members == object->items ||
                  members == object->state;
    return stored ? members : NULL;
}

#endif
