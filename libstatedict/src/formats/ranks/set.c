#include "formats/ranks/set.h"

#include "formats/deepspeed/deepspeed.h"
#include "formats/open/saves.h"

#include <stdarg.h>
#include <stdio.h>

static int by_number(const void *left, const void *right)
{
    const sd_rank_file *a = left;
    const sd_rank_file *b = right;
    return a->number != b->number ? (a->number < b->number ? -1 : 1) : strcmp(a->name, b->name);
}

/* The pattern's first component has the mark. */
static bool match_pattern(uint64_t *number, const char *pattern, const char *name)
{
    const char *mark = strstr(pattern, SD_RANK_MARK);
    const char *end = mark + strlen(SD_RANK_MARK);
    sd_text start = {pattern, (size_t)(mark - pattern)};
    sd_text rest = sd_text_of(name);
    size_t end_size = strcspn(end, "/");
    if (!sd_text_starts(rest, start) || rest.size <= start.size + end_size ||
        memcmp(name + rest.size - end_size, end, end_size) != 0)
        return false;
    sd_text digits = {name + start.size, rest.size - start.size - end_size};
    return sd_text_to_number(digits, number) && *number <= INT32_MAX;
}

static bool belongs(uint64_t *number, const sd_rank_set *set, const char *pattern, const char *name)
{
    sd_rank_name parsed;
    if (set->kind != SD_SET_PIECES && set->kind != SD_SET_DEEPSPEED &&
        set->kind != SD_SET_UNIVERSAL)
        return match_pattern(number, pattern, name);
    bool has_number = sd_parse_rank_name(&parsed, name);
    *number = has_number ? parsed.number : 0;
    if (set->kind != SD_SET_PIECES)
        return sd_is_deepspeed_name(name);
    return has_number && parsed.kind == SD_SET_PIECES &&
           strcmp(strstr(parsed.pattern, "-of-"), strstr(pattern, "-of-")) == 0;
}

bool sd_rank_set_match(sd_rank_set *set, const char *pattern, const sd_folder_list *files)
{
    const char *mark = strstr(pattern, SD_RANK_MARK);
    char example[SD_NAME_SIZE];
    sd_rank_name parsed = {.kind = SD_SET_UNIVERSAL};
    if (mark) {
        snprintf(example, sizeof example, "%.*s1%s", (int)(mark - pattern), pattern,
                 mark + strlen(SD_RANK_MARK));
        if (strchr(pattern, '/') || !sd_parse_rank_name(&parsed, example))
            parsed = (sd_rank_name){.kind = SD_SET_PYTORCH};
    }
    set->kind = parsed.kind;
    set->stated_count = parsed.count;
    sd_text within = sd_text_of(mark ? pattern + strcspn(pattern, "/") : "");
    for (size_t i = 0; i < files->count; i++) {
        sd_rank_file file;
        if (!belongs(&file.number, set, pattern, sd_os_list_at(files, i)))
            continue;
        file.name = sd_arena_join(&set->arena, sd_text_of(sd_os_list_at(files, i)), within);
        if (!file.name || !SD_PUSH(&set->files, file))
            return false;
    }
    if (set->files.count > 1)
        qsort(set->files.items, set->files.count, sizeof *set->files.items, by_number);
    return true;
}

sd_status sd_rank_set_find(sd_rank_set *set, const char *pattern, sd_error *err)
{
    const char *mark = strstr(pattern, SD_RANK_MARK);
    const char *name = mark ? mark : pattern + strlen(pattern) - strlen(SD_UNIVERSAL_PATTERN);
    while (name > pattern && name[-1] != '/')
        name--;
    *set = (sd_rank_set){0};
    set->folder = sd_arena_text(&set->arena, (sd_text){pattern, (size_t)(name - pattern)});
    if (!set->folder)
        return sd_fail_memory(err);
    sd_folder_list files;
    int code = sd_os_list(&files, set->folder[0] ? set->folder : ".");
    sd_status status = code ? sd_fail_system(err, pattern, "open", code)
                       : sd_rank_set_match(set, name, &files) ? SD_OK
                                                              : sd_fail_memory(err);
    sd_os_list_free(&files);
    if (status != SD_OK || set->files.count > 0)
        return status;
    sd_error_fill_cause(err, SD_CAUSE_NO_SUCH_FILE, "%s: no file matches this pattern", pattern);
    sd_advise(err,
              "Give the name of one rank's file, with " SD_RANK_MARK " in place of its number.");
    return SD_ERR_IO;
}

void sd_rank_set_free(sd_rank_set *set)
{
    free(set->files.items);
    sd_arena_free(&set->arena);
}

sd_status sd_fail_foreign_rank(sd_error *err, const sd_checkpoint *whole, const sd_rank_file *file,
                               const char *format, ...)
{
    char reason[600];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    return sd_fail_with(err, SD_CAUSE_BROKEN_SET,
                        "%s: rank %" PRIu64 " (%s) does not belong with the others: %s",
                        whole->name, file->number, file->name, reason);
}

