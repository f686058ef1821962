/* The optimizer's groups and settings. */
#include "formats/deepspeed/model.h"
#include "view/containers.h"
#include "view/import.h"

sd_status sd_zero_start_vectors(sd_zero_model *m, size_t count)
{
    while (m->vectors.count < count) {
        sd_node *list = sd_make(&m->whole->graph, SD_NODE_LIST);
        if (!list || !SD_PUSH(&m->vectors, list))
            return sd_fail_memory(m->err);
    }
    return SD_OK;
}

/* A group's "params" are the numbers of its vectors. Older releases leave them empty under stage 3,
 * and then only the counts can tell. NULL if memory ran out. */
static sd_node *names_in_group(const sd_zero_model *m, const sd_node *groups, size_t index)
{
    sd_graph *graph = &m->whole->graph;
    const sd_node *numbers = sd_value_find(groups->items[index], "params");
    bool has_one_each = groups->count == m->vectors.count;
    sd_node *names = sd_make(graph, SD_NODE_LIST);
    for (size_t v = 0; v < m->vectors.count && names; v++) {
        bool is_own = groups->count == 1 || (has_one_each && v == index);
        for (size_t i = 0; !has_one_each && sd_item(numbers, i); i++)
            is_own |=
                sd_is(numbers->items[i], SD_NODE_INT) && (uint64_t)numbers->items[i]->integer == v;
        if (is_own &&
            !sd_append(graph, names, m->vectors.items[v]->items, m->vectors.items[v]->count))
            return NULL;
    }
    return names;
}

sd_status sd_zero_add_groups(sd_zero_model *m, const sd_node *groups)
{
    for (size_t g = 0; sd_entries(sd_item(groups, g)); g++) {
        sd_node *copy;
        sd_status status = sd_import(&copy, m->whole, sd_entries(groups->items[g]), m->err);
        if (status != SD_OK)
            return status;
        sd_node **params = sd_entry_slot(copy, "params");
        if ((params && !(*params = names_in_group(m, groups, g))) ||
            !sd_append(&m->whole->graph, m->groups, &copy, 1))
            return sd_fail_memory(m->err);
    }
    return SD_OK;
}

sd_status sd_zero_keep_settings(sd_zero_model *m, const sd_checkpoint *file,
                                const sd_node *settings)
{
    static const char *const layout[] = {"base_optimizer_state",
                                         "optimizer_state_dict",
                                         "single_partition_of_fp32_groups",
                                         "fp32_flat_groups",
                                         "zero_stage",
                                         "partition_count",
                                         "group_paddings",
                                         "param_alignment_paddings",
                                         "param_slice_mappings",
                                         "param_groups",
                                         "param_group_param_names",
                                         "ds_version",
                                         "universal_checkpoint_info",
                                         NULL};
    sd_graph *graph = &m->whole->graph;
    sd_containers containers;
    sd_status status = sd_containers_find(&containers, file, NULL, m->err);
    for (size_t i = 0; i < sd_value_count(settings) && status == SD_OK; i++) {
        const sd_node *key = sd_value_key(settings, i);
        const sd_node *value = sd_value_at(settings, i);
        sd_node *copy;
        if (!sd_is_string(key) || sd_is_among(key, layout))
            continue;
        if (sd_holds_tensors(&containers, value) && !sd_is_text(key, "loss_scaler")) {
            status = sd_add_unread(m->whole, SD_UNREAD_OTHER, key->text,
                                   "optimizer state in a layout that this version does not know",
                                   m->err);
            continue;
        }
        /* Without its class, the loss scaler opens where DeepSpeed is not installed. */
        status = sd_import(&copy, m->whole, sd_members(value) ? sd_members(value) : value, m->err);
        if (status == SD_OK &&
            !sd_append_entry(graph, m->optimizer, sd_make_text(graph, key->kind, key->text), copy))
            status = sd_fail_memory(m->err);
    }
    sd_containers_free(&containers);
    return status;
}
