/* Writes the pickle, spelling each storage's id anew from the model, so that it follows edits. */
#include "formats/shared/storage_ids.h"
#include "pickle/emit.h"
#include "torch/calls.h"

#include <inttypes.h>
#include <stdio.h>

enum { DTYPE_LIMIT = 64, USUAL_ENTRY_SIZE = 100 };

typedef struct speller {
    const sd_saving *saving;
    sd_pickled *out;
    bool legacy;
    size_t *place_of; /* by storage index: 1 + its place in out->storages, or 0 */
    size_t sources_left_out;
    /* Nodes that many ids share, to keep the pickle small. */
    sd_node *word;
    sd_node *classes[DTYPE_LIMIT];
    sd_node *last_device;
    sd_node *rebuilder;
    sd_node *ordered_dict;
} speller;

static bool list_storage(speller *s, const sd_storage *storage, sd_text *key)
{
    sd_pickled *out = s->out;
    if (!s->place_of[storage->index]) {
        sd_keyed_storage keyed = {storage, storage->key};
        if (!out->keys_kept) {
            char number[24];
            keyed.key.size = (size_t)snprintf(number, sizeof number, "%zu", out->storages.count);
            keyed.key.data = sd_arena_text(&out->keys, sd_text_of(number));
        }
        if (!keyed.key.data || !SD_PUSH(&out->storages, keyed))
            return false;
        s->place_of[storage->index] = out->storages.count;
        out->data_size += storage->size;
    }
    *key = out->storages.items[s->place_of[storage->index] - 1].key;
    return true;
}

static sd_node *class_node(speller *s, sd_graph *scratch, sd_dtype dtype)
{
    if (!s->classes[dtype] && dtype) {
        char name[40];
        snprintf(name, sizeof name, "%sStorage", sd_dtype_describe(dtype)->class_stem);
        s->classes[dtype] = sd_make_global(scratch, "torch", name);
    } else if (!s->classes[dtype]) {
        s->classes[dtype] = sd_make_global(scratch, "torch.storage", "UntypedStorage");
    }
    return s->classes[dtype];
}

static sd_node *count_node(sd_graph *scratch, const sd_storage_use *use, uint64_t size)
{
    size_t width = use->class_dtype ? sd_dtype_size(use->class_dtype) : 1;
    return sd_make_int(scratch, (int64_t)(size / width));
}

static sd_node *part_node(sd_graph *scratch, const sd_storage_use *use)
{
    if (use->size == use->storage->size)
        return sd_make_none(scratch);
    char key[80];
    snprintf(key, sizeof key, "%" PRIu32 ":%" PRIu64 ":%" PRIu64, use->storage->index, use->offset,
             use->size);
    return SD_MAKE_TUPLE(scratch, sd_make_string(scratch, key),
                         count_node(scratch, use, use->offset),
                         count_node(scratch, use, use->size));
}

static void make_shared_parts(speller *s, sd_graph *scratch, const sd_storage *storage)
{
    if (!s->word)
        s->word = sd_make_string(scratch, "storage");
    if (!s->last_device || !sd_text_equal(s->last_device->text, storage->device))
        s->last_device = sd_make_file_string(scratch, storage->device);
}

static sd_node *spell_id(speller *s, sd_graph *scratch, const sd_storage_use *use)
{
    sd_text key;
    if (!list_storage(s, use->storage, &key))
        return NULL;
    make_shared_parts(s, scratch, use->storage);
    sd_node *items[] = {s->word,
                        class_node(s, scratch, use->class_dtype),
                        sd_make_file_string(scratch, key),
                        s->last_device,
                        count_node(scratch, use, use->storage->size),
                        s->legacy ? part_node(scratch, use) : NULL};
    return sd_make_persistent(scratch,
                              sd_make_items(scratch, SD_NODE_TUPLE, items, s->legacy ? 6 : 5));
}

