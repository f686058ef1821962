/* The model files of stage 3, each with a part of every frozen parameter and its own buffers. */
#include "formats/deepspeed/model.h"
#include "formats/ranks/table.h"
#include "torch/synthesize.h"
#include "view/member_finder.h"

/* Each rank has the same number of elements of a frozen parameter, padded at the end. */
static sd_status add_fragments(sd_piece_table *table, const sd_zero_model *m,
                               const sd_checkpoint *file, const sd_rank_file *name)
{
    const sd_node *shapes = sd_zero_field(m, "frozen_param_shapes");
    sd_member_finder fragments = {.container = sd_value_find(file->root, "frozen_param_fragments")};
    sd_status status = SD_OK;
    for (size_t i = 0; i < sd_value_count(shapes) && status == SD_OK; i++) {
        int64_t shape[SD_MAX_RANK];
        sd_whole whole;
        size_t index = SD_ABSENT;
        status = sd_zero_read_shape(&whole, shape, m, shapes, i);
        if (status == SD_OK && !sd_find_member(&index, &fragments, sd_value_key(shapes, i), i))
            status = sd_fail_memory(m->err);
        if (status != SD_OK)
            break;
        const sd_tensor *fragment = sd_zero_vector(sd_value_at(fragments.container, index));
        uint64_t count = sd_count_elements(shape, whole.rank);
        uint64_t step = (count + m->model_files.count - 1) / m->model_files.count;
        int64_t start = (int64_t)sd_min(step * name->number, count);
        if (!fragment || fragment->count != step) {
            status = sd_fail_foreign_rank(m->err, m->whole, name, "it lacks its part of '%.300s'",
                                          whole.name.data);
            break;
        }
        sd_tensor own =
            sd_zero_range(fragment, 0, &(int64_t){(int64_t)sd_min(step, count - (uint64_t)start)});
        status = sd_table_add(table, whole.name, &own, &start, name->number, m->err);
    }
    sd_member_finder_free(&fragments);
    return status;
}

static sd_status compare_buffers(sd_zero_model *m, bool *differs, const sd_checkpoint *file,
                                 const sd_rank_file *name)
{
    const sd_node *module = sd_zero_field(m, "module");
    const sd_node *other = sd_value_find(file->root, "module");
    bool same;
    sd_status status = sd_same_on_ranks(&same, &m->assembly, sd_zero_field(m, "global_steps"),
                                        sd_value_find(file->root, "global_steps"), m->err);
    if (status == SD_OK && (!same || sd_value_count(other) != sd_value_count(module)))
        return sd_fail_foreign_rank(m->err, m->whole, name, "it is from another step or model");
    for (size_t i = 0; i < sd_value_count(module) && status == SD_OK; i++) {
        status = sd_same_on_ranks(&same, &m->assembly, sd_value_at(module, i),
                                  sd_value_at(other, i), m->err);
        if (!same && !differs[i] && sd_is_string(sd_value_key(module, i)))
            sd_assembly_note_own(&m->assembly, sd_value_key(module, i)->text);
        differs[i] |= !same;
    }
    return status;
}

static sd_status add_frozen(sd_zero_model *m, sd_piece_table *table)
{
    const sd_node *shapes = sd_zero_field(m, "frozen_param_shapes");
    sd_node *merged = NULL;
    sd_status status = sd_table_merge(&merged, table, m->err);
    for (size_t i = 0; i < sd_value_count(merged) && status == SD_OK; i++) {
        int64_t shape[SD_MAX_RANK];
        sd_whole whole;
        status = sd_zero_read_shape(&whole, shape, m, shapes, i);
        const sd_tensor *flat = sd_node_tensor(sd_value_at(merged, i));
        if (status != SD_OK || !flat)
            continue;
        sd_tensor like = {flat->dtype, (uint8_t)whole.rank, .shape = shape, .count = flat->count};
        if (!sd_append_entry(&m->whole->graph, m->parameters, merged->items[2 * i],
                             sd_make_tensor_on(m->whole, &like, flat->storage->bytes)))
            status = sd_fail_memory(m->err);
    }
    return status;
}

sd_status sd_zero_read_partitioned(sd_zero_model *m)
{
    sd_piece_table table = {.checkpoint = m->whole};
    bool *differs = calloc(sd_value_count(sd_zero_field(m, "module")) + 1, sizeof *differs);
    sd_status status =
        differs ? add_fragments(&table, m, m->first, m->model_files.items) : sd_fail_memory(m->err);
    for (size_t i = 1; i < m->model_files.count && status == SD_OK; i++) {
        const sd_rank_file *name = &m->model_files.items[i];
        sd_checkpoint *file;
        status = sd_open_rank(&file, m->whole, m->set, name->name, m->err);
        if (status == SD_OK)
            status = compare_buffers(m, differs, file, name);
        if (status == SD_OK)
            status = add_fragments(&table, m, file, name);
        sd_checkpoint_free(file);
    }
    if (status == SD_OK)
        status = add_frozen(m, &table);
    sd_table_free(&table);
    free(differs);
    return status;
}
