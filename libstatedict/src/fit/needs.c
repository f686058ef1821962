#include "fit/needs.h"

#include "view/model.h"
#include "view/view.h"

sd_status sd_needs_new(sd_needs **out, sd_error *err)
{
    *out = calloc(1, sizeof **out);
    return *out ? SD_OK : sd_fail_memory(err);
}

void sd_needs_free(sd_needs *needs)
{
    if (!needs)
        return;
    free(needs->slots.items);
    sd_map_free(&needs->index);
    sd_map_free(&needs->versions);
    sd_arena_free(&needs->arena);
    free(needs);
}

/* Neighbours often have one shape, and then share it. */
static const int64_t *keep_shape(sd_needs *needs, const sd_slot *slot)
{
    size_t size = slot->rank * sizeof(int64_t);
    const sd_slot *last = needs->slots.count ? &needs->slots.items[needs->slots.count - 1] : NULL;
    if (last && last->rank == slot->rank && memcmp(last->shape, slot->shape, size) == 0)
        return last->shape;
    return sd_arena_copy(&needs->arena, slot->shape, size);
}

static bool add_slot(sd_needs *needs, sd_slot slot)
{
    static const int64_t no_dimensions[1];
    if (slot.rank == 0)
        slot.shape = no_dimensions;
    else if (!needs->is_borrowed)
        slot.shape = keep_shape(needs, &slot);
    if (!needs->is_borrowed)
        slot.key.data = sd_arena_text(&needs->arena, slot.key);
    return slot.key.data && slot.shape && SD_PUSH(&needs->slots, slot);
}

bool sd_index_slots(sd_map *index, const sd_needs *needs)
{
    bool ok = sd_map_reserve(index, needs->slots.count);
    for (size_t i = index->count; i < needs->slots.count && ok; i++) {
        if (i + SD_MAP_LOOKAHEAD < needs->slots.count)
            sd_map_expect(index, needs->slots.items[i + SD_MAP_LOOKAHEAD].key);
        ok = sd_map_put(index, needs->slots.items[i].key, i) != NULL;
    }
    return ok;
}

sd_status sd_needs_add(sd_needs *needs, const char *key, size_t rank, const int64_t *shape,
                       sd_error *err)
{
    if (!key || !sd_utf8_valid(sd_text_of(key)))
        return sd_fail(err, SD_ERR_ARGUMENT, "the key is NULL or not UTF-8");
    sd_slot slot = {sd_text_of(key), shape, .elements = 1, .rank = (uint8_t)rank};
    bool valid = rank <= SD_MAX_RANK && (shape || rank == 0);
    for (size_t d = 0; d < rank && valid; d++)
        valid = shape[d] >= 0 &&
                !__builtin_mul_overflow(slot.elements, (uint64_t)shape[d], &slot.elements);
    if (!valid)
        return sd_fail(err, SD_ERR_ARGUMENT, "no tensor can have the shape given for '%s'", key);
    if (sd_map_get(&needs->index, slot.key) != SD_ABSENT)
        return sd_fail(err, SD_ERR_CONFLICT, "the key '%s' is declared twice", key);
    bool ok = sd_map_reserve(&needs->index, needs->slots.count + 1) && add_slot(needs, slot) &&
              sd_index_slots(&needs->index, needs);
    return ok ? SD_OK : sd_fail_memory(err);
}

static sd_slot describe(sd_text key, const sd_node *value)
{
    const sd_tensor *tensor = sd_node_tensor(value);
    const sd_subclass *stated = sd_value_subclass(value);
    if (stated && !sd_ends_in_component(key, "_extra_state"))
        return (sd_slot){key,
                         stated->shape,
                         stated->count,
                         .rank = (uint8_t)stated->rank,
                         .is_subclass = true,
                         .is_slice = stated->is_slice};
    if (sd_ends_in_component(key, "_extra_state") || (!tensor && sd_is_subclass_call(value)))
        return (sd_slot){.key = key, .kind = SD_SLOT_OPAQUE};
    if (!tensor)
        return (sd_slot){.key = key, .kind = SD_SLOT_OTHER};
    sd_slot_kind kind = tensor->quantizer                               ? SD_SLOT_QUANTIZED
                        : strcmp(sd_tensor_device(tensor), "meta") == 0 ? SD_SLOT_META
                                                                        : SD_SLOT_TENSOR;
    if (sd_tensor_layout(tensor) != SD_STRIDED)
        kind = SD_SLOT_SPARSE;
    return (sd_slot){key,          tensor->shape,       tensor->count, .dtype = tensor->dtype,
                     .kind = kind, .rank = tensor->rank};
}

