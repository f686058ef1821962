#include "torch/recognize.h"

#include "checkpoint/budget.h"
#include "torch/composite.h"

static const char MALFORMED[] = "its description is malformed";
static const char UNKNOWN_DTYPE[] = "its dtype is unknown to this version";
static const char TOO_MANY_DIMENSIONS[] = "it has more than 64 dimensions";

bool sd_fault_is_limit(const char *fault)
{
    return fault == UNKNOWN_DTYPE || fault == TOO_MANY_DIMENSIONS;
}

/* The call being read. A NULL fault means that the tensor is sound so far. */
typedef struct reading {
    sd_checkpoint *checkpoint;
    sd_node *args;
    sd_tensor tensor;
    bool out_of_memory;
} reading;

static void *allocate(reading *r, size_t size)
{
    void *memory = sd_arena_alloc(&r->checkpoint->graph.arena, size);
    r->out_of_memory |= !memory;
    return memory;
}

static const sd_node *without_size_class(const sd_node *node)
{
    return sd_is_object_of(node, "torch", "Size") ? sd_argument(node, 0) : node;
}

static const char *read_geometry(reading *r, const sd_node *shape, const sd_node *strides)
{
    sd_tensor *tensor = &r->tensor;
    shape = without_size_class(shape);
    if (!sd_is_sequence(shape) || !sd_is_sequence(strides) || shape->count != strides->count)
        return MALFORMED;
    if (shape->count > SD_MAX_RANK)
        return TOO_MANY_DIMENSIONS;
    /* One spare place each, for the old way of writing an empty tensor. */
    size_t room = sd_max(shape->count, 1);
    int64_t *numbers = allocate(r, 2 * room * sizeof *numbers);
    if (!numbers)
        return MALFORMED;
    for (size_t d = 0; d < shape->count; d++) {
        if (!sd_is(shape->items[d], SD_NODE_INT) || !sd_is(strides->items[d], SD_NODE_INT))
            return "a size or stride is not a 64-bit integer";
        numbers[d] = shape->items[d]->integer;
        numbers[room + d] = strides->items[d]->integer;
    }
    tensor->rank = (uint8_t)shape->count;
    tensor->shape = numbers;
    tensor->strides = numbers + room;
    return NULL;
}

/* The four arguments that most rebuilders start with: storage, offset, shape, strides. Before
 * PyTorch 0.4 there were no scalars, and an empty shape meant an empty tensor. */
static const char *read_view(reading *r, sd_dtype dtype, bool before_scalars)
{
    sd_tensor *tensor = &r->tensor;
    const sd_node *storage = sd_item(r->args, 0);
    const sd_node *offset = sd_item(r->args, 1);
    const sd_storage_use *use = sd_is(storage, SD_NODE_PERSISTENT) ? storage->storage_use : NULL;
    if (!use || !sd_is(offset, SD_NODE_INT))
        return MALFORMED;
    tensor->dtype = dtype ? dtype : use->class_dtype ? use->class_dtype : SD_UINT8;
    tensor->storage = use->storage;
    tensor->offset = offset->integer;
    tensor->plain = true;
    if (!use->storage->class_dtype)
        use->storage->swap_width =
            (uint8_t)sd_max(use->storage->swap_width, sd_dtype_swap_width(tensor->dtype));
    const char *fault = read_geometry(r, sd_item(r->args, 2), sd_item(r->args, 3));
    if (fault)
        return fault;
    if (before_scalars && tensor->rank == 0 && use->size == 0)
        tensor->rank = 1;
    fault = sd_tensor_check(tensor, use->size);
    if (fault || use->offset == 0)
        return fault;
    r->args->role = SD_ROLE_VIEW_ARGUMENTS;
    size_t width = sd_dtype_size(tensor->dtype);
    bool fits = use->offset % width == 0 && tensor->dtype == use->class_dtype &&
                !__builtin_add_overflow(tensor->offset, use->offset / width, &tensor->offset);
    return fits ? NULL : MALFORMED;
}

static void read_flags(reading *r, size_t index)
{
    r->tensor.requires_grad = sd_is_true(sd_item(r->args, 4));
    r->tensor.conj = sd_is_true(sd_entry_value(sd_item(r->args, index), "conj"));
    r->tensor.neg = sd_is_true(sd_entry_value(sd_item(r->args, index), "neg"));
}

static const char *read_v1(reading *r)
{
    return read_view(r, SD_DTYPE_NONE, true);
}

static const char *read_v2(reading *r)
{
    read_flags(r, 6);
    return read_view(r, SD_DTYPE_NONE, false);
}

