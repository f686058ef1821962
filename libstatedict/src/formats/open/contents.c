/* Visits every part of an input, at any depth. */
#include "checkpoint/budget.h"
#include "formats/open/parts.h"
#include "formats/ranks/set.h"

#include <statedict/contents.h>

typedef struct entry {
    sd_member member;
    sd_bytes *bytes; /* of one that is no checkpoint, if they have a CRC */
} entry;

struct sd_contents {
    SD_VECTOR(entry) entries;
    sd_arena arena;
};

/* One file of the input. */
typedef struct lister {
    sd_contents *contents;
    sd_checkpoint *input;
    const char *file;
    size_t file_name_size; /* of its name as a member; 0 if it is the input */
    uint64_t unpacked;
    sd_error *err;
} lister;

/* A place in the tree of parts. */
typedef struct place {
    const char *name; /* empty at the top */
    bool is_usual;
    bool has_checksum; /* as all that was unpacked from gzip has */
    int layer;
} place;

/* A NULL what makes it a checkpoint. */
static sd_status add(const lister *l, place at, const char *what, sd_bytes *bytes)
{
    const char *inner = at.name + l->file_name_size;
    inner += l->file_name_size > 0 && inner[0] == '/';
    bool has_crc = what && bytes && bytes->has_crc;
    entry e = {{.name = at.name[0] ? at.name : "1",
                .what = what,
                .is_usual = at.is_usual && !what,
                .has_checksum = what && (has_crc || at.has_checksum),
                .file = l->file,
                .name_in_file = inner[0] ? inner : NULL},
               has_crc ? bytes : NULL};
    if (!SD_PUSH(&l->contents->entries, e))
        return sd_fail_memory(l->err);
    if (e.bytes)
        sd_bytes_retain(e.bytes);
    return SD_OK;
}

static sd_status visit(lister *l, sd_source *source, place at);

/* Whoever opens a part that cannot be searched is told what is wrong with it. */
static sd_status add_after(const lister *l, place at, sd_status status)
{
    return status == SD_ERR_MEMORY ? status : add(l, at, NULL, NULL);
}

static sd_status spend(lister *l, const sd_source *source, uint64_t size)
{
    l->unpacked += sd_min(size, UINT64_MAX - l->unpacked);
    return sd_check_inflation(l->input, source, l->unpacked, l->err);
}

// NOLINTNEXTLINE(misc-no-recursion)
static sd_status visit_part(lister *l, sd_parts *parts, const sd_part *part, place at)
{
    bool is_usual = parts->usual == part->name;
    at.is_usual &= is_usual;
    at.layer++;
    /* A file's first save has the name of the file, whether or not others follow. */
    if (!(at.name[0] && parts->container == SD_IN_FILE && is_usual && part->is_final))
        at.name = at.name[0] ? sd_join_path(&l->contents->arena, at.name, sd_text_of(part->name))
                             : sd_arena_text(&l->contents->arena, sd_text_of(part->name));
    if (!at.name)
        return sd_fail_memory(l->err);
    sd_status status = SD_OK;
    /* Both visiting a member and checking its CRC may unpack it. */
    if (part->bytes && part->bytes->ops)
        status = spend(l, part->bytes->source, part->bytes->size);
    if (part->kind == SD_PART_OTHER)
        return add(l, at, part->what, status == SD_OK ? part->bytes : NULL);
    if (status != SD_OK)
        return status;
    if (part->is_final || sd_refuse_fragment(part->name, NULL) != SD_OK)
        return add(l, at, NULL, NULL);
    sd_source *inner;
    status = sd_part_open(&inner, parts, part, l->input, l->err);
    status = status == SD_OK ? visit(l, inner, at) : add_after(l, at, status);
    sd_source_release(inner);
    return status;
}

/* For a file in which no checkpoint was found. */
static sd_status add_foreign(const lister *l, place at)
{
    bool is_expected = !at.name[0] || at.is_usual || sd_is_checkpoint_name(sd_text_of(at.name));
    return add(l, at, is_expected ? NULL : "a file without a checkpoint in it", NULL);
}

