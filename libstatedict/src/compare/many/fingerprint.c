/* Reduces a checkpoint to a fingerprint. It divides the checkpoint into paths and wholes as the
 * walk of two checkpoints does, but must pair keys without seeing the other side: by their bare
 * names. */
#include "compare/many/fingerprint.h"

#include "compare/equal.h"
#include "compare/ignore.h"
#include "compare/slices.h"
#include "formats/listing/keys.h"
#include "tensor/elements.h"
#include "tensor/hash_only.h"
#include "torch/key_wrappers.h"
#include "view/model.h"
#include "view/walk.h"

#include <statedict/census.h>

enum { VALUE_DESCRIPTION_SIZE = 61, TENSOR_DESCRIPTION_SIZE = 256 };

struct sd_fingerprint {
    sd_buffer bytes;
};

typedef struct waiting_tensor {
    const sd_tensor *tensor;
    const sd_path *path;
    size_t digest_offset;
} waiting_tensor;

typedef struct maker {
    sd_diff_options options;
    sd_containers containers;
    sd_buffer *bytes;
    sd_arena keys;
    sd_walk walk; /* its data are the items of the members, with their keys filled in */
    SD_VECTOR(waiting_tensor) tensors;
    sd_work work;
} maker;

/* Keys go by what a listing has of them, so that a listing can stand for its checkpoint. */
static sd_status spell_key(sd_fingerprint_item *item, maker *m, const sd_node *exact,
                           bool across_wrappers, sd_error *err)
{
    sd_arena *arena = &m->keys;
    sd_node key;
    if (!sd_listed_value(&key, arena, exact) || !(item->key = sd_item_spell_key(arena, &key)).data)
        return sd_fail_memory(err);
    if (key.kind != SD_NODE_STRING)
        return SD_OK;
    if (!sd_is_string(sd_plain(exact)))
        return sd_key_identity(&item->exact_key, arena, &m->walk.budget, exact, err);
    /* JSON holds a string that is not UTF-8 only with escapes. */
    item->exact_key = sd_text_of(sd_plain(exact)->text.size == key.text.size ? "" : "escaped");
    sd_split_key split = {0};
    if (across_wrappers && !sd_split_wrappers(&split, arena, key.text, SD_ANY_MODULE))
        return sd_fail_memory(err);
    if (split.wrappers.size == 0)
        return SD_OK;
    split.wrappers.size++;
    item->wrappers =
        (sd_text){sd_arena_join(arena, split.wrappers, (sd_text){key.text.data, split.head_size}),
                  m->options.ignore_prefix ? 0 : split.wrappers.size + split.head_size};
    key.text = split.bare;
    item->bare = sd_item_spell_key(arena, &key);
    return item->wrappers.data && item->bare.data ? SD_OK : sd_fail_memory(err);
}

static int compare_texts(sd_text a, sd_text b)
{
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return a.size > 0 ? memcmp(a.data, b.data, a.size) : 0;
}

static int by_bare_key(const void *left, const void *right)
{
    const sd_fingerprint_item *a = *(const sd_fingerprint_item *const *)left;
    const sd_fingerprint_item *b = *(const sd_fingerprint_item *const *)right;
    int order = compare_texts(sd_item_bare_key(a), sd_item_bare_key(b));
    order = order ? order : compare_texts(a->key, b->key);
    order = order ? order : compare_texts(a->exact_key, b->exact_key);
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

static sd_status enter(maker *m, const sd_container *container, sd_error *err)
{
    size_t count = sd_value_count(container->members);
    sd_fingerprint_item *members = calloc(count + 1, sizeof *members);
    sd_status status = members ? sd_walk_enter_members(&m->walk, container->members, members, err)
                               : sd_fail_memory(err);
    if (status == SD_OK)
        status = sd_spend(&m->walk.budget, sd_weight(container->members), err);
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        const sd_node *key = sd_value_key(container->members, i);
        sd_node position = {.kind = SD_NODE_INT, .integer = (int64_t)i};
        members[i].depth = (uint32_t)m->walk.levels.count;
        status = spell_key(&members[i], m, key ? key : &position, container->holds_tensors, err);
        if (i < sd_value_count(container->node))
            members[i].flags = SD_ITEM_SHOWN;
        else
            members[i].wrappers.size = 0;
    }
    return status != SD_OK || number_repeats(members, count) ? status : sd_fail_memory(err);
}

