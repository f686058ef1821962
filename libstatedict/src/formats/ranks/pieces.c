/* Merges what HuggingFaceStorageWriter saves on each rank: safetensors files whose metadata give
 * each piece's offsets. Nothing records the whole shapes, or the number of ranks. */
#include "formats/ranks/set.h"
#include "formats/ranks/table.h"
#include "formats/shared/piece_offsets.h"

#include <stdio.h>

static sd_status read_file(sd_piece_table *table, const sd_rank_set *set, const sd_rank_file *name,
                           sd_error *err)
{
    sd_checkpoint *file;
    sd_status status = sd_open_rank(&file, table->checkpoint, set, name->name, err);
    json_t *all = status == SD_OK ? sd_piece_offsets_of(file) : NULL;
    if (status == SD_OK && !all)
        status = sd_fail_foreign_rank(err, table->checkpoint, name,
                                      "its metadata do not say where its pieces lie");
    for (size_t i = 0; status == SD_OK && i < sd_value_count(file->root); i++) {
        sd_text key = sd_value_key(file->root, i)->text;
        const sd_tensor *piece = sd_node_tensor(sd_value_at(file->root, i));
        int64_t offsets[SD_MAX_RANK];
        status = piece && sd_read_piece_offsets(offsets, piece->rank, all, key)
                     ? sd_table_add(table, key, piece, offsets, name->number, err)
                     : sd_fail_item(err, file->name, key, "its offsets or its data are missing");
    }
    json_decref(all);
    sd_checkpoint_free(file);
    return status;
}

/* Ranks write one file for each shard of the final model, though none for an empty one. */
static sd_status check_files(uint64_t *ranks, const sd_checkpoint *whole, const sd_rank_set *set,
                             sd_error *err)
{
    sd_rank_files firsts = {0};
    bool ok = true;
    for (size_t i = 0; i < set->files.count && ok; i++) {
        const sd_rank_file *file = &set->files.items[i];
        ok = (i > 0 && file->number == file[-1].number) || SD_PUSH(&firsts, *file);
    }
    sd_status status = ok ? sd_check_ranks(whole, &firsts, 0, err) : sd_fail_memory(err);
    *ranks = firsts.count;
    free(firsts.items);
    const char *last = strstr(set->files.items[0].name, "-of-") + strlen("-of-");
    uint64_t shards = 0;
    sd_text_to_number((sd_text){last, strspn(last, "0123456789")}, &shards);
    for (uint64_t shard = 1; shard <= shards && status == SD_OK; shard++) {
        char part[48];
        bool found = false;
        snprintf(part, sizeof part, "-model-%05" PRIu64 "-of-", shard);
        for (size_t i = 0; i < set->files.count && !found; i++)
            found = strstr(set->files.items[i].name, part) != NULL;
        if (!found)
            status = sd_fail_with(err, SD_CAUSE_BROKEN_SET, "%s: the files *%s* are missing",
                                  whole->name, part);
    }
    return status;
}

static bool is_cut(const sd_table_row *row, size_t dimension)
{
    return row->pieces.items[0].tensor->shape[dimension] < row->shape[dimension];
}

static bool has_size(const sd_map *sizes, int64_t size)
{
    return sd_map_find(sizes, (sd_text){(const char *)&size, sizeof size}) != NULL;
}

/* One layer's rows are mostly another's columns. If more of them would be with further ranks than
 * are without, the last ranks are missing. Returns how many; SD_ABSENT if memory ran out. */
static size_t count_lacking_ranks(const sd_table_row **example, const sd_piece_table *table,
                                  uint64_t ranks)
{
    enum { MOST_LACKING = 64, FEWEST_VOTES = 4 };
    size_t votes[MOST_LACKING + 1] = {0};
    const sd_table_row *voter[MOST_LACKING + 1] = {0};
    sd_map columns = {0};
    bool ok = true;
    for (size_t r = 0; r < table->rows.count && ok; r++) {
        const sd_table_row *row = &table->rows.items[r];
        ok = row->whole.rank < 2 || is_cut(row, 1) ||
             sd_map_put(&columns, (sd_text){(const char *)&row->shape[1], sizeof(int64_t)}, 0);
    }
    for (size_t r = 0; r < table->rows.count; r++) {
        const sd_table_row *row = &table->rows.items[r];
        int64_t step = row->whole.rank > 0 ? row->pieces.items[0].tensor->shape[0] : 0;
        if (step == 0 || step > INT32_MAX || row->pieces.count != ranks ||
            (ranks > 1 && !is_cut(row, 0)))
            continue;
        votes[0] += has_size(&columns, row->shape[0]);
        for (size_t more = 1; more <= MOST_LACKING && row->shape[0] == step * (int64_t)ranks;
             more++) {
            if (has_size(&columns, step * (int64_t)(ranks + more)) && votes[more]++ == 0)
                voter[more] = row;
        }
    }
    size_t all = 0;
    for (size_t more = 0; more <= MOST_LACKING; more++)
        all += votes[more];
    size_t lacking = 0;
    for (size_t more = 1; more <= MOST_LACKING && !lacking && all >= FEWEST_VOTES; more++)
        lacking = votes[more] > votes[0] || (more == 1 && votes[1] > 0 && votes[1] == votes[0])
                      ? more
                      : 0;
    *example = voter[lacking];
    sd_map_free(&columns);
    return ok ? lacking : SD_ABSENT;
}

static sd_status check_last_rank(const sd_piece_table *table, uint64_t ranks, sd_error *err)
{
    const sd_table_row *example;
    size_t lacking = count_lacking_ranks(&example, table, ranks);
    if (lacking == SD_ABSENT)
        return sd_fail_memory(err);
    if (!example)
        return SD_OK;
    sd_error_fill_cause(err, SD_CAUSE_BROKEN_SET,
                        "%s: rank %" PRIu64 " (shard-%05" PRIu64
                        ") seems to be missing: '%.300s' has %" PRId64
                        " rows, and would match the other layers only with %zu more of its pieces",
                        table->checkpoint->name, ranks, ranks + 1, example->whole.name.data,
                        example->shape[0], lacking);
    sd_advise(err, "Gather the files from all machines. If they are all there, name them by a "
                   "pattern, with " SD_RANK_MARK " in place of the number after shard-.");
    return SD_ERR_FORMAT;
}

sd_status sd_merge_pieces(sd_checkpoint *whole, const sd_rank_set *set, sd_error *err)
{
    sd_piece_table table = {.checkpoint = whole};
    uint64_t ranks;
    sd_status status = check_files(&ranks, whole, set, err);
    for (size_t i = 0; i < set->files.count && status == SD_OK; i++)
        status = read_file(&table, set, &set->files.items[i], err);
    if (status == SD_OK && !set->is_vouched_for)
        status = check_last_rank(&table, ranks, err);
    if (status == SD_OK)
        status = sd_table_merge(&whole->root, &table, err);
    sd_table_free(&table);
    char count[80];
    snprintf(count, sizeof count, "the shapes are right only if there were no more than %" PRIu64,
             ranks);
    return status != SD_OK ||
                   sd_add_caveat(whole, "its files do not record the number of ranks, so ", count)
               ? status
               : sd_fail_memory(err);
}
