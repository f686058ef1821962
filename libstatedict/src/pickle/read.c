/* Runs pickle's stack machine, recording each call instead of making it. */
#include "pickle/memo.h"
#include "pickle/opcodes.h"
#include "pickle/stored.h"

enum { NEWEST_PROTOCOL = 5, SMALLEST_PACKED = 100 };

typedef struct machine {
    sd_scanner in;
    sd_graph *graph;
    int protocol;
    sd_nodes stack;
    SD_VECTOR(size_t) marks;
    sd_memo memo;
    sd_node *discarded; /* a fresh object that the previous opcode popped */
    sd_node *fresh;     /* the object that the previous opcode made */
    bool (*takes_bulk)(const sd_node *callee);
    const sd_nodes *externals;     /* what persistent ids stand for; may be NULL */
    const sd_compactor *compactor; /* may be NULL */
    sd_nodes spelled;              /* stored text, before the call that makes bytes of it */
} machine;

static void *fail(machine *m, const char *cause)
{
    return sd_scan_fail(&m->in, cause);
}

/* A NULL without an earlier failure means that memory ran out. */
static void push(machine *m, sd_node *node)
{
    if (!node || !SD_PUSH(&m->stack, node))
        sd_scan_fail_memory(&m->in);
}

static size_t items_above_mark(const machine *m)
{
    return m->stack.count - (m->marks.count ? m->marks.items[m->marks.count - 1] : 0);
}

static sd_node *top(machine *m)
{
    return items_above_mark(m) ? m->stack.items[m->stack.count - 1] : fail(m, "a value is missing");
}

static sd_node *pop(machine *m)
{
    sd_node *node = top(m);
    m->stack.count -= node != NULL;
    return node;
}

/* Items that were taken off the stack. They stay valid until the next push. */
typedef struct span {
    sd_node **items;
    size_t count;
} span;

static span pop_several(machine *m, size_t count)
{
    if (items_above_mark(m) < count)
        return (span){fail(m, "a value is missing"), 0};
    m->stack.count -= count;
    return (span){count ? m->stack.items + m->stack.count : NULL, count};
}

static span pop_to_mark(machine *m)
{
    if (m->marks.count == 0)
        return (span){fail(m, "a mark is missing"), 0};
    span taken = pop_several(m, items_above_mark(m));
    m->marks.count--;
    return taken;
}

static void push_items(machine *m, sd_node_kind kind, span taken)
{
    if (kind == SD_NODE_DICT && taken.count % 2)
        fail(m, "a key has no value");
    else
        push(m, sd_make_items(m->graph, kind, taken.items, taken.count));
}

/* An object that is about to change needs parts of its own. NULL after a failure. */
static sd_node *changeable(machine *m, sd_node *node)
{
    if (!sd_is_compact(node))
        return node;
    if (!m->compactor)
        return fail(m, "it changes a tensor that was given to it");
    return m->compactor->restore(m->compactor->context, node) ? node : sd_scan_fail_memory(&m->in);
}

static void add_items(machine *m, sd_node_kind kind, span taken)
{
    sd_node *target = changeable(m, top(m));
    if (!target || taken.count == 0)
        return;
    if (target->kind == SD_NODE_OBJECT && kind != SD_NODE_SET) {
        sd_object *object = target->object;
        target =
            sd_ensure(m->graph, kind == SD_NODE_LIST ? &object->items : &object->entries, kind);
    }
    if ((target && target->kind != kind) || (kind == SD_NODE_DICT && taken.count % 2))
        fail(m, "items do not fit the value that they are added to");
    else if (!sd_append_recycling(m->graph, target, taken.items, taken.count))
        sd_scan_fail_memory(&m->in);
}

static void memo_put(machine *m, uint64_t slot)
{
    sd_node *node = top(m);
    if (node)
        sd_memo_put(&m->memo, &m->in, slot, node);
}

static sd_node *memo_get(machine *m, uint64_t slot)
{
    return sd_memo_get(&m->memo, &m->in, slot);
}

