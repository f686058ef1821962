/* Reads each shard as a checkpoint of its own, and joins them in the order of the index. */
#include "checkpoint/budget.h"
#include "formats/open/saves.h"
#include "formats/shards/shards.h"
#include "formats/shared/json.h"
#include "formats/shared/salvage.h"
#include "view/containers.h"
#include "view/import.h"
#include "view/view.h"

#include <stdio.h>

/* Its value in shard_named. */
enum { SHARD_LOST = 1 };

typedef struct reader {
    sd_checkpoint *checkpoint;
    const sd_source *index;
    json_t *weight_map;
    sd_map shard_named;
    sd_map value_of; /* by key: its place in values */
    sd_nodes values;
    sd_nodes keys;       /* of the values */
    bool ordered;        /* a shard is an OrderedDict */
    sd_node *metadata;   /* the shards' _metadata, joined */
    sd_map modules;      /* the paths in it */
    sd_nodes attributes; /* the shards' others: name, value, name, value... */
} reader;

static sd_status fail_disagreement(sd_error *err)
{
    sd_advise(err, "The index and the shard are from different saves, or only one of them was "
                   "edited. Get a matching set.");
    return SD_ERR_FORMAT;
}

static sd_status open_shard(sd_checkpoint **out, const reader *r, sd_text name, sd_error *err)
{
    sd_source *source;
    *out = NULL;
    sd_status status = sd_open_sibling(&source, r->checkpoint, r->index, name, err);
    if (status == SD_ERR_IO)
        sd_advise(err, "It is a shard that %s names. Put all shards in the folder of their index.",
                  r->index->name);
    if (status == SD_OK)
        status = sd_read_file_of(out, r->checkpoint, source, err);
    sd_source_release(source);
    return status;
}

static const char *home_of(const reader *r, const sd_node *key)
{
    bool is_text = sd_is_string(key) && strlen(key->text.data) == key->text.size;
    return is_text ? json_string_value(json_object_get(r->weight_map, key->text.data)) : NULL;
}

/* A repair goes on, since the shards themselves are whole. */
static sd_status tolerate(const reader *r, sd_error *err)
{
    if (!r->checkpoint->salvage)
        return fail_disagreement(err);
    sd_salvage_note_failure(r->checkpoint->salvage, err);
    return SD_OK;
}

static sd_status check_keys(const reader *r, const sd_checkpoint *shard, sd_text name,
                            sd_error *err)
{
    if (sd_value_kind(shard->root) != SD_KIND_DICT)
        return sd_fail_damaged(err, shard->name, "is named as a shard, but holds no dict");
    for (size_t i = 0; i < sd_value_count(sd_true_entries(shard->root)); i++) {
        const sd_node *key = sd_value_key(shard->root, i);
        const char *home = home_of(r, key);
        if (home && sd_text_is(name, home))
            continue;
        char text[400];
        sd_error_fill(err, SD_ERR_FORMAT, "%s: holds %s, which its index %s%.256s", shard->name,
                      sd_value_describe(key, text, sizeof text), home ? "places in " : "lacks",
                      home ? home : "");
        sd_status status = sd_is_string(key) ? tolerate(r, err) : fail_disagreement(err);
        if (status != SD_OK)
            return status;
    }
    return SD_OK;
}

static sd_status join_metadata(reader *r, const sd_node *metadata, sd_error *err)
{
    sd_graph *graph = &r->checkpoint->graph;
    sd_node *own;
    sd_status status = sd_import(&own, r->checkpoint, sd_entries(metadata), err);
    if (!r->metadata)
        r->metadata = sd_make_ordered_dict(r->checkpoint);
    if (status != SD_OK || !r->metadata)
        return status != SD_OK ? status : sd_fail_memory(err);
    for (size_t i = 0; i < own->count; i += 2) {
        bool named = sd_is_string(own->items[i]);
        if (named && sd_map_get(&r->modules, own->items[i]->text) != SD_ABSENT)
            continue;
        if ((named && !sd_map_put(&r->modules, own->items[i]->text, 0)) ||
            !sd_append(graph, sd_entries(r->metadata), own->items + i, 2))
            return sd_fail_memory(err);
    }
    return SD_OK;
}

