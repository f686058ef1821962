/* torch.save's first format, until early 2017: a tar archive with these members.
 *
 *     sys_info   facts about the writing machine, which no reader uses
 *     pickle     the object; a persistent id is the key of a tensor or storage, in decimal
 *     tensors    a count; for each a (key, storage key, class), then as int64 the rank, the shape,
 *                the strides and the offset
 *     storages   a count; for each a (key, location, class), an int64 count and the elements; then
 *                a list of parts, each (key, whole's key, offset, count)
 *
 * Counts, tuples and the list are pickles of their own. */
#include "formats/format.h"
#include "formats/tar/members.h"
#include "pickle/pickle.h"
#include "torch/calls.h"
#include "torch/synthesize.h"
#include "view/reach.h"

enum { STORAGES, TENSORS, PICKLE, MEMBER_COUNT };

static const char *const member_names[MEMBER_COUNT] = {"storages", "tensors", "pickle"};

typedef struct reader {
    sd_checkpoint *checkpoint;
    sd_source *members[MEMBER_COUNT];
    int member; /* the one being read, and the place in it */
    uint64_t offset;
    sd_graph framing; /* the pickles that describe tensors and storages */
    sd_map by_key;    /* indexes in values */
    sd_nodes values;
    sd_error *err;
} reader;

static sd_status fail_member(const reader *r)
{
    return sd_fail_damaged(r->err, r->members[r->member]->name,
                           "damaged: its member '%s' is malformed", member_names[r->member]);
}

static sd_status next_pickle(sd_node **root, reader *r, sd_graph *graph)
{
    sd_pickle pickle;
    sd_status status = sd_pickle_read(&pickle, graph, r->members[r->member], r->offset,
                                      r->checkpoint->options.max_pickle_size, r->err);
    *root = pickle.root;
    r->offset = pickle.end;
    return status;
}

static sd_status next_numbers(int64_t *numbers, size_t count, reader *r)
{
    size_t size = count * sizeof *numbers;
    if (!sd_source_has(r->members[r->member], r->offset, size))
        return fail_member(r);
    r->offset += size;
    return sd_source_read(r->members[r->member], r->offset - size, numbers, size, r->err);
}

static sd_text key_bytes(const int64_t *key)
{
    return (sd_text){(const char *)key, sizeof *key};
}

static sd_status define(reader *r, const sd_node *key, sd_node *value)
{
    if (!sd_is(key, SD_NODE_INT))
        return fail_member(r);
    size_t *index = value ? sd_map_put(&r->by_key, key_bytes(&key->integer), 0) : NULL;
    if (index)
        *index = r->values.count;
    return index && SD_PUSH(&r->values, value) ? SD_OK : sd_fail_memory(r->err);
}

/* NULL if nothing has that key. */
static sd_node *look_up(const reader *r, const sd_node *key)
{
    uint64_t number;
    if (sd_is(key, SD_NODE_INT))
        number = (uint64_t)key->integer;
    else if (!sd_is_string(key) || !sd_text_to_number(key->text, &number))
        return NULL;
    size_t index = sd_map_get(&r->by_key, key_bytes(&(int64_t){(int64_t)number}));
    return index < r->values.count ? r->values.items[index] : NULL;
}

/* A use of the storage that the next size bytes of the member hold. NULL if memory ran out. */
static sd_node *make_storage(reader *r, uint64_t size, sd_text tag, sd_dtype dtype)
{
    tag.data = sd_arena_text(&r->checkpoint->graph.arena, tag);
    sd_storage *storage = sd_checkpoint_add_storage(r->checkpoint, size, tag, dtype);
    if (storage)
        storage->bytes = sd_bytes_range(r->members[r->member], r->offset, size);
    r->offset += size;
    return storage && storage->bytes ? sd_make_storage_use(r->checkpoint, storage) : NULL;
}