static bool add_version(sd_needs *needs, sd_text module, int64_t version)
{
    module.data = sd_arena_text(&needs->arena, module);
    return module.data && sd_map_put(&needs->versions, module, (size_t)version);
}

typedef struct first_use {
    const sd_tensor *tensor;
    size_t position;
} first_use;

static size_t find_tie(first_use *by_storage, const sd_tensor *tensor, size_t position)
{
    first_use *first =
        tensor && tensor->storage && tensor->count ? &by_storage[tensor->storage->index] : NULL;
    if (first && first->tensor && first->tensor->offset == tensor->offset &&
        sd_tensor_same_shape(first->tensor, tensor))
        return 1 + first->position;
    if (first && !first->tensor)
        *first = (first_use){tensor, position};
    return 0;
}

static bool take_entries(sd_needs *needs, const sd_containers *containers, const sd_model *model)
{
    const sd_node *entries = model->entries;
    bool has_placeholders = sd_has_placeholders(containers, model);
    first_use *by_storage = calloc(containers->checkpoint->storages.count + 1, sizeof *by_storage);
    bool ok = by_storage && SD_RESERVE(&needs->slots, entries->count / 2);
    for (size_t i = 0; i < entries->count && ok; i += 2) {
        const sd_node *key = entries->items[i];
        const sd_tensor *tensor = sd_node_tensor(entries->items[i + 1]);
        if (!sd_is_string(key))
            continue;
        sd_slot slot = describe(key->text, entries->items[i + 1]);
        const sd_share *share = &containers->checkpoint->share;
        slot.is_slice |=
            share->unmarked && share->is_own && share->is_own(key, entries->items[i + 1]);
        slot.is_placeholder = has_placeholders && tensor && tensor->count == 0;
        slot.tie = (uint32_t)find_tie(by_storage, tensor, needs->slots.count);
        ok = add_slot(needs, slot);
    }
    free(by_storage);
    return ok;
}

static bool take_model(sd_needs *needs, const sd_containers *containers, const sd_model *model)
{
    size_t capacity = sd_path_text(model->container->path, NULL, 0) + 1;
    char *selection = sd_arena_alloc(&needs->arena, capacity);
    bool ok = selection && take_entries(needs, containers, model);
    if (ok)
        sd_path_text(model->container->path, selection, capacity);
    needs->selection = selection;
    needs->needs_extraction = model->is_nested || model->container->node->role == SD_ROLE_MODULE;
    needs->hidden_weights = sd_count_hidden_weights(containers, model);
    const sd_node *modules = sd_entries(sd_metadata_of(model->container->node));
    for (size_t i = 0; modules && i < modules->count && ok; i += 2) {
        int64_t version;
        if (sd_is_string(modules->items[i]) &&
            sd_value_int(sd_entry_value(modules->items[i + 1], "version"), &version) && version > 1)
            ok = add_version(needs, modules->items[i]->text, version);
    }
    return ok;
}

static sd_status read_needs(sd_needs **out, const sd_checkpoint *checkpoint, const char *selection,
                            bool borrow, sd_error *err)
{
    sd_containers containers;
    sd_model model = {0};
    sd_needs *needs = *out = NULL;
    sd_status status = sd_containers_find(&containers, checkpoint, selection, err);
    if (status == SD_OK)
        status = sd_choose_model(&model, &containers, err);
    if (status == SD_OK)
        status = sd_needs_new(&needs, err);
    /* The keys of nested dicts are joined in memory that the containers own. */
    if (status == SD_OK)
        needs->is_borrowed = borrow && !model.is_nested;
    if (status == SD_OK && !(take_model(needs, &containers, &model) &&
                             (borrow || sd_index_slots(&needs->index, needs))))
        status = sd_fail_memory(err);
    sd_containers_free(&containers);
    if (status != SD_OK) {
        sd_needs_free(needs);
        return status;
    }
    needs->only_tensors = checkpoint->format == SD_FORMAT_LISTING;
    *out = needs;
    return SD_OK;
}

