/* Lists the checkpoints in a folder. */
#include "formats/open/parts.h"
#include "formats/ranks/set.h"
#include "formats/shards/shards.h"
#include "formats/shared/json.h"

#include <errno.h>

/* A run's folder may hold a whole data set, which must not slow down opening its model. */
enum { MOST_GLANCED = 2000 };

static const char ANOTHER[] = "another checkpoint in the folder";

typedef struct walker {
    sd_parts *parts;
    const sd_checkpoint *input;
    const char *top; /* with its slash */
    bool complete;
    size_t seen;
    SD_VECTOR(const char *) folders; /* within top, with their slashes, in the order of visit */
    sd_map visited;                  /* by device and inode, since links can make a cycle */
    sd_map shards; /* the files that an index names, or that belong to a set of ranks */
    sd_error *err;
} walker;

static const char *join(walker *w, const char *first, const char *second)
{
    return sd_arena_join(&w->parts->arena, sd_text_of(first), sd_text_of(second));
}

static sd_status add(walker *w, const char *name, sd_part_kind kind, const char *what)
{
    return sd_parts_add(w->parts, sd_text_of(name), (sd_part){kind, .what = what}, w->err);
}

static sd_status open_file(sd_source **out, walker *w, const char *name)
{
    const char *path = join(w, w->top, name);
    *out = NULL;
    return path ? sd_source_open_one_of_many(out, path, false, w->err) : sd_fail_memory(w->err);
}

/* The shards of an index that cannot be read count as checkpoints of their own. */
static sd_status note_shards(walker *w, const char *folder, const char *index_name)
{
    const char *name = join(w, folder, index_name);
    sd_source *source = NULL;
    json_t *index = NULL;
    sd_status status = name ? open_file(&source, w, name) : sd_fail_memory(w->err);
    if (status == SD_OK)
        status = sd_json_read(&index, w->input, source, 0, source->size, "the index", w->err);
    json_t *map = json_object_get(index, "weight_map");
    const char *last = "";
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *file = json_string_value(json_object_iter_value(at));
        if (!file || strcmp(file, last) == 0)
            continue;
        const char *shard = join(w, folder, last = file);
        if (!shard || !sd_map_put(&w->shards, sd_text_of(shard), 0))
            status = sd_fail_memory(w->err);
    }
    /* Other programs have files with such names too. */
    if (status != SD_ERR_MEMORY && (map || !index))
        status = add(w, name, SD_PART_CHECKPOINT, ANOTHER);
    json_decref(index);
    sd_source_release(source);
    return status;
}

static sd_status visit_file(walker *w, const char *name)
{
    sd_source *source;
    sd_part part = {.kind = SD_PART_SUSPECT, .what = "a file that cannot be read"};
    sd_status status = open_file(&source, w, name);
    if (status == SD_OK) {
        sd_bytes *bytes = sd_bytes_range(source, 0, source->size);
        status = bytes ? sd_classify(&part, w->input, sd_text_of(name), bytes, w->err)
                       : sd_fail_memory(w->err);
        sd_bytes_release(bytes);
    }
    sd_source_release(source);
    if (status == SD_ERR_MEMORY)
        return status;
    if (status != SD_OK)
        part = (sd_part){sd_is_checkpoint_name(sd_text_of(name)) ? SD_PART_SUSPECT : SD_PART_OTHER,
                         .what = "a file that cannot be read"};
    if (part.kind == SD_PART_CHECKPOINT)
        part.what = ANOTHER;
    return part.what ? add(w, name, part.kind, part.what) : SD_OK;
}

static sd_status note_folder(walker *w, const char *name, sd_file_info info)
{
    uint64_t identity[] = {info.device, info.inode};
    sd_text key = {sd_arena_copy(&w->parts->arena, identity, sizeof identity), sizeof identity};
    if (key.data && sd_map_find(&w->visited, key))
        return SD_OK;
    const char *folder = join(w, name, name[0] ? "/" : "");
    bool ok = key.data && folder && sd_map_put(&w->visited, key, 0) && SD_PUSH(&w->folders, folder);
    return ok ? SD_OK : sd_fail_memory(w->err);
}

static sd_status visit_entry(walker *w, const char *folder, const char *entry)
{
    const char *name = join(w, folder, entry);
    const char *path = name ? join(w, w->top, name) : NULL;
    if (!path)
        return sd_fail_memory(w->err);
    if (sd_map_find(&w->shards, sd_text_of(name)) || sd_parts_find(w->parts, sd_text_of(name)))
        return SD_OK;
    sd_file_info info = sd_os_stat(path);
    /* Hidden folders such as .git and .cache hold copies and unfinished downloads. */
    if (info.kind == SD_FILE_FOLDER)
        return entry[0] == '.' ? SD_OK : note_folder(w, name, info);
    bool is_link_to_nothing = info.error && sd_is_checkpoint_name(sd_text_of(name));
    bool is_file = info.kind == SD_FILE_REGULAR && strncmp(entry, "._", 2) != 0;
    return is_file || is_link_to_nothing ? visit_file(w, name) : SD_OK;
}

