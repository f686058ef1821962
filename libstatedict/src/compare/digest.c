#include "compare/digest.h"

#include "compare/equal.h"
#include "tensor/elements.h"
#include "tensor/hash_only.h"
#include "tensor/layout.h"
#include "torch/key_wrappers.h"

#include <openssl/evp.h>

sd_status sd_digest_buffer(sd_digest *out, const sd_buffer *buffer, sd_error *err)
{
    bool ok = !buffer->failed &&
              EVP_Digest(buffer->data, buffer->size, out->bytes, NULL, EVP_sha256(), NULL);
    return ok ? SD_OK : sd_fail_memory(err);
}

static sd_status digest_and_free(sd_digest *out, sd_buffer *buffer, sd_error *err)
{
    sd_status status = sd_digest_buffer(out, buffer, err);
    sd_buffer_free(buffer);
    return status;
}

sd_status sd_digest_tensor(sd_digest *out, const sd_tensor *tensor, void *block, sd_work *work,
                           sd_error *err)
{
    sd_buffer facts = {0};
    uint8_t head[] = {'T', (uint8_t)tensor->dtype, tensor->rank, sd_tensor_has_data(tensor)};
    sd_buffer_add(&facts, head, sizeof head);
    sd_buffer_add_le(&facts, (uint64_t)sd_tensor_ragged_dimension(tensor), sizeof(uint64_t));
    sd_buffer_add(&facts, tensor->shape, tensor->rank * sizeof *tensor->shape);
    sd_status status = SD_OK;
    if (block && sd_tensor_has_data(tensor)) {
        sd_digest values = {0};
        status = sd_elements_hash(tensor, block, work, values.bytes, err);
        sd_buffer_add(&facts, &values, sizeof values);
        if (status == SD_OK)
            status = sd_add_scales(&facts, tensor, err);
        sd_nesting nesting = {0};
        if (status == SD_OK)
            status = sd_tensor_nesting(&nesting, tensor, err);
        sd_buffer_add(&facts, &nesting, sizeof nesting);
    }
    if (status == SD_OK)
        status = sd_digest_buffer(out, &facts, err);
    sd_buffer_free(&facts);
    return status;
}

sd_status sd_digest_identity(sd_digest *out, const sd_node *value, sd_error *err)
{
    sd_buffer facts = {0};
    sd_add_identity(&facts, value);
    return digest_and_free(out, &facts, err);
}

typedef struct level {
    const sd_node *container;
    size_t next;
    size_t start; /* of its digests in the stack: its type's, then those of its items */
} level;

typedef struct digester {
    sd_budget *budget;
    sd_digest_mode mode;
    SD_VECTOR(level) levels;
    SD_VECTOR(sd_digest) stack;
    /* Each container is digested once. One that is still open is all zeros, which ends a cycle. */
    sd_map index; /* in known, by the node's id */
    SD_VECTOR(sd_digest) known;
    void *block;
} digester;

static sd_text identity_of(const sd_node *node)
{
    return (sd_text){(const char *)&node->id, sizeof node->id};
}

/* A module that is digested whole has no tensors, so its settings are all that it has. */
static const sd_node *items_of(const sd_node *container)
{
    const sd_node *hidden = sd_extra_of(container).hidden;
    return hidden && sd_value_count(container) == 0 ? hidden : sd_view(container);
}

static sd_status digest_leaf(sd_digest *out, digester *d, const sd_node *leaf, sd_error *err)
{
    if (sd_spend(d->budget, sd_weight(sd_plain(leaf)), err) != SD_OK)
        return SD_ERR_LIMIT;
    if (sd_comparable_tensor(leaf)) {
        if (sd_spend_on_data(d->budget, sd_comparable_tensor(leaf), err) != SD_OK)
            return SD_ERR_LIMIT;
        d->block = d->block ? d->block : malloc(SD_BLOCK_SIZE);
        return d->block ? sd_digest_tensor(out, sd_comparable_tensor(leaf), d->block, NULL, err)
                        : sd_fail_memory(err);
    }
    sd_arena arena = {0};
    sd_buffer facts = {0};
    sd_split_key split;
    if (d->mode != SD_DIGEST_BARE_NAMES || !sd_is_string(leaf))
        sd_add_identity(&facts, leaf);
    else if (sd_split_wrappers(&split, &arena, leaf->text, SD_ANY_MODULE))
        sd_add_identity(&facts, &(sd_node){.kind = SD_NODE_STRING, .text = split.bare});
    else
        facts.failed = true;
    sd_arena_free(&arena);
    return digest_and_free(out, &facts, err);
}