// NOLINTNEXTLINE(misc-no-recursion)
static sd_status visit_compressed(lister *l, const sd_source *source, place at)
{
    sd_source *inner = NULL;
    sd_status status = sd_gunzip(&inner, l->input, source, l->err);
    if (status != SD_OK)
        return sd_error_cause(l->err) == SD_CAUSE_NOT_A_CHECKPOINT ? add_foreign(l, at)
                                                                   : add_after(l, at, status);
    at.layer++;
    at.has_checksum = true;
    status = spend(l, source, inner->size);
    if (status == SD_OK)
        status = visit(l, inner, at);
    sd_source_release(inner);
    return status;
}

/* The recursion ends at SD_MOST_LAYERS. */
// NOLINTNEXTLINE(misc-no-recursion)
static sd_status visit(lister *l, sd_source *source, place at)
{
    char room[SD_HEAD_SIZE];
    sd_text head;
    sd_status status =
        at.layer > SD_MOST_LAYERS ? SD_ERR_LIMIT : sd_read_head(&head, room, source, 0, l->err);
    if (status != SD_OK)
        return add_after(l, at, status);
    if (sd_compression_of(head))
        return visit_compressed(l, source, at);
    sd_parts parts = {0};
    status = sd_divide(&parts, l->input, source, l->err);
    if (status != SD_OK || parts.list.count == 0) {
        status = add_after(l, at, status);
    } else if (parts.checkpoints == 0) {
        status = add_foreign(l, at);
    } else {
        for (size_t i = 0; i < parts.list.count && status == SD_OK; i++)
            status = visit_part(l, &parts, &parts.list.items[i], at);
    }
    sd_parts_free(&parts);
    return status;
}

static sd_status visit_file(lister *l, const sd_checkpoint *limits, place at)
{
    sd_source *source = NULL;
    sd_status status = sd_checkpoint_like(&l->input, limits, NULL, l->err);
    if (status == SD_OK)
        status = at.name[0] ? sd_source_open_one_of_many(&source, l->file, false, l->err)
                            : sd_source_open(&source, l->file, false, l->err);
    if (status == SD_OK) {
        sd_limits_set_file_size(l->input, source->size);
        status = sd_refuse_fragment(l->file, NULL) == SD_OK ? visit(l, source, at)
                                                            : add(l, at, NULL, NULL);
    } else if (at.name[0]) {
        status = add_after(l, at, status);
    }
    sd_source_release(source);
    sd_checkpoint_free(l->input);
    return status;
}

/* A set is one member. But if it cannot be merged, or a file is too damaged for that, each of its
 * files can still be checked and compared. */
static sd_status visit_set(lister *l, const sd_checkpoint *input, place at)
{
    sd_checkpoint *merged;
    sd_open_options options = input->options;
    options.member = NULL;
    sd_status status = sd_checkpoint_open(&merged, l->file, &options, l->err);
    sd_checkpoint_free(merged);
    sd_cause cause = status == SD_OK ? SD_CAUSE_OTHER : sd_error_cause(l->err);
    if (!strstr(l->file, SD_RANK_MARK) ||
        (cause != SD_CAUSE_PART_OF_MODEL && cause != SD_CAUSE_DAMAGED &&
         cause != SD_CAUSE_NOT_A_CHECKPOINT))
        return add_after(l, at, status);
    sd_arena *arena = &l->contents->arena;
    sd_text folder = {at.name, (size_t)(sd_base_name(at.name) - at.name)};
    const char *why = sd_arena_text(arena, sd_text_of(sd_error_reason(l->err, l->file)));
    sd_rank_set set;
    status = sd_rank_set_find(&set, l->file, l->err);
    if (status == SD_OK)
        status = why ? add(l, at, why, NULL) : sd_fail_memory(l->err);
    for (size_t i = 0; i < set.files.count && status == SD_OK; i++) {
        sd_text name = sd_text_of(set.files.items[i].name);
        place own = {.name = sd_arena_join(arena, folder, name)};
        lister file = {l->contents, .file = sd_arena_join(arena, sd_text_of(set.folder), name),
                       .file_name_size = folder.size + name.size, .err = l->err};
        status = own.name && file.file ? visit_file(&file, input, own) : sd_fail_memory(l->err);
    }
    sd_rank_set_free(&set);
    return status;
}