static const char *read_v3(reading *r)
{
    sd_dtype dtype = sd_dtype_of_node(sd_item(r->args, 6));
    read_flags(r, 7);
    return dtype ? read_view(r, dtype, false) : UNKNOWN_DTYPE;
}

static bool is_number(const sd_node *node)
{
    return sd_is(node, SD_NODE_FLOAT) || sd_is(node, SD_NODE_INT);
}

static bool has_one_per_channel(const sd_node *node, size_t channels)
{
    const sd_tensor *tensor = sd_node_tensor(node);
    if (tensor)
        return !tensor->fault && tensor->count == channels && tensor->storage &&
               channels <= tensor->storage->size && !tensor->quantizer;
    if (!node || !sd_is_sequence(node) || node->count != channels)
        return false;
    for (size_t i = 0; i < channels; i++) {
        if (!is_number(node->items[i]))
            return false;
    }
    return true;
}

static const char *read_quantized(reading *r)
{
    sd_tensor *tensor = &r->tensor;
    const char *fault = read_view(r, SD_DTYPE_NONE, false);
    const sd_node *parameters = sd_item(r->args, 4);
    const sd_node *scheme = sd_item(parameters, 0);
    const sd_node *axis = sd_item(parameters, 3);
    sd_quantizer *quantizer = allocate(r, sizeof *quantizer);
    if (fault || !quantizer || !sd_is(scheme, SD_NODE_GLOBAL))
        return fault ? fault : MALFORMED;
    *quantizer =
        (sd_quantizer){.summary = {.scheme = scheme->name->data, .axis = -1, .channels = 1},
                       .scales = sd_item(parameters, 1),
                       .zero_points = sd_item(parameters, 2)};
    tensor->quantizer = quantizer;
    tensor->plain = false;
    if (!axis)
        return is_number(quantizer->scales) && is_number(quantizer->zero_points) ? NULL : MALFORMED;
    if (axis->kind != SD_NODE_INT || axis->integer < 0 || axis->integer >= tensor->rank)
        return "its quantization axis does not exist";
    quantizer->summary.axis = (int)axis->integer;
    size_t channels = quantizer->summary.channels = (size_t)tensor->shape[axis->integer];
    return has_one_per_channel(quantizer->scales, channels) &&
                   has_one_per_channel(quantizer->zero_points, channels)
               ? NULL
               : "its scales do not match its channels";
}

static const char *read_meta(reading *r)
{
    r->tensor.dtype = sd_dtype_of_node(sd_item(r->args, 0));
    r->tensor.requires_grad = sd_is_true(sd_item(r->args, 3));
    r->tensor.plain = true;
    if (!r->tensor.dtype)
        return UNKNOWN_DTYPE;
    const char *fault = read_geometry(r, sd_item(r->args, 1), sd_item(r->args, 2));
    return fault ? fault : sd_tensor_check(&r->tensor, 0);
}

/* Each function below is false if the object is not of its kind. */

static bool read_rebuilt(reading *r, sd_call call)
{
    static const char *(*const readers[])(reading * r) = {[SD_CALL_TENSOR_V1] = read_v1,
                                                          [SD_CALL_TENSOR_V2] = read_v2,
                                                          [SD_CALL_TENSOR_V3] = read_v3,
                                                          [SD_CALL_QUANTIZED] = read_quantized,
                                                          [SD_CALL_META] = read_meta};
    if (call.kind >= SD_COUNT_OF(readers) || !readers[call.kind])
        return false;
    r->args = call.args;
    r->tensor.fault = readers[call.kind](r);
    r->tensor.plain &= !call.in_subclass;
    return true;
}

/* The oldest files make an empty torch.FloatTensor and give it its view through BUILD. */
static bool read_built(reading *r, const sd_node *node)
{
    const sd_node *class = node->object->callee;
    sd_node *state = node->object->state;
    if (!sd_is(state, SD_NODE_TUPLE) || state->count != 4 ||
        !(sd_dtype_of_class_node(class, "Tensor") || sd_is_global(class, "torch", "Tensor")))
        return false;
    r->args = state;
    r->tensor.fault = read_v1(r);
    return true;
}

static bool read_parameter(reading *r, const sd_node *node, sd_call call)
{
    if (!sd_is_parameter_call(call))
        return false;
    const sd_node *state = node->object->state;
    const sd_node *data = sd_argument(node, 0);
    const sd_node *requires_grad = sd_argument(node, 1);
    if (call.kind == SD_CALL_PARAMETER_CLASS) {
        /* Their state is (data, grad, hooks, requires_grad, volatile), or starts at the flag. */
        if (sd_item(state, 4))
            data = sd_item(state, 0);
        if (state)
            requires_grad = sd_item(state, sd_item(state, 4) ? 3 : 0);
    }
    if (!sd_node_tensor(data))
        return false;
    r->tensor = *sd_node_tensor(data);
    r->tensor.requires_grad = !requires_grad || sd_is_true(requires_grad);
    r->tensor.plain = false;
    return true;
}

