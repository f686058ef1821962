/* Reduces a checkpoint to a fingerprint. It divides the checkpoint into paths and wholes as the
 * walk of two checkpoints does, but must pair keys without seeing the other side: by their bare
 * names. */
#include "compare/many/fingerprint.h"

#include "checkpoint/budget.h"
#include "compare/ignore.h"
#include "compare/pair/diff.h"
#include "tensor/elements.h"
#include "tensor/hash_only.h"
#include "torch/key_names.h"
#include "torch/recognize.h"
#include "view/view.h"

#include <statedict/census.h>

enum { VALUE_DESCRIPTION_SIZE = 61, TENSOR_DESCRIPTION_SIZE = 256 };

struct sd_fingerprint {
    sd_buffer bytes;
};

typedef struct level {
    const sd_node *container;
    const sd_path *path;
    sd_fingerprint_item *members; /* with their keys filled in */
    size_t next;
} level;

typedef struct waiting_tensor {
    const sd_tensor *tensor;
    size_t digest_offset;
} waiting_tensor;

typedef struct maker {
    sd_diff_options options;
    sd_containers containers;
    sd_buffer *bytes;
    sd_graph keys;
    SD_VECTOR(level) levels;
    bool *is_open; /* by place: it lies on the current path, so meeting it again is a cycle */
    sd_budget budget;
    SD_VECTOR(waiting_tensor) tensors;
    sd_work work;
} maker;

static bool spell_key(sd_fingerprint_item *item, maker *m, const sd_node *key, bool across_wrappers)
{
    sd_arena *arena = &m->keys.arena;
    key = sd_listed_key(&m->keys, key);
    item->key = key ? sd_item_spell_key(arena, key) : (sd_text){0};
    if (!item->key.data || !across_wrappers || !sd_is_string(key))
        return item->key.data != NULL;
    sd_split_key split;
    if (!sd_split_wrappers(&split, arena, key->text, SD_ANY_MODULE))
        return false;
    if (split.wrappers.size == 0)
        return true;
    item->wrappers = split.wrappers;
    item->bare = sd_item_spell_key(arena, &(sd_node){.kind = SD_NODE_STRING, .text = split.bare});
    return item->bare.data != NULL;
}

static int compare_texts(sd_text a, sd_text b)
{
    return a.size != b.size ? (a.size < b.size ? -1 : 1) : memcmp(a.data, b.data, a.size);
}

static int by_bare_key(const void *left, const void *right)
{
    const sd_fingerprint_item *a = *(const sd_fingerprint_item *const *)left;
    const sd_fingerprint_item *b = *(const sd_fingerprint_item *const *)right;
    int order = compare_texts(sd_item_bare_key(a), sd_item_bare_key(b));
    order = order ? order : compare_texts(a->key, b->key);
    return order ? order : (a > b) - (a < b);
}

/* "w" and "module.w" may both be there. The shorter is the first, whatever their order. */
static bool number_repeats(sd_fingerprint_item *members, size_t count)
{
    sd_fingerprint_item **sorted = calloc(count + 1, sizeof(sd_fingerprint_item *));
    if (!sorted)
        return false;
    for (size_t i = 0; i < count; i++)
        sorted[i] = &members[i];
    qsort(sorted, count, sizeof(sd_fingerprint_item *), by_bare_key);
    for (size_t i = 1; i < count; i++) {
        if (sd_text_equal(sd_item_bare_key(sorted[i]), sd_item_bare_key(sorted[i - 1])))
            sorted[i]->repeat = sorted[i - 1]->repeat + 1;
    }
    free(sorted);
    return true;
}

