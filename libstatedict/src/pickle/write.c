/* Writes a graph in the order that Python's pickler would, so that each object is as complete when
 * it is used as it was in the original. A first pass finds the nodes that are used twice; only
 * those go in the memo. Both passes keep their own stack, so depth is no concern. */
#include "pickle/emit.h"
#include "pickle/opcodes.h"
#include "pickle/pickle.h"

enum { BATCH_SIZE = 1000 };

/* Packed, since every node has them. */
typedef struct __attribute__((packed)) node_notes {
    uint32_t number;  /* 1 + its slot in the memo or its index in substitutes; or 0 */
    uint8_t uses : 2; /* 0, 1, or 2 for more */
    bool is_substituted : 1;
} node_notes;

typedef enum action {
    WRITE,      /* the node */
    WRITE_RUN,  /* its items from index to end */
    WRITE_EACH, /* its items from index on, each followed by opcode */
    ADD_BATCH,  /* its items from index on, in batches that end with opcode */
    EMIT,       /* the opcode */
    FINISH,     /* the opcode that makes the node from what is now on the stack */
} action;

typedef struct step {
    const sd_node *node;
    uint32_t index;
    uint32_t end;
    action action;
    int opcode;
} step;

typedef struct sd_pickle_writer {
    const sd_pickle_target *target;
    sd_buffer *out;
    sd_graph scratch;
    SD_VECTOR(node_notes) notes;
    SD_VECTOR(const sd_node *) substitutes;
    SD_VECTOR(step) steps;
    uint32_t memo_count;
    uint64_t use_count;
    uint64_t steps_taken;
    sd_status status; /* of reading stored bytes */
    sd_error *err;
} writer;

/* Field by field: copying a struct that was only just assembled stalls the CPU. */
static inline void plan(writer *w, step next)
{
    if (!next.node)
        return;
    if (!SD_RESERVE(&w->steps, w->steps.count + 1)) {
        w->out->failed = true;
        return;
    }
    step *planned = &w->steps.items[w->steps.count++];
    planned->node = next.node;
    planned->index = next.index;
    planned->end = next.end;
    planned->action = next.action;
    planned->opcode = next.opcode;
}

static bool cover_all_nodes(writer *w)
{
    size_t count = w->scratch.node_count;
    if (count == 0 || !SD_RESERVE(&w->notes, count))
        return false;
    memset(w->notes.items + w->notes.count, 0, (count - w->notes.count) * sizeof(node_notes));
    w->notes.count = count;
    return true;
}

static sd_status ask_for_substitute(writer *w, const sd_node *node, sd_error *err)
{
    if (!w->target->substitute ||
        (node->kind != SD_NODE_PERSISTENT && !node->role && !sd_is_compact(node)))
        return SD_OK;
    const sd_node *other = node;
    sd_status status = w->target->substitute(w->target->context, &w->scratch, &other, err);
    if (status != SD_OK || other == node)
        return status;
    if (!other || !SD_PUSH(&w->substitutes, other) || !cover_all_nodes(w))
        return sd_fail_memory(err);
    w->notes.items[node->id] = (node_notes){(uint32_t)w->substitutes.count, .is_substituted = true};
    return SD_OK;
}

static const sd_node *resolve(const writer *w, const sd_node *node)
{
    node_notes notes = w->notes.items[node->id];
    return notes.is_substituted ? w->substitutes.items[notes.number - 1] : node;
}

/* The opcodes for sets came with protocol 4, and torch.load refuses them by default. */
static bool is_set_by_call(const writer *w, const sd_node *node)
{
    return w->target->protocol < 4 &&
           (node->kind == SD_NODE_SET || node->kind == SD_NODE_FROZENSET);
}

static bool exists_before_its_parts(const writer *w, const sd_node *node)
{
    return node->kind == SD_NODE_LIST || node->kind == SD_NODE_DICT ||
           (node->kind == SD_NODE_SET && !is_set_by_call(w, node));
}