static bool take_attachments(sd_checkpoint *checkpoint, const sd_checkpoint *shard)
{
    for (size_t i = 0; i < shard->attachments.count; i++) {
        sd_attachment attachment = shard->attachments.items[i];
        attachment.name.data = sd_arena_text(&checkpoint->graph.arena, attachment.name);
        attachment.shard = shard->source;
        if (!attachment.name.data || !SD_PUSH(&checkpoint->attachments, attachment))
            return false;
        sd_bytes_retain(attachment.bytes);
    }
    return true;
}

/* Of two shards with one key, the index says which counts. */
static bool take_entry(reader *r, sd_text shard, sd_node *key, sd_node *value)
{
    size_t *place = sd_map_put(&r->value_of, key->text, r->values.count);
    if (place && *place < r->values.count) {
        const char *home = home_of(r, key);
        if (r->checkpoint->salvage)
            sd_salvage_note(r->checkpoint, r->index, SD_DAMAGE_LOST,
                            "a second value of '%.400s', which two shards hold", key->text.data);
        if (home && sd_text_is(shard, home))
            r->values.items[*place] = value;
        return true;
    }
    return place && SD_PUSH(&r->values, value) && SD_PUSH(&r->keys, key);
}

static sd_status take_shard(reader *r, const sd_checkpoint *shard, sd_text name, sd_error *err)
{
    sd_checkpoint *checkpoint = r->checkpoint;
    sd_shard record = {sd_arena_text(&checkpoint->graph.arena, name), shard->format, shard->source,
                       NULL};
    sd_node *entries;
    sd_status status = sd_import(&entries, checkpoint, sd_members(shard->root), err);
    if (status == SD_OK && shard->notes)
        status = sd_import(&record.notes, checkpoint, shard->notes, err);
    if (status == SD_OK && sd_metadata_of(shard->root))
        status = join_metadata(r, sd_metadata_of(shard->root), err);
    if (status != SD_OK)
        return status;
    if (!record.name || !SD_PUSH(&checkpoint->shards, record))
        return sd_fail_memory(err);
    sd_source_retain(record.source);
    r->ordered |= shard->root->kind == SD_NODE_OBJECT;
    checkpoint->graph.unwritable |= shard->graph.unwritable;
    if (shard->protocol > checkpoint->protocol)
        checkpoint->protocol = shard->protocol;
    bool ok = sd_map_put(&r->shard_named, name, 0) && take_attachments(checkpoint, shard);
    size_t first_attribute = sd_true_entries(shard->root)->count;
    for (size_t i = 0; i < first_attribute && ok; i += 2)
        ok = take_entry(r, name, entries->items[i], entries->items[i + 1]);
    for (size_t i = first_attribute; i < entries->count && ok; i++)
        ok = SD_PUSH(&r->attributes, entries->items[i]);
    return ok ? sd_add_unread_of_shard(checkpoint, shard, name, err) : sd_fail_memory(err);
}

static sd_status read_shard(reader *r, sd_text name, sd_error *err)
{
    sd_checkpoint *shard;
    sd_status status = open_shard(&shard, r, name, err);
    if (sd_salvage_can_skip(r->checkpoint, status, err)) {
        sd_checkpoint_free(shard);
        sd_salvage_note_failure(r->checkpoint->salvage, err);
        return sd_map_put(&r->shard_named, name, SHARD_LOST) ? SD_OK : sd_fail_memory(err);
    }
    if (status == SD_OK)
        status = check_keys(r, shard, name, err);
    if (status == SD_OK)
        status = take_shard(r, shard, name, err);
    sd_checkpoint_free(shard);
    return status;
}

static sd_status read_home(reader *r, const char *key, const json_t *file, sd_error *err)
{
    if (!json_is_string(file)) {
        sd_error_fill_damage(err, r->index->name, "its weight_map names no file for '%s'", key);
        return r->checkpoint->salvage ? tolerate(r, err) : SD_ERR_FORMAT;
    }
    sd_text name = {json_string_value(file), json_string_length(file)};
    return sd_map_get(&r->shard_named, name) == SD_ABSENT ? read_shard(r, name, err) : SD_OK;
}

