/* What torch.load asks of a file when it is given nothing but the path, as of PyTorch 2.16:
 * weights_only=True, which takes only zip files, and a fixed set of opcodes and of globals. */
#include "diagnose/diagnosis.h"
#include "pickle/opcodes.h"
#include "torch/calls.h"
#include "torch/recognize.h"
#include "view/view.h"

typedef struct lister {
    sd_diagnosis *diagnosis;
    sd_map listed;
    bool failed;
} lister;

/* The name must outlive the diagnosis. */
static void require(lister *l, sd_requirement_kind kind, const char *name, bool met)
{
    sd_diagnosis *d = l->diagnosis;
    const size_t *index = sd_map_put(&l->listed, sd_text_of(name), d->requirements.count);
    bool known = index && *index < d->requirements.count &&
                 d->requirements.items[*index].kind == kind &&
                 d->requirements.items[*index].met == met;
    l->failed |=
        !index || (!known && !SD_PUSH(&d->requirements, (sd_requirement){kind, name, met}));
    d->summary.loads &= met;
}

static void object_to_container(lister *l, const char *reason)
{
    require(l, SD_REQUIRES_CONTAINER, reason, false);
}

static void object_to_pickle(lister *l, const char *reason)
{
    require(l, SD_REQUIRES_PICKLE, reason, false);
}

static void require_device(lister *l, sd_text tag)
{
    char name[256];
    sd_text_escape(name, sizeof name, tag.data, tag.size);
    size_t index = sd_map_get(&l->listed, sd_text_of(name));
    const sd_diagnosis *d = l->diagnosis;
    if (index < d->requirements.count && d->requirements.items[index].kind == SD_REQUIRES_DEVICE)
        return;
    const char *kept = sd_arena_text(&l->diagnosis->salvage.arena, sd_text_of(name));
    l->failed |= !kept;
    if (kept)
        require(l, SD_REQUIRES_DEVICE, kept, sd_text_is(tag, "cpu") || sd_text_is(tag, "meta"));
}

static void require_global(lister *l, const sd_node *global)
{
    sd_text module = *global->module;
    sd_text name = *global->name;
    sd_modernize_global(&module, &name);
    require(l, SD_REQUIRES_GLOBAL,
            sd_salvage_text(&l->diagnosis->salvage, "%.400s.%.400s", module.data, name.data),
            sd_is_safe_global(module, name));
}

/* Some rebuilders take a device as an argument, and put their tensor there. */
static void check_device_argument(lister *l, const sd_node *rebuilder, const sd_node *args)
{
    if (!sd_is(rebuilder, SD_NODE_GLOBAL) || !sd_text_is(*rebuilder->module, "torch._utils"))
        return;
    const sd_node *device = NULL;
    if (sd_text_starts(*rebuilder->name, sd_text_of("_rebuild_device_tensor_")) ||
        sd_text_is(*rebuilder->name, "_rebuild_xla_tensor"))
        device = sd_item(args, 2);
    if (sd_is_string(device))
        require_device(l, device->text);
}

static void check_object(lister *l, const sd_node *node)
{
    const sd_object *object = node->object;
    if (sd_is_subclass_call(node))
        check_device_argument(l, sd_argument(node, 0), sd_argument(node, 2));
    else
        check_device_argument(l, object->callee, object->args);
    if (object->tensor && object->tensor->fault)
        object_to_pickle(l, "a tensor in it is malformed");
    if (sd_is_object_of(node, "torch._utils", "_rebuild_nested_tensor") &&
        l->diagnosis->checkpoint->format == SD_FORMAT_LEGACY)
        object_to_container(l, "it cannot read a nested tensor from the legacy format");
}

static void check_node(lister *l, const sd_node *node)
{
    const sd_storage_use *use = node->kind == SD_NODE_PERSISTENT ? node->storage_use : NULL;
    if (use)
        require_device(l, use->storage->device);
    if (use && !use->class_dtype && l->diagnosis->checkpoint->format == SD_FORMAT_LEGACY)
        object_to_container(
            l, "it cannot read dtypes such as uint16 or float8 from the legacy format");
    if (node->kind == SD_NODE_GLOBAL)
        require_global(l, node);
    else if (node->kind == SD_NODE_OBJECT)
        check_object(l, node);
    else if (node->kind == SD_NODE_OLD_STRING && !sd_utf8_valid(node->text))
        object_to_pickle(l, "it holds text from Python 2 that is not UTF-8");
}

