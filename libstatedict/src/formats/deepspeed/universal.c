/* Reads a universal checkpoint: copies of the model files, and for each parameter a folder
 * zero/NAME with fp32.pt and a file for each part of its optimizer state. */
#include "formats/deepspeed/model.h"
#include "tensor/layout.h"
#include "tensor/lazy/converted.h"
#include "torch/synthesize.h"
#include "view/import.h"

#include <limits.h>
#include <stdio.h>

typedef struct reader {
    sd_zero_model model;
    sd_map shapes; /* by name: its place in all */
    SD_VECTOR(sd_whole) all;
    sd_arena arena;
} reader;

static sd_status index_shapes(reader *r)
{
    sd_zero_model *m = &r->model;
    const sd_node *groups = sd_value_find(m->first->root, "param_shapes");
    sd_status status = sd_zero_start_vectors(m, sd_value_count(groups));
    for (size_t g = 0; sd_item(groups, g); g++) {
        for (size_t i = 0; i < sd_value_count(groups->items[g]) && status == SD_OK; i++) {
            int64_t shape[SD_MAX_RANK];
            sd_whole whole;
            status = sd_zero_read_shape(&whole, shape, m, groups->items[g], i);
            whole.shape = sd_arena_copy(&r->arena, shape, whole.rank * sizeof *shape);
            if (status == SD_OK &&
                !(whole.shape && sd_map_put(&r->shapes, whole.name, r->all.count) &&
                  SD_PUSH(&r->all, whole) &&
                  sd_append(
                      &m->whole->graph, m->vectors.items[g],
                      (sd_node *[]){sd_make_text(&m->whole->graph, SD_NODE_STRING, whole.name)},
                      1)))
                status = sd_fail_memory(m->err);
        }
    }
    return status;
}

/* Stage 3 leaves a bare tensor, which is flat. Other stages leave a dict. */
static sd_status take_value(sd_node **out, reader *r, const sd_checkpoint *file,
                            const sd_whole *whole)
{
    sd_zero_model *m = &r->model;
    const sd_node *value = sd_value_find(file->root, "param");
    value = value ? value : file->root;
    const sd_tensor *tensor = sd_node_tensor(value);
    if (!tensor || tensor->rank == 0 || !tensor->storage || tensor->fault ||
        sd_tensor_layout(tensor) != SD_STRIDED)
        return sd_import(out, m->whole, value, m->err);
    sd_tensor like = *tensor;
    if (tensor->rank == 1 && !m->is_split) {
        if (tensor->count != sd_count_elements(whole->shape, whole->rank))
            return sd_fail_item(m->err, file->name, whole->name,
                                "it has not the size that the model file gives");
        like.rank = (uint8_t)whole->rank;
        like.shape = (int64_t *)whole->shape;
    }
    sd_bytes *bytes = sd_convert_bytes(tensor, tensor->dtype);
    *out = bytes ? sd_make_tensor_on(m->whole, &like, bytes) : NULL;
    sd_bytes_release(bytes);
    return *out ? SD_OK : sd_fail_memory(m->err);
}

static sd_status read_value(sd_node **out, reader *r, const sd_whole *whole, const char *entry)
{
    sd_zero_model *m = &r->model;
    char name[3 * SD_NAME_SIZE];
    snprintf(name, sizeof name, "zero/%s/%s", whole->name.data, entry);
    sd_checkpoint *file;
    sd_status status = sd_open_rank(&file, m->whole, m->set, name, m->err);
    if (status == SD_OK)
        status = take_value(out, r, file, whole);
    sd_checkpoint_free(file);
    return status;
}

static sd_status read_parameter(reader *r, const sd_whole *whole)
{
    sd_zero_model *m = &r->model;
    sd_graph *graph = &m->whole->graph;
    if (whole->name.size >= SD_NAME_SIZE || strchr(whole->name.data, '/') ||
        whole->name.data[0] == '.')
        return sd_fail_item(m->err, m->first->name, whole->name, "no folder can have its name");
    sd_node *name = sd_make_text(graph, SD_NODE_STRING, whole->name);
    sd_node *state = sd_make(graph, SD_NODE_DICT);
    sd_node *value = NULL;
    sd_status status = read_value(&value, r, whole, "fp32.pt");
    if (status == SD_OK && !(state && sd_append_entry(graph, m->parameters, name, value)))
        return sd_fail_memory(m->err);
    char folder[PATH_MAX];
    sd_folder_list files;
    snprintf(folder, sizeof folder, "%szero/%s", m->set->folder, whole->name.data);
    int code = sd_os_list(&files, folder);
    if (status == SD_OK && code)
        status = sd_fail_system(m->err, folder, "read", code);
    for (size_t i = 0; i < files.count && status == SD_OK; i++) {
        sd_text key = sd_text_of(sd_os_list_at(&files, i));
        if (!sd_text_ends(key, ".pt") || sd_text_is(key, "fp32.pt"))
            continue;
        status = read_value(&value, r, whole, key.data);
        key.size -= strlen(".pt");
        if (status == SD_OK &&
            !sd_append_entry(graph, state, sd_make_text(graph, SD_NODE_STRING, key), value))
            status = sd_fail_memory(m->err);
    }
    sd_os_list_free(&files);
    return status != SD_OK || state->count == 0 || sd_append_entry(graph, m->state, name, state)
               ? status
               : sd_fail_memory(m->err);
}

