/* Nests a listing's tensors and other values by their paths. */
#include "formats/listing/listing.h"
#include "torch/synthesize.h"

typedef struct reader {
    sd_checkpoint *checkpoint;
    sd_graph *graph;
    sd_node *root;
    sd_map members; /* by a dict's id and a key: where in its items the value is */
    sd_arena keys;
    const char *fault; /* after a failure, NULL means that memory ran out */
} reader;

static sd_node *make_scalar(sd_graph *graph, const json_t *value)
{
    if (json_is_string(value))
        return sd_make_text(graph, SD_NODE_STRING,
                            (sd_text){json_string_value(value), json_string_length(value)});
    if (json_is_integer(value))
        return sd_make_int(graph, json_integer_value(value));
    if (json_is_real(value))
        return sd_make_float(graph, json_real_value(value));
    return json_is_boolean(value) ? sd_make_bool(graph, json_is_true(value)) : sd_make_none(graph);
}

static bool is_path(const json_t *path)
{
    for (size_t i = 0; i < json_array_size(path); i++) {
        if (json_is_array(json_array_get(path, i)) || json_is_object(json_array_get(path, i)))
            return false;
    }
    return json_is_array(path);
}

/* Points at a member's place among the dict's items, which is SD_ABSENT if it has none yet. */
static size_t *find_member(reader *r, const sd_node *dict, const json_t *step)
{
    double real = json_real_value(step);
    int64_t head[4] = {dict->id, json_typeof(step), json_integer_value(step)};
    memcpy(&head[3], &real, sizeof real);
    sd_text text = {json_is_string(step) ? json_string_value(step) : "", json_string_length(step)};
    sd_text key = {sd_arena_join(&r->keys, (sd_text){(const char *)head, sizeof head}, text),
                   sizeof head + text.size};
    return key.data ? sd_map_put(&r->members, key, SD_ABSENT) : NULL;
}

/* Keys that JSON cannot hold are described, and descriptions may be alike: a pickled optimizer has
 * a key such as "float32 [64]" for each parameter. Gives the last such step, or SD_ABSENT. */
static size_t last_described_step(const json_t *path)
{
    for (size_t i = json_array_size(path); i-- > 0;) {
        const char *text = json_string_value(json_array_get(path, i));
        size_t size = text ? strlen(text) : 0;
        if (size > 0 && strchr("]).", text[size - 1]))
            return i;
    }
    return SD_ABSENT;
}

typedef enum placing { PLACED, TAKEN, NO_MEMORY } placing;

/* The step at the index repeat makes a new member even if there is one with its key. */
static placing place_from(reader *r, sd_node *at, size_t first, const json_t *path, sd_node *value,
                          size_t repeat)
{
    size_t length = json_array_size(path);
    for (size_t i = first; i < length && at; i++) {
        const json_t *step = json_array_get(path, i);
        size_t *slot = find_member(r, at, step);
        if (!slot)
            return NO_MEMORY;
        if (*slot != SD_ABSENT && i != repeat) {
            at = at->items[*slot];
            if (i + 1 == length || at->kind != SD_NODE_DICT)
                return TAKEN;
            continue;
        }
        /* Equal strings would be merged. A global is not, and is described by its name. */
        sd_node *key = i == repeat ? sd_make_global(r->graph, "builtins", json_string_value(step))
                                   : make_scalar(r->graph, step);
        sd_node *member = i + 1 == length ? value : sd_make(r->graph, SD_NODE_DICT);
        *slot = at->count + 1;
        at = sd_append_entry(r->graph, at, key, member) ? member : NULL;
    }
    return at ? PLACED : NO_MEMORY;
}

static placing place(reader *r, const json_t *path, sd_node *value, size_t repeat)
{
    size_t length = json_array_size(path);
    if (r->root && (length == 0 || r->root->kind != SD_NODE_DICT))
        return TAKEN;
    if (!r->root)
        r->root = length == 0 ? value : sd_make(r->graph, SD_NODE_DICT);
    return place_from(r, r->root, 0, path, value, repeat);
}