static void duplicate(machine *m)
{
    sd_node *node = top(m);
    if (node)
        node->is_fetched = true;
    push(m, node);
}

static uint64_t decimal_index(machine *m)
{
    const sd_node *index = sd_scan_decimal(&m->in);
    return sd_is(index, SD_NODE_INT) ? (uint64_t)index->integer : UINT64_MAX;
}

static sd_node *make_global(machine *m, const sd_node *module, const sd_node *name)
{
    if (!sd_is_string(module) || !sd_is_string(name))
        return fail(m, "a global's name is not text");
    /* One name may serve any number of globals, and a rewrite spells it out for each. */
    if (module->text.size + name->text.size > 1024)
        return fail(m, "a global's name is far too long");
    sd_node *global = sd_make(m->graph, SD_NODE_GLOBAL);
    if (global) {
        global->module = &module->text;
        global->name = &name->text;
        global->old_names = m->protocol < 3;
    }
    return global;
}

static sd_node *scan_global(machine *m)
{
    const sd_node *module = sd_scan_line(&m->in);
    return make_global(m, module, sd_scan_line(&m->in));
}

static void push_object(machine *m, sd_making making, sd_node *kwargs)
{
    sd_node *args = pop(m);
    sd_node *callee = pop(m);
    if (!sd_is(args, SD_NODE_TUPLE) || (kwargs && kwargs->kind != SD_NODE_DICT)) {
        fail(m, "a call has malformed arguments");
        return;
    }
    m->fresh = sd_make_object(m->graph, making, callee, args);
    if (m->fresh)
        m->fresh->object->kwargs = kwargs;
    push(m, m->fresh);
}

/* Python 2's old-style classes. A NULL class means that it is the first of the items. */
static void push_instance(machine *m, sd_node *class, span taken)
{
    if (!class && taken.count == 0) {
        fail(m, "an instance has no class");
        return;
    }
    if (!class) {
        class = taken.items[0];
        taken = (span){taken.items + 1, taken.count - 1};
    }
    sd_node *args = sd_make_items(m->graph, SD_NODE_TUPLE, taken.items, taken.count);
    push(m, sd_make_object(m->graph, SD_BY_INSTANCE, class, args));
}

static void append_to_slot(machine *m, sd_node **slot, sd_node *node)
{
    if (!sd_append(m->graph, sd_ensure(m->graph, slot, SD_NODE_LIST), &node, 1))
        sd_scan_fail_memory(&m->in);
}

/* joblib writes an array's bytes right after such an object's state, where opcodes belong. */
static void refuse_joblib(machine *m, const sd_node *class)
{
    if (!sd_is(class, SD_NODE_GLOBAL) || !sd_text_ends(*class->name, "ArrayWrapper") ||
        !sd_text_ends(*class->module, "joblib.numpy_pickle"))
        return;
    m->in.status =
        sd_fail(m->in.err, SD_ERR_UNSUPPORTED,
                "%s: is a joblib file, whose arrays only joblib can read", m->in.source->name);
    sd_advise(m->in.err, "If you trust it, open it with joblib.load and save it with torch.save.");
}

static void build(machine *m)
{
    sd_node *state = pop(m);
    const sd_node *target = changeable(m, top(m));
    if (!state || !target)
        return;
    if (m->takes_bulk && target->kind == SD_NODE_OBJECT)
        refuse_joblib(m, target->object->callee);
    if (target->kind != SD_NODE_OBJECT)
        m->graph->unwritable = true;
    else if (!target->object->state)
        target->object->state = state;
    else
        append_to_slot(m, &target->object->later_states, state);
}

static void pop_and_discard(machine *m, const sd_node *just_made)
{
    if (items_above_mark(m) == 0) {
        pop_to_mark(m);
        return;
    }
    sd_node *node = pop(m);
    if (node == just_made)
        m->discarded = node;
}

/* A call whose result is dropped is one of two things. On a cycle through an object's arguments,
 * Python makes the object twice and at once fetches the first. Otherwise the call was made for its
 * effect on the object below it, and must be made again by whoever loads our output. */
