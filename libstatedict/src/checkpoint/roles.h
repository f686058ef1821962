/* What a node stands for, once it is recognised and has its view (see view/view.h). */
#ifndef SD_CHECKPOINT_ROLES_H
#define SD_CHECKPOINT_ROLES_H

#include "tensor/tensor.h"

typedef enum sd_role {
    SD_ROLE_NONE,
    SD_ROLE_PLAIN,          /* an object that its view stands for: an OrderedDict, a set, bytes */
    SD_ROLE_MODULE,         /* its view is its state_dict() */
    SD_ROLE_ATTRIBUTES,     /* its view is a dict of attributes */
    SD_ROLE_ARGUMENTS,      /* its view is the tuple that it was made from */
    SD_ROLE_ARRAY,          /* a numpy array; its view is (dtype, shape, Fortran order, data) */
    SD_ROLE_VIEW_ARGUMENTS, /* the tuple that describes a tensor on a part of a storage */
} sd_role;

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
    return sd_is(node, SD_NODE_OBJECT) ? node->object->tensor : NULL;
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
