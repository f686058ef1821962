#include "edit/account.h"
#include "edit/data/repack.h"
#include "torch/loadable.h"
#include "torch/recognize.h"
#include "torch/synthesize.h"
#include "torch/tensor_calls.h"
#include "view/numpy_weights.h"
#include "view/reach.h"
#include "view/training_state.h"
#include "view/view.h"

#include <statedict/convert.h>

typedef struct keeper {
    sd_edit edit;
    sd_model model;
    sd_node *entries; /* of the model, without any training state */
    bool has_placeholders;
    sd_loadable maker;
} keeper;

static bool has_named_tensor(const sd_node *dict)
{
    const sd_node *entries = sd_value_kind(dict) == SD_KIND_DICT ? sd_true_entries(dict) : NULL;
    bool found = false;
    for (size_t i = 0; i < sd_value_count(entries); i++) {
        const sd_node *key = sd_value_key(entries, i);
        const sd_node *value = sd_value_at(entries, i);
        if (sd_is_rng_state(key, sd_node_tensor(value)) || sd_is_optimizer_entry(key, value))
            return false;
        found |= sd_is_string(key) && sd_numbers_of(value);
    }
    return found && !sd_is_graph_data(dict);
}

/* Where nothing looks like a model's, a dict with a tensor or two is all that can be meant. */
static sd_status choose(keeper *k, sd_error *err)
{
    sd_containers *containers = &k->edit.containers;
    sd_status status = sd_choose_model(&k->model, containers, err);
    if (status == SD_ERR_NOT_FOUND && sd_node_tensor(containers->start.node))
        sd_advise(err, "It is a lone tensor without a name. Write it as it is, in the zip format.");
    if (status != SD_ERR_NOT_FOUND || !has_named_tensor(containers->start.node))
        return status;
    k->model =
        (sd_model){containers->list.items, .entries = sd_true_entries(containers->start.node)};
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

static sd_dropped explain_loss(const keeper *k, const sd_node *key, const sd_node *value)
{
    static const char *const merge_first = "Merge the files of all ranks first.";
    const sd_subclass *subclass = sd_value_subclass(value);
    if (sd_node_tensor(value) && k->has_placeholders && sd_node_tensor(value)->count == 0)
        return (sd_dropped){
            .omission = {.reason = SD_PLACEHOLDER_REASON, .has_weights = true}, merge_first, true};
    if (subclass && subclass->is_slice)
        return (sd_dropped){
            .omission = {.reason = "one rank's slice of a tensor", .has_weights = true},
            merge_first,
            true};
    if (sd_is_array_weight(key, value))
        return (sd_dropped){.omission = {.reason = "a numpy array, which torch.load would refuse",
                                         .has_weights = true}};
    return (sd_dropped){.omission = {.reason = subclass
                                                   ? "a tensor subclass, which has no plain form"
                                                   : "torch.load would refuse it",
                                     .has_weights = sd_holds_tensors(&k->edit.containers, value)}};
}

/* Leaves out an entry of the model's dict, or of one that stands for it. */
static sd_status omit(keeper *k, const sd_node *dict, size_t index, sd_dropped why, sd_error *err)
{
    const sd_path *around = k->model.container->path;
    const sd_node *value = sd_value_at(dict, index);
    why.omission.path = sd_path_to_member(&k->edit.scratch, around, dict, index);
    sd_status status =
        why.omission.path ? sd_edit_omits(&k->edit, value, why, err) : sd_fail_memory(err);
    return status == SD_OK
               ? log_left_out(k, around, sd_value_key(dict, index),
                              why.omission.is_beside_model ? "" : why.omission.reason, err)
               : status;
}

static sd_status omit_attributes(keeper *k, sd_error *err)
{
    const sd_node *dict = k->model.container->node;
    sd_status status = SD_OK;
    for (size_t i = sd_true_entries(dict)->count / 2; i < sd_value_count(dict) && status == SD_OK;
         i++) {
        sd_omission why = {.reason = "it is an attribute of the dict, not a key",
                           .has_weights = sd_is_parameter_call(sd_call_of(sd_value_at(dict, i)))};
        status = omit(k, dict, i, (sd_dropped){.omission = why}, err);
    }
    sd_omission code = {k->model.container->path,
                        .reason = "the whole model's classes and settings",
                        .is_beside_model = true};
    return status == SD_OK && dict->role == SD_ROLE_MODULE
               ? sd_edit_omits(&k->edit, NULL, (sd_dropped){.omission = code}, err)
               : status;
}

static sd_status choose_entries(keeper *k, sd_error *err)
{
    sd_graph *graph = &k->edit.checkpoint->graph;
    const sd_node *all = k->model.entries;
    k->has_placeholders = sd_has_placeholders(&k->edit.containers, &k->model);
    k->entries = sd_make(graph, SD_NODE_DICT);
    sd_status status = k->entries ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < sd_value_count(all) && status == SD_OK; i++) {
        sd_node *key = all->items[2 * i];
        sd_node *value = all->items[2 * i + 1];
        sd_dropped why = explain_loss(k, key, value);
        if (!sd_is_model_entry(k->model.container, key, value))
            why = (sd_dropped){.omission = {.reason = sd_is_optimizer_entry(key, value)
                                                          ? "optimizer state"
                                                          : "no part of the model",
                                            .is_beside_model = true}};
        if (why.is_part || why.omission.is_beside_model || sd_value_subclass(value))
            status = omit(k, all, i, why, err);
        else if (!sd_append_entry(
                     graph, k->entries,
                     k->model.is_nested ? sd_make_text(graph, SD_NODE_STRING, key->text) : key,
                     value))
            status = sd_fail_memory(err);
    }
    return status;
}