/* The same id within the call that compact_tensors.c describes, but without nodes for either. */
static void spell_call(void *context, sd_graph *scratch, sd_pickle_writer *writer,
                       const sd_node *node)
{
    speller *s = context;
    sd_buffer *out = &s->out->pickle;
    const sd_tensor *tensor = node->tensor;
    sd_text key = s->out->storages.items[s->place_of[tensor->storage->index] - 1].key;
    make_shared_parts(s, scratch, tensor->storage);
    if (!s->rebuilder) {
        s->rebuilder = sd_make_callee(scratch, SD_CALL_TENSOR_V2);
        s->ordered_dict = sd_make_global(scratch, "collections", "OrderedDict");
    }
    sd_pickle_write_shared(writer, s->rebuilder);
    sd_emit(out, OP_MARK, 0, 0);
    sd_emit(out, OP_MARK, 0, 0);
    sd_pickle_write_shared(writer, s->word);
    sd_pickle_write_shared(writer, class_node(s, scratch, tensor->dtype));
    sd_emit_leaf(out, 2, &(sd_node){sd_file_string_kind(key), .text = key});
    sd_pickle_write_shared(writer, s->last_device);
    sd_emit_int(out, (int64_t)(tensor->storage->size / sd_dtype_size(tensor->dtype)));
    if (s->legacy)
        sd_emit(out, OP_NONE, 0, 0);
    sd_emit(out, OP_TUPLE, 0, 0);
    sd_emit(out, OP_BINPERSID, 0, 0);
    sd_emit_int(out, tensor->offset);
    sd_emit_int_tuple(out, tensor->shape, tensor->rank);
    sd_emit_int_tuple(out, tensor->strides, tensor->rank);
    sd_emit(out, tensor->requires_grad ? OP_NEWTRUE : OP_NEWFALSE, 0, 0);
    sd_pickle_write_shared(writer, s->ordered_dict);
    sd_buffer_add(out, (uint8_t[]){OP_EMPTY_TUPLE, OP_REDUCE, OP_TUPLE, OP_REDUCE}, 4);
}

/* Zip has no parts of storages, so the part's offset moves into the tensor's. */
static sd_node *fold_part(sd_graph *scratch, const sd_node *args)
{
    const sd_storage_use *part = args->items[0]->storage_use;
    sd_storage_use whole = {part->storage, part->class_dtype, .size = part->storage->size};
    int64_t skipped = (int64_t)(part->offset / sd_dtype_size(part->class_dtype));
    sd_node *copy = sd_make_copy(scratch, args);
    sd_node *storage = sd_make(scratch, SD_NODE_PERSISTENT);
    if (!copy || !storage)
        return NULL;
    storage->storage_use = sd_arena_copy(&scratch->arena, &whole, sizeof whole);
    copy->items[0] = storage;
    copy->items[1] = sd_make_int(scratch, args->items[1]->integer + skipped);
    return storage->storage_use && copy->items[1] ? copy : NULL;
}

static sd_status check_use(const speller *s, const sd_storage_use *use, sd_error *err)
{
    const sd_checkpoint *checkpoint = s->saving->checkpoint;
    if (!s->legacy && use->size != use->storage->size && (use->whole || use->offset > 0)) {
        sd_error_fill(err, SD_ERR_UNSUPPORTED,
                      "%s: it holds a bare part of a storage, which the zip format cannot",
                      checkpoint->name);
        sd_advise(err, "Write the legacy format.");
        return SD_ERR_UNSUPPORTED;
    }
    if (s->legacy && !use->class_dtype && checkpoint->format != SD_FORMAT_LEGACY) {
        sd_error_fill(err, SD_ERR_UNSUPPORTED,
                      "%s: it holds a dtype, such as uint16 or float8, that PyTorch cannot load "
                      "from the legacy format",
                      checkpoint->name);
        sd_advise(err, "Write the zip format.");
        return SD_ERR_UNSUPPORTED;
    }
    return SD_OK;
}