static sd_status enter(maker *m, const sd_container *container, const sd_path *path, sd_error *err)
{
    if (m->levels.count >= m->containers.checkpoint->options.max_depth)
        return sd_fail_depth(err, m->containers.checkpoint);
    if (sd_spend(&m->budget, sd_weight(sd_view(container->node)), err) != SD_OK)
        return SD_ERR_LIMIT;
    size_t count = sd_value_count(container->node);
    sd_fingerprint_item *members = calloc(count + 1, sizeof *members);
    bool ok = members != NULL;
    for (size_t i = 0; i < count && ok; i++) {
        const sd_node *key = sd_value_key(container->node, i);
        sd_node position = {.kind = SD_NODE_INT, .integer = (int64_t)i};
        members[i].depth = (uint32_t)m->levels.count + 1;
        ok = spell_key(&members[i], m, key ? key : &position, container->holds_tensors);
    }
    if (ok && number_repeats(members, count) &&
        SD_PUSH(&m->levels, (level){container->node, path, members, 0})) {
        m->is_open[container - m->containers.list.items] = true;
        return SD_OK;
    }
    free(members);
    return sd_fail_memory(err);
}

static void leave(maker *m)
{
    level *done = &m->levels.items[--m->levels.count];
    m->is_open[sd_container_of(&m->containers, done->container) - m->containers.list.items] = false;
    free(done->members);
}

static sd_status add_tensor(maker *m, sd_fingerprint_item item, const sd_tensor *tensor,
                            const sd_path *path, sd_error *err)
{
    bool excused = m->options.replicas && sd_is_running_statistic(path);
    item.flags = SD_ITEM_TENSOR | (excused ? SD_ITEM_EXCUSED : 0);
    sd_status status = excused ? sd_digest_tensor(&item.digest, tensor, NULL, NULL, err) : SD_OK;
    sd_fingerprint_add(m->bytes, &item);
    if (excused)
        return status;
    if (sd_tensor_has_data(tensor) && !sd_tensor_is_hash_only(tensor))
        m->work.total += sd_tensor_size(tensor);
    m->work.task_memory = sd_max(m->work.task_memory, sd_elements_memory(tensor));
    waiting_tensor waiting = {tensor, m->bytes->size - sizeof item.digest};
    return SD_PUSH(&m->tensors, waiting) ? SD_OK : sd_fail_memory(err);
}

static sd_status add_value(maker *m, sd_fingerprint_item item, const sd_node *value,
                           const sd_path *path, sd_error *err)
{
    const sd_tensor *tensor = sd_node_tensor(value);
    if (sd_spend_on_path(&m->budget, path, err) != SD_OK ||
        (tensor && sd_spend_on_data(&m->budget, tensor, err) != SD_OK))
        return SD_ERR_LIMIT;
    char text[TENSOR_DESCRIPTION_SIZE];
    item.description =
        sd_text_of(sd_value_describe(value, text, tensor ? sizeof text : VALUE_DESCRIPTION_SIZE));
    if (tensor)
        return add_tensor(m, item, tensor, path, err);

    const sd_container *container = sd_container_of(&m->containers, value);
    bool has_paths = container && (container->holds_tensors || !sd_counts_as_whole(sd_view(value)));
    bool expands = has_paths && !m->is_open[container - m->containers.list.items];
    bool bare_names = m->options.ignore_prefix && sd_holds_parameter_names(path);
    sd_status status = has_paths
                           ? sd_digest_type(&item.digest, value, err)
                           : sd_digest_value(&item.digest, &m->budget, value, bare_names, err);
    item.flags = expands ? SD_ITEM_CONTAINER : 0;
    sd_fingerprint_add(m->bytes, &item);
    return status == SD_OK && expands ? enter(m, container, path, err) : status;
}

static sd_status step(maker *m, sd_error *err)
{
    level *at = &m->levels.items[m->levels.count - 1];
    size_t index = at->next++;
    const sd_node *member = sd_value_at(at->container, index);
    if (!member) {
        leave(m);
        return SD_OK;
    }
    sd_fingerprint_item item = at->members[index];
    if (m->options.ignore_prefix)
        item.wrappers.size = 0;
    bool ignored = false;
    const sd_path *path = sd_path_to_member(&m->containers.arena, at->path, at->container, index);
    sd_status status =
        path ? sd_is_ignored(&ignored, m->options.ignore, m->options.ignore_count, path, err)
             : sd_fail_memory(err);
    if (status != SD_OK || !ignored)
        return status == SD_OK ? add_value(m, item, member, path, err) : status;
    /* It is still named, since a pattern may not match it under another input's wrappers. */
    item.flags = SD_ITEM_IGNORED;
    sd_fingerprint_add(m->bytes, &item);
    return SD_OK;
}

