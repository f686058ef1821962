#include "formats/shared/assembly.h"

#include "formats/shared/salvage.h"
#include "pickle/stored.h"
#include "tensor/elements.h"
#include "tensor/lazy/assembled.h"
#include "torch/synthesize.h"

#include <openssl/evp.h>
#include <stdarg.h>
#include <stdio.h>

sd_status sd_fail_unmergeable(sd_error *err, const sd_checkpoint *checkpoint, const char *format,
                              ...)
{
    char reason[700];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    sd_error_fill_cause(err, SD_CAUSE_PART_OF_MODEL, "%s: its ranks cannot be merged exactly: %s",
                        checkpoint->name, reason);
    sd_advise(err, "Load all of them in the framework that saved them, and save the full state "
                   "dict from there.");
    return SD_ERR_CONFLICT;
}

sd_status sd_assembly_add(sd_assembly *assembly, const sd_whole *whole, const sd_tensor *chunk,
                          const int64_t *offsets, uint64_t rank, sd_error *err)
{
    if (chunk->count == 0)
        return SD_OK;
    if (!chunk->storage || sd_tensor_layout(chunk) != SD_STRIDED ||
        sd_dtype_describe(chunk->dtype)->family == SD_FAMILY_QUANTIZED)
        return sd_fail_unmergeable(err, assembly->checkpoint,
                                   "a chunk of '%.300s' is a quantized, sparse or meta tensor",
                                   whole->name.data);
    if (chunk->dtype != whole->dtype || chunk->rank != (whole->is_flat ? 1 : whole->rank))
        return sd_fail_unlike_chunk(err, assembly->checkpoint, whole->name, rank);
    sd_saved_chunk own = {sd_tensor_detach(chunk),
                          sd_arena_copy(&assembly->offsets, offsets, chunk->rank * sizeof *offsets),
                          rank};
    if (own.tensor && own.offsets && SD_PUSH(&assembly->chunks, own))
        return SD_OK;
    sd_tensor_free(own.tensor);
    return sd_fail_memory(err);
}

void sd_assembly_clear(sd_assembly *assembly)
{
    for (size_t i = 0; i < assembly->chunks.count; i++)
        sd_tensor_free(assembly->chunks.items[i].tensor);
    assembly->chunks.count = 0;
    sd_arena_free(&assembly->offsets);
}

static bool is_damaged(const sd_tensor *tensor)
{
    sd_error err;
    sd_bytes *bytes = tensor->storage ? tensor->storage->bytes : NULL;
    sd_status status = bytes ? sd_bytes_verify(bytes, NULL, &err) : SD_OK;
    if (status == SD_OK && bytes && bytes->size > 0)
        status = sd_bytes_read(bytes, 0, &(char){0}, 1, &err);
    return status != SD_OK && sd_error_cause(&err) == SD_CAUSE_DAMAGED;
}

static bool has_crc(const sd_tensor *tensor)
{
    return tensor->storage && tensor->storage->bytes->has_crc && !tensor->conj && !tensor->neg &&
           sd_tensor_is_contiguous(tensor);
}

/* FSDP2 pads an uneven piece, so its storage's CRC can prove it equal but not different. */
static sd_status same_tensors(bool *same, const sd_assembly *assembly, const sd_tensor *a,
                              const sd_tensor *b, sd_error *err)
{
    *same = false;
    if (a->fault || b->fault)
        return SD_OK;
    if (has_crc(a) && has_crc(b) && !assembly->checkpoint->salvage) {
        *same = a->dtype == b->dtype && sd_tensor_same_shape(a, b) && a->offset == b->offset &&
                a->storage->size == b->storage->size &&
                a->storage->bytes->crc == b->storage->bytes->crc;
        if (*same || (sd_tensor_fills_storage(a) && sd_tensor_fills_storage(b)))
            return SD_OK;
    }
    return sd_same_elements(same, a, b, err);
}

sd_status sd_same_on_ranks(bool *same, const sd_assembly *assembly, const sd_node *a,
                           const sd_node *b, sd_error *err)
{
    if (sd_comparable_tensor(a) && sd_comparable_tensor(b)) {
        sd_status status =
            same_tensors(same, assembly, sd_comparable_tensor(a), sd_comparable_tensor(b), err);
        /* The diagnosis itself names the damaged record. */
        bool skips = assembly->checkpoint->salvage && !*same &&
                     (is_damaged(sd_comparable_tensor(a)) || is_damaged(sd_comparable_tensor(b)));
        *same |= skips;
        return skips ? SD_OK : status;
    }
    /* An array's data is the last item of its view. */
    if (a && b && a->role == SD_ROLE_ARRAY && b->role == SD_ROLE_ARRAY) {
        a = sd_item(sd_view(a), 3);
        b = sd_item(sd_view(b), 3);
    }
    a = sd_plain(a);
    b = sd_plain(b);
    sd_status status = sd_load_stored(a, err);
    if (status == SD_OK)
        status = sd_load_stored(b, err);
    if (status != SD_OK)
        return status;
    *same = !a == !b && (!a || (sd_content_kind(a) == sd_content_kind(b) &&
                                !sd_node_tensor(a) == !sd_node_tensor(b)));
    sd_text texts[] = {sd_content(a), sd_content(b)};
    if (*same && texts[0].data)
        *same = texts[1].data && sd_text_equal(texts[0], texts[1]);
    else if (*same && a && a->kind <= SD_NODE_FLOAT)
        *same = a->integer == b->integer;
    return SD_OK;
}

