/* Follows a member's name, or else the usual parts, from an input down to one save. */
#include "checkpoint/budget.h"
#include "formats/open/saves.h"
#include "formats/ranks/set.h"
#include "formats/shards/shards.h"
#include "formats/shared/salvage.h"

/* Readers find a zip's end record if no more than this follows it. */
enum { LONGEST_TAIL = UINT16_MAX };

typedef struct opening {
    sd_checkpoint *input; /* has the current source, and collects what was passed over */
    sd_open_options for_many_files;
    const char *member; /* what is left of its name; NULL once that is used up */
    const char *full_member;
    sd_buffer prefix; /* the names of the parts that were entered, each with a slash */
    bool is_final;
    const sd_format_ops *known; /* from the name of a file in a folder; may be NULL */
    const char *set;            /* the pattern of a set of ranks, if that is what was named */
    bool is_set_implied;        /* by its folder */
    sd_salvage *salvage;
    sd_format format;
    sd_error *err;
} opening;

static sd_text prefix_of(const opening *o)
{
    return (sd_text){o->prefix.data ? (const char *)o->prefix.data : "", o->prefix.size};
}

static sd_status extend_prefix(opening *o, sd_text name)
{
    sd_buffer_add(&o->prefix, name.data, name.size);
    sd_buffer_add(&o->prefix, "/", 1);
    return o->prefix.failed ? sd_fail_memory(o->err) : SD_OK;
}

static void use_up(opening *o, size_t size)
{
    o->member += size + strspn(o->member + size, "/");
    if (!o->member[0])
        o->member = NULL;
}

static sd_status refuse_packed_index(const sd_checkpoint *input, sd_error *err)
{
    sd_error_fill(err, SD_ERR_FORMAT, "%s: is only the index of a checkpoint in several files",
                  input->name);
    sd_advise(err, "Name the folder in which they all lie, unpacked.");
    return SD_ERR_FORMAT;
}

static sd_status start_checkpoint(sd_checkpoint **out, const opening *o,
                                  const sd_format_ops *format)
{
    const sd_checkpoint *input = o->input;
    if (format->find_entry && input->wrapping)
        return refuse_packed_index(input, o->err);
    sd_status status = sd_checkpoint_like(out, input, input->source, o->err);
    if (status != SD_OK)
        return status;
    sd_checkpoint *checkpoint = *out;
    checkpoint->format = format->format;
    checkpoint->wrapping = input->wrapping;
    checkpoint->archive = input->archive;
    checkpoint->salvage = o->salvage;
    /* An index's size says nothing of the files that it names. */
    if (format->find_entry) {
        checkpoint->options = o->for_many_files;
        checkpoint->file_size = 0;
    }
    return sd_copy_unread(checkpoint, input, o->err);
}

/* Leaves *out to the caller, also after a failure. */
static sd_status read_save(sd_checkpoint **out, opening *o)
{
    sd_source *source = o->input->source;
    const sd_format_ops *format = o->known;
    sd_status status = format ? SD_OK : sd_probe(&format, source, o->err);
    if (status == SD_OK)
        status = start_checkpoint(out, o, format);
    if (status != SD_OK)
        return status;
    status = format->read(&(*out)->root, *out, source, o->err);
    o->format = (*out)->format;
    return status;
}

/* Takes over inner. is_archive says whether torch.load cannot get through the wrapping. */
static sd_status descend(opening *o, sd_source *inner, const char *wrapping, bool is_archive)
{
    sd_checkpoint *input = o->input;
    sd_status status = sd_source_check_unchanged(input->source, o->err);
    sd_source_release(input->source);
    input->source = inner;
    if (!input->wrapping)
        input->wrapping = wrapping;
    if (!input->archive && is_archive)
        input->archive = wrapping;
    return status;
}

/* The longest name of a checkpoint that the member starts with. */
static const sd_part *find_member(opening *o, const sd_parts *parts)
{
    sd_text name = sd_text_of(o->member);
    for (;;) {
        const sd_part *part = sd_parts_find(parts, name);
        if (part && part->kind != SD_PART_OTHER) {
            use_up(o, name.size);
            return part;
        }
        const char *slash = sd_text_last(name, '/');
        if (!slash)
            return NULL;
        name.size = (size_t)(slash - name.data);
    }
}

static bool starts_file(const sd_part *part, const sd_parts *parts)
{
    return parts->container == SD_IN_FILE && part == parts->list.items;
}