/* The index does not name a shard at all if the entry of its only key is wrong. */
static sd_status read_unnamed(reader *r, const char *name, sd_error *err)
{
    sd_source *source = NULL;
    if (sd_map_find(&r->shard_named, sd_text_of(name)))
        return SD_OK;
    sd_status status = sd_open_sibling(&source, r->checkpoint, r->index, sd_text_of(name), err);
    sd_source_release(source);
    if (status != SD_OK)
        return status == SD_ERR_MEMORY ? status : SD_OK;
    if (!r->checkpoint->salvage)
        return sd_add_unread(r->checkpoint, SD_UNREAD_BESIDE, sd_text_of(name),
                             "a shard that the index does not name", err);
    const char *kept = sd_arena_text(&r->checkpoint->graph.arena, sd_text_of(name));
    return kept ? read_shard(r, sd_text_of(kept), err) : sd_fail_memory(err);
}

/* Looks for the other numbers of a name such as model-00001-of-00003.safetensors. */
static sd_status read_unnamed_shards(reader *r, sd_error *err)
{
    enum { DIGITS = 5 };
    const sd_checkpoint *checkpoint = r->checkpoint;
    const char *first = checkpoint->shards.count > 0 ? checkpoint->shards.items[0].name : "";
    const char *of = sd_is_shard_name(first) ? strstr(first, "-of-") : NULL;
    uint64_t count;
    if (!of || of - first < DIGITS ||
        !sd_text_to_number((sd_text){of + strlen("-of-"), DIGITS}, &count))
        return SD_OK;
    sd_status status = SD_OK;
    for (uint64_t number = 1; number <= count && status == SD_OK; number++) {
        char name[SD_NAME_SIZE];
        snprintf(name, sizeof name, "%.*s%05" PRIu64 "%s", (int)(of - first - DIGITS), first,
                 number, of);
        status = read_unnamed(r, name, err);
    }
    return status;
}

static sd_status add_entry(reader *r, sd_node *entries, const char *key, const json_t *file,
                           sd_error *err)
{
    const char *home = json_is_string(file) ? json_string_value(file) : "";
    size_t place = sd_map_get(&r->value_of, sd_text_of(key));
    sd_node *value = NULL;
    if (place < r->values.count) {
        value = r->values.items[place];
    } else if (sd_map_get(&r->shard_named, sd_text_of(home)) == SHARD_LOST) {
        value = sd_make_lost_value(r->checkpoint, "its shard is missing or unreadable");
    } else {
        sd_error_fill(err, SD_ERR_FORMAT, "%s: places '%.400s' in %s, which lacks it",
                      r->index->name, key, home);
        if (tolerate(r, err) != SD_OK)
            return SD_ERR_FORMAT;
        value = sd_make_lost_value(r->checkpoint, "the index names it, but no shard holds it");
    }
    sd_graph *graph = &r->checkpoint->graph;
    bool added = sd_append_entry(graph, entries, sd_make_string(graph, key), value);
    return added ? SD_OK : sd_fail_memory(err);
}

/* In the order of the index. Keys that it lacks, which only a repair accepts, come last. */
static sd_status read_entries(reader *r, sd_node *entries, sd_error *err)
{
    json_t *map = r->weight_map;
    sd_status status = SD_OK;
    for (void *at = json_object_iter(map); at && status == SD_OK;
         at = json_object_iter_next(map, at))
        status = read_home(r, json_object_iter_key(at), json_object_iter_value(at), err);
    if (status == SD_OK)
        status = read_unnamed_shards(r, err);
    for (void *at = json_object_iter(map); at && status == SD_OK;
         at = json_object_iter_next(map, at))
        status = add_entry(r, entries, json_object_iter_key(at), json_object_iter_value(at), err);
    for (size_t i = 0; r->checkpoint->salvage && i < r->keys.count && status == SD_OK; i++) {
        sd_node *key = r->keys.items[i];
        if ((strlen(key->text.data) < key->text.size || !json_object_get(map, key->text.data)) &&
            !sd_append_entry(&r->checkpoint->graph, entries, key, r->values.items[i]))
            status = sd_fail_memory(err);
    }
    return status;
}

/* In the order of their numbers, also if those have no leading zeros. */
static int by_name(const void *left, const void *right)
{
    const char *a = ((const sd_shard *)left)->name;
    const char *b = ((const sd_shard *)right)->name;
    for (; *a && *b; a++, b++) {
        size_t digits[] = {strspn(a, "0123456789"), strspn(b, "0123456789")};
        if (digits[0] && digits[1] && digits[0] != digits[1])
            return digits[0] < digits[1] ? -1 : 1;
        if (*a != *b)
            break;
    }
    return (unsigned char)*a - (unsigned char)*b;
}

