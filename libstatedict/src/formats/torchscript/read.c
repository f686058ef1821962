#include "formats/torchscript/classes.h"
#include "formats/torchscript/constants.h"
#include "formats/torchscript/torchscript.h"
#include "torch/module.h"
#include "torch/module_contents.h"
#include "torch/recognize.h"
#include "torch/synthesize.h"
#include "view/containers.h"
#include "view/quantized.h"
#include "view/reach.h"
#include "view/view.h"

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
        *group = CHILDREN; /* among which all that is no module counts as a plain attribute */
    return status;
}

/* Gives a script module the state of an ordinary one, so that one walk finds the keys of both. */
static sd_status regroup(sd_graph *graph, sd_script_classes *classes, sd_node *node, bool is_root,
                         sd_error *err)
{
    static const char *const names[GROUP_COUNT] = {"_parameters", "_buffers", "_modules"};
    if (node->kind != SD_NODE_OBJECT || sd_node_tensor(node))
        return SD_OK;
    sd_declared kind;
    sd_status status = sd_script_look_up(&kind, classes, node->object->callee, sd_text_of(""), err);
    const sd_node *attributes = sd_entries(node->object->state);
    /* A state of the class's own making, as a quantized layer has, stays as it is. */
    if (status != SD_OK || kind == SD_UNDECLARED ||
        (node->object->state && !attributes && !is_root))
        return status;
    sd_node *own_state = attributes ? NULL : node->object->state;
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
    if (own_state && !sd_append_entry(graph, state, sd_make_string(graph, "__state__"), own_state))
        return sd_fail_memory(err);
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
        status = regroup(&checkpoint->graph, &classes, nodes.items[i], i == 0, err);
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

/* TorchScript numbers its classes by the process, so they are no setting to compare. */
static sd_node *without_classes(sd_graph *graph, const sd_node *hidden)
{
    sd_node *kept = sd_make(graph, SD_NODE_DICT);
    for (size_t i = 0; kept && i < hidden->count; i += 2) {
        if (!sd_ends_in_component(hidden->items[i]->text, "__class__") &&
            !sd_append(graph, kept, hidden->items + i, 2))
            return NULL;
    }
    return kept;
}

/* A save writes the state dict alone, so the other tensors are dropped from the start. */
static sd_status drop_hidden(sd_checkpoint *checkpoint, const sd_node *hidden, bool frozen,
                             sd_error *err)
{
    sd_containers containers;
    size_t count = 0;
    sd_status status = sd_make_views(checkpoint, checkpoint->root, 0, err);
    if (status != SD_OK)
        return status;
    status = sd_containers_find_all(&containers, checkpoint, NULL, err);
    for (size_t i = 0; i < sd_value_count(hidden) && status == SD_OK; i++) {
        const sd_node *value = sd_value_at(hidden, i);
        if (!sd_holds_tensors(&containers, value))
            continue;
        bool constant = sd_is_script_constant(sd_value_key(hidden, i));
        bool packed = !sd_node_tensor(value) ? sd_holds_packed_weights(value) ||
                                                   sd_is_text(sd_value_key(hidden, i), "__state__")
                                             : sd_node_tensor(value)->quantizer != NULL;
        sd_dropped dropped = {.omission = {&(sd_path){.key = sd_value_key(hidden, i), .length = 1},
                                           .reason = packed     ? "packed weights"
                                                     : frozen   ? "a frozen weight"
                                                     : constant ? "a constant of the code"
                                                                : "outside the model's state dict",
                                           .has_weights = packed || frozen},
                              "Keep the archive as it is, or save the state dict of the model that "
                              "it was made from."};
        count++;
        if (!sd_add_dropped(checkpoint, dropped))
            status = sd_fail_memory(err);
    }
    sd_containers_free(&containers);
    if (count > 0)
        checkpoint->caveat = "its state_dict() lacks some of its tensors (constants, plain "
                             "attributes, or frozen or packed weights)";
    return status;
}

static sd_status take_contents(sd_node **root, sd_checkpoint *checkpoint, sd_node *constants,
                               sd_error *err)
{
    sd_graph *graph = &checkpoint->graph;
    uint64_t paths_left = checkpoint->options.max_paths;
    sd_module_contents contents;
    sd_status status = sd_read_module(&contents, checkpoint, *root, &paths_left, err);
    if (status != SD_OK)
        return status;
    const sd_node *entries = contents.state_dict;
    /* Freezing removes this attribute, and makes constants of the weights. */
    bool frozen = entries->count == 0 || !(sd_entry_value(contents.hidden, "training") ||
                                           sd_entry_value(entries, "training"));
    sd_extra extra = {.hidden = without_classes(graph, contents.hidden),
                      .hidden_kind = SD_HIDDEN_IN_SCRIPT};
    *root = sd_make_ordered_dict(checkpoint);
    if (!*root || !extra.hidden || !detach_values(checkpoint, contents.state_dict) ||
        !sd_append(graph, sd_entries(*root), entries->items, entries->count) ||
        !sd_append(graph, extra.hidden, constants->items, constants->count) ||
        !sd_set_extra(graph, *root, extra))
        return sd_fail_memory(err);
    /* A script within a distributed checkpoint or a set of shards is no root. */
    return root == &checkpoint->root ? drop_hidden(checkpoint, extra.hidden, frozen, err) : SD_OK;
}

sd_status sd_torchscript_weights(sd_node **root, sd_checkpoint *checkpoint, sd_records *records,
                                 sd_error *err)
{
    const sd_tensor *faulty = NULL;
    sd_node *constants;
    sd_status status = sd_read_script_constants(&constants, checkpoint, records, err);
    if (status == SD_OK)
        status = sd_recognize(checkpoint, &faulty, err);
    if (status == SD_OK && faulty)
        return sd_fail_damaged(err, records->zip.source->name, "a tensor cannot be read: %s",
                               faulty->fault);
    if (status == SD_OK)
        status = regroup_all(checkpoint, records, *root, err);
    if (status == SD_OK)
        status = take_contents(root, checkpoint, constants, err);
    return status == SD_OK ? sd_note_script_records(checkpoint, records, err) : status;
}

/* Only the names in its directory tell it from a checkpoint, so the zip format opens it. */
const sd_format_ops sd_torchscript_format = {.format = SD_FORMAT_TORCHSCRIPT,
                                             .name = "torchscript"};
