#include "view/path.h"

#include <stdio.h>

static const sd_path *extend(sd_arena *arena, const sd_path *parent, const sd_node *key)
{
    if (!key)
        return NULL;
    uint64_t step = sd_has_text(key) ? key->text.size + 1 : key->kind == SD_NODE_INT ? 4 : 128;
    sd_path path = {parent, key, sd_path_length(parent) + 1, (parent ? parent->size : 0) + step};
    return sd_arena_copy(arena, &path, sizeof path);
}

sd_node *sd_make_position(sd_arena *arena, size_t index)
{
    sd_node position = {.kind = SD_NODE_INT, .integer = (int64_t)index};
    return sd_arena_copy(arena, &position, sizeof position);
}

sd_node *sd_make_loose_string(sd_arena *arena, sd_text text)
{
    sd_node string = {
        .kind = SD_NODE_STRING, .id = SD_LOOSE_ID, .text = {sd_arena_text(arena, text), text.size}};
    return string.text.data ? sd_arena_copy(arena, &string, sizeof string) : NULL;
}

sd_node *sd_make_loose_dict(sd_arena *arena, sd_node **entries, size_t count)
{
    sd_node dict = {.kind = SD_NODE_DICT, .id = SD_LOOSE_ID, .count = (uint32_t)(2 * count)};
    dict.items = entries;
    return count <= UINT32_MAX / 2 ? sd_arena_copy(arena, &dict, sizeof dict) : NULL;
}

const sd_path *sd_path_to_member(sd_arena *arena, const sd_path *parent, const sd_node *container,
                                 size_t index)
{
    const sd_node *key = sd_value_key(container, index);
    return extend(arena, parent, key ? key : sd_make_position(arena, index));
}

bool sd_path_copy(sd_arena *arena, const sd_path *path, const sd_path **copy)
{
    for (*copy = NULL; path; path = path->parent) {
        sd_path *step = sd_arena_copy(arena, path, sizeof *path);
        if (step && path->key->kind == SD_NODE_INT)
            step->key = sd_arena_copy(arena, path->key, sizeof *path->key);
        else if (step && path->key->id == SD_LOOSE_ID)
            step->key = sd_make_loose_string(arena, path->key->text);
        if (!step || !step->key)
            return false;
        *copy = step;
        copy = &step->parent;
    }
    return true;
}

bool sd_path_in_input(sd_checkpoint *checkpoint, const sd_path *path, const sd_path **copy)
{
    const sd_path *start = checkpoint->taken_from;
    if (!sd_path_copy(&checkpoint->graph.arena, path, copy))
        return false;
    for (; *copy; copy = &((sd_path *)*copy)->parent) {
        ((sd_path *)*copy)->length += sd_path_length(start);
        ((sd_path *)*copy)->size += sd_path_size(start);
    }
    *copy = start;
    return true;
}

bool sd_add_dropped(sd_checkpoint *checkpoint, sd_dropped dropped)
{
    return sd_path_in_input(checkpoint, dropped.omission.path, &dropped.omission.path) &&
           SD_PUSH(&checkpoint->dropped, dropped);
}

size_t sd_path_length(const sd_path *path)
{
    return path ? path->length : 0;
}

const sd_path *sd_path_parent(const sd_path *path)
{
    return path ? path->parent : NULL;
}

const sd_value *sd_path_key(const sd_path *path)
{
    return path ? path->key : NULL;
}

enum { KEY_LABEL_SIZE = 120 };

/* A string is its own text. Another key is described in buffer. */
static sd_text key_text(const sd_node *key, char buffer[KEY_LABEL_SIZE])
{
    return sd_is_string(key) ? key->text
                             : sd_text_of(sd_value_describe(key, buffer, KEY_LABEL_SIZE));
}

size_t sd_path_text(const sd_path *path, char *buffer, size_t capacity)
{
    /* A path is linked from its end, so it is turned around, a stretch at a time. */
    enum { STRETCH = 256 };
    sd_line line = sd_line_start(buffer, capacity);
    for (size_t done = 0; done < sd_path_length(path); done += STRETCH) {
        const sd_node *keys[STRETCH] = {NULL};
        for (const sd_path *step = path; sd_path_length(step) > done; step = step->parent) {
            if (step->length - done <= STRETCH)
                keys[step->length - done - 1] = step->key;
        }
        for (size_t i = 0; i < STRETCH && keys[i]; i++) {
            char label[KEY_LABEL_SIZE];
            sd_line_add(&line, sd_text_of(done + i ? "/" : ""));
            sd_line_add(&line, key_text(keys[i], label));
        }
    }
    return line.length;
}

/* Where the layer ends in a key; NULL if it has no dot. A number at the very start is more often a
 * part of the model, such as its encoder, than a layer. */
static const char *end_of_layer(sd_text key)
{
    const char *end = key.data + key.size;
    const char *dot = memchr(key.data, '.', key.size);
    for (const char *next; dot && (next = memchr(dot + 1, '.', (size_t)(end - dot - 1)));) {
        uint64_t number;
        if (sd_text_to_number((sd_text){dot + 1, (size_t)(next - dot - 1)}, &number))
            return next;
        dot = next;
    }
    return dot;
}

size_t sd_path_layer_size(const sd_path *path)
{
    const char *end = path && sd_is_string(path->key) ? end_of_layer(path->key->text) : NULL;
    if (!end) /* an optimizer's "state/3/exp_avg" is in the layer "state/3" */
        return sd_path_text(sd_path_length(path) > 2 ? path->parent : path, NULL, 0);
    sd_text rest = sd_text_from(path->key->text, (size_t)(end - path->key->text.data));
    return sd_path_text(path, NULL, 0) - sd_text_escape(NULL, 0, rest.data, rest.size);
}