/* The converter also writes float32 copies of buffers, frozen parameters and tied names. */
static sd_status is_copy_from_module(bool *is_copy, reader *r, const char *key)
{
    sd_zero_model *m = &r->model;
    const sd_tensor *own = sd_node_tensor(sd_value_find(sd_zero_field(m, "module"), key));
    *is_copy = false;
    if (!own || !own->storage || own->fault || sd_tensor_layout(own) != SD_STRIDED)
        return SD_OK;
    sd_node *value = NULL;
    sd_whole whole = {.name = sd_text_of(key), .rank = own->rank, .shape = own->shape};
    sd_status status = read_value(&value, r, &whole, "fp32.pt");
    const sd_tensor *copy = sd_node_tensor(value);
    if (status != SD_OK || !copy || !sd_tensor_same_shape(copy, own))
        return status;
    float numbers[2][1024];
    *is_copy = true;
    for (uint64_t at = 0, count; at < own->count && *is_copy; at += count) {
        count = sd_min(own->count - at, SD_COUNT_OF(numbers[0]));
        status = sd_tensor_read_float32(own, at, numbers[0], count, m->err);
        if (status == SD_OK)
            status = sd_tensor_read_float32(copy, at, numbers[1], count, m->err);
        *is_copy = status == SD_OK && memcmp(numbers[0], numbers[1], count * sizeof(float)) == 0;
    }
    return status;
}

static sd_status check_all_read(reader *r)
{
    sd_zero_model *m = &r->model;
    char folder[PATH_MAX];
    sd_folder_list files;
    snprintf(folder, sizeof folder, "%szero", m->set->folder);
    int code = sd_os_list(&files, folder);
    sd_status status = code ? sd_fail_system(m->err, folder, "read", code) : SD_OK;
    for (size_t i = 0; i < files.count && status == SD_OK; i++) {
        const char *name = sd_os_list_at(&files, i);
        bool is_known = name[0] == '.' || strcmp(name, "optimizer_state.pt") == 0 ||
                        sd_map_find(&r->shapes, sd_text_of(name));
        if (!is_known)
            status = is_copy_from_module(&is_known, r, name);
        if (status == SD_OK && !is_known)
            status =
                sd_add_unread(m->whole, SD_UNREAD_CHECKPOINT, sd_text_of(name),
                              "a parameter in zero/ that the model file does not list", m->err);
    }
    sd_os_list_free(&files);
    return status;
}

static sd_status read_optimizer(reader *r)
{
    sd_zero_model *m = &r->model;
    sd_checkpoint *file;
    sd_status status = sd_open_rank(&file, m->whole, m->set, "zero/optimizer_state.pt", m->err);
    if (status == SD_OK)
        status = sd_zero_add_groups(m, sd_value_find(file->root, "param_groups"));
    if (status == SD_OK)
        status = sd_zero_keep_settings(m, file, file->root);
    sd_checkpoint_free(file);
    return status;
}

sd_status sd_read_universal(sd_checkpoint *whole, const sd_rank_set *set, sd_error *err)
{
    reader r = {0};
    sd_status status = sd_zero_model_open(&r.model, whole, set, err);
    if (status == SD_OK)
        status = index_shapes(&r);
    for (size_t i = 0; i < r.all.count && status == SD_OK; i++)
        status = read_parameter(&r, &r.all.items[i]);
    if (status == SD_OK)
        status = check_all_read(&r);
    if (status == SD_OK)
        status = read_optimizer(&r);
    sd_map_free(&r.shapes);
    free(r.all.items);
    sd_arena_free(&r.arena);
    return sd_zero_model_finish(&r.model, status);
}