bool sd_may_be_own(sd_text name, const sd_tensor *tensor)
{
    sd_family family = sd_dtype_describe(tensor->dtype)->family;
    bool is_state = family == SD_FAMILY_INTEGER && !sd_ends_in_component(name, "weight");
    return is_state || tensor->rank == 0 || sd_text_ends(name, "running_mean") ||
           sd_text_ends(name, "running_var");
}

void sd_assembly_note_own(sd_assembly *assembly, sd_text name)
{
    sd_choices_add(&assembly->differing, name.data, name.size);
}

static int compare_places(const sd_saved_chunk *a, const sd_saved_chunk *b)
{
    for (size_t d = 0; d < a->tensor->rank; d++) {
        if (a->offsets[d] != b->offsets[d])
            return a->offsets[d] < b->offsets[d] ? -1 : 1;
    }
    return 0;
}

static int by_place(const void *left, const void *right)
{
    const sd_saved_chunk *a = left;
    const sd_saved_chunk *b = right;
    int order = compare_places(a, b);
    return order ? order : (a->rank > b->rank) - (a->rank < b->rank);
}

/* In a diagnosis, a sound copy takes the place of one that its own file shows to be damaged. */
static sd_status check_replica(const sd_saved_chunk **kept, const sd_saved_chunk *copy,
                               bool *is_own, const sd_assembly *assembly, const sd_whole *whole,
                               sd_error *err)
{
    const sd_checkpoint *checkpoint = assembly->checkpoint;
    bool same = false;
    sd_status status = same_tensors(&same, assembly, (*kept)->tensor, copy->tensor, err);
    if (same)
        return status;
    if (checkpoint->salvage && is_damaged((*kept)->tensor))
        *kept = copy;
    if (checkpoint->salvage && (*kept == copy || is_damaged(copy->tensor)))
        return SD_OK;
    if (status != SD_OK)
        return status;
    if (assembly->has_unmarked_copies && sd_may_be_own(whole->name, copy->tensor) &&
        copy->tensor->count == sd_count_elements(whole->shape, whole->rank)) {
        *is_own = true;
        return SD_OK;
    }
    sd_error_fill_cause(err, SD_CAUSE_BROKEN_SET,
                        "%s: '%.300s' differs between ranks %" PRIu64 " and %" PRIu64
                        ", which should hold equal copies of it",
                        checkpoint->name, whole->name.data, (*kept)->rank, copy->rank);
    sd_advise(err, "Either the files are from different saves, or the replicas drifted apart in "
                   "training. Compare the ranks' files to find the odd one.");
    return SD_ERR_FORMAT;
}

typedef SD_VECTOR(sd_chunk) chunk_list;

static sd_status drop_replicas(chunk_list *unique, sd_assembly *assembly, const sd_whole *whole,
                               sd_error *err)
{
    sd_saved_chunk *all = assembly->chunks.items;
    size_t count = assembly->chunks.count;
    if (count > 1)
        qsort(all, count, sizeof *all, by_place);
    bool is_own = false;
    sd_status status = SD_OK;
    for (size_t i = 0; i < count && status == SD_OK;) {
        const sd_saved_chunk *kept = &all[i++];
        for (; i < count && status == SD_OK && compare_places(kept, &all[i]) == 0 &&
               sd_tensor_same_shape(kept->tensor, all[i].tensor);
             i++)
            status = check_replica(&kept, &all[i], &is_own, assembly, whole, err);
        if (status == SD_OK && !SD_PUSH(unique, (sd_chunk){kept->tensor, .offsets = kept->offsets}))
            status = sd_fail_memory(err);
    }
    if (is_own)
        sd_assembly_note_own(assembly, whole->name);
    return status;
}

/* Where the index of the storage for these chunks is kept. NULL if memory ran out. */
static size_t *find_storage(sd_assembly *assembly, const chunk_list *chunks)
{
    sd_buffer facts = {0};
    for (size_t i = 0; i < chunks->count; i++) {
        const sd_tensor *tensor = chunks->items[i].tensor;
        uint64_t fields[] = {(uintptr_t)tensor->storage->bytes, (uint64_t)tensor->offset,
                             tensor->dtype, tensor->conj + 2U * tensor->neg};
        sd_buffer_add(&facts, fields, sizeof fields);
        sd_buffer_add(&facts, tensor->shape, tensor->rank * sizeof(int64_t));
        sd_buffer_add(&facts, tensor->strides, tensor->rank * sizeof(int64_t));
        sd_buffer_add(&facts, chunks->items[i].offsets, tensor->rank * sizeof(int64_t));
    }
    uint8_t *digest = facts.failed ? NULL : sd_arena_alloc(&assembly->digests, SD_SHA256_SIZE);
    bool ok = digest && EVP_Digest(facts.data, facts.size, digest, NULL, EVP_sha256(), NULL);
    sd_buffer_free(&facts);
    return ok ? sd_map_put(&assembly->storage_of, (sd_text){(const char *)digest, SD_SHA256_SIZE},
                           SD_ABSENT)
              : NULL;
}