/* A distributed checkpoint has the name of its folder, or at the top that of its metadata. */
static sd_status add_distributed(bool *added, walker *w, const char *folder,
                                 const sd_folder_list *files)
{
    char entry[SD_NAME_SIZE] = "";
    *added = sd_dcp_format.find_entry(entry, folder, files, NULL) != SD_OK || entry[0];
    if (!*added)
        return SD_OK;
    sd_text name = folder[0] ? (sd_text){folder, strlen(folder) - 1} : sd_text_of(".metadata");
    return sd_parts_add(w->parts, name, (sd_part){SD_PART_CHECKPOINT, .what = ANOTHER}, w->err);
}

static sd_status pass_over(walker *w, const char *folder, const char *entry)
{
    const char *name = join(w, folder, entry);
    return name && sd_map_put(&w->shards, sd_text_of(name), 0) ? SD_OK : sd_fail_memory(w->err);
}

static bool has_entry(walker *w, const char *folder, const char *entry)
{
    const char *within = join(w, w->top, folder);
    const char *path = within ? join(w, within, entry) : NULL;
    return path && !sd_os_stat(path).error;
}

/* Files such as rank8.pt and rank16.pt are more likely adapters of those ranks than what is left of
 * a set. */
static sd_status add_set(walker *w, const char *folder, const char *pattern,
                         const sd_folder_list *files)
{
    const char *name = join(w, folder, pattern);
    if (name && sd_map_find(&w->shards, sd_text_of(name)))
        return SD_OK;
    sd_rank_set set = {0};
    sd_status status = name && sd_rank_set_match(&set, pattern, files)
                           ? pass_over(w, folder, pattern)
                           : sd_fail_memory(w->err);
    size_t count = set.files.count;
    if (status == SD_OK && count > 0 &&
        (set.kind != SD_SET_PYTORCH || set.stated_count > 0 ||
         set.files.items[count - 1].number < 2 * count)) {
        status =
            sd_parts_add(w->parts, sd_text_of(name),
                         (sd_part){SD_PART_CHECKPOINT, .what = "another set of ranks in the folder",
                                   .is_set = true},
                         w->err);
        for (size_t i = 0; i < count && status == SD_OK; i++)
            status = pass_over(w, folder, set.files.items[i].name);
    }
    sd_rank_set_free(&set);
    return status;
}

/* A lone mp_rank_00_model_states.pt is a whole checkpoint. */
static sd_status add_deepspeed(walker *w, const char *folder, const sd_folder_list *files)
{
    sd_rank_name best = {.pattern = "zero_pp_rank_" SD_RANK_MARK "_mp_rank_00_optim_states.pt"};
    bool has_any = false;
    bool is_set = false;
    for (size_t i = 0; i < files->count; i++) {
        const char *entry = sd_os_list_at(files, i);
        sd_rank_name name;
        if (!sd_is_deepspeed_name(entry))
            continue;
        has_any = true;
        is_set |= strcmp(entry, "mp_rank_00_model_states.pt") != 0;
        if (sd_parse_rank_name(&name, entry) && strstr(entry, "mp_rank_00_optim"))
            best = name;
    }
    if (!has_any || !has_entry(w, folder, "zero/optimizer_state.pt"))
        return is_set ? add_set(w, folder, best.pattern, files) : SD_OK;
    sd_status status = pass_over(w, folder, "zero");
    return status == SD_OK ? add_set(w, folder, SD_UNIVERSAL_PATTERN, files) : status;
}

static sd_status add_sets(walker *w, const char *folder, const sd_folder_list *files)
{
    sd_status status = add_deepspeed(w, folder, files);
    for (size_t i = 0; i < files->count && status == SD_OK; i++) {
        sd_rank_name name;
        if (sd_parse_rank_name(&name, sd_os_list_at(files, i)) && name.kind != SD_SET_DEEPSPEED)
            status = add_set(w, folder, name.pattern, files);
    }
    return status;
}

static bool has_seen_enough(const walker *w)
{
    return !w->complete && w->parts->usual && w->seen > MOST_GLANCED;
}

/* Reading a large index twice would slow down opening it, so a glance goes by the shards' names. */
static bool must_read_indexes(const walker *w, const sd_folder_list *files)
{
    for (size_t i = 0; i < files->count && !w->complete; i++) {
        if (sd_is_shard_name(sd_os_list_at(files, i)))
            return false;
    }
    return true;
}

