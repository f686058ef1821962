#include "formats/deepspeed/model.h"

#include "tensor/layout.h"
#include "torch/calls.h"
#include "view/import.h"

const sd_format_ops sd_deepspeed_format = {.format = SD_FORMAT_DEEPSPEED, .name = "deepspeed"};

static sd_status sort_files(sd_zero_model *m)
{
    for (size_t i = 0; i < m->set->files.count; i++) {
        const sd_rank_file *file = &m->set->files.items[i];
        const char *name = file->name;
        if (sd_text_starts(sd_text_of(name), sd_text_of("layer_")) || strstr(name, "expp_rank"))
            return sd_fail_unmergeable(m->err, m->whole, "%s is from DeepSpeed's %s parallelism",
                                       name, strstr(name, "exp") ? "expert" : "pipeline");
        bool is_model = sd_text_ends(sd_text_of(name), "_model_states.pt");
        if (!strstr(name, "mp_rank_00_")) {
            m->is_split = true;
            continue;
        }
        m->is_partitioned |= is_model && strstr(name, "zero_pp_rank_");
        if (!SD_PUSH(is_model ? &m->model_files : &m->optimizer_files, *file))
            return sd_fail_memory(m->err);
    }
    if (m->model_files.count > 0)
        return sd_check_ranks(m->whole, &m->model_files, 0, m->err);
    return sd_fail_with(
        m->err, SD_CAUSE_BROKEN_SET,
        "%s: the file *mp_rank_00_model_states.pt, which has the names and shapes, is missing",
        m->whole->name);
}

sd_status sd_zero_model_open(sd_zero_model *m, sd_checkpoint *whole, const sd_rank_set *set,
                             sd_error *err)
{
    sd_graph *graph = &whole->graph;
    *m = (sd_zero_model){whole,
                         set,
                         .assembly = {.checkpoint = whole},
                         .parameters = sd_make(graph, SD_NODE_DICT),
                         .optimizer = sd_make(graph, SD_NODE_DICT),
                         .state = sd_make(graph, SD_NODE_DICT),
                         .groups = sd_make(graph, SD_NODE_LIST),
                         .err = err};
    if (!m->parameters ||
        !sd_append_entry(graph, m->optimizer, sd_make_string(graph, "state"), m->state) ||
        !sd_append_entry(graph, m->optimizer, sd_make_string(graph, "param_groups"), m->groups))
        return sd_fail_memory(err);
    sd_status status = sort_files(m);
    if (status == SD_OK)
        status = sd_open_rank(&m->first, whole, set, m->model_files.items[0].name, err);
    if (status != SD_OK)
        return status;
    int64_t count;
    m->is_split |= sd_value_int(sd_zero_field(m, "mp_world_size"), &count) && count > 1;
    if (sd_value_count(sd_zero_field(m, "ds_autoep_layers")) > 0)
        return sd_fail_unmergeable(
            err, whole, "they are from DeepSpeed's expert parallelism (ds_autoep_layers)");
    if (sd_value_kind(sd_zero_field(m, "module")) != SD_KIND_DICT)
        return sd_fail_unmergeable(err, whole,
                                   "%s has no state dict, as under pipeline parallelism",
                                   m->model_files.items[0].name);
    return SD_OK;
}

const sd_tensor *sd_zero_vector(const sd_node *node)
{
    const sd_tensor *tensor = sd_node_tensor(node);
    return tensor && tensor->rank == 1 && tensor->storage && !tensor->fault && !tensor->quantizer &&
                   sd_tensor_layout(tensor) == SD_STRIDED
               ? tensor
               : NULL;
}

sd_status sd_zero_read_shape(sd_whole *out, int64_t *room, const sd_zero_model *m,
                             const sd_node *shapes, size_t index)
{
    const sd_node *name = sd_value_key(shapes, index);
    *out = (sd_whole){.shape = room, .is_flat = true};
    if (!sd_is_string(name) || !sd_read_size(room, &out->rank, sd_value_at(shapes, index)) ||
        sd_count_elements(room, out->rank) > INT64_MAX / 16)
        return sd_fail_damaged(m->err, m->first->name,
                               "damaged: the shape of a parameter is malformed");
    out->name = name->text;
    return SD_OK;
}

static sd_status make_root(sd_zero_model *m)
{
    static const char *const replaced[] = {
        "module", "optimizer", "param_shapes", "frozen_param_shapes", "frozen_param_fragments",
        NULL};
    sd_graph *graph = &m->whole->graph;
    sd_node *module = NULL;
    sd_node *root = m->whole->root = sd_make(graph, SD_NODE_DICT);
    sd_status status = sd_zero_make_module(&module, m);
    if (status == SD_OK &&
        !(sd_append_entry(graph, root, sd_make_string(graph, "module"), module) &&
          sd_append_entry(graph, root, sd_make_string(graph, "optimizer"), m->optimizer)))
        return sd_fail_memory(m->err);
    for (size_t i = 0; i < sd_value_count(m->first->root) && status == SD_OK; i++) {
        sd_node *entry[2];
        if (sd_is_among(sd_value_key(m->first->root, i), replaced))
            continue;
        status = sd_import(&entry[0], m->whole, sd_value_key(m->first->root, i), m->err);
        if (status == SD_OK)
            status = sd_import(&entry[1], m->whole, sd_value_at(m->first->root, i), m->err);
        if (status == SD_OK && !sd_append(graph, root, entry, 2))
            status = sd_fail_memory(m->err);
    }
    return status;
}

sd_status sd_zero_model_finish(sd_zero_model *m, sd_status status)
{
    if (status == SD_OK && m->is_partitioned)
        status = sd_zero_read_partitioned(m);
    if (status == SD_OK)
        status = make_root(m);
    sd_checkpoint_free(m->first);
    free(m->vectors.items);
    free(m->model_files.items);
    free(m->optimizer_files.items);
    return sd_assembly_finish(&m->assembly, status, m->err);
}