static bool is_spelled_by_format(const sd_node *node)
{
    return node->kind == SD_NODE_PERSISTENT ? node->storage_use != NULL : sd_is_compact(node);
}

static bool has_parts(const sd_node *node)
{
    return sd_has_items(node) || (node->kind >= SD_NODE_OBJECT && !is_spelled_by_format(node));
}

static sd_status count_use(writer *w, const sd_node *node, sd_error *err)
{
    const node_notes *known = &w->notes.items[node->id];
    sd_status status =
        known->uses || known->is_substituted ? SD_OK : ask_for_substitute(w, node, err);
    if (status != SD_OK)
        return status;
    node = resolve(w, node);
    w->use_count++;
    uint8_t earlier = w->notes.items[node->id].uses;
    w->notes.items[node->id].uses = earlier ? 2 : 1;
    /* A cycle can lead back to a tuple or call before it exists. It is then written a second
     * time, so its parts are used twice too. */
    if (has_parts(node) && (earlier == 0 || (earlier == 1 && !exists_before_its_parts(w, node))))
        plan(w, (step){.node = node});
    return SD_OK;
}

static sd_status count_uses(writer *w, const sd_node *root, sd_error *err)
{
    sd_status status = count_use(w, root, err);
    while (status == SD_OK && w->steps.count > 0 && !w->out->failed) {
        step *at = &w->steps.items[w->steps.count - 1];
        size_t count;
        sd_node **slots = sd_node_slots(at->node, &count);
        if (at->index == count)
            w->steps.count--;
        else if (slots[at->index++])
            status = count_use(w, slots[at->index - 1], err);
    }
    return status;
}

static void emit_memo(writer *w, int short_opcode, int long_opcode, uint32_t slot)
{
    bool fits = slot <= UINT8_MAX;
    sd_emit(w->out, fits ? short_opcode : long_opcode, slot, fits ? 1 : 4);
}

static void remember(writer *w, const sd_node *node)
{
    node_notes *notes = &w->notes.items[node->id];
    bool has_identity = node->kind > SD_NODE_FLOAT;
    if (notes->uses > 1 && has_identity) {
        notes->number = ++w->memo_count;
        emit_memo(w, OP_BINPUT, OP_LONG_BINPUT, notes->number - 1);
    }
}

static bool recall(writer *w, const sd_node *node)
{
    uint32_t memo = w->notes.items[node->id].number;
    if (memo)
        emit_memo(w, OP_BINGET, OP_LONG_BINGET, memo - 1);
    return memo != 0;
}

void sd_pickle_write_shared(writer *w, const sd_node *leaf)
{
    if (!leaf || (leaf->id >= w->notes.count && !cover_all_nodes(w))) {
        w->out->failed = true;
    } else if (!recall(w, leaf)) {
        w->notes.items[leaf->id].uses = 2;
        sd_emit_leaf(w->out, w->target->protocol, leaf);
        remember(w, leaf);
    }
}

static void start_mutable(writer *w, const sd_node *node, int empty_opcode, uint8_t add_opcode)
{
    sd_emit(w->out, empty_opcode, 0, 0);
    remember(w, node);
    plan(w, (step){node, .action = ADD_BATCH, .opcode = add_opcode});
}

static void start_immutable(writer *w, const sd_node *node)
{
    uint8_t opcode = node->kind == SD_NODE_FROZENSET ? OP_FROZENSET : sd_tuple_opcode(node->count);
    if (opcode == OP_EMPTY_TUPLE) {
        sd_emit(w->out, opcode, 0, 0);
        return;
    }
    if (opcode == OP_FROZENSET || opcode == OP_TUPLE)
        sd_emit(w->out, OP_MARK, 0, 0);
    plan(w, (step){node, .action = FINISH, .opcode = opcode});
    plan(w, (step){node, .action = WRITE_RUN, .end = node->count});
}