/* Lends the dict that the first steps of a path lead to, as an object that can have more than its
 * entries. It is made if need be, in place of any description. NULL if a tensor is in the way, with
 * a fault, or if memory ran out. */
static sd_node *object_at(reader *r, const json_t *path, size_t steps)
{
    sd_node **use = &r->root;
    for (size_t i = 0;; i++) {
        if (sd_node_tensor(*use)) {
            r->fault = "an earlier tensor has taken its path";
            return NULL;
        }
        *use = sd_entries(*use) ? *use : sd_make(r->graph, SD_NODE_DICT);
        if (!*use || i == steps)
            break;
        sd_node *dict = sd_entries(*use);
        size_t *slot = find_member(r, dict, json_array_get(path, i));
        if (slot && *slot == SD_ABSENT) {
            *slot = dict->count + 1;
            if (!sd_append_entry(r->graph, dict, make_scalar(r->graph, json_array_get(path, i)),
                                 sd_make_none(r->graph)))
                return NULL;
        }
        if (!slot)
            return NULL;
        use = &dict->items[*slot];
    }
    sd_node *object = sd_is(*use, SD_NODE_DICT) ? sd_make_ordered_dict(r->checkpoint) : *use;
    if (object && object != *use)
        object->object->entries = *use;
    return object ? *use = object : NULL;
}

static bool add_subclass(reader *r, const json_t *item)
{
    const json_t *path = json_object_get(item, "path");
    const sd_subclass *stated = sd_listing_subclass(&r->graph->arena, item, &r->fault);
    sd_node *object = stated ? object_at(r, path, json_array_size(path)) : NULL;
    return object && sd_set_extra(r->graph, object, (sd_extra){.subclass = stated});
}

/* The dict of hidden members that one of "other_tensors" belongs in. */
static sd_node *hidden_for(reader *r, const json_t *item, size_t *steps)
{
    const json_t *path = json_object_get(item, "path");
    double shown = json_number_value(json_object_get(item, "shown_steps"));
    if (shown < 0 || shown >= (double)json_array_size(path)) {
        r->fault = "its \"shown_steps\" do not fit its \"path\"";
        return NULL;
    }
    *steps = (size_t)shown;
    sd_node *object = object_at(r, path, *steps);
    sd_extra extra = sd_extra_of(object);
    if (!object || extra.hidden)
        return extra.hidden;
    extra.hidden = sd_make(r->graph, SD_NODE_DICT);
    extra.hidden_kind = SD_HIDDEN_LISTED;
    return sd_set_extra(r->graph, object, extra) ? extra.hidden : NULL;
}

/* The stored tensors come first, since the other two kinds turn dicts into objects. */
typedef enum item_kind { STORED, SUBCLASS, OTHER } item_kind;

static bool add_tensor(reader *r, sd_source *source, const json_t *item, item_kind kind)
{
    const json_t *path = json_object_get(item, "path");
    if (!is_path(path)) {
        r->fault = json_is_string(item) || json_is_string(path)
                       ? "it was flattened into text, as by ConvertTo-Json without -Depth"
                       : "its \"path\" is not a list of keys and indexes";
        return false;
    }
    if (kind != OTHER && (kind == SUBCLASS) != json_is_string(json_object_get(item, "subclass")))
        return true;
    if (kind == SUBCLASS)
        return add_subclass(r, item);
    size_t steps = 0;
    sd_node *tensor = sd_listing_tensor(r->checkpoint, source, item, &r->fault);
    sd_node *hidden = tensor && kind == OTHER ? hidden_for(r, item, &steps) : NULL;
    placing result = tensor && (hidden || kind == STORED) ? TAKEN : NO_MEMORY;
    const size_t repeats[] = {SD_ABSENT, last_described_step(path)};
    for (size_t i = 0; i < SD_COUNT_OF(repeats) && result == TAKEN; i++)
        result = hidden ? place_from(r, hidden, steps, path, tensor, repeats[i])
                        : place(r, path, tensor, repeats[i]);
    if (result == TAKEN)
        r->fault = "an earlier tensor has taken its path";
    return result == PLACED;
}

