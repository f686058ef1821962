#include "edit/account.h"
#include "edit/data/repack.h"
#include "tensor/lazy/converted.h"
#include "torch/recognize.h"
#include "torch/tensor_calls.h"
#include "view/quantized.h"
#include "view/reach.h"

#include <statedict/convert.h>

enum { DTYPE_LIMIT = 64 };

typedef struct caster {
    sd_edit edit;
    sd_dtype dtype;
    bool everything; /* the selection has no state dict, so all its containers count */
    bool has_narrow_weight;
    bool has_table_of_scales;
    sd_nodes values;  /* to be replaced, each once */
    sd_nodes numbers; /* the strided tensor within each of them */
    sd_node **made;   /* by the id of one of numbers */
    sd_node **cast;   /* by the id of one of values */
    uint64_t counts[DTYPE_LIMIT];
    uint64_t quantized; /* floating-point tensors that are left as they are */
} caster;

/* bfloat16 cannot count past 256, and PyTorch's optimizers exempt this entry too. */
static bool is_step_counter(const caster *c, const sd_node *key, const sd_tensor *tensor)
{
    return key && c->edit.containers.start.parent && sd_is_text(key, "step") && tensor->rank == 0;
}

static bool would_change(const caster *c, sd_dtype dtype)
{
    return sd_dtype_describe(dtype)->family == SD_FAMILY_FLOAT && dtype != c->dtype;
}

static bool choose(caster *c, const sd_quantized_layers *layers, const sd_node *key, sd_node *value)
{
    sd_node *numbers = sd_numbers_of(value);
    const sd_tensor *tensor = sd_node_tensor(numbers);
    if (!tensor || !would_change(c, tensor->dtype) || is_step_counter(c, key, tensor))
        return true;
    if (sd_quantized_part_of(layers, key, value)) {
        c->quantized++;
        return true;
    }
    sd_edit_replaces(&c->edit, value);
    c->counts[tensor->dtype]++;
    if (c->cast[value->id])
        return true;
    c->cast[value->id] = value;
    return SD_PUSH(&c->values, value) && SD_PUSH(&c->numbers, numbers);
}

/* Its own members, and then the buffers that a whole model does not save. */
static size_t count_castable(const sd_node *container)
{
    return sd_value_count(container) + sd_extra_of(container).buffers;
}

static sd_node *castable_at(const sd_node *container, size_t index, const sd_node **key)
{
    if (index >= sd_value_count(container)) {
        index -= sd_value_count(container);
        container = sd_extra_of(container).hidden;
    }
    *key = sd_value_key(container, index);
    return (sd_node *)sd_value_at(container, index);
}

static sd_status refuse_subclass(const caster *c, const sd_container *container, size_t index,
                                 sd_error *err)
{
    sd_path path = {container->path, .length = sd_path_length(container->path) + 1};
    const sd_subclass *stated = sd_value_subclass(castable_at(container->node, index, &path.key));
    sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: %s is a %s, which only its own code can cast",
                  c->edit.checkpoint->name, sd_label(path.key ? &path : container->path).text,
                  stated->class_name);
    sd_advise(err, stated->is_slice ? "Merge the files of all ranks first."
                                    : "Cast the model in PyTorch, before it is quantized.");
    return SD_ERR_UNSUPPORTED;
}

static sd_status choose_members(caster *c, const sd_container *container, sd_error *err)
{
    bool holds_scales = c->has_narrow_weight && sd_is_table_of_scales(sd_path_key(container->path));
    sd_quantized_layers layers = {.has_table_of_scales = c->has_table_of_scales};
    const sd_node *key;
    sd_status status = sd_note_quantized(&layers, container->node) ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < count_castable(container->node) && status == SD_OK; i++) {
        sd_node *value = castable_at(container->node, i, &key);
        const sd_subclass *stated = sd_value_subclass(value);
        if (!c->everything && !sd_is_model_entry(container, key, value))
            continue;
        if (holds_scales)
            c->quantized += sd_node_tensor(value) != NULL;
        else if (stated && would_change(c, stated->dtype))
            status = refuse_subclass(c, container, i, err);
        else if (!choose(c, &layers, key, value))
            status = sd_fail_memory(err);
    }
    sd_map_free(&layers.marks);
    return status;
}

