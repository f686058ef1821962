#include "formats/torchscript/classes.h"
#include "formats/torchscript/torchscript.h"
#include "torch/module.h"
#include "torch/recognize.h"
#include "torch/synthesize.h"
#include "view/reach.h"

#include <stdio.h>

enum { PARAMETERS, BUFFERS, CHILDREN, GROUP_COUNT };

static sd_status choose_group(int *group, sd_script_classes *classes, const sd_node *module,
                              bool lists_buffers, sd_node *const entry[2], sd_error *err)
{
    sd_declared what = SD_UNDECLARED;
    sd_status status = SD_OK;
    if (sd_is_string(entry[0]) && entry[0]->text.size > 0)
        status = sd_script_look_up(&what, classes, module->object->callee, entry[0]->text, err);
    if (what == SD_DECLARED_PARAMETER)
        *group = PARAMETERS;
    else if (what == SD_DECLARED_BUFFER || (!lists_buffers && sd_node_tensor(entry[1])))
        *group = BUFFERS;
    else
        *group = CHILDREN; /* among which all that is no module is passed over */
    return status;
}

/* Gives a script module the state of an ordinary one, so that one walk finds the keys of both. */
static sd_status regroup(sd_graph *graph, sd_script_classes *classes, sd_node *node, sd_error *err)
{
    static const char *const names[GROUP_COUNT] = {"_parameters", "_buffers", "_modules"};
    if (node->kind != SD_NODE_OBJECT || sd_node_tensor(node))
        return SD_OK;
    sd_declared kind;
    sd_status status = sd_script_look_up(&kind, classes, node->object->callee, sd_text_of(""), err);
    if (status != SD_OK || kind == SD_UNDECLARED)
        return status;
    const sd_node *attributes = sd_entries(node->object->state);
    sd_node *state = sd_make(graph, SD_NODE_DICT);
    sd_node *groups[GROUP_COUNT];
    for (size_t i = 0; i < GROUP_COUNT; i++) {
        groups[i] = sd_make(graph, SD_NODE_DICT);
        if (!sd_append_entry(graph, state, sd_make_string(graph, names[i]), groups[i]))
            return sd_fail_memory(err);
    }
    for (size_t i = 0; attributes && i < attributes->count && status == SD_OK; i += 2) {
        sd_node *const *entry = attributes->items + i;
        int group;
        status = choose_group(&group, classes, node, kind == SD_DECLARED_MODULE, entry, err);
        if (status == SD_OK && !sd_append(graph, groups[group], entry, 2))
            status = sd_fail_memory(err);
    }
    node->object->state = state;
    return status;
}

static sd_status regroup_all(sd_checkpoint *checkpoint, sd_records *records, sd_node *module,
                             sd_error *err)
{
    sd_script_classes classes = {.records = records,
                                 .max_size = checkpoint->options.max_pickle_size};
    sd_nodes nodes = {0};
    sd_status status = sd_reach(&nodes, checkpoint, module, NULL) ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < nodes.count && status == SD_OK; i++)
        status = regroup(&checkpoint->graph, &classes, nodes.items[i], err);
    free(nodes.items);
    sd_script_classes_free(&classes);
    if (status == SD_OK && !sd_is_module(module))
        return sd_fail_damaged(err, records->zip.source->name,
                               "damaged: its code does not declare the module that it holds");
    return status;
}

/* As state_dict() does, leaves requires_grad behind. */
static bool detach_values(sd_checkpoint *checkpoint, sd_node *dict)
{
    for (size_t i = 1; i < dict->count; i += 2) {
        const sd_tensor *tensor = sd_node_tensor(dict->items[i]);
        if (!tensor || !tensor->plain || !tensor->requires_grad)
            continue;
        sd_tensor detached = *tensor;
        detached.requires_grad = false;
        dict->items[i] = sd_make_tensor(checkpoint, &detached);
        if (!dict->items[i])
            return false;
    }
    return true;
}

static size_t count_constants(const sd_records *records)
{
    size_t count = 0;
    for (size_t i = 0; i < records->zip.count; i++) {
        const sd_zip_record *record = &records->zip.records[i];
        count += sd_record_has_content(record) && sd_text_starts(record->name, records->folder) &&
                 sd_text_starts(sd_text_from(record->name, records->folder.size),
                                sd_text_of("constants/"));
    }
    return count;
}

/* Freezing and quantizing both move weights out of the state dict, and nobody should miss that. */
static bool tell_of_other_tensors(sd_checkpoint *checkpoint, const sd_records *records,
                                  sd_node *state_dict)
{
    sd_nodes nodes = {0};
    sd_storages kept = {0};
    bool ok =
        sd_reach(&nodes, checkpoint, state_dict, NULL) && sd_storages_of(&kept, checkpoint, &nodes);
    size_t others = count_constants(records);
    for (size_t i = 0; i < checkpoint->storages.count; i++)
        others += checkpoint->storages.items[i]->key.data != NULL;
    others -= kept.count;
    free(nodes.items);
    free(kept.items);
    if (!ok || others == 0)
        return ok;
    char text[200];
    snprintf(text, sizeof text,
             "only its state_dict() is read, which lacks %zu of its tensors (constants, plain "
             "attributes, or frozen or packed weights)",
             others);
    checkpoint->caveat = sd_arena_text(&checkpoint->graph.arena, sd_text_of(text));
    return checkpoint->caveat != NULL;
}

sd_status sd_torchscript_weights(sd_node **root, sd_checkpoint *checkpoint, sd_records *records,
                                 sd_error *err)
{
    const sd_tensor *faulty;
    sd_status status = sd_recognize(checkpoint, &faulty, err);
    if (status == SD_OK && faulty)
        return sd_fail_damaged(err, records->zip.source->name, "a tensor cannot be read: %s",
                               faulty->fault);
    if (status == SD_OK)
        status = regroup_all(checkpoint, records, *root, err);
    uint64_t paths_left = checkpoint->options.max_paths;
    sd_node *entries = NULL;
    if (status == SD_OK)
        status = sd_module_state_dict(&entries, checkpoint, *root, &paths_left, err);
    if (status != SD_OK)
        return status;
    *root = sd_make_ordered_dict(checkpoint);
    bool ok = *root && detach_values(checkpoint, entries) &&
              sd_append(&checkpoint->graph, sd_entries(*root), entries->items, entries->count) &&
              tell_of_other_tensors(checkpoint, records, *root);
    return ok ? SD_OK : sd_fail_memory(err);
}

/* Only the names in its directory tell it from a checkpoint, so the zip format opens it. */
const sd_format_ops sd_torchscript_format = {.format = SD_FORMAT_TORCHSCRIPT,
                                             .name = "torchscript"};