static sd_status fail_missing(const sd_checkpoint *whole, const sd_rank_files *files,
                              uint64_t count, sd_error *err)
{
    enum { MOST_NAMED = 12 };
    char text[200];
    sd_line line = sd_line_start(text, sizeof text);
    uint64_t missing = count - files->count;
    for (uint64_t rank = 0, named = 0, i = 0; named < sd_min(missing, MOST_NAMED); rank++) {
        if (i < files->count && files->items[i].number == rank)
            i++;
        else
            sd_line_printf(&line, "%srank %" PRIu64, named++ ? ", " : "", rank);
    }
    return sd_fail_with(err, SD_CAUSE_BROKEN_SET, "%s: of %" PRIu64 " ranks, %s%s %s missing",
                        whole->name, count, sd_line_finish(&line),
                        missing > MOST_NAMED ? " and more" : "", missing > 1 ? "are" : "is");
}

sd_status sd_check_ranks(const sd_checkpoint *whole, const sd_rank_files *files, uint64_t count,
                         sd_error *err)
{
    const sd_rank_file *all = files->items;
    if (count == 0)
        count = files->count > 0 ? all[files->count - 1].number + 1 : 1;
    for (size_t i = 0; i < files->count; i++) {
        if (i > 0 && all[i].number == all[i - 1].number)
            return sd_fail_with(err, SD_CAUSE_BROKEN_SET,
                                "%s: rank %" PRIu64 " is there twice, as %s and %s", whole->name,
                                all[i].number, all[i - 1].name, all[i].name);
        if (all[i].number >= count)
            return sd_fail_foreign_rank(err, whole, &all[i], "the job had only %" PRIu64, count);
    }
    return files->count < count ? fail_missing(whole, files, count, err) : SD_OK;
}

static sd_status name_attachments(sd_checkpoint *whole, const sd_checkpoint *file, const char *name,
                                  sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t i = 0; i < file->attachments.count && status == SD_OK; i++) {
        char own[SD_NAME_SIZE];
        char both[2 * SD_NAME_SIZE + 1];
        sd_omission part = sd_attachment_omission(&file->attachments.items[i], own, sizeof own);
        snprintf(both, sizeof both, "%s/%s", name, own);
        status = sd_add_unread(whole, part.has_weights ? SD_UNREAD_CHECKPOINT : SD_UNREAD_OTHER,
                               sd_text_of(both), part.reason, err);
    }
    return status;
}

sd_status sd_open_rank(sd_checkpoint **out, sd_checkpoint *whole, const sd_rank_set *set,
                       const char *name, sd_error *err)
{
    sd_source *source = NULL;
    *out = NULL;
    sd_status status =
        sd_open_within(&source, whole, sd_text_of(set->folder), sd_text_of(name), err);
    if (status == SD_OK)
        status = sd_read_file_of(out, whole, source, err);
    sd_source_release(source);
    if (status != SD_OK)
        return status;
    sd_shard record = {sd_arena_text(&whole->graph.arena, sd_text_of(name)), (*out)->format, source,
                       NULL};
    if (!record.name || !SD_PUSH(&whole->shards, record))
        return sd_fail_memory(err);
    sd_source_retain(source);
    if (!whole->source)
        whole->source = sd_source_retain(source);
    whole->graph.unwritable |= (*out)->graph.unwritable;
    whole->protocol = (*out)->protocol > whole->protocol ? (*out)->protocol : whole->protocol;
    status = name_attachments(whole, *out, name, err);
    return status == SD_OK ? sd_add_unread_of_shard(whole, *out, sd_text_of(name), err) : status;
}

sd_status sd_read_set(sd_checkpoint *whole, const char *pattern, bool is_vouched_for, sd_error *err)
{
    static sd_status (*const readers[])(sd_checkpoint *, const sd_rank_set *,
                                        sd_error *) = {[SD_SET_PYTORCH] = sd_merge_saves,
                                                       [SD_SET_LLAMA] = sd_merge_llama,
                                                       [SD_SET_PIECES] = sd_merge_pieces,
                                                       [SD_SET_DEEPSPEED] = sd_merge_zero,
                                                       [SD_SET_UNIVERSAL] = sd_read_universal};
    sd_rank_set set;
    sd_status status = sd_rank_set_find(&set, pattern, err);
    set.is_vouched_for = is_vouched_for;
    whole->format = set.kind >= SD_SET_DEEPSPEED ? SD_FORMAT_DEEPSPEED : SD_FORMAT_RANKS;
    if (status == SD_OK)
        status = readers[set.kind](whole, &set, err);
    sd_rank_set_free(&set);
    /* Each rank had its own device, so the whole has none. */
    for (size_t i = 0; i < whole->storages.count; i++)
        whole->storages.items[i]->device = sd_text_of("cpu");
    return status;
}

const sd_format_ops sd_ranks_format = {.format = SD_FORMAT_RANKS, .name = "ranks"};