/* Whether the first save is read from the whole file. The legacy format and pickles keep what
 * follows them, and a zip is not disturbed by a few stray bytes. */
static bool is_read_from_whole(const sd_parts *parts, const sd_source *source, bool is_zip)
{
    const sd_part *last = &parts->list.items[parts->list.count - 1];
    uint64_t tail = source->size - parts->list.items[0].bytes->size;
    return !is_zip || tail == 0 ||
           (parts->list.count == 2 && last->kind == SD_PART_OTHER && tail <= LONGEST_TAIL);
}

/* torch.load looks for a zip's directory at the end of the file, which is then another save's. */
static void note_appended_saves(const opening *o)
{
    sd_salvage_note(o->input, o->input->source, SD_DAMAGE_STRUCTURE,
                    "it holds one save after another, as when a file is opened to append");
    sd_salvage_note(o->input, o->input->source, SD_DAMAGE_LOST,
                    "all that follows the first save, unless it is chosen as a member");
}

static sd_status enter(opening *o, sd_parts *parts, const sd_part *part, bool chosen, bool is_zip)
{
    sd_checkpoint *input = o->input;
    bool first = starts_file(part, parts);
    bool whole = first && !(chosen && parts->checkpoints > 1) &&
                 is_read_from_whole(parts, input->source, is_zip);
    bool told = first && !whole && !chosen && o->salvage && parts->checkpoints > 1;
    if (told)
        note_appended_saves(o);
    sd_status status = sd_add_unread_parts(input, parts, part, prefix_of(o), whole && !is_zip,
                                           chosen || told, o->err);
    o->is_final = part->is_final || whole;
    if (status == SD_OK)
        status = sd_refuse_fragment(part->name, o->err);
    if (status == SD_OK)
        status = extend_prefix(o, sd_text_of(part->name));
    if (status != SD_OK || whole)
        return status;
    sd_source *inner;
    status = sd_part_open(&inner, parts, part, input, o->err);
    const char *wrapping = part->is_nested ? "pickle" : "multi-save";
    return status == SD_OK ? descend(o, inner, parts->wrapping ? parts->wrapping : wrapping, !first)
                           : status;
}

/* A file without parts is its own first save. */
static sd_status check_member_used_up(opening *o)
{
    if (!o->member || strcmp(o->member, "1") == 0)
        return SD_OK;
    const sd_format_ops *format;
    sd_parts only = {0};
    sd_status status = sd_probe(&format, o->input->source, o->err);
    if (status == SD_OK)
        status =
            sd_parts_add(&only, sd_text_of("1"), (sd_part){.kind = SD_PART_CHECKPOINT}, o->err);
    if (status == SD_OK)
        status = sd_fail_no_member(o->err, &only, o->input->name, prefix_of(o), o->full_member);
    sd_parts_free(&only);
    return status;
}

static sd_status enter_part(opening *o, bool is_zip)
{
    const char *name = o->input->name;
    bool chosen = o->member != NULL;
    sd_parts parts = {0};
    sd_status status = sd_divide(&parts, o->input, o->input->source, o->err);
    /* The reader of its format says what a file without checkpoints is. */
    o->is_final = parts.checkpoints == 0 && (is_zip || !parts.wrapping);
    if (status == SD_OK && !o->is_final) {
        const sd_part *part = chosen        ? find_member(o, &parts)
                              : parts.usual ? sd_parts_find(&parts, sd_text_of(parts.usual))
                                            : NULL;
        status = part     ? enter(o, &parts, part, chosen, is_zip)
                 : chosen ? sd_fail_no_member(o->err, &parts, name, prefix_of(o), o->full_member)
                          : sd_fail_no_usual(o->err, &parts, name, prefix_of(o));
    }
    sd_parts_free(&parts);
    return status;
}

/* An ordinary file is read at once. If it turns out to have parts, *out is NULL again. */
static sd_status try_reading(sd_checkpoint **out, opening *o)
{
    size_t findings = o->salvage ? o->salvage->found.count : 0;
    sd_status status = read_save(out, o);
    if (!*out || !sd_may_have_parts(*out, status))
        return status;
    sd_checkpoint_free(*out);
    *out = NULL;
    if (o->salvage)
        o->salvage->found.count = findings;
    return SD_OK;
}