static sd_status substitute(void *context, sd_graph *scratch, const sd_node **node, sd_error *err)
{
    speller *s = context;
    if ((*node)->kind == SD_NODE_OBJECT && sd_is_compact(*node))
        return list_storage(s, (*node)->tensor->storage, &(sd_text){0}) ? SD_OK
                                                                        : sd_fail_memory(err);
    if ((*node)->kind != SD_NODE_PERSISTENT) {
        if ((*node)->role == SD_ROLE_VIEW_ARGUMENTS && !s->legacy)
            *node = fold_part(scratch, *node);
        return SD_OK;
    }
    const sd_storage_use *use = (*node)->storage_use;
    if (use) {
        sd_status status = check_use(s, use, err);
        if (status == SD_OK)
            *node = spell_id(s, scratch, use);
        return status;
    }
    if (s->legacy)
        return SD_OK;
    s->sources_left_out++;
    *node = sd_item((*node)->persistent_id, 1);
    if (sd_is(*node, SD_NODE_GLOBAL))
        return SD_OK;
    return sd_fail_damaged(err, s->saving->checkpoint->name, "a module's class is malformed");
}

static bool can_keep_keys(const sd_checkpoint *checkpoint, sd_format format)
{
    for (size_t i = 0; i < checkpoint->storages.count; i++) {
        if (!checkpoint->storages.items[i]->key.data && !checkpoint->storages.items[i]->derived)
            return false;
    }
    return checkpoint->format == format;
}

int sd_protocol_to_write(const sd_checkpoint *checkpoint)
{
    static const uint8_t later[] = {OP_SHORT_BINBYTES, OP_BINBYTES,  OP_BINBYTES8, OP_BYTEARRAY8,
                                    OP_EMPTY_SET,      OP_FROZENSET, OP_NEWOBJ_EX};
    /* One that was put together from others has no record of opcodes. */
    bool needs_own = !checkpoint->graph.opcodes[OP_STOP];
    for (size_t i = 0; i < SD_COUNT_OF(later); i++)
        needs_own |= checkpoint->graph.opcodes[later[i]];
    return needs_own && checkpoint->protocol > 2 ? checkpoint->protocol : 2;
}

sd_status sd_pickle_checkpoint(sd_pickled *out, const sd_saving *saving, sd_format format,
                               sd_error *err)
{
    const sd_checkpoint *checkpoint = saving->checkpoint;
    *out = (sd_pickled){.keys_kept = can_keep_keys(checkpoint, format)};
    speller s = {.saving = saving, .out = out, .legacy = format == SD_FORMAT_LEGACY};
    s.place_of = calloc(checkpoint->storages.count + 1, sizeof *s.place_of);
    /* Growing step by step would leave as much memory behind as it ends up using. */
    sd_buffer_grow(&out->pickle, USUAL_ENTRY_SIZE * checkpoint->storages.count);
    if (!s.place_of || !SD_RESERVE(&out->storages, checkpoint->storages.count)) {
        free(s.place_of);
        return sd_fail_memory(err);
    }
    sd_pickle_target target = {.out = &out->pickle,
                               .name = checkpoint->name,
                               .protocol = sd_protocol_to_write(checkpoint),
                               .substitute = substitute,
                               .spell_call = spell_call,
                               .context = &s};
    sd_status status = sd_pickle_write(&target, &checkpoint->graph, checkpoint->root, err);
    free(s.place_of);
    if (status == SD_OK && s.sources_left_out > 0)
        sd_saving_notice(saving,
                         "the zip format has no place for the source code of module classes, "
                         "which loading does not need; the legacy format keeps it");
    return status;
}

void sd_pickled_free(sd_pickled *pickled)
{
    sd_buffer_free(&pickled->pickle);
    free(pickled->storages.items);
    sd_arena_free(&pickled->keys);
}