static sd_status read_storage(reader *r, const sd_node *head)
{
    int64_t count = 0;
    uint64_t size;
    sd_dtype dtype = sd_dtype_of_class_node(sd_item(head, 2), "Storage");
    sd_status status = next_numbers(&count, 1, r);
    if (status != SD_OK)
        return status;
    if (!dtype || !sd_is_string(sd_item(head, 1)) ||
        __builtin_mul_overflow(count, sd_dtype_size(dtype), &size) ||
        !sd_source_has(r->members[STORAGES], r->offset, size))
        return fail_member(r);
    return define(r, sd_item(head, 0), make_storage(r, size, head->items[1]->text, dtype));
}

static bool is_at_most(const sd_node *number, uint64_t limit)
{
    return sd_is(number, SD_NODE_INT) && (uint64_t)number->integer <= limit;
}

static sd_status read_part(reader *r, const sd_node *part)
{
    const sd_node *of = look_up(r, sd_item(part, 1));
    if (!sd_is(of, SD_NODE_PERSISTENT))
        return fail_member(r);
    const sd_storage_use *whole = of->storage_use;
    size_t width = sd_dtype_size(whole->class_dtype);
    const sd_node *offset = sd_item(part, 2);
    const sd_node *count = sd_item(part, 3);
    if (!is_at_most(offset, whole->size / width) ||
        !is_at_most(count, whole->size / width - (uint64_t)offset->integer))
        return fail_member(r);
    sd_node *node = sd_make_storage_use(r->checkpoint, whole->storage);
    if (node) {
        node->storage_use->offset = whole->offset + (uint64_t)offset->integer * width;
        node->storage_use->size = (uint64_t)count->integer * width;
    }
    return define(r, sd_item(part, 0), node);
}

static sd_status read_parts(reader *r)
{
    sd_node *parts;
    sd_status status = next_pickle(&parts, r, &r->framing);
    if (status == SD_OK && !sd_is_sequence(parts))
        return fail_member(r);
    for (size_t i = 0; status == SD_OK && i < parts->count; i++)
        status = read_part(r, parts->items[i]);
    return status;
}

/* A tensor that never held anything has None for its storage. */
static sd_status find_storage(sd_node **storage, reader *r, const sd_node *head)
{
    sd_dtype dtype = sd_dtype_of_class_node(sd_item(head, 2), "Tensor");
    if (dtype && sd_is(sd_item(head, 1), SD_NODE_NONE)) {
        *storage = make_storage(r, 0, sd_text_of("cpu"), dtype);
        return *storage ? SD_OK : sd_fail_memory(r->err);
    }
    *storage = look_up(r, sd_item(head, 1));
    return sd_is(*storage, SD_NODE_PERSISTENT) ? SD_OK : fail_member(r);
}

static sd_status read_tensor(reader *r, const sd_node *head)
{
    int64_t numbers[2 * SD_MAX_RANK + 1] = {0};
    sd_node *storage = NULL;
    sd_status status = next_numbers(numbers, 1, r);
    size_t rank = (uint32_t)numbers[0]; /* the upper half is arbitrary */
    if (status == SD_OK)
        status = rank > SD_MAX_RANK ? fail_member(r) : next_numbers(numbers, 2 * rank + 1, r);
    if (status == SD_OK)
        status = find_storage(&storage, r, head);
    if (status != SD_OK)
        return status;
    int64_t offset = numbers[2 * rank];
    /* There were no scalars yet, and an empty tensor had no dimensions. */
    if (rank == 0 && storage->storage_use->size == 0) {
        rank = 1;
        numbers[0] = 0;
        numbers[1] = 1;
    }
    sd_graph *graph = &r->checkpoint->graph;
    sd_node *args = SD_MAKE_TUPLE(graph, storage, sd_make_int(graph, offset),
                                  sd_make_int_tuple(graph, numbers, rank),
                                  sd_make_int_tuple(graph, numbers + rank, rank));
    sd_node *rebuilder = sd_make_callee(graph, SD_CALL_TENSOR_V1);
    return define(r, sd_item(head, 0), sd_make_object(graph, SD_BY_CALL, rebuilder, args));
}

