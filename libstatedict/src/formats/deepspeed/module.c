/* Makes the state dict: the model file's, with the merged parameters in their places. */
#include "formats/deepspeed/model.h"
#include "tensor/layout.h"
#include "tensor/lazy/converted.h"
#include "torch/synthesize.h"
#include "view/import.h"
#include "view/member_finder.h"
#include "view/view.h"

typedef struct joiner {
    sd_zero_model *model;
    sd_member_finder parameters;
    sd_member_finder aliases;
    sd_map buffers;
    bool *is_placed; /* by parameter */
    sd_node *entries;
} joiner;

/* As in DeepSpeed's own merge, a buffer in 16 bits gets the dtype of the weights. */
static sd_status take_as_saved(sd_node **out, const joiner *j, const sd_node *key,
                               const sd_node *value)
{
    const sd_zero_model *m = j->model;
    const sd_tensor *tensor = sd_node_tensor(value);
    bool is_buffer = sd_is_string(key) && sd_map_find(&j->buffers, key->text);
    if (tensor && !is_buffer && (m->is_split || (m->is_partitioned && tensor->count == 0)))
        return sd_fail_unmergeable(m->err, m->whole, "no file has all of '%.300s'",
                                   sd_is_string(key) ? key->text.data : "?");
    if (!is_buffer || !tensor || !tensor->storage || tensor->fault ||
        sd_tensor_layout(tensor) != SD_STRIDED ||
        (tensor->dtype != SD_FLOAT16 && tensor->dtype != SD_BFLOAT16))
        return sd_import(out, m->whole, value, m->err);
    sd_tensor like = *tensor;
    like.dtype = SD_FLOAT32;
    sd_bytes *bytes = sd_convert_bytes(tensor, like.dtype);
    *out = bytes ? sd_make_tensor_on(m->whole, &like, bytes) : NULL;
    sd_bytes_release(bytes);
    return *out ? SD_OK : sd_fail_memory(m->err);
}

static sd_status add_entry(joiner *j, const sd_node *key, const sd_node *value)
{
    sd_zero_model *m = j->model;
    size_t index;
    size_t alias;
    if (!sd_find_member(&index, &j->parameters, key, SD_ABSENT) ||
        !sd_find_member(&alias, &j->aliases, key, SD_ABSENT))
        return sd_fail_memory(m->err);
    if (index != SD_ABSENT)
        j->is_placed[index] = true;
    else if (alias != SD_ABSENT &&
             !sd_find_member(&index, &j->parameters, sd_value_at(j->aliases.container, alias),
                             SD_ABSENT))
        return sd_fail_memory(m->err);
    sd_node *entry[] = {NULL, (sd_node *)sd_value_at(m->parameters, index)};
    sd_status status = entry[1] ? SD_OK : take_as_saved(&entry[1], j, key, value);
    if (status == SD_OK)
        status = sd_import(&entry[0], m->whole, key, m->err);
    return status != SD_OK || sd_append(&m->whole->graph, j->entries, entry, 2)
               ? status
               : sd_fail_memory(m->err);
}

sd_status sd_zero_make_module(sd_node **out, sd_zero_model *m)
{
    const sd_node *module = sd_zero_field(m, "module");
    const sd_node *names = sd_zero_field(m, "buffer_names");
    size_t count = sd_value_count(m->parameters);
    joiner j = {m,
                {.container = m->parameters},
                {.container = sd_zero_field(m, "shared_params")},
                .is_placed = calloc(count + 1, sizeof *j.is_placed),
                .entries = sd_make(&m->whole->graph, SD_NODE_DICT)};
    bool ok = j.is_placed && j.entries;
    for (size_t i = 0; sd_item(names, i) && ok; i++)
        ok = !sd_is_string(names->items[i]) || sd_map_put(&j.buffers, names->items[i]->text, 0);
    sd_status status = ok ? SD_OK : sd_fail_memory(m->err);
    for (size_t i = 0; i < sd_value_count(module) && status == SD_OK; i++)
        status = add_entry(&j, sd_value_key(module, i), sd_value_at(module, i));
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        if (!j.is_placed[i] &&
            !sd_append(&m->whole->graph, j.entries, m->parameters->items + 2 * i, 2))
            status = sd_fail_memory(m->err);
    }
    sd_node *metadata = NULL;
    if (status == SD_OK && sd_metadata_of(module))
        status = sd_import(&metadata, m->whole, sd_metadata_of(module), m->err);
    if (status == SD_OK && !(*out = sd_make_state_dict(m->whole, j.entries, metadata)))
        status = sd_fail_memory(m->err);
    sd_member_finder_free(&j.parameters);
    sd_member_finder_free(&j.aliases);
    sd_map_free(&j.buffers);
    free(j.is_placed);
    return status;
}
