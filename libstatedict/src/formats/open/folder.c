/* The checkpoints in a folder, and the one that a loader would take. */
#include "formats/open/parts.h"
#include "formats/shards/shards.h"
#include "formats/shared/json.h"

#include <fnmatch.h>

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
    sd_map shards;                   /* the files that an index names */
    sd_error *err;
} walker;

/* 2 for what transformers, diffusers or peft load, and 1 for a variant such as fp16. */
static int preference(const char *name)
{
    static const char *const stems[] = {"model.", "pytorch_model.", "diffusion_pytorch_model.",
                                        "adapter_model."};
    if (name[0] != '.' && sd_names_index(name))
        return fnmatch("*.index.json", name, 0) == 0 ? 2 : 1;
    for (size_t i = 0; i < SD_COUNT_OF(stems); i++) {
        if (!sd_text_starts(sd_text_of(name), sd_text_of(stems[i])) || sd_is_shard_name(name))
            continue;
        const char *end = name + strlen(stems[i]);
        const char *dot = strchr(end, '.');
        const char *kind = dot ? dot + 1 : end;
        if (strcmp(kind, "safetensors") == 0 || (i > 0 && strcmp(kind, "bin") == 0))
            return dot ? 1 : 2;
    }
    return 0;
}

/* Collects the most preferred files at the top of the folder, and returns one of them. */
static const char *find_preferred(sd_choices *best, const sd_parts *parts)
{
    const char *found = NULL;
    for (int level = 2; level > 0 && !found; level--) {
        for (size_t i = 0; i < parts->list.count; i++) {
            const char *name = parts->list.items[i].name;
            if (strchr(name, '/') || preference(name) != level)
                continue;
            found = name;
            sd_choices_add(best, name, strlen(name));
        }
    }
    return found;
}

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
    parts->usual = join(w, entry, "");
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
    if (code && !folder[0])
        status = sd_fail_system(w->err, w->input->name, "read", code);
    else if (code)
        status = add(w, folder, SD_PART_SUSPECT, "a folder that cannot be read");
    else if (!folder[0])
        status = choose_at_top(w, &files);
    if (status == SD_OK && !code)
        status = visit_files(w, folder, &files);
    sd_os_list_free(&files);
    sd_choices best = {0};
    const char *preferred = folder[0] || w->parts->usual ? NULL : find_preferred(&best, w->parts);
    if (best.count == 1)
        w->parts->usual = preferred;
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
    if (!parts->usual)
        sd_choose_only_checkpoint(parts);
    free(w.folders.items);
    sd_map_free(&w.visited);
    sd_map_free(&w.shards);
    return status;
}

sd_status sd_fail_folder(sd_error *err, const sd_parts *parts, const char *folder, sd_text prefix)
{
    sd_choices best = {0};
    if (find_preferred(&best, parts)) {
        sd_error_fill_cause(err, SD_CAUSE_SEVERAL_FILES, "%s: the folder holds %zu checkpoints",
                            folder, best.count);
        sd_advise(err, "Name one of them: %s", sd_choices_text(&best, ""));
        sd_error_offer(err, &best);
        return SD_ERR_AMBIGUOUS;
    }
    if (parts->checkpoints > 0)
        return sd_fail_no_usual(err, parts, folder, prefix);
    sd_folder_list files;
    int code = sd_os_list(&files, folder);
    sd_status status = code ? sd_fail_system(err, folder, "read", code)
                            : sd_fail_foreign_folder(err, folder, &files);
    sd_os_list_free(&files);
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
    if (!info.error && info.kind != SD_FILE_FOLDER)
        return SD_OK;
    /* It is a distributed checkpoint, whose metadata may be missing. */
    char entry[SD_NAME_SIZE] = "";
    sd_folder_list files;
    folder = info.error ? folder : inner;
    int code = sd_os_list(&files, folder);
    sd_status status = code ? sd_fail_system(err, folder, "read", code)
                            : sd_dcp_format.find_entry(entry, folder, &files, err);
    sd_os_list_free(&files);
    if (status == SD_OK && entry[0] && !info.error)
        *path = sd_join_path(arena, folder, sd_text_of(entry));
    return *path ? status : sd_fail_memory(err);
}
