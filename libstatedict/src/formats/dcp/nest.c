#include "formats/dcp/dcp.h"

typedef struct nester {
    sd_graph *graph;
    sd_node *root;
    uint32_t first_id; /* older nodes are values, which no path leads through */
    sd_map places;     /* in its dict, by the dict's id and the key */
    sd_arena keys;
    sd_nodes dicts; /* those that were made here */
    uint64_t gaps_left;
    bool out_of_memory;
} nester;

/* Each gives the slot for a step, which holds None until it is set. NULL if there can be none. */

static sd_node **dict_slot(nester *n, sd_node *dict, const sd_node *step)
{
    sd_text id = {(const char *)&dict->id, sizeof dict->id};
    sd_text key = {sd_arena_join(&n->keys, id, step->text), id.size + step->text.size};
    const size_t *place = key.data ? sd_map_put(&n->places, key, dict->count) : NULL;
    n->out_of_memory =
        !place || (*place == dict->count &&
                   !sd_append_entry(n->graph, dict, sd_make_text(n->graph, step->kind, step->text),
                                    sd_make_none(n->graph)));
    return n->out_of_memory ? NULL : &dict->items[*place + 1];
}

/* PyTorch saves nothing of an empty dict, so a list may keep a None in its place. */
static sd_node **list_slot(nester *n, sd_node *list, uint64_t position)
{
    if (position > list->count) {
        if (position - list->count > n->gaps_left)
            return NULL;
        n->gaps_left -= position - list->count;
    }
    sd_node *none = sd_make_none(n->graph);
    while (list->count <= position && !n->out_of_memory)
        n->out_of_memory = !sd_append(n->graph, list, &none, 1);
    return n->out_of_memory ? NULL : &list->items[position];
}

static sd_node **step_into(nester *n, sd_node **slot, const sd_node *step)
{
    sd_node_kind kind = sd_is_string(step) ? SD_NODE_DICT : SD_NODE_LIST;
    if (sd_is(*slot, SD_NODE_NONE)) {
        *slot = sd_make(n->graph, kind);
        n->out_of_memory = !*slot || (kind == SD_NODE_DICT && !SD_PUSH(&n->dicts, *slot));
    }
    if (n->out_of_memory || !sd_is(*slot, kind) || (*slot)->id < n->first_id)
        return NULL;
    if (kind == SD_NODE_DICT)
        return dict_slot(n, *slot, step);
    return step->kind == SD_NODE_INT ? list_slot(n, *slot, (uint64_t)step->integer) : NULL;
}

/* Without a path, the name itself is the key. */
static sd_status insert(nester *n, sd_node *const entry[2], const sd_node *path, const char *file,
                        sd_error *err)
{
    bool nested = path && sd_item(path, 0);
    sd_node **slot = &n->root;
    for (size_t i = 0; slot && i < (nested ? path->count : 1); i++)
        slot = step_into(n, slot, nested ? path->items[i] : entry[0]);
    if (n->out_of_memory)
        return sd_fail_memory(err);
    if (!slot || !sd_is(*slot, SD_NODE_NONE))
        return sd_fail_item(err, file, entry[0]->text, "its path clashes with the others");
    *slot = entry[1];
    return SD_OK;
}

/* Flattening turns every key into text. An optimizer whose groups number their parameters finds its
 * state only under those numbers, and load_state_dict() says nothing if it does not. */
static void number_optimizer_state(const nester *n, const sd_node *dict)
{
    const sd_node *first_group = sd_item(sd_entry_value(dict, "param_groups"), 0);
    const sd_node *state = sd_entry_value(dict, "state");
    if (!sd_is(state, SD_NODE_DICT) || state->id < n->first_id ||
        !sd_is(sd_item(sd_entry_value(first_group, "params"), 0), SD_NODE_INT))
        return;
    for (size_t i = 0; i < state->count; i += 2) {
        sd_text key = state->items[i]->text;
        uint64_t number;
        state->items[i]->is_number = sd_text_to_number(key, &number) && number <= INT64_MAX &&
                                     (key.data[0] != '0' || key.size == 1);
    }
}

sd_status sd_dcp_nest(sd_node **root, sd_checkpoint *checkpoint, const sd_node *flat,
                      const sd_node *paths, const char *file, sd_error *err)
{
    nester n = {.graph = &checkpoint->graph,
                .first_id = checkpoint->graph.node_count,
                .gaps_left = checkpoint->options.max_paths};
    *root = n.root = sd_make(n.graph, SD_NODE_DICT);
    sd_map waiting = {0};
    sd_status status = n.root && SD_PUSH(&n.dicts, n.root) ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < flat->count && status == SD_OK; i += 2)
        status = sd_map_put(&waiting, flat->items[i]->text, i) ? SD_OK : sd_fail_memory(err);
    paths = sd_entries(paths);
    for (size_t i = 0; paths && i < paths->count && status == SD_OK; i += 2) {
        const sd_node *name = paths->items[i];
        size_t place = sd_is_string(name) ? sd_map_get(&waiting, name->text) : SD_ABSENT;
        if (place == SD_ABSENT)
            continue;
        sd_map_remove(&waiting, name->text);
        status = insert(&n, flat->items + place, paths->items[i + 1], file, err);
    }
    for (size_t i = 0; i < flat->count && status == SD_OK; i += 2) {
        if (sd_map_get(&waiting, flat->items[i]->text) != SD_ABSENT)
            status = insert(&n, flat->items + i, NULL, file, err);
    }
    for (size_t i = 0; i < n.dicts.count && status == SD_OK; i++)
        number_optimizer_state(&n, n.dicts.items[i]);
    free(n.dicts.items);
    sd_map_free(&waiting);
    sd_map_free(&n.places);
    sd_arena_free(&n.keys);
    return status;
}