/* A new reference; NULL if memory ran out. */
static sd_bytes *bytes_of(const sd_assembly *assembly, const sd_tensor *layout,
                          const chunk_list *chunks)
{
    if (chunks->count == 1 && sd_tensor_fills_storage(chunks->items[0].tensor))
        return sd_bytes_retain(chunks->items[0].tensor->storage->bytes);
    if (chunks->count > 0)
        return sd_assemble(layout, chunks->items, chunks->count);
    sd_bytes *empty = sd_bytes_range(assembly->checkpoint->source, 0, 0);
    if (empty)
        empty->has_crc = true;
    return empty;
}

static sd_node *make_tensor(sd_assembly *assembly, sd_tensor tensor, const sd_tensor *layout,
                            const chunk_list *chunks)
{
    sd_checkpoint *checkpoint = assembly->checkpoint;
    size_t unshared = SD_ABSENT;
    size_t *index = chunks->count > 0 ? find_storage(assembly, chunks) : &unshared;
    if (!index)
        return NULL;
    if (*index != SD_ABSENT) {
        tensor.storage = checkpoint->storages.items[*index];
        return sd_make_tensor(checkpoint, &tensor);
    }
    sd_bytes *bytes = bytes_of(assembly, layout, chunks);
    sd_node *node = bytes ? sd_make_tensor_on(checkpoint, &tensor, bytes) : NULL;
    sd_bytes_release(bytes);
    if (node)
        *index = sd_node_tensor(node)->storage->index;
    return node;
}

static sd_status make(sd_node **out, sd_assembly *assembly, const sd_whole *whole,
                      chunk_list *unique, sd_error *err)
{
    int64_t strides[SD_MAX_RANK];
    sd_tensor tensor = {.dtype = whole->dtype,
                        .rank = (uint8_t)whole->rank,
                        .shape = (int64_t *)whole->shape,
                        .strides = strides};
    const char *file = assembly->checkpoint->name;
    if (!sd_row_major_strides(whole->shape, whole->rank, strides) || sd_tensor_check(&tensor, 0))
        return sd_fail_item(err, file, whole->name, "its shape is malformed");
    sd_tensor flat = {whole->dtype, 1, .shape = (int64_t[]){(int64_t)tensor.count},
                      .strides = (int64_t[]){1}, .count = tensor.count};
    const sd_tensor *layout = whole->is_flat ? &flat : &tensor;
    sd_status status = drop_replicas(unique, assembly, whole, err);
    if (status != SD_OK)
        return status;
    const char *fault = sd_check_chunks(layout, unique->items, unique->count);
    if (fault)
        return sd_fail_item(err, file, whole->name, fault);
    *out = make_tensor(assembly, tensor, layout, unique);
    return *out ? SD_OK : sd_fail_memory(err);
}

sd_status sd_assembly_make(sd_node **out, sd_assembly *assembly, const sd_whole *whole,
                           sd_error *err)
{
    sd_checkpoint *checkpoint = assembly->checkpoint;
    chunk_list unique = {0};
    sd_status status = make(out, assembly, whole, &unique, err);
    free(unique.items);
    sd_assembly_clear(assembly);
    if (status == SD_OK || !checkpoint->salvage || sd_error_cause(err) != SD_CAUSE_BROKEN_SET)
        return status;
    *out = sd_make_lost_value(checkpoint, "its replicas differ");
    sd_salvage_note_failure(checkpoint->salvage, err);
    return *out ? SD_OK : sd_fail_memory(err);
}

static sd_status tell_of_differences(sd_assembly *assembly, sd_error *err)
{
    sd_checkpoint *checkpoint = assembly->checkpoint;
    const char *names = sd_choices_text(&assembly->differing, "'");
    sd_status status = sd_add_unread(checkpoint, SD_UNREAD_BESIDE,
                                     sd_text_of("the other ranks' own values"), names, err);
    return status == SD_OK &&
                   !sd_add_caveat(
                       checkpoint,
                       "these plain values differ between ranks, and are taken from rank 0: ",
                       names)
               ? sd_fail_memory(err)
               : status;
}

sd_status sd_assembly_finish(sd_assembly *assembly, sd_status status, sd_error *err)
{
    if (status == SD_OK && assembly->differing.count > 0)
        status = tell_of_differences(assembly, err);
    sd_assembly_clear(assembly);
    free(assembly->chunks.items);
    sd_map_free(&assembly->storage_of);
    sd_arena_free(&assembly->digests);
    return status;
}
