/* What can be asked of a tensor's layout and parts. */
#include "tensor/elements.h"
#include "torch/composite.h"

static const struct {
    const char *name;
    const char *parts[SD_MOST_PARTS];
} layouts[] = {
    [SD_STRIDED] = {"strided", {NULL}},
    [SD_SPARSE_COO] = {"sparse_coo", {"indices", "values"}},
    [SD_SPARSE_CSR] = {"sparse_csr", {"crow_indices", "col_indices", "values"}},
    [SD_SPARSE_CSC] = {"sparse_csc", {"ccol_indices", "row_indices", "values"}},
    [SD_SPARSE_BSR] = {"sparse_bsr", {"crow_indices", "col_indices", "values"}},
    [SD_SPARSE_BSC] = {"sparse_bsc", {"ccol_indices", "row_indices", "values"}},
    [SD_NESTED] = {"nested", {"values", "shapes", "strides", "offsets"}},
    [SD_JAGGED] = {"jagged", {"values", "offsets", "lengths"}},
};

const char *sd_layout_name(sd_layout layout)
{
    return (size_t)layout < SD_COUNT_OF(layouts) ? layouts[layout].name : NULL;
}

sd_layout sd_tensor_layout(const sd_tensor *tensor)
{
    return tensor->composite ? tensor->composite->layout : SD_STRIDED;
}

const sd_tensor *sd_tensor_part(const sd_tensor *tensor, size_t index, const char **name)
{
    sd_layout layout = sd_tensor_layout(tensor);
    bool exists = layout != SD_STRIDED && index < tensor->composite->part_count;
    if (name)
        *name = exists ? layouts[layout].parts[index] : NULL;
    return exists ? tensor->composite->parts[index] : NULL;
}

bool sd_tensor_uses_storage(const sd_tensor *tensor, const sd_storage *storage)
{
    for (size_t i = 0; tensor->composite && i < tensor->composite->part_count; i++) {
        if (tensor->composite->parts[i]->storage == storage)
            return true;
    }
    return tensor->storage == storage;
}

static sd_status same_elements(bool *same, const sd_tensor *a, const sd_tensor *b, sd_error *err)
{
    enum { HALF = SD_BLOCK_SIZE / 2 };
    *same = a->dtype == b->dtype && sd_tensor_same_shape(a, b) && !a->storage == !b->storage;
    if (!*same || !a->storage)
        return SD_OK;
    uint8_t *block = malloc(SD_BLOCK_SIZE);
    sd_elements x = sd_elements_open(a, 0, sd_tensor_size(a));
    sd_elements y = sd_elements_open(b, 0, sd_tensor_size(b));
    sd_status status = block ? SD_OK : sd_fail_memory(err);
    while (status == SD_OK && *same && x.position < x.end) {
        size_t size = sd_min(x.end - x.position, HALF);
        status = sd_elements_next(&x, block, size, err);
        if (status == SD_OK)
            status = sd_elements_next(&y, block + HALF, size, err);
        *same = status == SD_OK && memcmp(block, block + HALF, size) == 0;
    }
    sd_elements_close(&x);
    sd_elements_close(&y);
    free(block);
    return status;
}

sd_status sd_same_parts(bool *same, const sd_tensor *a, const sd_tensor *b, bool shapes_only,
                        sd_error *err)
{
    const sd_composite *x = a->composite;
    const sd_composite *y = b->composite;
    *same = x && y && x->layout == y->layout && x->part_count == y->part_count &&
            x->ragged_dimension == y->ragged_dimension;
    sd_status status = SD_OK;
    const char *name;
    for (size_t i = 0; status == SD_OK && *same && sd_tensor_part(a, i, &name); i++) {
        if (!shapes_only || strcmp(name, "values") != 0)
            status = same_elements(same, x->parts[i], y->parts[i], err);
    }
    return status;
}
