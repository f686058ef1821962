/* How a graph looks to a user. A pickle spells one Python value in many ways, by protocol and by
 * library version, so each object that can be reached gets a view: a plain node with its content.
 * Views are worked out after opening and after each edit. Reading them needs no lock. */
#ifndef SD_VIEW_VIEW_H
#define SD_VIEW_VIEW_H

#include "checkpoint/checkpoint.h"

typedef enum sd_role {
    SD_ROLE_NONE,
    SD_ROLE_PLAIN,          /* an object that its view stands for: an OrderedDict, a set, bytes */
    SD_ROLE_MODULE,         /* its view is its state_dict() */
    SD_ROLE_ATTRIBUTES,     /* its view is a dict of attributes */
    SD_ROLE_ARGUMENTS,      /* its view is the tuple that it was made from */
    SD_ROLE_ARRAY,          /* a numpy array; its view is (dtype, shape, Fortran order, data) */
    SD_ROLE_VIEW_ARGUMENTS, /* the tuple that describes a tensor on a part of a storage */
} sd_role;

/* Gives views to what can be reached from node, leaving out nodes older than first_id. */
sd_status sd_make_views(sd_checkpoint *checkpoint, sd_node *node, uint32_t first_id, sd_error *err);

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

/* The members that load_state_dict() would see. A dict's attributes, which follow these in its
 * view, are not among them. */
sd_node *sd_true_entries(const sd_node *node);

/* A tensor, or a storage that is a value in its own right, seen as a tensor; otherwise NULL. */
const sd_tensor *sd_comparable_tensor(const sd_node *node);

/* Whether the node is a call of _rebuild_from_type_v2 or one of its forerunners. */
bool sd_is_subclass_call(const sd_node *node);

/* The class of an object, which need not be its callee. For other nodes, NULL. */
const sd_node *sd_class_of(const sd_node *node);

/* The dtype that a numpy.dtype object stands for; SD_DTYPE_NONE if it has none or is big-endian. */
sd_dtype sd_dtype_of_numpy(const sd_node *node);

/* Whether the node is a Counter that was given a dict to start from. */
bool sd_is_filled_counter(const sd_node *node);

/* Sets the role and view of a built-in or numpy value that is spelled as a call, and leaves other
 * objects alone. False if memory ran out. */
bool sd_view_python_value(sd_graph *graph, sd_node *node);

#endif
