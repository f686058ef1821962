#include "edit/data/repack.h"
#include "edit/edit.h"
#include "torch/loadable.h"
#include "torch/recognize.h"
#include "torch/synthesize.h"
#include "torch/tensor_calls.h"
#include "view/reach.h"
#include "view/view.h"

#include <statedict/convert.h>

typedef struct keeper {
    sd_edit edit;
    const sd_container *container;
    sd_loadable maker;
} keeper;

static bool has_named_tensor(const sd_node *dict)
{
    const sd_node *entries = sd_value_kind(dict) == SD_KIND_DICT ? sd_true_entries(dict) : NULL;
    for (size_t i = 0; i < sd_value_count(entries); i++) {
        if (sd_is_string(sd_value_key(entries, i)) && sd_numbers_of(sd_value_at(entries, i)))
            return true;
    }
    return false;
}

/* Where nothing looks like a model's, a dict with a tensor or two is all that can be meant. */
static sd_status choose(keeper *k, sd_error *err)
{
    sd_containers *containers = &k->edit.containers;
    sd_status status = sd_choose_state_dict(containers, &k->container, err);
    if (status == SD_ERR_NOT_FOUND && sd_node_tensor(containers->start.node))
        sd_advise(err, "It is a lone tensor without a name. Write it as it is, in the zip format.");
    if (status != SD_ERR_NOT_FOUND || !has_named_tensor(containers->start.node))
        return status;
    k->container = &containers->list.items[0];
    return SD_OK;
}

static sd_status log_left_out(keeper *k, const sd_path *path, const sd_node *key,
                              const char *reason, sd_error *err)
{
    char text[300];
    sd_text name =
        sd_is_string(key) ? key->text : sd_text_of(sd_value_describe(key, text, sizeof text));
    return sd_edit_log(&k->edit, SD_CHANGE_LEFT_OUT, path, name, sd_text_of(reason), err);
}

static sd_status log_siblings(keeper *k, sd_containers *whole, const sd_container *container,
                              sd_error *err)
{
    const sd_container *around = &whole->list.items[container->parent];
    sd_status status = SD_OK;
    for (size_t i = 0; i < sd_value_count(around->node) && status == SD_OK; i++) {
        if (sd_value_at(around->node, i) == container->node)
            continue;
        const sd_path *path = sd_path_to_member(&whole->arena, NULL, around->node, i);
        status = path ? log_left_out(k, around->path, path->key, "", err) : sd_fail_memory(err);
    }
    return status;
}

static sd_status log_attributes(keeper *k, sd_error *err)
{
    const sd_node *dict = k->container->node;
    sd_status status = SD_OK;
    for (size_t i = sd_true_entries(dict)->count / 2; i < sd_value_count(dict) && status == SD_OK;
         i++)
        status = log_left_out(k, k->container->path, sd_value_key(dict, i),
                              "it is an attribute of the dict, not a key", err);
    return status;
}

/* All that lies beside the way from the root to the state dict. */
static sd_status log_envelope(keeper *k, sd_error *err)
{
    const sd_checkpoint *checkpoint = k->edit.checkpoint;
    sd_containers whole;
    sd_status status = sd_containers_find(&whole, checkpoint, NULL, err);
    const sd_container *container =
        status == SD_OK ? sd_container_of(&whole, k->container->node) : NULL;
    for (; container && container->parent != SD_ABSENT && status == SD_OK;
         container = &whole.list.items[container->parent])
        status = log_siblings(k, &whole, container, err);
    /* The log must not take another path at one of these addresses for the same. */
    sd_changes_settle(k->edit.options.changes, SIZE_MAX);
    sd_containers_free(&whole);
    for (size_t i = 0; i < checkpoint->attachments.count && status == SD_OK; i++) {
        sd_text name = checkpoint->attachments.items[i].name;
        status = sd_edit_log(&k->edit, SD_CHANGE_LEFT_OUT, NULL,
                             name.size ? name : sd_text_of("(bytes after the checkpoint)"),
                             sd_text_of(""), err);
    }
    return status;
}

/* Also those within other values, but not the ones that only a tensor's attributes hold. */
static bool find_strided(sd_nodes *strided, const keeper *k)
{
    sd_nodes open = {0};
    bool *seen = calloc(k->edit.node_count, sizeof *seen);
    sd_node *metadata = sd_metadata_of(k->container->node);
    bool ok = seen && SD_PUSH(&open, sd_true_entries(k->container->node)) &&
              (!metadata || SD_PUSH(&open, metadata));
    for (size_t i = 0; i < open.count && ok; i++) {
        sd_uses uses = {.node = open.items[i]};
        for (sd_node **use; ok && (use = sd_next_use(&uses));) {
            if (seen[(*use)->id] || !sd_has_uses(*use))
                continue;
            seen[(*use)->id] = true;
            ok = sd_is_strided(*use) ? SD_PUSH(strided, *use) : SD_PUSH(&open, *use);
        }
    }
    free(open.items);
    free(seen);
    return ok;
}