static sd_status add_tensor(maker *m, sd_fingerprint_item item, const sd_tensor *tensor,
                            sd_error *err)
{
    bool may_drift;
    sd_status status = sd_spend_on_data(&m->walk.budget, tensor, err);
    if (status == SD_OK)
        status = sd_may_drift(&may_drift, tensor, m->walk.path, err);
    if (status != SD_OK)
        return status;
    bool excused = may_drift && m->options.replicas;
    if (sd_is_placeholder(sd_path_key(m->walk.path), tensor))
        item.flags |= SD_ITEM_PLACEHOLDER;
    item.flags |=
        SD_ITEM_TENSOR | (may_drift ? SD_ITEM_MAY_DRIFT : 0) | (excused ? SD_ITEM_EXCUSED : 0);
    status = excused ? sd_digest_tensor(&item.digest, tensor, NULL, NULL, err) : SD_OK;
    sd_fingerprint_add(m->bytes, &item);
    if (excused)
        return status;
    if (sd_tensor_has_data(tensor) && !sd_tensor_is_hash_only(tensor))
        m->work.total += sd_tensor_size(tensor);
    m->work.task_memory = sd_max(m->work.task_memory, sd_elements_memory(tensor));
    waiting_tensor waiting = {tensor, m->walk.path, m->bytes->size - sizeof item.digest};
    return SD_PUSH(&m->tensors, waiting) ? SD_OK : sd_fail_memory(err);
}

/* A log or a vocabulary would cost a row of the census for each entry, to say little more than
 * that it differs. A pattern to ignore may name one of them, though. */
static bool counts_as_whole(const maker *m, const sd_node *container)
{
    enum { MOST_MEMBERS = 1 << 16 };
    return sd_counts_as_whole(sd_view(container)) ||
           (sd_value_count(container) > MOST_MEMBERS && m->options.ignore_count == 0);
}

static sd_status add_value(maker *m, sd_fingerprint_item item, sd_error *err)
{
    const sd_node *value = m->walk.value;
    sd_slice_place place;
    if (m->options.replicas &&
        sd_find_slice(&place, m->containers.checkpoint, m->walk.path, value)) {
        item.flags |= SD_ITEM_SLICE;
        item.exact_key = sd_text_of(place.text);
        value = sd_content_of_slice(value);
    }
    const sd_tensor *tensor = sd_node_tensor(value);
    char text[TENSOR_DESCRIPTION_SIZE];
    item.description =
        sd_text_of(sd_value_describe(value, text, tensor ? sizeof text : VALUE_DESCRIPTION_SIZE));
    if (tensor)
        return add_tensor(m, item, tensor, err);

    const sd_container *container = sd_container_of(&m->containers, value);
    bool has_paths = container && !(item.flags & SD_ITEM_SLICE) &&
                     (container->holds_tensors || !counts_as_whole(m, value));
    bool expands = has_paths && !sd_walk_in_cycle(&m->walk);
    sd_digest_mode mode = m->options.ignore_prefix && sd_holds_parameter_names(m->walk.path)
                              ? SD_DIGEST_BARE_NAMES
                              : SD_DIGEST_ALL;
    sd_status status = has_paths ? sd_digest_identity(&item.digest, value, err)
                                 : sd_digest_value(&item.digest, &m->walk.budget, value, mode, err);
    item.flags |= expands ? SD_ITEM_CONTAINER | SD_ITEM_HIDDEN_KIND << container->hidden_kind : 0;
    sd_fingerprint_add(m->bytes, &item);
    return status == SD_OK && expands ? enter(m, container, err) : status;
}

