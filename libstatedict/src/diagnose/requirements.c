/* What torch.load asks of a file when it is given nothing but the path. */
#include "diagnose/diagnosis.h"
#include "formats/shared/storage_ids.h"
#include "pickle/stored.h"
#include "torch/calls.h"

typedef struct lister {
    sd_diagnosis *diagnosis;
    sd_map listed;
    bool has_unsafe_spelling; /* some value needs an opcode that weights_only refuses */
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
    sd_requirement added = {kind, name, met,
                            kind == SD_REQUIRES_DEVICE || kind == SD_REQUIRES_CONTAINER};
    l->failed |= !index || (!known && !SD_PUSH(&d->requirements, added));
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
    sd_text module = sd_python3_module(*global->module);
    sd_text name = sd_python3_name(*global->module, *global->name);
    require(l, SD_REQUIRES_GLOBAL,
            sd_salvage_text(&l->diagnosis->salvage, "%.400s.%.400s", module.data, name.data),
            sd_is_safe_global(global));
}

static void check_object(lister *l, const sd_node *node)
{
    sd_call call = sd_call_of(node);
    sd_text device = sd_call_device(call, (char[SD_TAG_SIZE]){0});
    if (device.data)
        require_device(l, device);
    if (node->tensor && node->tensor->fault)
        object_to_pickle(l, "a tensor in it is malformed");
    if (call.kind == SD_CALL_NESTED && l->diagnosis->checkpoint->format == SD_FORMAT_LEGACY)
        object_to_container(l, "it cannot read a nested tensor from the legacy format");
}

static bool needs_unsafe_opcode(const sd_node *node)
{
    if (node->kind == SD_NODE_OBJECT)
        return node->making == SD_BY_INSTANCE || node->object->kwargs || node->object->effects;
    if (node->kind == SD_NODE_BIG_INT || node->kind == SD_NODE_OLD_STRING)
        return node->text.size > UINT8_MAX;
    return node->kind == SD_NODE_BYTEARRAY || node->kind == SD_NODE_FROZENSET ||
           node->kind == SD_NODE_EXTENSION;
}

static void check_node(lister *l, const sd_node *node)
{
    l->has_unsafe_spelling |= needs_unsafe_opcode(node);
    const sd_storage_use *use = node->kind == SD_NODE_PERSISTENT ? node->storage_use : NULL;
    if (use)
        require_device(l, use->storage->device);
    if (use && !use->class_dtype && l->diagnosis->checkpoint->format == SD_FORMAT_LEGACY)
        object_to_container(
            l, "it cannot read dtypes such as uint16 or float8 from the legacy format");
    if (node->kind == SD_NODE_GLOBAL)
        require_global(l, node);
    else if (node->kind == SD_NODE_STORED && node->stored->place.spelled)
        require(l, SD_REQUIRES_GLOBAL, "_codecs.encode", true);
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
    const sd_checkpoint *checkpoint = l->diagnosis->checkpoint;
    for (size_t opcode = 0; opcode < SD_COUNT_OF(checkpoint->graph.opcodes); opcode++) {
        if (!checkpoint->graph.opcodes[opcode] || sd_is_safe_opcode((uint8_t)opcode))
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
    if (sd_os_stat(checkpoint->name).kind == SD_FILE_FOLDER)
        object_to_container(l, "it does not open folders");
    else if (checkpoint->archive && (strcmp(checkpoint->archive, "pickle") == 0 ||
                                     strcmp(checkpoint->archive, "multi-save") == 0))
        object_to_container(l, "it does not look for a checkpoint within other data");
    else if (checkpoint->archive)
        object_to_container(l, sd_salvage_text(&l->diagnosis->salvage,
                                               "it does not unpack a %s archive",
                                               checkpoint->archive));
    else if (sd_unsafe_format(checkpoint->format))
        object_to_container(l, sd_unsafe_format(checkpoint->format));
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
        size_t index = diagnosis->requirements.count;
        check_opcodes(&l);
        bool refused = diagnosis->requirements.count > index;
        check_graph(&l);
        if (refused)
            diagnosis->requirements.items[index].rewrite_helps =
                !l.has_unsafe_spelling && sd_protocol_to_write(diagnosis->checkpoint) == 2;
    }
    sd_map_free(&l.listed);
    return !l.failed;
}
