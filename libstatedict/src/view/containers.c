#include "view/containers.h"

#include "checkpoint/budget.h"
#include "view/hidden.h"

/* One container within another. Those of a child are chained, so that "holds tensors" can spread
 * upwards in linear time, cycles or not. */
typedef struct containment {
    size_t parent;
    size_t next; /* SD_ABSENT at the end */
} containment;

typedef struct progress {
    size_t next_member;
    size_t first_containment;
} progress;

typedef struct finder {
    sd_containers *containers;
    sd_budget budget;
    SD_VECTOR(progress) progress; /* by place */
    SD_VECTOR(containment) containments;
    bool in_hidden;
    SD_VECTOR(size_t) holders; /* places whose parents have yet to learn of their tensors */
} finder;

sd_container *sd_container_of(const sd_containers *containers, const sd_node *node)
{
    uint32_t container = node->id < containers->node_count ? containers->index_of[node->id] : 0;
    return container ? &containers->list.items[container - 1] : NULL;
}

bool sd_holds_tensors(const sd_containers *containers, const sd_node *node)
{
    if (sd_node_tensor(node))
        return true;
    const sd_container *container = sd_container_of(containers, node);
    return container && container->holds_tensors;
}

static bool mark_holder(finder *s, size_t index)
{
    sd_container *container = &s->containers->list.items[index];
    bool known = container->holds_tensors;
    container->holds_tensors = true;
    return known || SD_PUSH(&s->holders, index);
}

static bool add_container(finder *s, const sd_node *node, const sd_path *path, size_t parent)
{
    sd_containers *containers = s->containers;
    sd_container container = {(sd_node *)node, path, parent, sd_members(node),
                              .is_hidden = s->in_hidden};
    if (!SD_PUSH(&s->progress, (progress){0, SD_ABSENT}) || !SD_PUSH(&containers->list, container))
        return false;
    containers->index_of[node->id] = (uint32_t)containers->list.count;
    return !sd_value_subclass(node) || mark_holder(s, containers->list.count - 1);
}

/* Looks at one member of the container *at, and moves *at down or up as the walk requires. */
static sd_status step(finder *s, size_t *at, sd_error *err)
{
    sd_containers *containers = s->containers;
    size_t parent = *at;
    const sd_container *container = &containers->list.items[parent];
    size_t index = s->progress.items[parent].next_member;
    const sd_node *member = sd_value_at(container->members, index);
    if (!member) {
        *at = container->parent;
        return SD_OK;
    }
    s->progress.items[parent].next_member++;
    if (sd_node_tensor(member))
        return mark_holder(s, parent) ? SD_OK : sd_fail_memory(err);
    if (!sd_members(member))
        return SD_OK;
    if (!sd_container_of(containers, member)) {
        if (sd_path_length(container->path) >= containers->checkpoint->options.max_depth)
            return sd_fail_depth(err, containers->checkpoint);
        /* Many objects may have one list of members. */
        if (sd_spend(&s->budget, sd_value_count(member) * sizeof member, err) != SD_OK)
            return SD_ERR_LIMIT;
        const sd_path *path =
            sd_path_to_member(&containers->arena, container->path, container->members, index);
        if (!path || !add_container(s, member, path, parent))
            return sd_fail_memory(err);
        *at = containers->list.count - 1;
    }
    if (sd_container_of(containers, member)->holds_tensors && !mark_holder(s, parent))
        return sd_fail_memory(err);
    size_t *first = &s->progress.items[containers->index_of[member->id] - 1].first_containment;
    if (!SD_PUSH(&s->containments, (containment){parent, *first}))
        return sd_fail_memory(err);
    *first = s->containments.count - 1;
    return SD_OK;
}

static bool spread_holding(finder *s)
{
    while (s->holders.count > 0) {
        size_t link = s->progress.items[s->holders.items[--s->holders.count]].first_containment;
        for (; link < s->containments.count; link = s->containments.items[link].next) {
            if (!mark_holder(s, s->containments.items[link].parent))
                return false;
        }
    }
    return true;
}