/* Goes one layer down, or reads the checkpoint. */
static sd_status step(sd_checkpoint **out, opening *o)
{
    sd_source *source = o->input->source;
    char room[SD_HEAD_SIZE];
    sd_text head;
    sd_status status = sd_read_head(&head, room, source, 0, o->err);
    if (status != SD_OK)
        return status;
    const char *compression = sd_compression_of(head);
    if (compression) {
        sd_source *inner = NULL;
        status = sd_gunzip(&inner, o->input, source, o->err);
        return status == SD_OK ? descend(o, inner, compression, true) : status;
    }
    const sd_format_ops *format = sd_format_of_head(head, source->size);
    bool is_zip = format == &sd_zip_format;
    bool seems_ordinary = is_zip ? sd_zip_starts_with_pickle(head) && sd_zip_fills(source)
                                 : format && format != &sd_tar_format;
    if (seems_ordinary && !o->member)
        status = try_reading(out, o);
    if (status != SD_OK || *out)
        return status;
    status = enter_part(o, is_zip);
    if (status == SD_OK && o->is_final)
        status = check_member_used_up(o);
    return status == SD_OK && o->is_final ? read_save(out, o) : status;
}

static sd_status read_source(sd_checkpoint **out, opening *o)
{
    sd_checkpoint *input = o->input;
    sd_limits_set_file_size(input, input->source->size);
    input->wrapping = input->source->piped ? "pipe" : NULL;
    sd_status status = sd_refuse_fragment(input->source->name, o->err);
    if (status == SD_OK && o->known)
        status = read_save(out, o);
    for (int layer = 0; layer <= SD_MOST_LAYERS && status == SD_OK && !*out; layer++)
        status = step(out, o);
    if (status == SD_OK)
        status = *out ? sd_finish_reading(*out, o->err) : sd_fail_layers(o->err, input->name);
    if (status == SD_OK)
        status = sd_recognize_share(*out, o->err);
    /* A file that is still being written looks damaged, but the true cause is more useful. */
    sd_status unchanged = sd_checkpoint_check_unchanged(*out ? *out : input, o->err);
    return unchanged != SD_OK ? unchanged : status;
}

/* Leaves *out to the caller, also after a failure. */
static sd_status read_set(sd_checkpoint **out, opening *o)
{
    sd_status status = sd_checkpoint_create(out, o->input->name, &o->for_many_files, o->err);
    if (status != SD_OK)
        return status;
    (*out)->salvage = o->salvage;
    status = sd_copy_unread(*out, o->input, o->err);
    if (status == SD_OK)
        status = sd_read_set(*out, o->set, !o->is_set_implied, o->err);
    o->format = (*out)->format;
    if (status == SD_OK)
        status = sd_finish_reading(*out, o->err);
    for (size_t i = 0; i < (*out)->shards.count; i++) {
        if (sd_source_check_unchanged((*out)->shards.items[i].source, o->err) != SD_OK)
            return SD_ERR_IO;
    }
    return status;
}

/* Sets *path to the file or folder that the member, or its start, names. */
static sd_status follow_member(const char **path, opening *o)
{
    sd_arena *arena = &o->input->graph.arena;
    while (o->member && sd_os_stat(*path).kind == SD_FILE_FOLDER) {
        sd_text name = {o->member, strcspn(o->member, "/")};
        const char *inner = sd_join_path(arena, *path, name);
        if (!inner)
            return sd_fail_memory(o->err);
        if (sd_is_set_pattern(inner) || strcmp(o->member, SD_UNIVERSAL_PATTERN) == 0) {
            *path = sd_join_path(arena, *path, sd_text_of(o->member));
            o->member = NULL;
            return *path ? SD_OK : sd_fail_memory(o->err);
        }
        if (name.size == 0 || sd_text_is(name, "..") || sd_os_lstat(inner).error) {
            sd_parts parts = {0};
            sd_status status = sd_list_folder(&parts, o->input, *path, true, o->err);
            if (status == SD_OK)
                status =
                    sd_fail_no_member(o->err, &parts, o->input->name, prefix_of(o), o->full_member);
            sd_parts_free(&parts);
            return status;
        }
        *path = inner;
        use_up(o, name.size);
        if (extend_prefix(o, name) != SD_OK)
            return SD_ERR_MEMORY;
    }
    return SD_OK;
}