/* Other values are never compared. They are kept since they tell a state dict from its envelope. */
static bool add_values(reader *r, const json_t *values)
{
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *path = json_object_get(json_array_get(values, i), "path");
        sd_node *value = make_scalar(r->graph, json_object_get(json_array_get(values, i), "value"));
        if (!value || (is_path(path) && place(r, path, value, SD_ABSENT) == NO_MEMORY))
            return false;
    }
    if (!r->root)
        r->root = sd_make(r->graph, SD_NODE_DICT);
    return r->root != NULL;
}

/* A dict that the listing calls a state dict gets what marks a real one: a _metadata attribute. */
static bool mark_state_dict(reader *r, const json_t *path)
{
    sd_node **use = &r->root;
    for (size_t i = 0; i < json_array_size(path); i++) {
        sd_node *dict = sd_entries(*use);
        const size_t *slot = dict ? find_member(r, dict, json_array_get(path, i)) : NULL;
        if (!slot || *slot == SD_ABSENT)
            return slot || !dict;
        use = &dict->items[*slot];
    }
    if (!is_path(path) || (*use)->kind != SD_NODE_DICT)
        return true;
    sd_node *marked = sd_make_ordered_dict(r->checkpoint);
    if (!marked || !sd_ensure(r->graph, &marked->object->state, SD_NODE_DICT))
        return false;
    marked->object->entries = *use;
    *use = marked;
    return sd_append_entry(r->graph, marked->object->state, sd_make_string(r->graph, "_metadata"),
                           sd_make(r->graph, SD_NODE_DICT));
}

static sd_status add_tensors(reader *r, sd_source *source, const json_t *document, item_kind kind,
                             sd_error *err)
{
    const json_t *tensors = json_object_get(document, kind == OTHER ? "other_tensors" : "tensors");
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        if (add_tensor(r, source, json_array_get(tensors, i), kind))
            continue;
        if (!r->fault)
            return sd_fail_memory(err);
        return sd_fail_with(err, SD_CAUSE_MALFORMED_LISTING,
                            "%s: %stensor %zu of the listing cannot be read: %s", source->name,
                            kind == OTHER ? "other " : "", i + 1, r->fault);
    }
    return SD_OK;
}

static sd_status add_all(reader *r, sd_source *source, const json_t *document, sd_error *err)
{
    sd_status status = add_tensors(r, source, document, STORED, err);
    if (status != SD_OK)
        return status;
    const json_t *state_dicts = json_object_get(document, "state_dicts");
    bool ok = add_values(r, json_object_get(document, "values"));
    for (size_t i = 0; i < json_array_size(state_dicts) && ok; i++)
        ok = mark_state_dict(r, json_array_get(state_dicts, i));
    status = ok ? add_tensors(r, source, document, SUBCLASS, err) : sd_fail_memory(err);
    return status == SD_OK ? add_tensors(r, source, document, OTHER, err) : status;
}

static sd_status read_listing(sd_node **root, sd_checkpoint *checkpoint, sd_source *source,
                              sd_error *err)
{
    reader r = {.checkpoint = checkpoint, .graph = &checkpoint->graph};
    json_t *document;
    sd_status status = sd_listing_parse(&document, checkpoint, source, err);
    if (status == SD_OK)
        status = add_all(&r, source, document, err);
    *root = r.root;
    json_decref(document);
    sd_map_free(&r.members);
    sd_arena_free(&r.keys);
    return status;
}

const sd_format_ops sd_listing_format = {
    .format = SD_FORMAT_LISTING,
    .name = "listing",
    .probe = sd_listing_probe,
    .read = read_listing,
};