/* state_dict() gives detached tensors, and so does this. */
static bool make_plain_tensors(keeper *k)
{
    sd_nodes strided = {0};
    bool ok = find_strided(&strided, k) &&
              sd_repack(k->maker.copies, k->edit.checkpoint, &strided, SD_DTYPE_NONE);
    free(strided.items);
    return ok;
}

static bool has_class_or_attributes(const sd_node *value)
{
    return sd_is_subclass_call(value) || sd_call_of(value).kind == SD_CALL_PARAMETER_WITH_STATE;
}

static sd_status copy_entries(sd_node **out, keeper *k, const sd_node *entries, sd_error *err)
{
    sd_graph *graph = &k->edit.checkpoint->graph;
    *out = sd_make(graph, SD_NODE_DICT);
    sd_status status = *out ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < entries->count && status == SD_OK; i += 2) {
        const sd_node *key = entries->items[i];
        const sd_node *value = entries->items[i + 1];
        sd_node *entry[] = {sd_make_loadable(&k->maker, key), sd_make_loadable(&k->maker, value)};
        bool loadable = entry[0] && entry[1];
        if (k->maker.out_of_memory || (loadable && !sd_append(graph, *out, entry, 2)))
            status = sd_fail_memory(err);
        else if (!loadable)
            status = log_left_out(k, k->container->path, key,
                                  entries == sd_true_entries(k->container->node)
                                      ? "torch.load would refuse it"
                                      : "torch.load would refuse its entry in _metadata",
                                  err);
        else if (has_class_or_attributes(value))
            status =
                sd_edit_log(&k->edit, SD_CHANGE_MADE_PLAIN, k->container->path,
                            sd_is_string(key) ? key->text : sd_text_of(""), sd_text_of(""), err);
    }
    return status;
}

static sd_status make_root(sd_node **root, keeper *k, sd_error *err)
{
    sd_checkpoint *checkpoint = k->edit.checkpoint;
    const sd_node *old_metadata = sd_entries(sd_metadata_of(k->container->node));
    sd_node *entries = NULL;
    sd_node *modules = NULL;
    sd_status status = make_plain_tensors(k)
                           ? copy_entries(&entries, k, sd_true_entries(k->container->node), err)
                           : sd_fail_memory(err);
    if (status == SD_OK && old_metadata)
        status = copy_entries(&modules, k, old_metadata, err);
    if (status != SD_OK)
        return status;
    sd_node *metadata = modules ? sd_make_state_dict(checkpoint, modules, NULL) : NULL;
    *root = !metadata == !modules ? sd_make_state_dict(checkpoint, entries, metadata) : NULL;
    sd_change change = {SD_CHANGE_EXTRACTED, k->container->path, .count = entries->count / 2};
    char class[200] = "";
    if (k->container->node->role == SD_ROLE_MODULE)
        sd_value_class(k->container->node, class, sizeof class);
    if (!*root ||
        !sd_changes_add(k->edit.options.changes, change, sd_text_of(class), sd_text_of("")))
        return sd_fail_memory(err);
    return sd_recognize(checkpoint, NULL, err);
}

static sd_status take_root(sd_checkpoint *checkpoint, sd_node *root, sd_error *err)
{
    checkpoint->root = root;
    checkpoint->protocol = 2;
    checkpoint->graph.unwritable = false;
    for (size_t i = 0; i < checkpoint->attachments.count; i++)
        sd_bytes_release(checkpoint->attachments.items[i].bytes);
    checkpoint->attachments_dropped |= checkpoint->attachments.count > 0;
    checkpoint->attachments.count = 0;
    return sd_make_views(checkpoint, root, 0, err);
}

sd_status sd_checkpoint_keep_weights(sd_checkpoint *checkpoint, const sd_edit_options *options,
                                     sd_error *err)
{
    keeper k = {.maker.checkpoint = checkpoint};
    sd_node *root = NULL;
    sd_status status = sd_edit_start(&k.edit, checkpoint, options, err);
    k.maker.copies = calloc(k.edit.node_count, sizeof *k.maker.copies);
    k.maker.refused = calloc(k.edit.node_count, sizeof *k.maker.refused);
    if (status == SD_OK)
        status = k.maker.copies && k.maker.refused ? choose(&k, err) : sd_fail_memory(err);
    if (status == SD_OK)
        status = make_root(&root, &k, err);
    if (status == SD_OK)
        status = log_attributes(&k, err);
    if (status == SD_OK)
        status = log_envelope(&k, err);
    if (status == SD_OK)
        status = take_root(checkpoint, root, err);
    free(k.maker.copies);
    free(k.maker.refused);
    return sd_edit_finish(&k.edit, status, err);
}