static bool add_selection(maker *m)
{
    for (size_t length = 1; length <= sd_path_length(m->containers.start.path); length++) {
        const sd_path *path = m->containers.start.path;
        while (path->length > length)
            path = path->parent;
        sd_fingerprint_item item = {.flags = SD_ITEM_STEP};
        if (!spell_key(&item, m, path->key, false))
            return false;
        sd_fingerprint_add(m->bytes, &item);
    }
    return true;
}

static sd_status digest_waiting(void *context, size_t index, void *block, sd_error *err)
{
    maker *m = context;
    const waiting_tensor *waiting = &m->tensors.items[index];
    sd_digest *digest = (sd_digest *)(m->bytes->data + waiting->digest_offset);
    return sd_digest_tensor(digest, waiting->tensor, block, &m->work, err);
}

static sd_status make(maker *m, const sd_checkpoint *checkpoint, sd_error *err)
{
    sd_status status = sd_containers_find(&m->containers, checkpoint, m->options.selection_a, err);
    if (status != SD_OK)
        return status;
    sd_fingerprint_start(m->bytes, checkpoint->format == SD_FORMAT_LISTING);
    m->is_open = calloc(m->containers.list.count + 1, sizeof *m->is_open);
    if (!m->is_open || !add_selection(m))
        return sd_fail_memory(err);
    status = add_value(m, (sd_fingerprint_item){0}, m->containers.start.node,
                       m->containers.start.path, err);
    while (status == SD_OK && m->levels.count > 0)
        status = step(m, err);
    if (status == SD_OK && m->bytes->failed)
        status = sd_fail_memory(err);
    if (status == SD_OK)
        status = sd_work_run(&m->work, m->tensors.count, digest_waiting, m, SD_BLOCK_SIZE, err);
    if (status == SD_OK)
        status = sd_checkpoint_check_unchanged(checkpoint, err);
    return status == SD_OK ? sd_fingerprint_seal(m->bytes, err) : status;
}

sd_status sd_fingerprint_new(sd_fingerprint **out, const sd_checkpoint *checkpoint,
                             const sd_diff_options *options, sd_error *err)
{
    *out = NULL;
    maker m = {.budget = sd_budget_start(checkpoint)};
    if (sd_options_take(&m.options, sizeof m.options, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    if (m.options.tolerate) {
        sd_error_fill(
            err, SD_ERR_UNSUPPORTED,
            "many inputs are compared by hashes, which cannot tell whether values are close");
        sd_advise(err, "Find the outliers without a tolerance, then compare two inputs with it.");
        return SD_ERR_UNSUPPORTED;
    }
    sd_fingerprint *fingerprint = calloc(1, sizeof *fingerprint);
    if (!fingerprint)
        return sd_fail_memory(err);
    m.bytes = &fingerprint->bytes;
    m.work = sd_work_start(m.options.work);
    sd_status status = make(&m, checkpoint, err);
    while (m.levels.count > 0)
        leave(&m);
    free(m.levels.items);
    free(m.tensors.items);
    free(m.is_open);
    sd_graph_free(&m.keys);
    sd_containers_free(&m.containers);
    if (status == SD_OK)
        *out = fingerprint;
    else
        sd_fingerprint_free(fingerprint);
    return status;
}

void sd_fingerprint_free(sd_fingerprint *fingerprint)
{
    if (fingerprint)
        sd_buffer_free(&fingerprint->bytes);
    free(fingerprint);
}

const void *sd_fingerprint_data(const sd_fingerprint *fingerprint, size_t *size)
{
    *size = fingerprint->bytes.size;
    return fingerprint->bytes.data;
}
