/* The steps of sd_containers_find_all() that concern hidden members. Both are false if memory ran
 * out. */
#ifndef SD_VIEW_HIDDEN_H
#define SD_VIEW_HIDDEN_H

#include "view/containers.h"

/* Appends count keys and values to a container's members, which then are a dict. */
bool sd_extend_members(sd_containers *containers, sd_container *container, sd_node *const *entries,
                       size_t count);

/* Makes each tensor that no container has as a member a hidden member of the nearest one, and calls
 * adopted with the index of each such container. */
typedef bool sd_container_test(void *context, size_t index);
bool sd_adopt_unnamed(sd_containers *containers, sd_container_test *adopted, void *context);

#endif