/* set((items...)) */
static void start_set_call(writer *w, const sd_node *node)
{
    sd_text module = sd_text_of(w->target->protocol < 3 ? "__builtin__\n" : "builtins\n");
    sd_text name = sd_text_of(node->kind == SD_NODE_SET ? "set\n" : "frozenset\n");
    sd_emit(w->out, OP_GLOBAL, 0, 0);
    sd_buffer_add(w->out, module.data, module.size);
    sd_buffer_add(w->out, name.data, name.size);
    sd_emit(w->out, OP_MARK, 0, 0);
    plan(w, (step){node, .action = FINISH, .opcode = OP_REDUCE});
    plan(w, (step){node, .action = EMIT, .opcode = OP_TUPLE1});
    plan(w, (step){node, .action = EMIT, .opcode = OP_TUPLE});
    plan(w, (step){node, .action = WRITE_RUN, .end = node->count});
}

static void start_object(writer *w, const sd_node *node)
{
    const sd_object *object = node->object;
    if (node->making == SD_BY_INSTANCE) {
        sd_emit(w->out, OP_MARK, 0, 0);
        plan(w, (step){node, .action = FINISH, .opcode = OP_OBJ});
        plan(w, (step){object->args, .action = WRITE_RUN, .end = object->args->count});
    } else {
        uint8_t opcode = node->making == SD_BY_CALL ? OP_REDUCE
                         : object->kwargs           ? OP_NEWOBJ_EX
                                                    : OP_NEWOBJ;
        plan(w, (step){node, .action = FINISH, .opcode = opcode});
        plan(w, (step){object->kwargs, .action = WRITE});
        plan(w, (step){object->args, .action = WRITE});
    }
    plan(w, (step){object->callee, .action = WRITE});
}

static void start_node(writer *w, const sd_node *node)
{
    if (recall(w, node))
        return;
    if (is_spelled_by_format(node)) {
        w->target->spell(w->target->context, &w->scratch, w, node);
        remember(w, node);
        return;
    }
    if (is_set_by_call(w, node)) {
        start_set_call(w, node);
        return;
    }
    switch (node->kind) {
    case SD_NODE_LIST:
        start_mutable(w, node, OP_EMPTY_LIST, OP_APPENDS);
        break;
    case SD_NODE_DICT:
        start_mutable(w, node, OP_EMPTY_DICT, OP_SETITEMS);
        break;
    case SD_NODE_SET:
        start_mutable(w, node, OP_EMPTY_SET, OP_ADDITEMS);
        break;
    case SD_NODE_TUPLE:
    case SD_NODE_FROZENSET:
        start_immutable(w, node);
        break;
    case SD_NODE_OBJECT:
        start_object(w, node);
        break;
    case SD_NODE_STORED:
        if (w->status == SD_OK)
            w->status = sd_emit_stored(w->out, w->target->protocol, node, w->err);
        remember(w, node);
        break;
    case SD_NODE_PERSISTENT:
        plan(w, (step){node, .action = FINISH, .opcode = OP_BINPERSID});
        plan(w, (step){node->persistent_id, .action = WRITE});
        break;
    default:
        sd_emit_leaf(w->out, w->target->protocol, node);
        remember(w, node);
        break;
    }
}

static void finish_node(writer *w, const sd_node *node, int opcode)
{
    sd_emit(w->out, opcode, 0, 0);
    /* A cycle led back to the node while its parts were being written, so it exists already. */
    if (w->notes.items[node->id].number) {
        sd_emit(w->out, OP_POP, 0, 0);
        recall(w, node);
        return;
    }
    remember(w, node);
    if (node->kind != SD_NODE_OBJECT)
        return;
    const sd_object *object = node->object;
    plan(w, (step){object->effects, .action = WRITE_EACH, .opcode = OP_POP});
    plan(w, (step){object->later_states, .action = WRITE_EACH, .opcode = OP_BUILD});
    plan(w, (step){object->state, .action = EMIT, .opcode = OP_BUILD});
    plan(w, (step){object->state, .action = WRITE});
    plan(w, (step){object->entries, .action = ADD_BATCH, .opcode = OP_SETITEMS});
    plan(w, (step){object->items, .action = ADD_BATCH, .opcode = OP_APPENDS});
}