static sd_status visit_files(walker *w, const char *folder, const sd_folder_list *files)
{
    bool reads_indexes = must_read_indexes(w, files);
    bool skips_shards = false;
    bool distributed;
    sd_status status = add_distributed(&distributed, w, folder, files);
    if (status == SD_OK)
        status = add_sets(w, folder, files);
    /* The Hugging Face cache keeps each file once more, under its hash. */
    if (status == SD_OK && has_entry(w, folder, "snapshots"))
        status = pass_over(w, folder, "blobs");
    for (size_t i = 0; i < files->count && status == SD_OK; i++) {
        const char *entry = sd_os_list_at(files, i);
        if (entry[0] == '.' || !sd_names_index(entry))
            continue;
        const char *name = join(w, folder, entry);
        skips_shards = !reads_indexes;
        status = !name           ? sd_fail_memory(w->err)
                 : reads_indexes ? note_shards(w, folder, entry)
                                 : add(w, name, SD_PART_CHECKPOINT, ANOTHER);
    }
    for (size_t i = 0; i < files->count && status == SD_OK && !has_seen_enough(w); i++) {
        const char *entry = sd_os_list_at(files, i);
        sd_text text = sd_text_of(entry);
        w->seen++;
        if (!(skips_shards && sd_is_shard_name(entry)) &&
            !(distributed && (sd_text_ends(text, ".distcp") || sd_text_ends(text, ".metadata"))))
            status = visit_entry(w, folder, entry);
    }
    return status;
}

/* What a format finds goes before the other names that loaders look for. */
static sd_status choose_at_top(walker *w, const sd_folder_list *files)
{
    char entry[SD_NAME_SIZE];
    sd_parts *parts = w->parts;
    if (sd_probe_folder(entry, w->top, files, NULL) != SD_OK || !entry[0])
        return SD_OK;
    parts->usual = join(w, sd_text_ends(sd_text_of(entry), ".metadata") ? ".metadata" : entry, "");
    return parts->usual ? SD_OK : sd_fail_memory(w->err);
}

static sd_status visit_folder(walker *w, const char *folder)
{
    const char *path = join(w, w->top, folder);
    if (!path)
        return sd_fail_memory(w->err);
    sd_folder_list files;
    int code = sd_os_list(&files, path);
    sd_status status = SD_OK;
    if (code == ENOMEM || (code && !folder[0]))
        status = sd_fail_system(w->err, w->input->name, "read", code);
    else if (code)
        status = add(w, folder, SD_PART_SUSPECT, "a folder that cannot be read");
    else if (!folder[0])
        status = choose_at_top(w, &files);
    if (status == SD_OK && !code)
        status = visit_files(w, folder, &files);
    sd_os_list_free(&files);
    if (!folder[0] && !w->parts->usual)
        sd_choose_preferred(w->parts, w->top);
    return status;
}

sd_status sd_list_folder(sd_parts *parts, const sd_checkpoint *input, const char *folder,
                         bool complete, sd_error *err)
{
    walker w = {parts, input, .complete = complete, .err = err};
    parts->container = SD_IN_FOLDER;
    w.top = join(&w, folder, sd_text_ends(sd_text_of(folder), "/") ? "" : "/");
    sd_status status = w.top ? note_folder(&w, "", sd_os_stat(folder)) : sd_fail_memory(err);
    for (size_t i = 0; i < w.folders.count && status == SD_OK && !has_seen_enough(&w); i++)
        status = visit_folder(&w, w.folders.items[i]);
    if (status == SD_OK && has_seen_enough(&w))
        status = add(&w, "...", SD_PART_OTHER, "more files than were searched for checkpoints");
    /* Whatever lies under that name, opening it tells what is wrong with it. */
    if (status == SD_OK && parts->usual && !sd_parts_find(parts, sd_text_of(parts->usual)))
        status = add(&w, parts->usual, SD_PART_SUSPECT, ANOTHER);
    if (status == SD_OK && !parts->usual && !sd_choose_usual(parts, w.top))
        status = sd_fail_memory(err);
    free(w.folders.items);
    sd_map_free(&w.visited);
    sd_map_free(&w.shards);
    return status;
}

const char *sd_join_path(sd_arena *arena, const char *folder, sd_text name)
{
    sd_text start = sd_text_of(folder);
    folder = sd_arena_join(arena, start, sd_text_of(sd_text_ends(start, "/") ? "" : "/"));
    return folder ? sd_arena_join(arena, sd_text_of(folder), name) : NULL;
}

sd_status sd_folder_entry(const char **path, sd_arena *arena, const char *folder, sd_text name,
                          sd_error *err)
{
    const char *inner = *path = sd_join_path(arena, folder, name);
    if (!inner)
        return sd_fail_memory(err);
    sd_file_info info = sd_os_stat(inner);
    if (info.error ? sd_is_set_pattern(inner) : info.kind != SD_FILE_FOLDER)
        return SD_OK;
    /* It is a distributed checkpoint, whose metadata may be missing. */
    char entry[SD_NAME_SIZE] = "";
    sd_folder_list files;
    folder = info.error ? folder : inner;
    int code = sd_os_list(&files, folder);
    sd_status status = code ? sd_fail_system(err, folder, "read", code)
                            : sd_dcp_format.find_entry(entry, folder, &files, err);
    sd_os_list_free(&files);
    if (status == SD_OK && entry[0])
        *path = sd_join_path(arena, folder, sd_text_of(entry));
    return *path ? status : sd_fail_memory(err);
}
