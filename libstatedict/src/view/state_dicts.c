/* Tells a model's state dicts from the rest of a checkpoint: the envelope around them, optimizer
 * state, RNG state, and the odd tensor that a callback or scheduler keeps. */
#include "view/model.h"
#include "view/training_state.h"
#include "view/view.h"

typedef enum likeness {
    UNLIKE,
    FAINT,   /* mostly tensors, but scalars or just one: counts only if nothing else does */
    LIKELY,  /* several tensors with dimensions */
    CERTAIN, /* it has _metadata, or dotted names as only a model gives */
} likeness;

typedef struct judgement {
    likeness own;
    likeness best_inside;
    bool excluded; /* within an optimizer, a module, a data set, or a layer's extra state */
} judgement;

typedef struct entry_counts {
    size_t tensors;
    size_t sizable;
    size_t of_optimizer;
    bool named_by_model;
    bool has_rng_state;
} entry_counts;

static void count_entry(entry_counts *counts, const sd_containers *containers, const sd_node *key,
                        const sd_node *value)
{
    const sd_tensor *tensor = sd_node_tensor(value);
    if (sd_is_optimizer_entry(key, value)) {
        counts->of_optimizer++;
        return;
    }
    if (!tensor && !sd_value_subclass(value) &&
        !(sd_is_subclass_call(value) && sd_holds_tensors(containers, value)))
        return;
    counts->tensors++;
    counts->has_rng_state |= sd_is_rng_state(key, tensor);
    bool dotted = memchr(key->text.data, '.', key->text.size) != NULL;
    bool like_rng_state = tensor && tensor->dtype == SD_UINT8 && tensor->rank == 1 && !dotted;
    if ((tensor && tensor->rank == 0) || like_rng_state)
        return;
    counts->sizable += !tensor || tensor->count > 1;
    counts->named_by_model |= dotted || sd_is_text(key, "weight");
}

static likeness judge_dict(const sd_containers *containers, sd_container *dict)
{
    const sd_node *entries = sd_true_entries(dict->node);
    size_t count = sd_value_count(entries);
    entry_counts counts = {0};
    for (size_t i = 0; i < count; i++) {
        if (!sd_is_string(sd_value_key(entries, i)))
            return UNLIKE;
        count_entry(&counts, containers, sd_value_key(entries, i), sd_value_at(entries, i));
    }
    dict->has_optimizer = counts.of_optimizer > 0;
    if (sd_metadata_of(dict->node))
        return count > 0 ? CERTAIN : FAINT;
    if (counts.named_by_model && dict->has_optimizer)
        return CERTAIN;
    if (2 * counts.tensors <= count || (counts.has_rng_state && counts.sizable == 0) ||
        (dict->is_auxiliary && !counts.named_by_model))
        return UNLIKE;
    return counts.named_by_model ? CERTAIN : counts.sizable > 1 ? LIKELY : FAINT;
}

static bool has_weights(const sd_containers *containers, const sd_container *module)
{
    return module->shows_tensors ||
           sd_count_hidden_weights(containers, &(sd_model){.container = module}) > 0;
}

/* A listing has an optimizer's "param_groups" only as a description, or not at all. */
static bool is_listed_optimizer(const sd_containers *containers, const sd_node *node)
{
    const sd_node *state = sd_value_find(node, "state");
    return containers->checkpoint->format == SD_FORMAT_LISTING && sd_members(state) &&
           (sd_value_find(node, "param_groups") || sd_is(sd_value_key(state, 0), SD_NODE_INT));
}

static void judge_container(sd_containers *containers, size_t index, judgement *all)
{
    sd_container *container = &containers->list.items[index];
    const sd_node *node = container->node;
    judgement *own = &all[index];
    container->in_optimizer = sd_is_optimizer(node) || is_listed_optimizer(containers, node);
    container->in_subclass = sd_value_subclass(node) != NULL;
    if (container->parent != SD_ABSENT) {
        const sd_container *parent = &containers->list.items[container->parent];
        const sd_node *key = container->path->key;
        container->is_auxiliary = parent->is_auxiliary || sd_names_auxiliary_state(key);
        container->in_subclass |= parent->in_subclass;
        container->in_optimizer |= parent->in_optimizer || sd_is_optimizer_entry(key, node);
        own->excluded = all[container->parent].excluded || parent->node->role == SD_ROLE_MODULE ||
                        sd_is_subclass_call(parent->node) ||
                        (sd_is_string(key) && sd_text_ends(key->text, "_extra_state"));
    }
    own->excluded = own->excluded || container->in_optimizer || container->is_hidden ||
                    container->in_subclass || sd_is_graph_data(node);
    if (own->excluded)
        return;
    if (node->role == SD_ROLE_MODULE)
        own->own = has_weights(containers, container) ? LIKELY : UNLIKE;
    else if (sd_value_kind(node) == SD_KIND_DICT)
        own->own = judge_dict(containers, container);
}

/* A dict around a state dict is its envelope, unless it is certain to be one itself. */
static void demote_envelopes(const sd_containers *containers, judgement *all)
{
    for (size_t i = containers->list.count; i-- > 0;) {
        if (all[i].own != CERTAIN && all[i].best_inside >= all[i].own)
            all[i].own = UNLIKE;
        size_t parent = containers->list.items[i].parent;
        if (parent != SD_ABSENT)
            all[parent].best_inside =
                (likeness)sd_max(all[parent].best_inside, sd_max(all[i].own, all[i].best_inside));
    }
}

size_t sd_find_state_dicts(sd_containers *containers)
{
    size_t count = containers->list.count;
    judgement *all = calloc(count + 1, sizeof *all);
    if (!all)
        return SD_ABSENT;
    for (size_t i = 0; i < count; i++)
        judge_container(containers, i, all);
    demote_envelopes(containers, all);

    likeness needed = all[0].own > FAINT || all[0].best_inside > FAINT ? LIKELY : FAINT;
    size_t model_depth = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        if (all[i].own == CERTAIN)
            model_depth = sd_min(model_depth, sd_path_length(containers->list.items[i].path));
    }
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        sd_container *container = &containers->list.items[i];
        /* Modules that lie deeper than a state dict are settings: a loss, a metric, a scaler. */
        bool setting = container->node->role == SD_ROLE_MODULE &&
                       sd_path_length(container->path) > model_depth;
        container->is_state_dict = all[i].own >= needed && !setting;
        const sd_container *parent = i ? &containers->list.items[container->parent] : NULL;
        container->in_state_dict = parent && (parent->is_state_dict || parent->in_state_dict);
        found += container->is_state_dict;
    }
    free(all);
    return found;
}