static bool has_optimizer(const sd_containers *containers)
{
    for (size_t i = 0; i < containers->list.count; i++) {
        if (containers->list.items[i].in_optimizer || containers->list.items[i].has_optimizer)
            return true;
    }
    return false;
}

static sd_status choose_all(caster *c, sd_error *err)
{
    sd_containers *containers = &c->edit.containers;
    size_t found = sd_find_state_dicts(containers);
    if (found == SD_ABSENT || !sd_find_narrow_weight(&c->has_narrow_weight, containers))
        return sd_fail_memory(err);
    c->has_table_of_scales = sd_has_table_of_scales(containers);
    c->everything = found == 0;
    if (c->everything && !containers->start.parent && has_optimizer(containers)) {
        sd_fail_no_state_dict(err, containers);
        sd_advise(err, "Optimizer state is cast only if it is selected.");
        return SD_ERR_NOT_FOUND;
    }
    sd_status status = choose(c, &(sd_quantized_layers){0}, NULL, containers->start.node)
                           ? SD_OK
                           : sd_fail_memory(err);
    for (size_t p = 0; p < containers->list.count && status == SD_OK; p++) {
        const sd_container *container = &containers->list.items[p];
        if ((c->everything || container->is_state_dict) && !sd_numbers_of(container->node) &&
            !container->in_subclass)
            status = choose_members(c, container, err);
    }
    return status;
}

static sd_status make_all(caster *c, sd_error *err)
{
    sd_checkpoint *checkpoint = c->edit.checkpoint;
    bool ok = sd_repack(c->made, checkpoint, &c->numbers, c->dtype);
    for (size_t i = 0; i < c->values.count && ok; i++) {
        const sd_node *value = c->values.items[i];
        c->cast[value->id] = sd_rewrap(checkpoint, value, c->made[c->numbers.items[i]->id]);
        ok = c->cast[value->id] != NULL;
    }
    return ok ? sd_recognize(checkpoint, NULL, err) : sd_fail_memory(err);
}

static sd_node *cast_of(const caster *c, const sd_node *node)
{
    return node && node->id < c->edit.node_count ? c->cast[node->id] : NULL;
}

static sd_status replace_in(caster *c, sd_node *node, const sd_path *path, sd_error *err)
{
    sd_uses uses = {.node = node};
    sd_node **use = sd_next_use(&uses);
    while (use && !cast_of(c, *use))
        use = sd_next_use(&uses);
    sd_node *draft = NULL;
    sd_status status = use ? sd_edit_draft(&draft, &c->edit, node, path, err) : SD_OK;
    uses = (sd_uses){.node = draft};
    while (draft && (use = sd_next_use(&uses)))
        *use = cast_of(c, *use) ? cast_of(c, *use) : *use;
    return status;
}

/* An object's members lie within it at some depth. A module may also hold its parameters a second
 * time, as an LSTM does, and those uses must follow. */
static sd_status replace_within(caster *c, const sd_container *container, sd_error *err)
{
    sd_nodes nodes = {0};
    sd_status status =
        sd_reach(&nodes, c->edit.checkpoint, container->node, NULL) ? SD_OK : sd_fail_memory(err);
    bool *part = calloc(c->edit.checkpoint->graph.node_count, sizeof *part);
    if (!part)
        status = sd_fail_memory(err);
    for (size_t i = 0; i < nodes.count && status == SD_OK; i++) {
        sd_node *node = nodes.items[i];
        /* The old tensors' own calls stay as they are, for any use elsewhere. */
        bool old = part[node->id] || (i > 0 && sd_numbers_of(node));
        sd_uses uses = {.node = node};
        for (sd_node **use; old && (use = sd_next_use(&uses));) {
            uint32_t id = (*use)->id;
            part[id] = sd_is_sequence(*use);
        }
        if (!old && node->id < c->edit.node_count)
            status = replace_in(c, node, container->path, err);
    }
    free(part);
    free(nodes.items);
    return status;
}