static void keep_discarded_call(machine *m, sd_node *call, sd_node *below, int next_opcode)
{
    bool fetched = next_opcode == OP_BINGET || next_opcode == OP_LONG_BINGET;
    const sd_node *twin = fetched && m->in.status == SD_OK ? top(m) : NULL;
    if (sd_is(twin, SD_NODE_OBJECT) && twin->object->callee == call->object->callee)
        return;
    if (sd_is(changeable(m, below), SD_NODE_OBJECT))
        append_to_slot(m, &below->object->effects, call);
    else
        m->graph->unwritable = true;
}

static sd_node *make_persistent(machine *m, sd_node *id)
{
    if (!m->externals)
        return sd_make_persistent(m->graph, id);
    bool known = sd_is(id, SD_NODE_INT) && (uint64_t)id->integer < m->externals->count &&
                 m->externals->items[id->integer];
    return known ? m->externals->items[id->integer] : fail(m, "a persistent id names no value");
}

static sd_node *scan_float(machine *m)
{
    uint64_t bits = __builtin_bswap64(sd_scan_number(&m->in, 8));
    double value;
    memcpy(&value, &bits, sizeof value);
    return sd_make_float(m->graph, value);
}

static sd_node *scan_extension(machine *m, size_t width)
{
    sd_node *node = sd_make(m->graph, SD_NODE_EXTENSION);
    if (node)
        node->integer = (int64_t)sd_scan_number(&m->in, width);
    return node;
}

/* Whether the value at this depth of the stack is a callee that takes bulk data. */
static bool awaits_bulk(const machine *m, size_t depth)
{
    return m->takes_bulk && m->stack.count >= depth &&
           m->takes_bulk(m->stack.items[m->stack.count - depth]);
}

/* Whether bytes start as a zip does, or as a pickle with its protocol. */
static bool starts_as_packed(sd_text head, bool spelled)
{
    sd_text proto = sd_text_of(spelled ? "\xc2\x80" : "\x80");
    return sd_text_starts(head, sd_text_of("PK\3\4")) ||
           (sd_text_starts(head, proto) && head.data[proto.size] >= 2 &&
            head.data[proto.size] <= NEWEST_PROTOCOL);
}

static sd_node *note_if_packed(machine *m, sd_node *node, bool escaped)
{
    bool spelled = sd_is(node, SD_NODE_STRING);
    if (!node || node->text.size < SMALLEST_PACKED || !starts_as_packed(node->text, spelled))
        return node;
    /* A string is first the argument of the call that makes bytes of it. */
    if (awaits_bulk(m, spelled ? 2 : 1))
        return node;
    node->is_fetched = true;
    sd_packed_value value = {node, escaped ? 0 : m->in.position - node->text.size};
    return SD_PUSH(&m->graph->packed, value) ? node : NULL;
}

static bool is_encode(const sd_node *callee)
{
    return sd_is_global(callee, "_codecs", "encode");
}

static bool may_stay_stored(const machine *m, sd_node_kind kind, uint64_t size)
{
    if (size < SD_SMALLEST_STORED || !m->compactor)
        return false;
    return kind == SD_NODE_BYTES || (kind == SD_NODE_STRING && m->stack.count > 0 &&
                                     is_encode(m->stack.items[m->stack.count - 1]));
}

static sd_node *scan_text(machine *m, sd_node_kind kind, size_t length_width)
{
    char head[SD_STORED_HEAD_SIZE];
    uint64_t size = sd_scan_number(&m->in, length_width);
    sd_stored_place place = {(sd_source *)m->in.source,
                             m->in.position,
                             size,
                             kind == SD_NODE_STRING,
                             {head, sizeof head}};
    if (!may_stay_stored(m, kind, size) ||
        sd_source_read(place.source, place.offset, head, sizeof head, NULL) != SD_OK ||
        starts_as_packed(place.head, place.spelled))
        return note_if_packed(m, sd_scan_text(&m->in, kind, size), false);
    if (place.spelled)
        place.head.size = sd_utf8_to_latin1(head, &(sd_text){head, sizeof head});
    sd_scan_skip(&m->in, size);
    sd_node *node = m->in.status == SD_OK ? sd_make_stored(m->graph, place) : NULL;
    return !node || !place.spelled || SD_PUSH(&m->spelled, node) ? node : NULL;
}