sd_status sd_needs_from_checkpoint(sd_needs **out, const sd_checkpoint *checkpoint,
                                   const char *selection, sd_error *err)
{
    return read_needs(out, checkpoint, selection, false, err);
}

sd_status sd_needs_borrow(sd_needs **out, const sd_checkpoint *checkpoint, const char *selection,
                          sd_error *err)
{
    return read_needs(out, checkpoint, selection, true, err);
}

bool sd_slot_accepts(const sd_slot *needed, const sd_slot *value)
{
    if (!sd_slot_has_shape(needed) || value->kind == SD_SLOT_OPAQUE)
        return true;
    if (value->is_slice != needed->is_slice || value->is_placeholder)
        return false;
    if (value->kind != needed->kind &&
        (value->kind != SD_SLOT_TENSOR || needed->kind == SD_SLOT_SPARSE))
        return false;
    /* PyTorch 0.3 had no scalars. */
    if (needed->rank == 0 && value->rank == 1)
        return value->shape[0] == 1;
    return needed->rank == value->rank &&
           memcmp(needed->shape, value->shape, value->rank * sizeof(int64_t)) == 0;
}

bool sd_slot_is_transposed(const sd_slot *needed, const sd_slot *value)
{
    return needed->rank == 2 && value->rank == 2 && value->shape[0] != value->shape[1] &&
           needed->shape[0] == value->shape[1] && needed->shape[1] == value->shape[0];
}

bool sd_is_flat_parameter(const sd_slot *slot)
{
    return sd_names_flat_parameter(slot->key);
}

bool sd_may_be_unlisted(const sd_needs *needs, const sd_slot *value)
{
    return needs->only_tensors && !sd_slot_has_shape(value);
}

/* The parametrized weight_norm reads M.parametrizations.W.original0 and 1 from the M.W_g and M.W_v
 * of its forerunner, if both are there. */
static bool find_old_weight_norm(size_t *source, sd_text key, const sd_needs *values, sd_map *names,
                                 sd_arena *arena)
{
    static const char middle[] = "parametrizations.";
    bool is_direction = sd_text_ends(key, ".original1");
    if (!is_direction && !sd_text_ends(key, ".original0"))
        return true;
    key.size -= strlen(".original0");
    const char *dot = sd_text_last(key, '.');
    sd_text module = {key.data, dot ? (size_t)(dot - key.data) + 1 : 0};
    sd_text weight = sd_text_from(key, module.size);
    if (!sd_ends_in_component(module, middle))
        return true;
    if (!sd_index_slots(names, values))
        return false;
    module.size -= strlen(middle);
    sd_text stem = {sd_arena_join(arena, module, weight), module.size + weight.size};
    size_t found[2];
    for (size_t i = 0; i < 2; i++) {
        const char *old =
            stem.data ? sd_arena_join(arena, stem, sd_text_of(i ? "_v" : "_g")) : NULL;
        if (!old)
            return false;
        found[i] = sd_map_get(names, (sd_text){old, stem.size + 2});
    }
    if (found[0] != SD_ABSENT && found[1] != SD_ABSENT)
        *source = found[is_direction];
    return true;
}

bool sd_find_sources(size_t *sources, const sd_needs *needs, const sd_needs *values)
{
    for (size_t i = 0; i < needs->slots.count; i++)
        sources[i] = SD_ABSENT;
    for (size_t i = 0; i < values->slots.count; i++) {
        if (i + SD_MAP_LOOKAHEAD < values->slots.count)
            sd_map_expect(&needs->index, values->slots.items[i + SD_MAP_LOOKAHEAD].key);
        size_t need = sd_map_get(&needs->index, values->slots.items[i].key);
        if (need != SD_ABSENT)
            sources[need] = i;
    }
    sd_map names = {0};
    sd_arena arena = {0};
    bool ok = true;
    for (size_t i = 0; i < needs->slots.count && ok; i++) {
        if (sources[i] == SD_ABSENT)
            ok = find_old_weight_norm(&sources[i], needs->slots.items[i].key, values, &names,
                                      &arena);
    }
    sd_map_free(&names);
    sd_arena_free(&arena);
    return ok;
}