/* Walks the members of a container that it has not seen yet. */
static sd_status explore(finder *s, size_t index, sd_error *err)
{
    size_t end = s->containers->list.items[index].parent;
    sd_status status = SD_OK;
    for (size_t at = index; status == SD_OK && at != end;)
        status = step(s, &at, err);
    return status;
}

static bool note_adoption(void *context, size_t index)
{
    return mark_holder(context, index);
}

/* It comes second, so that a value that is both shown and hidden goes by the path that shows it. */
static sd_status explore_hidden(finder *s, sd_error *err)
{
    sd_containers *containers = s->containers;
    sd_status status = SD_OK;
    s->in_hidden = true;
    for (size_t i = 0; i < containers->list.count && status == SD_OK; i++) {
        sd_container *container = &containers->list.items[i];
        sd_extra extra = sd_extra_of(container->node);
        container->hidden_kind = extra.hidden_kind;
        if (!extra.hidden)
            continue;
        status = sd_extend_members(containers, container, extra.hidden->items,
                                   sd_value_count(extra.hidden))
                     ? explore(s, i, err)
                     : sd_fail_memory(err);
    }
    if (status == SD_OK && !(sd_adopt_unnamed(containers, note_adoption, s) && spread_holding(s)))
        status = sd_fail_memory(err);
    return status;
}

static sd_status find(sd_containers *containers, const sd_checkpoint *checkpoint,
                      const char *selection, bool with_hidden, sd_error *err)
{
    *containers = (sd_containers){.checkpoint = checkpoint};
    sd_status status =
        sd_select(&containers->start, checkpoint, selection, &containers->arena, err);
    if (status != SD_OK || !sd_members(containers->start.node))
        return status;
    finder s = {.containers = containers, .budget = sd_budget_start(checkpoint)};
    containers->index_of = calloc(checkpoint->graph.node_count, sizeof *containers->index_of);
    if (containers->index_of &&
        add_container(&s, containers->start.node, containers->start.path, SD_ABSENT))
        containers->node_count = checkpoint->graph.node_count;
    else
        status = sd_fail_memory(err);
    if (status == SD_OK)
        status = explore(&s, 0, err);
    if (status == SD_OK && !spread_holding(&s))
        status = sd_fail_memory(err);
    for (size_t i = 0; i < containers->list.count; i++)
        containers->list.items[i].shows_tensors = containers->list.items[i].holds_tensors;
    if (status == SD_OK && with_hidden)
        status = explore_hidden(&s, err);
    free(s.progress.items);
    free(s.containments.items);
    free(s.holders.items);
    return status;
}

sd_status sd_containers_find(sd_containers *containers, const sd_checkpoint *checkpoint,
                             const char *selection, sd_error *err)
{
    return find(containers, checkpoint, selection, false, err);
}

sd_status sd_containers_find_all(sd_containers *containers, const sd_checkpoint *checkpoint,
                                 const char *selection, sd_error *err)
{
    return find(containers, checkpoint, selection, true, err);
}

void sd_containers_free(sd_containers *containers)
{
    free(containers->list.items);
    free(containers->index_of);
    sd_arena_free(&containers->arena);
    *containers = (sd_containers){0};
}

bool sd_find_tensor(sd_containers *containers, bool (*test)(const sd_tensor *, const void *),
                    const void *context, const sd_path **path)
{
    for (size_t p = 0; p < containers->list.count; p++) {
        const sd_container *container = &containers->list.items[p];
        for (size_t i = 0; i < sd_value_count(container->members); i++) {
            const sd_tensor *tensor = sd_comparable_tensor(sd_value_at(container->members, i));
            if (tensor && test(tensor, context)) {
                *path =
                    sd_path_to_member(&containers->arena, container->path, container->members, i);
                return *path != NULL;
            }
        }
    }
    return false;
}