/* Stored text that turned out to spell no bytes becomes an ordinary string. */
static void load_spelled_text(machine *m)
{
    for (size_t i = 0; i < m->spelled.count && m->in.status == SD_OK; i++) {
        sd_node *node = m->spelled.items[i];
        const sd_stored_place *place = &node->stored->place;
        char *text = sd_make_room_for_text(m->graph, place->size);
        m->in.status = text ? sd_stored_read(place, text, m->in.err) : sd_fail_memory(m->in.err);
        *node = (sd_node){SD_NODE_STRING, .id = node->id, .text = {text, place->size}};
    }
}

/* What _codecs.encode(text, "latin1") gives for the text that was stored last; else NULL. */
static sd_node *stored_result(machine *m, const sd_object *call)
{
    sd_node *text = sd_item(call->args, 0);
    if (m->spelled.count == 0 || text != m->spelled.items[m->spelled.count - 1] ||
        text->is_fetched || call->args->is_fetched || call->args->count != 2 ||
        !is_encode(call->callee) || !sd_names_latin1(call->args->items[1]))
        return NULL;
    m->spelled.count--;
    return text;
}

/* Replaces the call that was just made by something smaller, if there is such a thing. */
static void compact_call(machine *m)
{
    sd_node *bytes = stored_result(m, m->fresh->object);
    if (bytes) {
        m->stack.items[m->stack.count - 1] = bytes;
        m->graph->pending.count--;
        m->fresh = NULL;
    } else if (m->compactor->offer) {
        m->in.status = m->compactor->offer(m->compactor->context, m->fresh, m->in.err);
    }
}

static sd_node *scan_bytes(machine *m, sd_node_kind kind, size_t length_width)
{
    return awaits_bulk(m, 1) ? sd_scan_place(&m->in, length_width)
                             : scan_text(m, kind, length_width);
}

static sd_node *scan_escaped(machine *m, sd_node_kind kind)
{
    if (!m->takes_bulk)
        return fail(m, "text in protocol 0, which torch.load cannot read either");
    return note_if_packed(m, sd_scan_escaped(&m->in, kind), true);
}

/* The opcodes that push one value and take nothing from the stack. */
static sd_node *scan_value(machine *m, int opcode)
{
    sd_scanner *in = &m->in;
    /* clang-format off */
    switch (opcode) {
    case OP_NONE: return sd_make_none(m->graph);
    case OP_NEWTRUE: return sd_make_bool(m->graph, true);
    case OP_NEWFALSE: return sd_make_bool(m->graph, false);
    case OP_BININT1: return sd_make_int(m->graph, (int64_t)sd_scan_number(in, 1));
    case OP_BININT2: return sd_make_int(m->graph, (int64_t)sd_scan_number(in, 2));
    case OP_BININT: return sd_make_int(m->graph, (int32_t)sd_scan_number(in, 4));
    case OP_LONG1: return sd_scan_binary_long(in, 1);
    case OP_LONG4: return sd_scan_binary_long(in, 4);
    case OP_INT:
    case OP_LONG: return sd_scan_decimal(in);
    case OP_FLOAT: return sd_scan_decimal_float(in);
    case OP_BINFLOAT: return scan_float(m);
    case OP_SHORT_BINUNICODE: return sd_scan_counted(in, SD_NODE_STRING, 1);
    case OP_BINUNICODE: return scan_text(m, SD_NODE_STRING, 4);
    case OP_BINUNICODE8: return sd_scan_counted(in, SD_NODE_STRING, 8);
    case OP_SHORT_BINSTRING: return sd_scan_counted(in, SD_NODE_OLD_STRING, 1);
    case OP_BINSTRING: return scan_bytes(m, SD_NODE_OLD_STRING, 4);
    case OP_SHORT_BINBYTES: return sd_scan_counted(in, SD_NODE_BYTES, 1);
    case OP_BINBYTES: return scan_bytes(m, SD_NODE_BYTES, 4);
    case OP_BINBYTES8: return scan_bytes(m, SD_NODE_BYTES, 8);
    case OP_BYTEARRAY8: return scan_text(m, SD_NODE_BYTEARRAY, 8);
    case OP_EMPTY_TUPLE: return sd_make_items(m->graph, SD_NODE_TUPLE, NULL, 0);
    case OP_EMPTY_LIST: return sd_make(m->graph, SD_NODE_LIST);
    case OP_EMPTY_DICT: return sd_make(m->graph, SD_NODE_DICT);
    case OP_EMPTY_SET: return sd_make(m->graph, SD_NODE_SET);
    case OP_GLOBAL: return scan_global(m);
    case OP_EXT1: return scan_extension(m, 1);
    case OP_EXT2: return scan_extension(m, 2);
    case OP_EXT4: return scan_extension(m, 4);
    case OP_BINGET: return memo_get(m, sd_scan_number(in, 1));
    case OP_LONG_BINGET: return memo_get(m, sd_scan_number(in, 4));
    case OP_GET: return memo_get(m, decimal_index(m));
    case OP_PERSID: return make_persistent(m, sd_scan_line(in));
    case OP_STRING: return scan_escaped(m, SD_NODE_OLD_STRING);
    case OP_UNICODE: return scan_escaped(m, SD_NODE_STRING);
    case OP_NEXT_BUFFER:
    case OP_READONLY_BUFFER: return fail(m, "it refers to a buffer outside the file");
    default: return fail(m, "an unknown opcode");
    }
    /* clang-format on */
}