const char *sd_path_text_in(sd_arena *arena, const sd_path *path)
{
    size_t capacity = sd_path_text(path, NULL, 0) + 1;
    char *text = sd_arena_alloc(arena, capacity);
    if (text)
        sd_path_text(path, text, capacity);
    return text;
}

sd_path_label sd_label(const sd_path *path)
{
    sd_path_label label = {"the top level"};
    if (path) {
        label.text[0] = '\'';
        bool cut =
            sd_path_text(path, label.text + 1, sizeof label.text - 8) >= sizeof label.text - 8;
        size_t used = strlen(label.text);
        snprintf(label.text + used, sizeof label.text - used, "%s'", cut ? "..." : "");
    }
    return label;
}

sd_status sd_name_damaged_tensor(sd_status status, const sd_tensor *tensor, const sd_path *path,
                                 sd_error *err)
{
    if (status != SD_ERR_CHECKSUM)
        return status;
    char what[sizeof(sd_path_label) + 32];
    snprintf(what, sizeof what, "the data of %s", sd_label(path).text);
    return sd_fail_checksum(err, sd_bytes_origin(tensor->storage->bytes), what);
}

static sd_text member_name(const sd_node *container, size_t index, char buffer[KEY_LABEL_SIZE])
{
    const sd_node *key = sd_value_key(container, index);
    return key_text(key ? key : &(sd_node){.kind = SD_NODE_INT, .integer = (int64_t)index}, buffer);
}

/* A key may itself contain "/", so the longest one that the selection starts with is taken. */
static size_t match_member(const sd_node *container, sd_text rest, size_t *matched)
{
    size_t found = SD_ABSENT;
    for (size_t i = 0; i < sd_value_count(container); i++) {
        char buffer[KEY_LABEL_SIZE];
        sd_text name = member_name(container, i, buffer);
        if (sd_text_starts(rest, name) && (name.size == rest.size || rest.data[name.size] == '/') &&
            (found == SD_ABSENT || name.size > *matched)) {
            found = i;
            *matched = name.size;
        }
    }
    return found;
}

static bool follow(sd_selected *out, const sd_checkpoint *checkpoint, const char *selection,
                   bool into_hidden, sd_arena *arena)
{
    *out = (sd_selected){.node = checkpoint->root, .rest = selection ? selection : ""};
    while (out->rest[0]) {
        size_t matched = 0;
        sd_node *parent = out->node;
        size_t index = match_member(parent, sd_text_of(out->rest), &matched);
        if (index == SD_ABSENT && into_hidden) {
            parent = sd_extra_of(parent).hidden;
            index = match_member(parent, sd_text_of(out->rest), &matched);
        }
        if (index == SD_ABSENT)
            break;
        *out = (sd_selected){.node = (sd_node *)sd_value_at(parent, index),
                             .path = sd_path_to_member(arena, out->path, parent, index),
                             .parent = parent,
                             .is_hidden = parent != out->node,
                             .index = index,
                             .rest = out->rest + matched + (out->rest[matched] == '/')};
        if (!out->path)
            return false;
    }
    return true;
}

bool sd_follow(sd_selected *out, const sd_checkpoint *checkpoint, const char *selection,
               sd_arena *arena)
{
    return follow(out, checkpoint, selection, false, arena);
}

static void offer_members(const sd_selected *reached, sd_error *err)
{
    sd_choices choices = {0};
    for (size_t i = 0; i < sd_value_count(reached->node); i++) {
        char buffer[KEY_LABEL_SIZE];
        sd_text name = member_name(reached->node, i, buffer);
        sd_choices_add(&choices, name.data, name.size);
    }
    if (choices.count == 0)
        sd_advise(err, "There is nothing within %s.", sd_label(reached->path).text);
    else
        sd_advise(err, "Choose from what %s holds: %s", sd_label(reached->path).text,
                  sd_choices_text(&choices, ""));
    sd_error_offer(err, &choices);
}

sd_status sd_select(sd_selected *out, const sd_checkpoint *checkpoint, const char *selection,
                    sd_arena *arena, sd_error *err)
{
    if (!follow(out, checkpoint, selection, true, arena))
        return sd_fail_memory(err);
    if (!out->rest[0])
        return SD_OK;
    sd_error_fill_cause(err, SD_CAUSE_NO_SUCH_PATH, "%s: there is no '%s' in it", checkpoint->name,
                        selection);
    offer_members(out, err);
    return SD_ERR_NOT_FOUND;
}

sd_status sd_checkpoint_select(const sd_checkpoint *checkpoint, const char *selection,
                               const sd_value **value, sd_error *err)
{
    sd_arena arena = {0};
    sd_selected selected;
    sd_status status = sd_select(&selected, checkpoint, selection, &arena, err);
    *value = status == SD_OK ? selected.node : NULL;
    sd_arena_free(&arena);
    return status;
}

bool sd_path_ends_in(const sd_path *path, const char *name)
{
    return path && sd_is_string(path->key) && sd_ends_in_component(path->key->text, name);
}

bool sd_is_running_statistic(const sd_path *path)
{
    return sd_path_ends_in(path, "running_mean") || sd_path_ends_in(path, "running_var");
}

bool sd_holds_parameter_names(const sd_path *path)
{
    return sd_path_ends_in(path, "param_names") || sd_path_ends_in(path, "params");
}