/* Every node in the pickle, unlike sd_reach(), in the pickle's order. */
static void check_graph(lister *l)
{
    const sd_checkpoint *checkpoint = l->diagnosis->checkpoint;
    sd_nodes stack = {0};
    bool *seen = calloc(checkpoint->graph.node_count, sizeof *seen);
    l->failed |= !seen || !SD_PUSH(&stack, checkpoint->root);
    while (seen && !l->failed && stack.count > 0) {
        const sd_node *node = stack.items[--stack.count];
        if (seen[node->id])
            continue;
        seen[node->id] = true;
        check_node(l, node);
        size_t count;
        sd_node **slots = sd_node_slots(node, &count);
        while (count-- > 0)
            l->failed |= slots[count] && !SD_PUSH(&stack, slots[count]);
    }
    free(seen);
    free(stack.items);
}

static void check_opcodes(lister *l)
{
    static const uint8_t safe[] = {
        OP_PROTO,           OP_STOP,        OP_MARK,        OP_NONE,
        OP_NEWTRUE,         OP_NEWFALSE,    OP_BININT1,     OP_BININT2,
        OP_BININT,          OP_LONG1,       OP_BINFLOAT,    OP_BINUNICODE,
        OP_SHORT_BINSTRING, OP_EMPTY_TUPLE, OP_TUPLE,       OP_TUPLE1,
        OP_TUPLE2,          OP_TUPLE3,      OP_EMPTY_LIST,  OP_APPEND,
        OP_APPENDS,         OP_EMPTY_DICT,  OP_SETITEM,     OP_SETITEMS,
        OP_EMPTY_SET,       OP_BINPUT,      OP_LONG_BINPUT, OP_BINGET,
        OP_LONG_BINGET,     OP_GLOBAL,      OP_REDUCE,      OP_NEWOBJ,
        OP_BUILD,           OP_BINPERSID};
    const sd_checkpoint *checkpoint = l->diagnosis->checkpoint;
    for (size_t opcode = 0; opcode < SD_COUNT_OF(checkpoint->graph.opcodes); opcode++) {
        if (!checkpoint->graph.opcodes[opcode] || memchr(safe, (int)opcode, sizeof safe))
            continue;
        sd_salvage *salvage = &l->diagnosis->salvage;
        if (checkpoint->protocol > 2)
            object_to_pickle(
                l,
                sd_salvage_text(salvage, "weights_only refuses opcodes of its pickle protocol, %d",
                                checkpoint->protocol));
        else
            object_to_pickle(
                l, sd_salvage_text(salvage, "weights_only refuses the opcode 0x%02zx in its pickle",
                                   opcode));
        return;
    }
}

static void check_container(lister *l)
{
    const sd_checkpoint *checkpoint = l->diagnosis->checkpoint;
    bool safetensors = checkpoint->format == SD_FORMAT_SAFETENSORS;
    struct stat info;
    if (stat(checkpoint->name, &info) == 0 && S_ISDIR(info.st_mode))
        object_to_container(l, "it does not open folders");
    else if (checkpoint->archive)
        object_to_container(l, sd_salvage_text(&l->diagnosis->salvage,
                                               "it does not unpack a %s archive",
                                               checkpoint->archive));
    else if (checkpoint->format == SD_FORMAT_LEGACY)
        object_to_container(l, "since PyTorch 2.16, weights_only refuses the legacy format");
    else if (!safetensors && checkpoint->format != SD_FORMAT_ZIP)
        object_to_container(l, sd_salvage_text(&l->diagnosis->salvage,
                                               "it does not read the format %s by default",
                                               sd_format_name(checkpoint->format)));
    else if (safetensors != sd_text_ends(sd_text_of(checkpoint->name), ".safetensors"))
        object_to_container(l, safetensors
                                   ? "it knows safetensors only by a name that ends in .safetensors"
                                   : "it takes a file of this name for safetensors");
    else if (l->diagnosis->salvage.objection)
        object_to_container(l, l->diagnosis->salvage.objection);
}

bool sd_list_requirements(sd_diagnosis *diagnosis)
{
    lister l = {.diagnosis = diagnosis};
    sd_format format = diagnosis->checkpoint->format;
    diagnosis->summary.loads = true;
    check_container(&l);
    /* In these formats the graph is of our own making. */
    if (format != SD_FORMAT_SAFETENSORS && format != SD_FORMAT_SHARDED_SAFETENSORS &&
        format != SD_FORMAT_TORCHSCRIPT) {
        check_opcodes(&l);
        check_graph(&l);
    }
    sd_map_free(&l.listed);
    return !l.failed;
}