static void scan_protocol(machine *m)
{
    m->protocol = (int)sd_scan_number(&m->in, 1);
    if (m->protocol > NEWEST_PROTOCOL)
        fail(m, "an unknown protocol");
}

static void push_stack_global(machine *m)
{
    const sd_node *name = pop(m);
    push(m, make_global(m, pop(m), name));
}

static void push_named_instance(machine *m)
{
    sd_node *class = scan_global(m);
    if (class)
        push_instance(m, class, pop_to_mark(m));
    else
        sd_scan_fail_memory(&m->in);
}

static void push_mark(machine *m)
{
    if (!SD_PUSH(&m->marks, m->stack.count))
        sd_scan_fail_memory(&m->in);
}

static void execute(machine *m, int opcode)
{
    const sd_node *just_made = m->fresh;
    m->fresh = NULL;
    /* clang-format off */
    switch (opcode) {
    case OP_PROTO: scan_protocol(m); break;
    case OP_FRAME: sd_scan_number(&m->in, 8); m->fresh = (sd_node *)just_made; break;
    case OP_MARK: push_mark(m); break;
    case OP_POP: pop_and_discard(m, just_made); break;
    case OP_POP_MARK: pop_to_mark(m); break;
    case OP_DUP: duplicate(m); break;
    case OP_BINPUT: memo_put(m, sd_scan_number(&m->in, 1)); break;
    case OP_LONG_BINPUT: memo_put(m, sd_scan_number(&m->in, 4)); break;
    case OP_PUT: memo_put(m, decimal_index(m)); break;
    case OP_MEMOIZE: memo_put(m, m->memo.used); break;
    case OP_TUPLE1: push_items(m, SD_NODE_TUPLE, pop_several(m, 1)); break;
    case OP_TUPLE2: push_items(m, SD_NODE_TUPLE, pop_several(m, 2)); break;
    case OP_TUPLE3: push_items(m, SD_NODE_TUPLE, pop_several(m, 3)); break;
    case OP_TUPLE: push_items(m, SD_NODE_TUPLE, pop_to_mark(m)); break;
    case OP_LIST: push_items(m, SD_NODE_LIST, pop_to_mark(m)); break;
    case OP_DICT: push_items(m, SD_NODE_DICT, pop_to_mark(m)); break;
    case OP_FROZENSET: push_items(m, SD_NODE_FROZENSET, pop_to_mark(m)); break;
    case OP_APPEND: add_items(m, SD_NODE_LIST, pop_several(m, 1)); break;
    case OP_APPENDS: add_items(m, SD_NODE_LIST, pop_to_mark(m)); break;
    case OP_SETITEM: add_items(m, SD_NODE_DICT, pop_several(m, 2)); break;
    case OP_SETITEMS: add_items(m, SD_NODE_DICT, pop_to_mark(m)); break;
    case OP_ADDITEMS: add_items(m, SD_NODE_SET, pop_to_mark(m)); break;
    case OP_STACK_GLOBAL: push_stack_global(m); break;
    case OP_REDUCE: push_object(m, SD_BY_CALL, NULL); break;
    case OP_NEWOBJ: push_object(m, SD_BY_NEW, NULL); break;
    case OP_NEWOBJ_EX: push_object(m, SD_BY_NEW, pop(m)); break;
    case OP_INST: push_named_instance(m); break;
    case OP_OBJ: push_instance(m, NULL, pop_to_mark(m)); break;
    case OP_BUILD: build(m); break;
    case OP_BINPERSID: push(m, make_persistent(m, pop(m))); break;
    default: push(m, scan_value(m, opcode)); break;
    }
    /* clang-format on */
}

