#include "tensor/layout.h"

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
    return tensor && tensor->composite ? tensor->composite->layout : SD_STRIDED;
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

int64_t sd_tensor_ragged_dimension(const sd_tensor *tensor)
{
    return sd_tensor_layout(tensor) == SD_JAGGED ? tensor->composite->ragged_dimension : 0;
}