static sd_status visit(maker *m, sd_error *err)
{
    const sd_fingerprint_item *members = m->walk.data;
    sd_fingerprint_item item = members ? members[m->walk.index] : (sd_fingerprint_item){0};
    bool ignored = false;
    sd_status status = sd_walk_count(&m->walk, err);
    if (status == SD_OK && members)
        status =
            sd_is_ignored(&ignored, m->options.ignore, m->options.ignore_count, m->walk.path, err);
    if (status != SD_OK || !ignored)
        return status == SD_OK ? add_value(m, item, err) : status;
    /* It is still named, since a pattern may not match it under another input's wrappers. */
    item.flags |= SD_ITEM_IGNORED;
    sd_fingerprint_add(m->bytes, &item);
    return SD_OK;
}

static sd_status add_selection(maker *m, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t length = 1; length <= sd_path_length(m->walk.path) && status == SD_OK; length++) {
        const sd_path *path = m->walk.path;
        while (path->length > length)
            path = path->parent;
        sd_fingerprint_item item = {.flags = SD_ITEM_STEP};
        status = spell_key(&item, m, path->key, false, err);
        sd_fingerprint_add(m->bytes, &item);
    }
    return status;
}

static sd_status digest_waiting(void *context, size_t index, void *block, sd_error *err)
{
    maker *m = context;
    const waiting_tensor *waiting = &m->tensors.items[index];
    sd_digest *digest = (sd_digest *)(m->bytes->data + waiting->digest_offset);
    sd_status status = sd_digest_tensor(digest, waiting->tensor, block, &m->work, err);
    return sd_name_damaged_tensor(status, waiting->tensor, waiting->path, err);
}

static sd_status make(maker *m, const sd_checkpoint *checkpoint, sd_error *err)
{
    sd_status status =
        sd_containers_find_all(&m->containers, checkpoint, m->options.selection_a, err);
    if (status != SD_OK)
        return status;
    sd_fingerprint_start(m->bytes, checkpoint->format == SD_FORMAT_LISTING);
    sd_walk_start(&m->walk, checkpoint, &m->containers.start, &m->containers.arena);
    for (status = add_selection(m, err); status == SD_OK && m->walk.value; sd_walk_next(&m->walk))
        status = visit(m, err);
    if (status == SD_OK && m->bytes->failed)
        status = sd_fail_memory(err);
    if (status == SD_OK)
        status = sd_work_run(&m->work, m->tensors.count, digest_waiting, m, SD_BLOCK_SIZE, err);
    status = sd_unless_changed(checkpoint, status, err);
    return status == SD_OK ? sd_fingerprint_seal(m->bytes, err) : status;
}

sd_status sd_fingerprint_new(sd_fingerprint **out, const sd_checkpoint *checkpoint,
                             const sd_diff_options *options, sd_error *err)
{
    *out = NULL;
    maker m = {0};
    if (sd_options_take(&m.options, sizeof m.options, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    if (m.options.tolerate || m.options.across_dtypes) {
        sd_error_fill(
            err, SD_ERR_UNSUPPORTED,
            "many inputs are compared by hashes, which cannot tell whether values are close");
        sd_advise(err, "Find the outliers by an exact comparison, then compare two inputs.");
        return SD_ERR_UNSUPPORTED;
    }
    sd_fingerprint *fingerprint = calloc(1, sizeof *fingerprint);
    if (!fingerprint)
        return sd_fail_memory(err);
    m.bytes = &fingerprint->bytes;
    m.work = sd_work_start(m.options.work);
    sd_status status = make(&m, checkpoint, err);
    sd_walk_free(&m.walk);
    free(m.tensors.items);
    sd_arena_free(&m.keys);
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
    if (size)
        *size = fingerprint ? fingerprint->bytes.size : 0;
    return fingerprint ? fingerprint->bytes.data : NULL;
}