static bool holds_cast_value(const caster *c, const sd_node *node)
{
    for (size_t i = 0; i < count_castable(node); i++) {
        if (cast_of(c, castable_at(node, i, &(const sd_node *){NULL})))
            return true;
    }
    return false;
}

static sd_status replace_all(caster *c, sd_error *err)
{
    const sd_containers *containers = &c->edit.containers;
    sd_status status = SD_OK;
    c->edit.new_start = cast_of(c, containers->start.node);
    for (size_t p = 0; p < containers->list.count && status == SD_OK; p++) {
        const sd_container *container = &containers->list.items[p];
        const sd_node *node = container->node;
        if (!(c->everything || container->is_state_dict) || cast_of(c, node) ||
            !holds_cast_value(c, node))
            continue;
        const sd_node *members = sd_members(node);
        bool direct =
            members == node || members == node->object->entries || members == node->object->items;
        status = direct ? replace_in(c, container->node, container->path, err)
                        : replace_within(c, container, err);
    }
    return status;
}

static sd_status log_casts(caster *c, sd_error *err)
{
    sd_change kept = {SD_CHANGE_QUANTIZED_KEPT, c->edit.containers.start.path,
                      .count = c->quantized};
    if (kept.count > 0 &&
        !sd_changes_add(c->edit.options.changes, kept, sd_text_of(""), sd_text_of("")))
        return sd_fail_memory(err);
    for (size_t from = 0; from < DTYPE_LIMIT; from++) {
        sd_change change = {SD_CHANGE_CAST, c->edit.containers.start.path,
                            .count = c->counts[from]};
        if (change.count > 0 && !sd_changes_add(c->edit.options.changes, change,
                                                sd_text_of(sd_dtype_name((sd_dtype)from)),
                                                sd_text_of(sd_dtype_name(c->dtype))))
            return sd_fail_memory(err);
    }
    return SD_OK;
}

sd_status sd_checkpoint_cast(sd_checkpoint *checkpoint, sd_dtype dtype,
                             const sd_edit_options *options, sd_error *err)
{
    if (dtype != SD_FLOAT16 && dtype != SD_BFLOAT16 && dtype != SD_FLOAT32)
        return sd_fail(err, SD_ERR_ARGUMENT, "a cast goes to float16, bfloat16 or float32");
    caster c = {.dtype = dtype};
    sd_status status = sd_edit_start(&c.edit, checkpoint, options, err);
    c.made = calloc(c.edit.node_count, sizeof *c.made);
    c.cast = calloc(c.edit.node_count, sizeof *c.cast);
    if (status == SD_OK)
        status = c.made && c.cast ? choose_all(&c, err) : sd_fail_memory(err);
    if (status == SD_OK)
        status = make_all(&c, err);
    if (status == SD_OK)
        status = replace_all(&c, err);
    if (status == SD_OK)
        status = log_casts(&c, err);
    free(c.values.items);
    free(c.numbers.items);
    free(c.made);
    free(c.cast);
    c.edit.converts = true;
    return sd_edit_finish(&c.edit, status, err);
}

sd_status sd_tensor_overflows(const sd_tensor *tensor, uint64_t *count, const sd_work_options *work,
                              sd_error *err)
{
    if (!tensor)
        return sd_fail_no_tensor(err);
    const sd_tensor *numbers = tensor->node ? sd_node_tensor(sd_numbers_of(tensor->node)) : tensor;
    sd_work own = sd_work_start(work);
    *count = 0;
    return numbers ? sd_count_overflows(count, numbers, &own, err) : SD_OK;
}
