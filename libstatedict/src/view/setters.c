/* The public setters that put values into a checkpoint. */
#include "view/import.h"
#include "view/path.h"

/* Wraps value in a dict for each step of rest but the first, and cuts rest down to that step. */
static sd_node *nest(sd_graph *graph, sd_text *rest, sd_node *value)
{
    for (const char *slash; value && (slash = sd_text_last(*rest, '/'));) {
        size_t before = (size_t)(slash - rest->data);
        sd_node *entry[] = {sd_make_text(graph, SD_NODE_STRING, sd_text_from(*rest, before + 1)),
                            value};
        value = sd_make_items(graph, SD_NODE_DICT, entry, 2);
        rest->size = before;
    }
    return value;
}

static sd_status place_value(sd_checkpoint *checkpoint, const sd_selected *reached, sd_node *value,
                             const char *path, sd_error *err)
{
    sd_graph *graph = &checkpoint->graph;
    sd_text rest = sd_text_of(reached->rest);
    if (rest.size == 0 && !reached->parent) {
        checkpoint->root = value;
        return SD_OK;
    }
    sd_node *members = sd_stored_members(rest.size ? reached->node : reached->parent);
    if (!sd_is(members, SD_NODE_DICT) && !sd_is(members, SD_NODE_LIST))
        return sd_fail(err, SD_ERR_ARGUMENT, "cannot set '%s': it does not lie in a dict or list",
                       path);
    bool keyed = members->kind == SD_NODE_DICT;
    if (rest.size == 0) {
        members->items[keyed ? 2 * reached->index + 1 : reached->index] = value;
        return SD_OK;
    }
    value = nest(graph, &rest, value);
    uint64_t position;
    if (value && !keyed && !sd_text_is(rest, "-") &&
        !(sd_text_to_number(rest, &position) && position == members->count))
        return sd_fail(err, SD_ERR_ARGUMENT, "cannot set '%s': the list has %u items", path,
                       members->count);
    bool added =
        keyed ? sd_append_entry(graph, members, sd_make_text(graph, SD_NODE_STRING, rest), value)
              : sd_append(graph, members, &value, 1);
    return added ? SD_OK : sd_fail_memory(err);
}

static sd_status set(sd_checkpoint *checkpoint, const char *path, sd_node *value, sd_error *err)
{
    if (!path || !sd_utf8_valid(sd_text_of(path)))
        return sd_fail(err, SD_ERR_ARGUMENT, "the path is NULL or not UTF-8");
    sd_arena arena = {0};
    sd_selected reached;
    sd_status status = value && sd_follow(&reached, checkpoint, path, &arena)
                           ? place_value(checkpoint, &reached, value, path, err)
                           : sd_fail_memory(err);
    sd_arena_free(&arena);
    return status;
}

sd_status sd_checkpoint_set_bool(sd_checkpoint *checkpoint, const char *path, bool value,
                                 sd_error *err)
{
    return set(checkpoint, path, sd_make_bool(&checkpoint->graph, value), err);
}

sd_status sd_checkpoint_set_int(sd_checkpoint *checkpoint, const char *path, int64_t value,
                                sd_error *err)
{
    return set(checkpoint, path, sd_make_int(&checkpoint->graph, value), err);
}

sd_status sd_checkpoint_set_float(sd_checkpoint *checkpoint, const char *path, double value,
                                  sd_error *err)
{
    return set(checkpoint, path, sd_make_float(&checkpoint->graph, value), err);
}

sd_status sd_checkpoint_set_string(sd_checkpoint *checkpoint, const char *path, const char *utf8,
                                   sd_error *err)
{
    if (!utf8 || !sd_utf8_valid(sd_text_of(utf8)))
        return sd_fail(err, SD_ERR_ARGUMENT, "the string is NULL or not UTF-8");
    return set(checkpoint, path, sd_make_string(&checkpoint->graph, utf8), err);
}

sd_status sd_checkpoint_set_tensor(sd_checkpoint *checkpoint, const char *path,
                                   const sd_tensor *tensor, sd_error *err)
{
    sd_node *node;
    sd_status status = sd_import_tensor(&node, checkpoint, tensor, err);
    return status == SD_OK ? set(checkpoint, path, node, err) : status;
}

sd_status sd_checkpoint_set_value(sd_checkpoint *checkpoint, const char *path,
                                  const sd_value *value, sd_error *err)
{
    if (!value)
        return sd_fail(err, SD_ERR_ARGUMENT, "the value is NULL");
    sd_node *node;
    sd_status status = sd_import(&node, checkpoint, value, err);
    return status == SD_OK ? set(checkpoint, path, node, err) : status;
}

sd_status sd_checkpoint_set_empty(sd_checkpoint *checkpoint, const char *path, sd_kind kind,
                                  sd_error *err)
{
    if (kind != SD_KIND_NONE && kind != SD_KIND_LIST && kind != SD_KIND_DICT)
        return sd_fail(err, SD_ERR_ARGUMENT, "an empty value is None, a list or a dict");
    sd_node_kind node_kind = kind == SD_KIND_NONE   ? SD_NODE_NONE
                             : kind == SD_KIND_LIST ? SD_NODE_LIST
                                                    : SD_NODE_DICT;
    return set(checkpoint, path, sd_make(&checkpoint->graph, node_kind), err);
}