/* Sets *path to the folder's usual checkpoint. */
static sd_status follow_usual(const char **path, opening *o)
{
    sd_parts parts = {0};
    sd_status status = sd_list_folder(&parts, o->input, *path, false, o->err);
    if (status == SD_OK && !parts.usual)
        status = sd_fail_folder(o->err, &parts, *path, prefix_of(o));
    if (status == SD_OK && parts.usual) {
        sd_text name = sd_text_of(parts.usual);
        status = sd_add_unread_parts(o->input, &parts, sd_parts_find(&parts, name), prefix_of(o),
                                     false, false, o->err);
        if (status == SD_OK)
            status = sd_folder_entry(path, &o->input->graph.arena, *path, name, o->err);
        if (status == SD_OK)
            status = extend_prefix(o, name);
    }
    sd_parts_free(&parts);
    return status;
}

static sd_status open_path(opening *o, const char *path)
{
    sd_checkpoint *input = o->input;
    if (!sd_is_set_pattern(path) &&
        (strcmp(path, "-") == 0 || sd_os_stat(path).kind != SD_FILE_FOLDER))
        return sd_source_open(&input->source, path, !input->options.no_mapping, o->err);
    sd_status status = follow_member(&path, o);
    o->is_set_implied = sd_os_stat(path).kind == SD_FILE_FOLDER;
    if (status == SD_OK && o->is_set_implied)
        status = follow_usual(&path, o);
    if (status != SD_OK)
        return status;
    if (sd_is_set_pattern(path)) {
        o->set = path;
        return o->member && strcmp(o->member, "1") != 0
                   ? sd_fail_no_member(o->err, &(sd_parts){0}, input->name, prefix_of(o),
                                       o->full_member)
                   : SD_OK;
    }
    if (!o->member && sd_text_ends(sd_text_of(path), ".metadata"))
        o->known = &sd_dcp_format;
    else if (!o->member && sd_names_index(sd_base_name(path)))
        o->known = &sd_sharded_zip_format;
    return sd_open_within(&input->source, input, sd_text_of(""), sd_text_of(path), o->err);
}

static sd_status start(opening *o, const char *name, const sd_open_options *options)
{
    sd_status status = sd_checkpoint_create(&o->input, name, options, o->err);
    if (status != SD_OK)
        return status;
    const char *member = o->full_member = o->input->options.member;
    while (member && strncmp(member, "./", 2) == 0)
        member += 2;
    o->member = member && member[0] ? member : NULL;
    o->input->options.member = NULL; /* it need not outlive the call */
    o->input->salvage = o->salvage;
    o->for_many_files = o->input->options;
    return SD_OK;
}

static sd_status finish(sd_checkpoint **out, opening *o, sd_status status)
{
    *out = NULL;
    if (status == SD_OK)
        status = o->set ? read_set(out, o) : read_source(out, o);
    if (status != SD_OK) {
        sd_checkpoint_free(*out);
        *out = NULL;
    }
    sd_checkpoint_free(o->input);
    sd_buffer_free(&o->prefix);
    return status;
}

sd_status sd_open_to_salvage(sd_checkpoint **out, sd_format *format, const char *path,
                             const sd_open_options *options, struct sd_salvage *salvage,
                             sd_error *err)
{
    sd_error own; /* readers need causes, also if the caller does not */
    opening o = {.salvage = salvage, .err = err ? err : &own};
    sd_status status =
        path ? start(&o, path, options) : sd_fail(err, SD_ERR_ARGUMENT, "the path is NULL");
    status = finish(out, &o, status == SD_OK ? open_path(&o, path) : status);
    *format = o.format;
    return status;
}

sd_status sd_checkpoint_open(sd_checkpoint **out, const char *path, const sd_open_options *options,
                             sd_error *err)
{
    return sd_open_to_salvage(out, &(sd_format){SD_FORMAT_NONE}, path, options, NULL, err);
}

sd_status sd_checkpoint_open_memory(sd_checkpoint **out, const void *data, size_t size,
                                    const sd_open_options *options, sd_error *err)
{
    sd_error own;
    opening o = {.err = err ? err : &own};
    sd_status status = data || size == 0 ? start(&o, "memory", options)
                                         : sd_fail(err, SD_ERR_ARGUMENT, "the data is NULL");
    if (status == SD_OK)
        status = sd_source_wrap(&o.input->source, "memory", data, size, err);
    return finish(out, &o, status);
}
