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

/* A number or a short text is its own digest, which saves a hash for each item of a long list.
 * No SHA-256 can be found that ends in as many zeros. */
static bool is_own_digest(sd_digest *out, const sd_node *value)
{
    enum { LONGEST = 16 };
    sd_text content;
    uint8_t kind;
    if (!sd_simple_identity(&kind, &content, value) || content.size > LONGEST)
        return false;
    *out = (sd_digest){{(uint8_t)(kind + 1), (uint8_t)content.size}};
    memcpy(out->bytes + 2, content.data, content.size);
    return true;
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
    EVP_MD_CTX *hash; /* setting one up takes longer than hashing a row of a log */
    sd_buffer facts;
} digester;

static void free_digester(digester *d)
{
    free(d->levels.items);
    free(d->stack.items);
    free(d->known.items);
    free(d->block);
    sd_map_free(&d->index);
    EVP_MD_CTX_free(d->hash);
    sd_buffer_free(&d->facts);
}

static sd_status digest_bytes(sd_digest *out, digester *d, const void *data, size_t size,
                              sd_error *err)
{
    const EVP_MD *kind = d->hash ? NULL : EVP_sha256();
    d->hash = d->hash ? d->hash : EVP_MD_CTX_new();
    bool ok = d->hash && EVP_DigestInit_ex(d->hash, kind, NULL) &&
              EVP_DigestUpdate(d->hash, data, size) &&
              EVP_DigestFinal_ex(d->hash, out->bytes, NULL);
    return ok ? SD_OK : sd_fail_memory(err);
}

static sd_status digest_identity(sd_digest *out, digester *d, const sd_node *value, sd_error *err)
{
    if (is_own_digest(out, value))
        return SD_OK;
    d->facts.size = 0;
    sd_add_identity(&d->facts, value);
    return d->facts.failed ? sd_fail_memory(err)
                           : digest_bytes(out, d, d->facts.data, d->facts.size, err);
}

sd_status sd_digest_identity(sd_digest *out, const sd_node *value, sd_error *err)
{
    digester d = {0};
    sd_status status = digest_identity(out, &d, value, err);
    free_digester(&d);
    return status;
}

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
    sd_status status = sd_value_load(leaf, err);
    if (status != SD_OK || d->mode != SD_DIGEST_BARE_NAMES || !sd_is_string(leaf))
        return status == SD_OK ? digest_identity(out, d, leaf, err) : status;
    sd_arena arena = {0};
    sd_split_key split;
    status = sd_split_wrappers(&split, &arena, leaf->text, SD_ANY_MODULE)
                 ? digest_identity(out, d, &(sd_node){SD_NODE_STRING, .text = split.bare}, err)
                 : sd_fail_memory(err);
    sd_arena_free(&arena);
    return status;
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
    return digest_identity(own, d, value, err);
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
    sd_digest *known = &d->known.items[sd_map_get(&d->index, identity_of(done.container))];
    sd_status status =
        digest_bytes(known, d, first, (d->stack.count - done.start) * sizeof *first, err);
    *first = *known;
    d->stack.count = done.start + 1;
    return status;
}

/* The digests of a long sequence are replaced by one from time to time, to bound their memory. */
static sd_status next_item(digester *d, level *at, const sd_node *items, sd_error *err)
{
    enum { MOST_WAITING = 4096 };
    size_t waiting = d->stack.count - at->start;
    if (waiting == MOST_WAITING && sd_is_sequence(items)) {
        sd_digest *first = &d->stack.items[at->start];
        sd_status status = digest_bytes(first, d, first, waiting * sizeof *first, err);
        if (status != SD_OK)
            return status;
        d->stack.count = at->start + 1;
    }
    return enter(d, items->items[at->next++], err);
}

sd_status sd_digest_value(sd_digest *out, sd_budget *budget, const sd_node *value,
                          sd_digest_mode mode, sd_error *err)
{
    digester d = {.budget = budget, .mode = mode};
    sd_status status = enter(&d, value, err);
    while (status == SD_OK && d.levels.count > 0) {
        level *at = &d.levels.items[d.levels.count - 1];
        const sd_node *items = items_of(at->container);
        status = at->next < items->count ? next_item(&d, at, items, err) : leave(&d, err);
    }
    if (status == SD_OK)
        *out = d.stack.items[0];
    free_digester(&d);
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
