#include "edit/edit.h"
#include "torch/module.h"
#include "view/reach.h"

typedef struct level {
    sd_uses uses;
    const sd_path *path;
} level;

typedef struct walk {
    sd_edit *edit;
    const sd_edit_walker *walker;
    SD_VECTOR(level) levels;
    bool *seen;             /* by node id */
    sd_node **replacements; /* by node id, so that a shared node stays shared */
} walk;

static const sd_path *path_of(const walk *w, const sd_node *node, const sd_path *around)
{
    const sd_container *container = sd_container_of(&w->edit->containers, node);
    return container ? container->path : around;
}

static bool can_enter(const walk *w, const sd_node *node)
{
    return node->id < w->edit->node_count && sd_has_uses(node) &&
           node->kind != SD_NODE_PERSISTENT && !sd_node_tensor(node);
}

static sd_status enter(walk *w, sd_node *node, const sd_path *path, sd_error *err)
{
    if (!can_enter(w, node) || w->seen[node->id] ||
        (!w->walker->enter_modules && sd_is_module(node)))
        return SD_OK;
    w->seen[node->id] = true;
    if (!SD_PUSH(&w->levels, (level){{.node = node}, path}))
        return sd_fail_memory(err);
    return w->walker->visit ? w->walker->visit(w->walker->context, node, path, err) : SD_OK;
}

static sd_status find_replacement(walk *w, sd_node **node, const sd_path *path, sd_error *err)
{
    if (!w->walker->replace || !can_enter(w, *node))
        return SD_OK;
    sd_node **known = &w->replacements[(*node)->id];
    sd_status status = *known ? SD_OK : w->walker->replace(w->walker->context, node, path, err);
    *node = *known = *known ? *known : *node;
    return status;
}

/* Goes by the draft's own uses, since the visit may have moved them. */
static sd_status replace_uses(walk *w, const level *at, sd_error *err)
{
    sd_uses uses = {.node = at->uses.node};
    bool needed = false;
    for (sd_node **use; !needed && (use = sd_next_use(&uses));)
        needed = can_enter(w, *use) && w->replacements[(*use)->id] != *use;
    sd_node *draft = NULL;
    sd_status status =
        needed ? sd_edit_draft(&draft, w->edit, (sd_node *)uses.node, at->path, err) : SD_OK;
    uses = (sd_uses){.node = draft};
    for (sd_node **use; draft && (use = sd_next_use(&uses));) {
        if (can_enter(w, *use) && w->replacements[(*use)->id])
            *use = w->replacements[(*use)->id];
    }
    return status;
}

static sd_status step(walk *w, sd_error *err)
{
    level *at = &w->levels.items[w->levels.count - 1];
    sd_node **use = sd_next_use(&at->uses);
    if (!use) {
        w->levels.count--;
        return w->walker->replace ? replace_uses(w, at, err) : SD_OK;
    }
    sd_node *node = *use;
    const sd_path *path = path_of(w, node, at->path);
    sd_status status = find_replacement(w, &node, path, err);
    return status == SD_OK ? enter(w, node, path, err) : status;
}

sd_status sd_edit_walk(sd_edit *edit, const sd_edit_walker *walker, sd_error *err)
{
    const sd_selected *start = &edit->containers.start;
    walk w = {.edit = edit, .walker = walker};
    w.seen = calloc(edit->node_count, sizeof *w.seen);
    w.replacements = calloc(edit->node_count, sizeof(sd_node *));
    sd_node *node = start->node;
    sd_status status = w.seen && w.replacements ? find_replacement(&w, &node, start->path, err)
                                                : sd_fail_memory(err);
    if (node != start->node)
        edit->new_start = node;
    if (status == SD_OK)
        status = enter(&w, node, start->path, err);
    while (status == SD_OK && w.levels.count > 0)
        status = step(&w, err);
    free(w.levels.items);
    free(w.seen);
    free(w.replacements);
    return status;
}