/* Most items need no steps of their own. Returns the index of the first that does. */
static uint32_t write_simple_items(writer *w, const sd_node *node, uint32_t index, uint32_t end)
{
    for (; index < end; index++, w->steps_taken++) {
        const sd_node *item = resolve(w, node->items[index]);
        if (has_parts(item) && !w->notes.items[item->id].number)
            break;
        start_node(w, item);
    }
    return index;
}

static void continue_items(writer *w, step now)
{
    const sd_node *node = now.node;
    if (now.action == WRITE_RUN)
        now.index = write_simple_items(w, node, now.index, now.end);
    if (now.index >= (now.action == WRITE_RUN ? now.end : node->count))
        return;
    step rest = now;
    rest.index = now.action == ADD_BATCH ? (uint32_t)sd_min(now.index + 2 * BATCH_SIZE, node->count)
                                         : now.index + 1;
    plan(w, rest);
    if (now.action != WRITE_RUN)
        plan(w, (step){node, .action = EMIT, .opcode = now.opcode});
    if (now.action == ADD_BATCH) {
        sd_emit(w->out, OP_MARK, 0, 0);
        plan(w, (step){node, .action = WRITE_RUN, .index = now.index, .end = rest.index});
    } else {
        plan(w, (step){node->items[now.index], .action = WRITE});
    }
}

static sd_status write_nodes(writer *w, const sd_node *root, sd_error *err)
{
    /* A use takes a few steps. Only a tangle of cycles through tuples could take many more. */
    uint64_t most_steps = 32 * w->use_count + (1 << 20);
    sd_emit(w->out, OP_PROTO, (uint64_t)w->target->protocol, 1);
    plan(w, (step){root, .action = WRITE});
    while (w->steps.count > 0 && !w->out->failed) {
        step now = w->steps.items[--w->steps.count];
        if (w->steps_taken++ >= most_steps)
            return sd_fail(err, SD_ERR_UNSUPPORTED, "%s: its cycles are too tangled to write",
                           w->target->name);
        if (now.action == WRITE)
            start_node(w, resolve(w, now.node));
        else if (now.action == EMIT)
            sd_emit(w->out, now.opcode, 0, 0);
        else if (now.action == FINISH)
            finish_node(w, now.node, now.opcode);
        else
            continue_items(w, now);
    }
    sd_emit(w->out, OP_STOP, 0, 0);
    return w->status == SD_OK && w->out->failed ? sd_fail_memory(err) : w->status;
}

sd_status sd_pickle_write(const sd_pickle_target *target, const sd_graph *graph,
                          const sd_node *root, sd_error *err)
{
    if (graph->unwritable) {
        sd_error_fill(err, SD_ERR_UNSUPPORTED,
                      "%s: its pickle changes Python's state in a way that a rewrite would lose",
                      target->name);
        sd_advise(err, "Listing and comparing it work. To edit it, take out just its weights.");
        return SD_ERR_UNSUPPORTED;
    }
    writer w = {.target = target, .out = target->out, .err = err};
    w.scratch.node_count = graph->node_count;
    /* With room for a format's shared nodes, so that the table need not move for them. */
    bool ok = root && SD_RESERVE(&w.notes, graph->node_count + (size_t)256) && cover_all_nodes(&w);
    sd_status status = ok ? count_uses(&w, root, err) : sd_fail_memory(err);
    if (status == SD_OK)
        status = write_nodes(&w, root, err);
    sd_graph_free(&w.scratch);
    free(w.notes.items);
    free(w.substitutes.items);
    free(w.steps.items);
    return status;
}
