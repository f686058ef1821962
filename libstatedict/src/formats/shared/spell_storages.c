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
    uint32_t *place_of; /* by storage index: 1 + its place in out->storages, or 0 */
    size_t sources_left_out;
    /* Nodes that many ids share, to keep the pickle small. */
    sd_node *word;
    sd_node *classes[DTYPE_LIMIT];
    sd_node *last_device;
    sd_node *rebuilder;
    sd_node *ordered_dict;
} speller;

sd_text sd_pickled_key(sd_pickled *pickled, size_t place)
{
    if (pickled->keys_kept)
        return pickled->storages.items[place]->key;
    snprintf(pickled->number, sizeof pickled->number, "%zu", place);
    return sd_text_of(pickled->number);
}

/* There is room for every storage of the checkpoint. */
static void list_storage(speller *s, const sd_storage *storage)
{
    if (s->place_of[storage->index])
        return;
    s->out->storages.items[s->out->storages.count++] = storage;
    s->place_of[storage->index] = (uint32_t)s->out->storages.count;
    s->out->data_size += storage->size;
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

static void emit_count(sd_buffer *out, const sd_storage_use *use, uint64_t size)
{
    sd_emit_int(out, (int64_t)(size / (use->class_dtype ? sd_dtype_size(use->class_dtype) : 1)));
}

static void emit_key(sd_buffer *out, sd_text key)
{
    sd_emit_leaf(out, 2, &(sd_node){sd_file_string_kind(key), .text = key});
}

static void emit_part(sd_buffer *out, const sd_storage_use *use)
{
    if (use->size == use->storage->size) {
        sd_emit(out, OP_NONE, 0, 0);
        return;
    }
    char key[80];
    snprintf(key, sizeof key, "%" PRIu32 ":%" PRIu64 ":%" PRIu64, use->storage->index, use->offset,
             use->size);
    emit_key(out, sd_text_of(key));
    emit_count(out, use, use->offset);
    emit_count(out, use, use->size);
    sd_emit(out, OP_TUPLE3, 0, 0);
}

static void spell_id(speller *s, sd_graph *scratch, sd_pickle_writer *writer,
                     const sd_storage_use *use)
{
    sd_buffer *out = &s->out->pickle;
    const sd_storage *storage = use->storage;
    if (!s->word)
        s->word = sd_make_string(scratch, "storage");
    if (!s->last_device || !sd_text_equal(s->last_device->text, storage->device))
        s->last_device = sd_make_file_string(scratch, storage->device);
    sd_emit(out, OP_MARK, 0, 0);
    sd_pickle_write_shared(writer, s->word);
    sd_pickle_write_shared(writer, class_node(s, scratch, use->class_dtype));
    emit_key(out, sd_pickled_key(s->out, s->place_of[storage->index] - 1));
    sd_pickle_write_shared(writer, s->last_device);
    emit_count(out, use, storage->size);
    if (s->legacy)
        emit_part(out, use);
    sd_emit(out, OP_TUPLE, 0, 0);
    sd_emit(out, OP_BINPERSID, 0, 0);
}

/* The call that compact_tensors.c describes. */
static void spell_call(speller *s, sd_graph *scratch, sd_pickle_writer *writer,
                       const sd_tensor *tensor)
{
    sd_buffer *out = &s->out->pickle;
    if (!s->rebuilder) {
        s->rebuilder = sd_make_callee(scratch, SD_CALL_TENSOR_V2);
        s->ordered_dict = sd_make_global(scratch, "collections", "OrderedDict");
    }
    sd_pickle_write_shared(writer, s->rebuilder);
    sd_emit(out, OP_MARK, 0, 0);
    spell_id(s, scratch, writer,
             &(sd_storage_use){tensor->storage, tensor->dtype, .size = tensor->storage->size});
    sd_emit_int(out, tensor->offset);
    sd_emit_int_tuple(out, tensor->shape, tensor->rank);
    sd_emit_int_tuple(out, tensor->strides, tensor->rank);
    sd_emit(out, tensor->requires_grad ? OP_NEWTRUE : OP_NEWFALSE, 0, 0);
    sd_pickle_write_shared(writer, s->ordered_dict);
    sd_buffer_add(out, (uint8_t[]){OP_EMPTY_TUPLE, OP_REDUCE, OP_TUPLE, OP_REDUCE}, 4);
}

static void spell(void *context, sd_graph *scratch, sd_pickle_writer *writer, const sd_node *node)
{
    if (node->kind == SD_NODE_PERSISTENT)
        spell_id(context, scratch, writer, node->storage_use);
    else
        spell_call(context, scratch, writer, node->tensor);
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
    const sd_node *own = *node;
    if (own->kind != SD_NODE_PERSISTENT) {
        if (own->role == SD_ROLE_VIEW_ARGUMENTS && !s->legacy)
            *node = fold_part(scratch, own);
        else if (sd_is_compact(own))
            list_storage(s, own->tensor->storage);
        return SD_OK;
    }
    if (own->storage_use) {
        list_storage(s, own->storage_use->storage);
        return check_use(s, own->storage_use, err);
    }
    if (s->legacy)
        return SD_OK;
    s->sources_left_out++;
    *node = sd_item(own->persistent_id, 1);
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
                               .spell = spell,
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
}