/* All that lies beside the way from the root to the state dict. */
static sd_status log_envelope(keeper *k, sd_error *err)
{
    const sd_checkpoint *checkpoint = k->edit.checkpoint;
    sd_containers whole;
    sd_status status = sd_containers_find(&whole, checkpoint, NULL, err);
    const sd_container *container =
        status == SD_OK ? sd_container_of(&whole, k->model.container->node) : NULL;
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
    bool *seen = calloc(k->edit.checkpoint->graph.node_count, sizeof *seen);
    sd_node *metadata = sd_metadata_of(k->model.container->node);
    bool ok = seen && SD_PUSH(&open, k->entries) && (!metadata || SD_PUSH(&open, metadata));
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
            status =
                omit(k, entries, i / 2,
                     entries == k->entries
                         ? explain_loss(k, key, value)
                         : (sd_dropped){.omission =
                                            {.reason =
                                                 "torch.load would refuse its entry in _metadata"}},
                     err);
        else if (has_class_or_attributes(value))
            status =
                sd_edit_log(&k->edit, SD_CHANGE_MADE_PLAIN, k->model.container->path,
                            sd_is_string(key) ? key->text : sd_text_of(""), sd_text_of(""), err);
    }
    return status;
}

static sd_status make_root(sd_node **root, keeper *k, sd_error *err)
{
    sd_checkpoint *checkpoint = k->edit.checkpoint;
    const sd_node *old_metadata = sd_entries(sd_metadata_of(k->model.container->node));
    sd_node *entries = NULL;
    sd_node *modules = NULL;
    sd_status status =
        make_plain_tensors(k) ? copy_entries(&entries, k, k->entries, err) : sd_fail_memory(err);
    if (status == SD_OK && old_metadata)
        status = copy_entries(&modules, k, old_metadata, err);
    if (status != SD_OK)
        return status;
    sd_node *metadata = modules ? sd_make_state_dict(checkpoint, modules, NULL) : NULL;
    *root = !metadata == !modules ? sd_make_state_dict(checkpoint, entries, metadata) : NULL;
    sd_change change = {SD_CHANGE_EXTRACTED, k->model.container->path, .count = entries->count / 2};
    char class[200] = "";
    if (k->model.container->node->role == SD_ROLE_MODULE)
        sd_value_class(k->model.container->node, class, sizeof class);
    if (!*root ||
        !sd_changes_add(k->edit.options.changes, change, sd_text_of(class), sd_text_of("")))
        return sd_fail_memory(err);
    return sd_recognize(checkpoint, NULL, err);
}

static sd_status account_for_copies(keeper *k, sd_error *err)
{
    sd_checkpoint *checkpoint = k->edit.checkpoint;
    for (size_t id = 0; id < k->edit.node_count; id++)
        k->edit.accounted[id] = k->maker.copies[id] != NULL;
    sd_edit_replaces(&k->edit, k->model.container->node);
    for (size_t c = 0; k->model.is_nested && c < k->edit.containers.list.count; c++)
        sd_edit_replaces(&k->edit, k->edit.containers.list.items[c].node);
    sd_status status = SD_OK;
    for (size_t i = 0; i < checkpoint->attachments.count && status == SD_OK; i++) {
        enum { NAME_SIZE = 256 };
        char *name = sd_arena_alloc(&checkpoint->graph.arena, NAME_SIZE);
        if (!name)
            return sd_fail_memory(err);
        sd_omission omission =
            sd_attachment_omission(&checkpoint->attachments.items[i], name, NAME_SIZE);
        omission.is_beside_model = !omission.has_weights;
        status = sd_edit_omits(&k->edit, NULL, (sd_dropped){.omission = omission}, err);
    }
    return status;
}

static sd_status copy_model(keeper *k, sd_error *err)
{
    uint32_t node_count = k->edit.checkpoint->graph.node_count;
    k->maker.copies = calloc(node_count, sizeof *k->maker.copies);
    k->maker.refused = calloc(node_count, sizeof *k->maker.refused);
    sd_status status = k->maker.copies && k->maker.refused ? make_root(&k->edit.new_root, k, err)
                                                           : sd_fail_memory(err);
    if (status == SD_OK)
        status = account_for_copies(k, err);
    free(k->maker.copies);
    free(k->maker.refused);
    return status;
}

static void leave_container(sd_checkpoint *checkpoint, const sd_path *place)
{
    checkpoint->converted = true;
    checkpoint->taken_from = place;
    checkpoint->protocol = 2;
    checkpoint->graph.unwritable = false;
    for (size_t i = 0; i < checkpoint->attachments.count; i++)
        sd_bytes_release(checkpoint->attachments.items[i].bytes);
    checkpoint->attachments_dropped |= checkpoint->attachments.count > 0;
    checkpoint->attachments.count = 0;
}

sd_status sd_checkpoint_keep_weights(sd_checkpoint *checkpoint, const sd_edit_options *options,
                                     sd_error *err)
{
    keeper k = {.maker.checkpoint = checkpoint};
    sd_status status = sd_edit_start(&k.edit, checkpoint, options, err);
    if (status == SD_OK)
        status = choose(&k, err);
    if (status == SD_OK)
        status = choose_entries(&k, err);
    if (status == SD_OK)
        status = copy_model(&k, err);
    if (status == SD_OK)
        status = omit_attributes(&k, err);
    if (status == SD_OK)
        status = log_envelope(&k, err);
    const sd_path *place = NULL;
    if (status == SD_OK && !sd_path_in_input(checkpoint, k.model.container->path, &place))
        status = sd_fail_memory(err);
    status = sd_edit_finish(&k.edit, status, err);
    if (status == SD_OK)
        leave_container(checkpoint, place);
    return status;
}