static sd_node *run(machine *m)
{
    for (;;) {
        int opcode = (int)sd_scan_number(&m->in, 1);
        if (m->in.status != SD_OK)
            return NULL;
        m->graph->opcodes[opcode] = true;
        sd_node *discarded = m->discarded;
        sd_node *below = discarded && items_above_mark(m) ? top(m) : NULL;
        m->discarded = NULL;
        if (opcode != OP_STOP)
            execute(m, opcode);
        if (discarded)
            keep_discarded_call(m, discarded, below, opcode);
        else if (opcode == OP_REDUCE && m->compactor && m->in.status == SD_OK)
            compact_call(m);
        if (opcode == OP_STOP)
            return pop(m);
    }
}

static sd_status parse(sd_pickle *pickle, machine *m, const sd_source *source, uint64_t offset,
                       uint64_t max_size, sd_error *err)
{
    m->in.source = source;
    m->in.graph = m->graph;
    m->in.err = err;
    m->in.start = m->in.position = offset;
    m->in.max_size = max_size;
    pickle->root = run(m);
    load_spelled_text(m);
    /* Later nodes must have higher ids than all of these. */
    m->graph->recycled = NULL;
    pickle->protocol = m->protocol;
    pickle->end = m->in.position;
    free(m->stack.items);
    free(m->marks.items);
    free(m->spelled.items);
    sd_memo_free(&m->memo);
    return m->in.status;
}

sd_status sd_pickle_read(sd_pickle *pickle, sd_graph *graph, const sd_source *source,
                         uint64_t offset, uint64_t max_size, sd_error *err)
{
    return parse(pickle, &(machine){.graph = graph}, source, offset, max_size, err);
}

sd_status sd_pickle_read_compactly(sd_pickle *pickle, sd_graph *graph, sd_source *source,
                                   uint64_t offset, uint64_t max_size,
                                   const sd_compactor *compactor, sd_error *err)
{
    machine m = {.graph = graph, .compactor = compactor};
    if (!sd_memo_plan(&m.memo, source, offset, max_size))
        m.in.status = sd_fail_memory(err);
    return parse(pickle, &m, source, offset, max_size, err);
}

sd_status sd_pickle_read_around(sd_pickle *pickle, sd_graph *graph, const sd_source *source,
                                bool (*takes_bulk)(const sd_node *callee), uint64_t max_size,
                                sd_error *err)
{
    return parse(pickle, &(machine){.graph = graph, .takes_bulk = takes_bulk}, source, 0, max_size,
                 err);
}

sd_status sd_pickle_read_with(sd_pickle *pickle, sd_graph *graph, const sd_source *source,
                              const sd_nodes *externals, sd_error *err)
{
    return parse(pickle, &(machine){.graph = graph, .externals = externals}, source, 0,
                 source->size, err);
}
