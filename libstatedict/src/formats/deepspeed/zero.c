/* Takes ZeRO's flat vectors apart. Each rank has one for each group of parameters.
 *
 * Under stages 1 and 2, a group's vectors in rank order hold its parameters one after another.
 * Under stage 3, each rank's vectors in group order hold an equal part of every parameter. */
#include "formats/deepspeed/model.h"
#include "tensor/lazy/assembled.h"
#include "torch/synthesize.h"
#include "view/import.h"

typedef struct rank {
    sd_checkpoint *file;
    const sd_node *settings; /* its "optimizer_state_dict" */
    const sd_node *weights;  /* a list of vectors */
    const sd_node *inner;    /* the state dict of the optimizer that ZeRO wraps */
} rank;

typedef struct merger {
    sd_zero_model model;
    rank *ranks;
    size_t count;
    bool is_stage_3;
    sd_map unmerged; /* the names of optimizer state that cannot be taken apart */
} merger;

/* Where a parameter starts: in which vector, and how far into it. Under stages 1 and 2 that counts
 * through the vectors of all ranks. */
typedef struct place {
    size_t group;
    uint64_t start;
} place;

uint64_t sd_zero_partition_count(const sd_node *root)
{
    const sd_node *counts =
        sd_value_find(sd_value_find(root, "optimizer_state_dict"), "partition_count");
    int64_t most = 0;
    sd_value_int(counts, &most);
    for (size_t i = 0; sd_item(counts, i); i++) {
        int64_t count;
        if (sd_value_int(counts->items[i], &count) && count > most)
            most = count;
    }
    return most > 0 && most <= INT32_MAX ? (uint64_t)most : 0;
}

static const sd_tensor *weights_of(const rank *own, size_t group)
{
    return sd_zero_vector(sd_item(own->weights, group));
}

/* Elastic checkpoints have only a list with each group's state. */
static const sd_node *state_of(const rank *own, size_t group)
{
    const sd_node *all = sd_value_find(own->inner, "state");
    for (size_t i = 0; i < sd_value_count(all); i++) {
        int64_t number;
        size_t at = (group + i) % sd_value_count(all);
        if (sd_value_int(sd_value_key(all, at), &number) && (uint64_t)number == group)
            return sd_value_at(all, at);
    }
    return sd_item(own->inner, group);
}

/* The weights, or with a key the state that is laid out like them. NULL if there is none. */
static const sd_tensor *vector_of(const rank *own, size_t group, const char *key)
{
    const sd_tensor *weights = weights_of(own, group);
    const sd_tensor *state =
        key ? sd_zero_vector(sd_value_find(state_of(own, group), key)) : weights;
    return state && weights && state->count >= weights->count &&
                   sd_dtype_describe(state->dtype)->family == SD_FAMILY_FLOAT
               ? state
               : NULL;
}

static sd_status check_alike(merger *z, size_t index)
{
    sd_zero_model *m = &z->model;
    const rank *first = z->ranks;
    const rank *own = &z->ranks[index];
    const sd_rank_file *file = &m->optimizer_files.items[index];
    bool alike = sd_zero_partition_count(own->file->root) == z->count &&
                 sd_value_count(own->weights) == sd_value_count(first->weights);
    sd_status status = SD_OK;
    for (size_t g = 0; g < sd_value_count(own->weights) && alike && status == SD_OK; g++) {
        const sd_tensor *weights = vector_of(own, g, NULL);
        if (!weights)
            return sd_fail_unmergeable(m->err, m->whole,
                                       "%s lacks its weights, as when they are offloaded to NVMe",
                                       file->name);
        uint64_t full = weights_of(first, g)->count;
        alike = z->is_stage_3 ? weights->count == full : weights->count <= full;
        const sd_node *steps[] = {sd_value_find(state_of(first, g), "step"),
                                  sd_value_find(state_of(own, g), "step")};
        bool same = true;
        if (index > 0 && steps[0] && steps[1])
            status = sd_same_on_ranks(&same, &m->assembly, steps[0], steps[1], m->err);
        if (status == SD_OK && !same)
            return sd_fail_foreign_rank(m->err, m->whole, file, "it is from another step");
    }
    return alike ? status
                 : sd_fail_foreign_rank(m->err, m->whole, file,
                                        "it is from another model or number of ranks");
}