/* What a rewrite repeats of the index. This takes the index apart. */
static bool keep_index(sd_checkpoint *checkpoint, json_t *index)
{
    if (checkpoint->shards.count > 0)
        qsort(checkpoint->shards.items, checkpoint->shards.count, sizeof(sd_shard), by_name);
    bool safetensors = checkpoint->shards.count > 0
                           ? checkpoint->shards.items[0].format == SD_FORMAT_SAFETENSORS
                           : strstr(checkpoint->source->name, SD_SAFETENSORS_SUFFIX ".") != NULL;
    checkpoint->format = safetensors ? SD_FORMAT_SHARDED_SAFETENSORS : SD_FORMAT_SHARDED_ZIP;
    checkpoint->notes = sd_notes_from_json(&checkpoint->graph, json_object_get(index, "metadata"));
    checkpoint->indexed_keys = json_object_size(json_object_get(index, "weight_map"));
    json_object_del(index, "metadata");
    json_object_del(index, "weight_map");
    checkpoint->index_extras = sd_notes_from_json(&checkpoint->graph, index);
    return checkpoint->notes && checkpoint->index_extras;
}

static sd_node *make_root(const reader *r, sd_node *entries)
{
    sd_graph *graph = &r->checkpoint->graph;
    sd_node *root = r->ordered ? sd_make_state_dict(r->checkpoint, entries, r->metadata) : entries;
    if (!root || r->attributes.count == 0)
        return root;
    sd_node *state = sd_ensure(graph, &root->object->state, SD_NODE_DICT);
    return sd_append(graph, state, r->attributes.items, r->attributes.count) ? root : NULL;
}

static sd_status read_index(sd_node **root, sd_checkpoint *checkpoint, sd_source *source,
                            sd_error *err)
{
    json_t *index;
    sd_status status = sd_json_read(&index, checkpoint, source, 0, source->size, "the index", err);
    reader r = {checkpoint, source, .weight_map = json_object_get(index, "weight_map")};
    if (status == SD_OK && !json_is_object(r.weight_map))
        status = sd_fail_damaged(err, source->name, "is JSON, but no shard index: no weight_map");
    if (status == SD_OK && (!sd_source_is_file(source) || source->piped || checkpoint->wrapping))
        status =
            sd_fail(err, SD_ERR_UNSUPPORTED,
                    "%s: is a shard index, which must be opened by its path, beside its shards",
                    source->name);
    sd_node *entries = sd_make(&checkpoint->graph, SD_NODE_DICT);
    if (status == SD_OK && !entries)
        status = sd_fail_memory(err);
    if (status == SD_OK)
        status = read_entries(&r, entries, err);
    if (status == SD_OK) {
        *root = make_root(&r, entries);
        status = *root && keep_index(checkpoint, index) ? SD_OK : sd_fail_memory(err);
    }
    sd_map_free(&r.shard_named);
    sd_map_free(&r.value_of);
    sd_map_free(&r.modules);
    free(r.values.items);
    free(r.keys.items);
    free(r.attributes.items);
    json_decref(index);
    return status;
}

/* A long "metadata" may push "weight_map" out of sight. */
static bool probe(sd_text head, uint64_t size)
{
    (void)size;
    static const char key[] = "\"weight_map\"";
    head = sd_json_skip_space(head);
    if (!sd_text_starts(head, sd_text_of("{")))
        return false;
    return sd_text_starts(sd_json_skip_space(sd_text_from(head, 1)), sd_text_of("\"metadata\"")) ||
           memmem(head.data, head.size, key, sizeof key - 1);
}

/* Only the shards tell the two apart, so the first reads both. */
const sd_format_ops sd_sharded_zip_format = {
    .format = SD_FORMAT_SHARDED_ZIP,
    .name = "sharded-zip",
    .probe = probe,
    .find_entry = sd_shards_find_entry,
    .read = read_index,
    .write = sd_shards_write,
};

const sd_format_ops sd_sharded_safetensors_format = {
    .format = SD_FORMAT_SHARDED_SAFETENSORS,
    .name = "sharded-safetensors",
    .probe = probe,
    .read = read_index,
    .write = sd_shards_write,
};