static sd_status read_table(reader *r, int member, sd_status (*read_row)(reader *, const sd_node *))
{
    r->member = member;
    r->offset = 0;
    sd_node *count;
    sd_status status = next_pickle(&count, r, &r->framing);
    if (status == SD_OK && !is_at_most(count, INT64_MAX))
        return fail_member(r);
    for (int64_t i = 0; status == SD_OK && i < count->integer; i++) {
        sd_node *head;
        status = next_pickle(&head, r, &r->framing);
        if (status == SD_OK)
            status = read_row(r, head);
    }
    return status;
}

/* A key becomes its tensor or storage, and a module's class gets the legacy format's spelling. */
static sd_status resolve(reader *r, sd_node **use)
{
    sd_graph *graph = &r->checkpoint->graph;
    if (!sd_is(*use, SD_NODE_PERSISTENT) || (*use)->storage_use)
        return SD_OK;
    const sd_node *id = (*use)->persistent_id;
    if (sd_is(sd_item(id, 0), SD_NODE_GLOBAL) && sd_item(id, 2))
        *use = sd_make_persistent(graph, SD_MAKE_TUPLE(graph, sd_make_string(graph, "module"),
                                                       id->items[0], id->items[1], id->items[2]));
    else if (look_up(r, id))
        *use = look_up(r, id);
    else if (!sd_is_text(sd_item(id, 0), "module") || !sd_item(id, 1))
        return fail_member(r);
    return *use ? SD_OK : sd_fail_memory(r->err);
}

static sd_status read_object(sd_node **root, reader *r)
{
    r->member = PICKLE;
    r->offset = 0;
    sd_nodes nodes = {0};
    sd_status status = next_pickle(root, r, &r->checkpoint->graph);
    if (status == SD_OK && !sd_reach(&nodes, r->checkpoint, *root, NULL))
        status = sd_fail_memory(r->err);
    for (size_t i = 0; i < nodes.count && status == SD_OK; i++) {
        sd_uses uses = {.node = nodes.items[i]};
        for (sd_node **use; status == SD_OK && (use = sd_next_use(&uses));)
            status = resolve(r, use);
    }
    free(nodes.items);
    return status == SD_OK ? resolve(r, root) : status;
}

static sd_status find_members(reader *r, sd_source *source)
{
    sd_tar tar = {.source = source};
    sd_status status = SD_OK;
    for (bool found = true; found && status == SD_OK;) {
        status = sd_tar_next(&tar, &found, r->err);
        for (size_t i = 0; found && i < MEMBER_COUNT; i++) {
            if (strcmp(tar.name, member_names[i]) != 0)
                continue;
            sd_source_release(r->members[i]); /* in a tar archive, the last of a name counts */
            status = sd_source_slice(&r->members[i], source, tar.offset, tar.size, r->err);
        }
    }
    for (size_t i = 0; i < MEMBER_COUNT && status == SD_OK; i++) {
        if (!r->members[i])
            return sd_fail_damaged(r->err, source->name,
                                   "cut off or damaged: its member '%s' is missing",
                                   member_names[i]);
    }
    return status;
}

static sd_status read_tar(sd_node **root, sd_checkpoint *checkpoint, sd_source *source,
                          sd_error *err)
{
    reader r = {.checkpoint = checkpoint, .err = err};
    sd_status status = find_members(&r, source);
    if (status == SD_OK)
        status = read_table(&r, STORAGES, read_storage);
    if (status == SD_OK)
        status = read_parts(&r);
    if (status == SD_OK)
        status = read_table(&r, TENSORS, read_tensor);
    if (status == SD_OK)
        status = read_object(root, &r);
    for (size_t i = 0; i < MEMBER_COUNT; i++)
        sd_source_release(r.members[i]);
    sd_graph_free(&r.framing);
    sd_map_free(&r.by_key);
    free(r.values.items);
    return status;
}

static bool probe(sd_text head, uint64_t size)
{
    (void)size;
    return sd_is_tar(head);
}

const sd_format_ops sd_tar_format = {
    .format = SD_FORMAT_TAR, .name = "tar", .probe = probe, .read = read_tar};
