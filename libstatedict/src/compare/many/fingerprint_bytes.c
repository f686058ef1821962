#include "compare/many/fingerprint.h"

static const char MAGIC[] = "sdprint3";

enum { HEAD_SIZE = sizeof MAGIC, NUMBER_KEY_SIZE = 1 + sizeof(int64_t) };

void sd_fingerprint_start(sd_buffer *bytes, bool is_listing)
{
    sd_buffer_add(bytes, MAGIC, sizeof MAGIC - 1);
    sd_buffer_add_le(bytes, is_listing, 1);
}

void sd_fingerprint_add(sd_buffer *bytes, const sd_fingerprint_item *item)
{
    sd_buffer_add_le(bytes, item->flags, 2);
    sd_buffer_add_le(bytes, item->depth, 4);
    sd_buffer_add_le(bytes, item->repeat, 4);
    sd_text texts[] = {item->key, item->bare, item->exact_key, item->wrappers, item->description};
    for (size_t i = 0; i < SD_COUNT_OF(texts); i++) {
        bytes->failed |= texts[i].size > UINT32_MAX;
        sd_buffer_add_le(bytes, texts[i].size, 4);
        sd_buffer_add(bytes, texts[i].data, texts[i].size);
    }
    sd_buffer_add(bytes, &item->digest, sizeof item->digest);
}

sd_status sd_fingerprint_seal(sd_buffer *bytes, sd_error *err)
{
    sd_digest seal = {0};
    sd_status status = sd_digest_buffer(&seal, bytes, err);
    sd_buffer_add(bytes, &seal, sizeof seal);
    return status == SD_OK && bytes->failed ? sd_fail_memory(err) : status;
}

static bool take(void *out, size_t size, sd_text *rest)
{
    if (rest->size < size)
        return false;
    memcpy(out, rest->data, size);
    *rest = sd_text_from(*rest, size);
    return true;
}

static bool take_text(sd_text *text, sd_text *rest)
{
    uint32_t size;
    if (!take(&size, sizeof size, rest) || rest->size < size)
        return false;
    *text = (sd_text){rest->data, size};
    *rest = sd_text_from(*rest, size);
    return true;
}

bool sd_fingerprint_next(sd_fingerprint_item *item, sd_text *items)
{
    return take(&item->flags, 2, items) && take(&item->depth, 4, items) &&
           take(&item->repeat, 4, items) && take_text(&item->key, items) &&
           take_text(&item->bare, items) && take_text(&item->exact_key, items) &&
           take_text(&item->wrappers, items) && take_text(&item->description, items) &&
           take(&item->digest, sizeof item->digest, items);
}

static bool is_key(sd_text key)
{
    return key.size > 0 && (key.data[0] == SD_NODE_STRING ||
                            ((uint8_t)key.data[0] <= SD_NODE_FLOAT && key.size == NUMBER_KEY_SIZE));
}

/* Whether the items are steps, then one tree. */
static bool are_well_formed(sd_text items)
{
    bool rooted = false;
    uint64_t deepest = 0;
    while (items.size > 0) {
        sd_fingerprint_item item;
        if (!sd_fingerprint_next(&item, &items) || item.depth > deepest ||
            (item.depth > 0) != rooted)
            return false;
        bool is_step = item.flags & SD_ITEM_STEP;
        if ((is_step && rooted) || ((is_step || rooted) && !is_key(item.key)))
            return false;
        rooted = !is_step;
        deepest = (uint64_t)item.depth + (rooted && (item.flags & SD_ITEM_CONTAINER));
    }
    return rooted;
}

sd_status sd_fingerprint_open(sd_text *items, bool *is_listing, sd_text bytes, sd_error *err)
{
    sd_digest seal;
    if (bytes.size < HEAD_SIZE + sizeof seal || !sd_text_starts(bytes, sd_text_of(MAGIC))) {
        sd_error_fill(err, SD_ERR_FORMAT, "the bytes are no fingerprint that this version reads");
        sd_advise(err, "Use the same version of libstatedict on every host.");
        return SD_ERR_FORMAT;
    }
    bytes.size -= sizeof seal;
    *items = sd_text_from(bytes, HEAD_SIZE);
    *is_listing = bytes.data[HEAD_SIZE - 1] != 0;
    sd_status status =
        sd_digest_buffer(&seal, &(sd_buffer){(uint8_t *)bytes.data, .size = bytes.size}, err);
    if (status == SD_OK &&
        (memcmp(&seal, bytes.data + bytes.size, sizeof seal) != 0 || !are_well_formed(*items)))
        return sd_fail(err, SD_ERR_FORMAT, "the fingerprint is cut off or damaged");
    return status;
}

sd_text sd_item_spell_key(sd_arena *arena, const sd_node *key)
{
    sd_text content =
        sd_is_string(key) ? key->text : (sd_text){(const char *)&key->integer, sizeof key->integer};
    return (sd_text){sd_arena_join(arena, (sd_text){(const char *)&key->kind, 1}, content),
                     1 + content.size};
}

sd_node *sd_item_read_key(sd_graph *graph, sd_text key)
{
    if (key.data[0] == SD_NODE_STRING)
        return sd_make_text(graph, SD_NODE_STRING, sd_text_from(key, 1));
    sd_node *node = sd_make(graph, (sd_node_kind)key.data[0]);
    if (node)
        memcpy(&node->integer, key.data + 1, sizeof node->integer);
    return node;
}
