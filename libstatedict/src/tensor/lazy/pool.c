#include "tensor/lazy/pool.h"

#include "tensor/lazy/converted.h"

void sd_pool_free(sd_pool *pool)
{
    for (size_t i = 0; i < pool->held.count; i++)
        sd_bytes_release(pool->held.items[i]);
    free(pool->held.items);
    free(pool->results.items);
    sd_map_free(&pool->known);
    sd_arena_free(&pool->arena);
}

sd_tensor *sd_pool_view(sd_pool *pool, const sd_tensor *tensor)
{
    size_t room = tensor ? (size_t)tensor->rank + SD_SPARE_DIMENSIONS : 0;
    sd_tensor *view =
        tensor ? sd_arena_alloc(&pool->arena, sizeof *view + 2 * room * sizeof(int64_t)) : NULL;
    if (!view)
        return NULL;
    *view = *tensor;
    view->node = NULL;
    view->requires_grad = false;
    view->shape = memcpy(view + 1, tensor->shape, tensor->rank * sizeof(int64_t));
    view->strides = memcpy(view->shape + room, tensor->strides, tensor->rank * sizeof(int64_t));
    return view;
}

const sd_tensor *sd_pool_wrap(sd_pool *pool, const sd_tensor *like, sd_dtype dtype, sd_bytes *bytes)
{
    if (!bytes || !SD_PUSH(&pool->held, bytes)) {
        sd_bytes_release(bytes);
        return NULL;
    }
    sd_tensor *tensor = sd_pool_view(pool, like);
    sd_storage *storage = sd_arena_alloc(&pool->arena, sizeof *storage);
    if (!tensor || !storage)
        return NULL;
    *storage = (sd_storage){bytes, bytes->size, like->storage->device,
                            .swap_width = sd_dtype_swap_width(dtype)};
    tensor->storage = storage;
    tensor->dtype = dtype;
    tensor->offset = 0;
    tensor->conj = tensor->neg = false;
    sd_row_major_strides(tensor->shape, tensor->rank, tensor->strides);
    return tensor;
}

const sd_tensor **sd_pool_result(sd_pool *pool, const char *work, size_t dim,
                                 const sd_tensor *const *inputs, size_t count)
{
    sd_buffer key = {0};
    sd_buffer_add(&key, work, strlen(work) + 1);
    sd_buffer_add_le(&key, dim, sizeof dim);
    for (size_t i = 0; i < count; i++) {
        const sd_tensor *t = inputs[i];
        key.failed |= !t;
        if (!t)
            break;
        uint64_t head[] = {(uintptr_t)t->storage->bytes, (uint64_t)t->offset, t->dtype, t->rank,
                           2U * t->conj + t->neg};
        sd_buffer_add(&key, head, sizeof head);
        sd_buffer_add(&key, t->shape, t->rank * sizeof *t->shape);
        sd_buffer_add(&key, t->strides, t->rank * sizeof *t->strides);
    }
    sd_text text = {key.failed ? NULL : sd_arena_copy(&pool->arena, key.data, key.size), key.size};
    sd_buffer_free(&key);
    size_t index = text.data ? sd_map_get(&pool->known, text) : SD_ABSENT;
    if (index != SD_ABSENT)
        return pool->results.items[index];
    const sd_tensor **result = text.data ? sd_arena_alloc(&pool->arena, sizeof *result) : NULL;
    return result && SD_PUSH(&pool->results, result) &&
                   sd_map_put(&pool->known, text, pool->results.count - 1)
               ? result
               : NULL;
}

const sd_tensor *sd_pool_compact(sd_pool *pool, const sd_tensor *tensor)
{
    if (!tensor || sd_tensor_fills_storage(tensor))
        return tensor;
    const sd_tensor **result = sd_pool_result(pool, "compact", 0, &tensor, 1);
    if (result && !*result)
        *result =
            sd_pool_wrap(pool, tensor, tensor->dtype, sd_convert_bytes(tensor, tensor->dtype));
    return result ? *result : NULL;
}

bool sd_same_view(const sd_tensor *a, const sd_tensor *b)
{
    return a && b && a->storage->bytes == b->storage->bytes && a->offset == b->offset &&
           a->dtype == b->dtype && a->conj == b->conj && a->neg == b->neg &&
           sd_tensor_same_shape(a, b) &&
           memcmp(a->strides, b->strides, a->rank * sizeof *a->strides) == 0;
}