static sd_status enter(digester *d, const sd_node *value, sd_error *err)
{
    if (!SD_PUSH(&d->stack, (sd_digest){0}))
        return sd_fail_memory(err);
    sd_digest *own = &d->stack.items[d->stack.count - 1];
    sd_kind kind = sd_value_kind(value);
    /* An object in a key may lead to the whole graph, so it goes by its description. */
    if (d->mode == SD_DIGEST_KEY &&
        (kind == SD_KIND_TENSOR || kind == SD_KIND_LIST || kind >= SD_KIND_DICT)) {
        char text[1024];
        sd_value_describe(value, text, sizeof text);
        return sd_digest_buffer(own, &(sd_buffer){(uint8_t *)text, .size = strlen(text)}, err);
    }
    if (!sd_has_items(sd_view(value)))
        return digest_leaf(own, d, value, err);
    const size_t *index = sd_map_put(&d->index, identity_of(value), d->known.count);
    if (index && *index < d->known.count) {
        *own = d->known.items[*index];
        return SD_OK;
    }
    if (d->levels.count >= d->budget->checkpoint->options.max_depth)
        return sd_fail_depth(err, d->budget->checkpoint);
    if (sd_spend(d->budget, sd_weight(items_of(value)), err) != SD_OK)
        return SD_ERR_LIMIT;
    if (!index || !SD_PUSH(&d->known, (sd_digest){0}) ||
        !SD_PUSH(&d->levels, (level){value, 0, d->stack.count - 1}))
        return sd_fail_memory(err);
    return sd_digest_identity(own, value, err);
}

static int by_member(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(sd_digest));
}

static int by_entry(const void *a, const void *b)
{
    return memcmp(a, b, 2 * sizeof(sd_digest));
}

/* Replaces the digests of the innermost container's type and items by one. */
static sd_status leave(digester *d, sd_error *err)
{
    level done = d->levels.items[--d->levels.count];
    const sd_node *items = items_of(done.container);
    sd_digest *first = &d->stack.items[done.start];
    if (items->kind == SD_NODE_DICT)
        qsort(first + 1, items->count / 2, 2 * sizeof *first, by_entry);
    else if (!sd_is_sequence(items))
        qsort(first + 1, items->count, sizeof *first, by_member);
    sd_buffer all = {.data = first->bytes, .size = ((size_t)items->count + 1) * sizeof *first};
    sd_digest *known = &d->known.items[sd_map_get(&d->index, identity_of(done.container))];
    sd_status status = sd_digest_buffer(known, &all, err);
    *first = *known;
    d->stack.count = done.start + 1;
    return status;
}

sd_status sd_digest_value(sd_digest *out, sd_budget *budget, const sd_node *value,
                          sd_digest_mode mode, sd_error *err)
{
    digester d = {.budget = budget, .mode = mode};
    sd_status status = enter(&d, value, err);
    while (status == SD_OK && d.levels.count > 0) {
        level *at = &d.levels.items[d.levels.count - 1];
        const sd_node *items = items_of(at->container);
        status =
            at->next < items->count ? enter(&d, items->items[at->next++], err) : leave(&d, err);
    }
    if (status == SD_OK)
        *out = d.stack.items[0];
    free(d.levels.items);
    free(d.stack.items);
    free(d.known.items);
    free(d.block);
    sd_map_free(&d.index);
    return status;
}

sd_status sd_key_identity(sd_text *out, sd_arena *arena, sd_budget *budget, const sd_node *key,
                          sd_error *err)
{
    key = sd_plain(key);
    sd_digest digest = {0};
    sd_text content = {(const char *)&digest, sizeof digest};
    sd_status status = SD_OK;
    int64_t number;
    bool is_number = sd_key_number(key, &number);
    if (sd_is_string(key) && !is_number) {
        *out = key->text;
        return SD_OK;
    }
    if (is_number)
        content = (sd_text){(const char *)&number, sizeof number};
    else
        status = sd_digest_value(&digest, budget, key, SD_DIGEST_KEY, err);
    /* UTF-8 never has this byte. */
    *out = (sd_text){sd_arena_join(arena, sd_text_of("\xff"), content), 1 + content.size};
    return status != SD_OK || out->data ? status : sd_fail_memory(err);
}