/* Python 2 passes an OrderedDict its items as an argument. They become ordinary entries. */
static bool lift_old_items(sd_graph *graph, sd_node *node)
{
    const sd_node *pairs = sd_argument(node, 0);
    if (!sd_is_sequence(pairs) || !sd_is_object_of(node, "collections", "OrderedDict") ||
        node->object->entries)
        return true;
    for (size_t i = 0; i < pairs->count; i++) {
        if (!sd_item(pairs->items[i], 1) || sd_item(pairs->items[i], 2))
            return true;
    }
    sd_node *entries = sd_make(graph, SD_NODE_DICT);
    sd_node *no_args = sd_make_items(graph, SD_NODE_TUPLE, NULL, 0);
    for (size_t i = 0; i < pairs->count; i++) {
        if (!sd_append(graph, entries, pairs->items[i]->items, 2))
            return false;
    }
    node->object->entries = entries;
    node->object->args = no_args ? no_args : node->object->args;
    return entries && no_args;
}

static bool read_composite(reading *r, const sd_node *node, sd_call call)
{
    r->out_of_memory = !sd_read_composite(&r->tensor, r->checkpoint, node, call);
    return r->tensor.composite != NULL;
}

/* What is made of other tensors comes in a second pass, since old parameters get their tensor only
 * after they are made. */
static bool recognize_node(sd_checkpoint *checkpoint, sd_node *node, sd_call call, bool second_pass)
{
    reading r = {.checkpoint = checkpoint};
    bool found = second_pass ? read_parameter(&r, node, call) || read_composite(&r, node, call)
                             : read_rebuilt(&r, call) || read_built(&r, node);
    if (!found)
        return second_pass ? !r.out_of_memory : lift_old_items(&checkpoint->graph, node);
    bool quantized = sd_dtype_describe(r.tensor.dtype)->family == SD_FAMILY_QUANTIZED;
    if (!r.tensor.fault && r.tensor.storage && quantized != (r.tensor.quantizer != NULL))
        r.tensor.fault = "its dtype and its quantization disagree";
    r.tensor.node = node;
    if (!second_pass || sd_is_sparse(&r.tensor))
        sd_count_expansion(checkpoint, &r.tensor);
    node->tensor = sd_arena_copy(&checkpoint->graph.arena, &r.tensor, sizeof r.tensor);
    return node->tensor && !r.out_of_memory;
}

bool sd_recognize_early(sd_checkpoint *checkpoint, sd_node *node)
{
    bool ok = recognize_node(checkpoint, node, sd_call_of(node), false);
    if (!ok || (node->tensor && node->tensor->fault))
        node->tensor = NULL;
    return ok;
}

/* The lists that recognising a node goes through. Many nodes may share them. */
static uint64_t weight_of_lists(const sd_node *node, sd_call call)
{
    if (sd_is_object_of(node, "collections", "OrderedDict"))
        return sd_weight(sd_argument(node, 0));
    return call.kind == SD_CALL_QUANTIZED ? sd_weight(sd_item(sd_item(call.args, 4), 1)) : 0;
}

/* A tensor that was saved as a numpy array gets a copy of its data. */
static uint64_t weight_of_copy(const sd_tensor *tensor)
{
    return tensor && tensor->composite && tensor->composite->part_count == 0
               ? sd_tensor_size(tensor)
               : 0;
}

sd_status sd_recognize(sd_checkpoint *checkpoint, const sd_tensor **faulty, sd_error *err)
{
    sd_nodes *pending = &checkpoint->graph.pending;
    const sd_tensor *first_faulty = NULL;
    sd_budget budget = sd_budget_start(checkpoint);
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < pending->count; i++) {
            sd_node *node = pending->items[i];
            if (node->kind != SD_NODE_OBJECT || node->tensor)
                continue;
            sd_call call = sd_call_of(node);
            if (pass == 0 && sd_spend(&budget, weight_of_lists(node, call), err) != SD_OK)
                return SD_ERR_LIMIT;
            if (!recognize_node(checkpoint, node, call, pass == 1))
                return sd_fail_memory(err);
            if (sd_spend(&budget, weight_of_copy(node->tensor), err) != SD_OK)
                return SD_ERR_LIMIT;
            if (!first_faulty && node->tensor && node->tensor->fault)
                first_faulty = node->tensor;
        }
    }
    pending->count = 0;
    if (faulty)
        *faulty = first_faulty;
    return SD_OK;
}
