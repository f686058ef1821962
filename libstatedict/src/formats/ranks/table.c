#include "formats/ranks/table.h"

#include "tensor/layout.h"

static sd_table_row *find_row(sd_piece_table *table, sd_text key, const sd_tensor *piece)
{
    size_t index = sd_map_get(&table->row_of, key);
    if (index != SD_ABSENT)
        return &table->rows.items[index];
    key.data = sd_arena_text(&table->arena, key);
    int64_t *shape = sd_arena_alloc(&table->arena, (piece->rank + 1U) * sizeof *shape);
    sd_table_row row = {{key, piece->dtype, piece->rank, .shape = shape}, .shape = shape};
    bool ok = key.data && shape && sd_map_put(&table->row_of, key, table->rows.count) &&
              SD_PUSH(&table->rows, row);
    return ok ? &table->rows.items[table->rows.count - 1] : NULL;
}

sd_status sd_table_add(sd_piece_table *table, sd_text key, const sd_tensor *piece,
                       const int64_t *offsets, uint64_t rank, sd_error *err)
{
    const char *name = table->checkpoint->name;
    if (!piece || !piece->storage || piece->fault || piece->quantizer ||
        sd_tensor_layout(piece) != SD_STRIDED)
        return sd_fail_unmergeable(err, table->checkpoint, "'%.300s' is no plain tensor", key.data);
    sd_table_row *row = find_row(table, key, piece);
    if (!row)
        return sd_fail_memory(err);
    if (piece->dtype != row->whole.dtype || piece->rank != row->whole.rank)
        return sd_fail_unlike_chunk(err, table->checkpoint, key, rank);
    for (size_t d = 0; d < piece->rank; d++) {
        int64_t corner;
        if (offsets[d] < 0 || __builtin_add_overflow(offsets[d], piece->shape[d], &corner))
            return sd_fail_item(err, name, key, "a piece's offsets are malformed");
        row->shape[d] = corner > row->shape[d] ? corner : row->shape[d];
    }
    sd_saved_chunk saved = {sd_tensor_detach(piece),
                            sd_arena_copy(&table->arena, offsets, piece->rank * sizeof *offsets),
                            rank};
    if (saved.tensor && saved.offsets && SD_PUSH(&row->pieces, saved))
        return SD_OK;
    sd_tensor_free(saved.tensor);
    return sd_fail_memory(err);
}

static void free_pieces(sd_table_row *row)
{
    while (row->pieces.count > 0)
        sd_tensor_free(row->pieces.items[--row->pieces.count].tensor);
}

sd_status sd_table_merge(sd_node **out, sd_piece_table *table, sd_error *err)
{
    sd_graph *graph = &table->checkpoint->graph;
    sd_assembly assembly = {.checkpoint = table->checkpoint};
    *out = sd_make(graph, SD_NODE_DICT);
    sd_status status = *out ? SD_OK : sd_fail_memory(err);
    for (size_t r = 0; r < table->rows.count && status == SD_OK; r++) {
        sd_table_row *row = &table->rows.items[r];
        sd_node *value = NULL;
        for (size_t i = 0; i < row->pieces.count && status == SD_OK; i++) {
            const sd_saved_chunk *piece = &row->pieces.items[i];
            status = sd_assembly_add(&assembly, &row->whole, piece->tensor, piece->offsets,
                                     piece->rank, err);
        }
        free_pieces(row);
        if (status == SD_OK)
            status = sd_assembly_make(&value, &assembly, &row->whole, err);
        if (status == SD_OK &&
            !sd_append_entry(graph, *out, sd_make_text(graph, SD_NODE_STRING, row->whole.name),
                             value))
            status = sd_fail_memory(err);
    }
    return sd_assembly_finish(&assembly, status, err);
}

void sd_table_free(sd_piece_table *table)
{
    for (size_t r = 0; r < table->rows.count; r++) {
        free_pieces(&table->rows.items[r]);
        free(table->rows.items[r].pieces.items);
    }
    free(table->rows.items);
    sd_map_free(&table->row_of);
    sd_arena_free(&table->arena);
}