static sd_status visit_in_folder(sd_contents *contents, const sd_checkpoint *input,
                                 const sd_part *part, bool is_usual, sd_error *err)
{
    sd_text name = sd_text_of(part->name);
    place at = {sd_arena_text(&contents->arena, name), .is_usual = is_usual};
    lister l = {contents, .file_name_size = name.size, .err = err};
    sd_status status = sd_folder_entry(&l.file, &contents->arena, input->name, name, err);
    if (!at.name || status == SD_ERR_MEMORY)
        return sd_fail_memory(err);
    if (part->is_set)
        return visit_set(&l, input, at);
    return part->kind == SD_PART_OTHER ? add(&l, at, part->what, NULL) : visit_file(&l, input, at);
}

static sd_status visit_input(sd_contents *contents, const sd_checkpoint *input, sd_error *err)
{
    const char *path = input->name;
    if (strcmp(path, "-") == 0 || sd_os_stat(path).kind != SD_FILE_FOLDER) {
        lister l = {contents, .file = sd_arena_text(&contents->arena, sd_text_of(path)),
                    .err = err};
        place top = {"", .is_usual = true};
        if (!l.file)
            return sd_fail_memory(err);
        return sd_is_set_pattern(path) ? add(&l, top, NULL, NULL) : visit_file(&l, input, top);
    }
    sd_parts parts = {0};
    sd_status status = sd_list_folder(&parts, input, path, true, err);
    for (size_t i = 0; i < parts.list.count && status == SD_OK; i++) {
        const sd_part *part = &parts.list.items[i];
        bool is_usual = parts.usual && strcmp(parts.usual, part->name) == 0;
        status = visit_in_folder(contents, input, part, is_usual, err);
    }
    sd_parts_free(&parts);
    return status;
}

sd_status sd_contents_new(sd_contents **out, const char *path, const sd_open_options *options,
                          sd_error *err)
{
    *out = NULL;
    if (!path)
        return sd_fail(err, SD_ERR_ARGUMENT, "the path is NULL");
    sd_error failure; /* the search needs causes, also if the caller does not */
    sd_checkpoint *input = NULL;
    sd_contents *contents = calloc(1, sizeof *contents);
    sd_status status =
        contents ? sd_checkpoint_create(&input, path, options, &failure) : sd_fail_memory(&failure);
    if (status == SD_OK)
        status = visit_input(contents, input, &failure);
    sd_checkpoint_free(input);
    if (status == SD_OK) {
        *out = contents;
        return SD_OK;
    }
    sd_contents_free(contents);
    if (err)
        *err = failure;
    return status;
}

void sd_contents_free(sd_contents *contents)
{
    if (!contents)
        return;
    for (size_t i = 0; i < contents->entries.count; i++)
        sd_bytes_release(contents->entries.items[i].bytes);
    free(contents->entries.items);
    sd_arena_free(&contents->arena);
    free(contents);
}

size_t sd_contents_count(const sd_contents *contents)
{
    return contents ? contents->entries.count : 0;
}

const sd_member *sd_contents_at(const sd_contents *contents, size_t index)
{
    return contents && index < contents->entries.count ? &contents->entries.items[index].member
                                                       : NULL;
}

sd_status sd_contents_check(const sd_contents *contents, size_t index, sd_error *err)
{
    const sd_member *member = sd_contents_at(contents, index);
    if (!member || !member->has_checksum)
        return sd_fail(err, SD_ERR_ARGUMENT, "there is no member %zu with a checksum", index);
    /* The checksum of gzip was checked when it was unpacked. */
    sd_bytes *bytes = contents->entries.items[index].bytes;
    return bytes ? sd_bytes_verify(bytes, NULL, err) : SD_OK;
}