static sd_status open_ranks(merger *z)
{
    sd_zero_model *m = &z->model;
    const sd_rank_files *files = &m->optimizer_files;
    if (m->is_split)
        return sd_fail_unmergeable(
            m->err, m->whole, "they are from DeepSpeed with model parallelism (mp_rank_01 and on)");
    if (files->count == 0)
        return sd_fail_with(
            m->err, SD_CAUSE_BROKEN_SET,
            "%s: the files *_optim_states.pt, which hold the weights under ZeRO, are missing",
            m->whole->name);
    z->ranks = calloc(files->count, sizeof *z->ranks);
    z->count = z->ranks ? files->count : 0;
    sd_status status = z->ranks ? SD_OK : sd_fail_memory(m->err);
    for (size_t i = 0; i < z->count && status == SD_OK; i++) {
        rank *own = &z->ranks[i];
        status = sd_open_rank(&own->file, m->whole, m->set, files->items[i].name, m->err);
        if (status != SD_OK)
            return status;
        own->settings = sd_value_find(own->file->root, "optimizer_state_dict");
        if (i == 0) {
            z->is_stage_3 = sd_value_find(own->settings, "fp32_flat_groups") != NULL;
            status =
                sd_check_ranks(m->whole, files, sd_zero_partition_count(own->file->root), m->err);
        }
        own->weights = sd_value_find(
            own->settings, z->is_stage_3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups");
        own->inner = sd_value_find(own->settings,
                                   z->is_stage_3 ? "optimizer_state_dict" : "base_optimizer_state");
        if (status == SD_OK && i == 0 && !sd_is_sequence(own->weights))
            return sd_fail_unmergeable(m->err, m->whole,
                                       "%s has a layout that this version does not know",
                                       files->items[i].name);
        if (status == SD_OK)
            status = check_alike(z, i);
    }
    return status == SD_OK && (z->is_stage_3 || m->is_partitioned)
               ? sd_check_ranks(m->whole, &m->model_files, z->count, m->err)
               : status;
}

/* Adds what one vector has of the wanted range, and moves the range past it. *is_lacking is set if
 * that is something, and the key has no such vector. */
static sd_status add_overlap(bool *is_lacking, merger *z, sd_whole *whole, size_t index,
                             size_t group, const char *key, uint64_t wanted[2], int64_t *offset)
{
    uint64_t length = weights_of(&z->ranks[index], group)->count;
    uint64_t start = sd_min(wanted[0], length);
    int64_t size = (int64_t)sd_min(wanted[1], length - start);
    wanted[0] -= start;
    wanted[1] -= (uint64_t)size;
    if (size == 0)
        return SD_OK;
    const sd_tensor *vector = vector_of(&z->ranks[index], group, key);
    *is_lacking |= !vector;
    if (!vector)
        return SD_OK;
    if (z->model.assembly.chunks.count == 0)
        whole->dtype = vector->dtype;
    sd_tensor range = sd_zero_range(vector, start, &size);
    sd_status status =
        sd_assembly_add(&z->model.assembly, whole, &range, offset, index, z->model.err);
    *offset += size;
    return status;
}

/* *out stays NULL if a rank lacks the state with that key. */
static sd_status make_tensor(sd_node **out, merger *z, sd_whole whole, place at, const char *key)
{
    uint64_t count = sd_count_elements(whole.shape, whole.rank);
    uint64_t step = (count + z->count - 1) / z->count;
    uint64_t wanted[] = {at.start, count};
    int64_t offset = 0;
    bool is_lacking = false;
    sd_status status = SD_OK;
    whole.dtype = SD_FLOAT32;
    for (size_t r = 0; r < z->count && (uint64_t)offset < count && status == SD_OK; r++) {
        size_t end = z->is_stage_3 ? z->ranks[r].weights->count : at.group + 1;
        if (z->is_stage_3) {
            wanted[0] = at.start;
            wanted[1] = sd_min(step, count - (uint64_t)offset);
        }
        for (size_t g = at.group; g < end && wanted[1] > 0 && status == SD_OK; g++)
            status = add_overlap(&is_lacking, z, &whole, r, g, key, wanted, &offset);
    }
    *out = NULL;
    if (is_lacking)
        sd_assembly_clear(&z->model.assembly);
    return status != SD_OK || is_lacking
               ? status
               : sd_assembly_make(out, &z->model.assembly, &whole, z->model.err);
}

static sd_status note_unmerged(merger *z, const sd_node *key)
{
    sd_zero_model *m = &z->model;
    if (sd_map_find(&z->unmerged, key->text))
        return SD_OK;
    return sd_map_put(&z->unmerged, key->text, 0)
               ? sd_add_unread(m->whole, SD_UNREAD_OTHER, key->text,
                               "optimizer state that is not laid out like the weights", m->err)
               : sd_fail_memory(m->err);
}

/* An optimizer adds to each "step" in place, so no two may share a storage. */
static sd_status copy_scalar(sd_node **out, const sd_zero_model *m, const sd_node *value)
{
    const sd_tensor *tensor = sd_node_tensor(value);
    if (!tensor || !tensor->plain || !tensor->storage || tensor->fault)
        return sd_import(out, m->whole, value, m->err);
    sd_bytes *bytes = sd_assemble(tensor, &(sd_chunk){tensor, .offsets = (int64_t[]){0}}, 1);
    *out = bytes ? sd_make_tensor_on(m->whole, tensor, bytes) : NULL;
    sd_bytes_release(bytes);
    return *out ? SD_OK : sd_fail_memory(m->err);
}

static sd_status add_state(merger *z, sd_node *name, const sd_whole *whole, place at)
{
    sd_zero_model *m = &z->model;
    sd_graph *graph = &m->whole->graph;
    const sd_node *saved = state_of(z->ranks, at.group);
    sd_node *state = sd_make(graph, SD_NODE_DICT);
    sd_status status = state ? SD_OK : sd_fail_memory(m->err);
    for (size_t i = 0; i < sd_value_count(saved) && status == SD_OK; i++) {
        const sd_node *key = sd_value_key(saved, i);
        const sd_tensor *tensor = sd_node_tensor(sd_value_at(saved, i));
        sd_node *value = NULL;
        if (!sd_is_string(key))
            continue;
        status = tensor && tensor->rank > 0 ? make_tensor(&value, z, *whole, at, key->text.data)
                                            : copy_scalar(&value, m, sd_value_at(saved, i));
        if (status == SD_OK && !value)
            status = note_unmerged(z, key);
        else if (status == SD_OK &&
                 !sd_append_entry(graph, state, sd_make_text(graph, key->kind, key->text), value))
            status = sd_fail_memory(m->err);
    }
    return status != SD_OK || state->count == 0 || sd_append_entry(graph, m->state, name, state)
               ? status
               : sd_fail_memory(m->err);
}

static sd_status fail_sizes(const merger *z)
{
    return sd_fail_with(z->model.err, SD_CAUSE_BROKEN_SET,
                        "%s: the shapes in %s do not add up to the weights in the optimizer files",
                        z->model.whole->name, z->model.model_files.items[0].name);
}

/* How many elements the places of a group count through. */
static uint64_t length_of(const merger *z, size_t group)
{
    uint64_t length = 0;
    for (size_t r = 0; r < (z->is_stage_3 ? 1 : z->count); r++)
        length += weights_of(&z->ranks[r], group)->count;
    return length;
}

/* Moves the place past the parameter. */
static sd_status add_parameter(merger *z, const sd_node *shapes, size_t index, place *at)
{
    sd_zero_model *m = &z->model;
    sd_graph *graph = &m->whole->graph;
    int64_t shape[SD_MAX_RANK];
    sd_whole whole;
    sd_status status = sd_zero_read_shape(&whole, shape, m, shapes, index);
    if (status != SD_OK)
        return status;
    while (z->is_stage_3 && at->group + 1 < m->vectors.count &&
           at->start >= length_of(z, at->group))
        at->start -= length_of(z, at->group++);
    uint64_t count = sd_count_elements(shape, whole.rank);
    count = z->is_stage_3 ? (count + z->count - 1) / z->count : count;
    if (at->group >= m->vectors.count ||
        (!z->is_stage_3 && at->start + count > length_of(z, at->group)))
        return fail_sizes(z);
    sd_node *name = sd_make_text(graph, SD_NODE_STRING, whole.name);
    sd_node *weight;
    status = make_tensor(&weight, z, whole, *at, NULL);
    if (status == SD_ERR_FORMAT)
        return fail_sizes(z);
    if (status == SD_OK && !(sd_append_entry(graph, m->parameters, name, weight) &&
                             sd_append(graph, m->vectors.items[at->group], &name, 1)))
        return sd_fail_memory(m->err);
    if (status == SD_OK)
        status = add_state(z, name, &whole, *at);
    at->start += count;
    return status;
}

static sd_status add_group(merger *z, const sd_node *shapes, size_t group, place *at)
{
    const sd_node *paddings =
        sd_item(sd_value_find(z->ranks->settings, "param_alignment_paddings"), group);
    sd_status status = SD_OK;
    if (!z->is_stage_3)
        *at = (place){group, 0};
    for (size_t i = 0; i < sd_value_count(shapes) && status == SD_OK; i++) {
        int64_t padding = 0;
        status = add_parameter(z, shapes, i, at);
        if (paddings &&
            (!sd_value_int(sd_item(paddings, i), &padding) || padding < 0 || padding > INT32_MAX))
            return status == SD_OK ? fail_sizes(z) : status;
        at->start += (uint64_t)padding;
    }
    if (status != SD_OK || z->is_stage_3)
        return status;
    /* A group is padded to this, and some ranks save their padding. */
    uint64_t unit = 2 * z->count;
    return (at->start + unit - 1) / unit == (length_of(z, group) + unit - 1) / unit ? SD_OK
                                                                                    : fail_sizes(z);
}

static sd_status add_parameters(merger *z)
{
    sd_zero_model *m = &z->model;
    const sd_node *groups = sd_value_find(m->first->root, "param_shapes");
    groups = groups ? groups : sd_value_find(z->ranks->file->root, "param_shapes");
    if (sd_zero_start_vectors(m, z->ranks->weights->count) != SD_OK)
        return SD_ERR_MEMORY;
    if (!sd_is_sequence(groups) || (!z->is_stage_3 && groups->count != m->vectors.count))
        return fail_sizes(z);
    place at = {0};
    sd_status status = SD_OK;
    for (size_t g = 0; g < groups->count && status == SD_OK; g++)
        status = add_group(z, groups->items[g], g, &at);
    uint64_t left = 0;
    for (size_t g = at.group; z->is_stage_3 && g < m->vectors.count; g++)
        left += length_of(z, g);
    return status == SD_OK && z->is_stage_3 && left != at.start ? fail_sizes(z) : status;
}

sd_status sd_merge_zero(sd_checkpoint *whole, const sd_rank_set *set, sd_error *err)
{
    merger z = {0};
    sd_status status = sd_zero_model_open(&z.model, whole, set, err);
    if (status == SD_OK)
        status = open_ranks(&z);
    if (status == SD_OK)
        status = add_parameters(&z);
    if (status == SD_OK)
        status = sd_zero_add_groups(&z.model, sd_value_find(z.ranks->inner, "param_groups"));
    if (status == SD_OK)
        status = sd_zero_keep_settings(&z.model, z.ranks->file, z.ranks->settings);
    sd_map_free(&z.unmerged);
    for (size_t i = 0; i < z.count; i++)
        sd_checkpoint_free(z.ranks[i].file);
    free(z.ranks);
    return sd_zero_model_finish(&z.model, status);
}
