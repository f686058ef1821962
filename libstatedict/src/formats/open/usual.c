/* Which of a folder's checkpoints its frameworks mean by it. */
#include "formats/open/parts.h"
#include "formats/ranks/names.h"
#include "formats/save/loader_names.h"
#include "formats/shards/shards.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

/* A folder within the top one. Its prefix is empty or ends in a slash. */
typedef struct scope {
    sd_parts *parts;
    const char *top;
    const char *prefix;
    bool out_of_memory;
} scope;

/* The part's name from that folder on; NULL if it lies elsewhere. */
static const char *name_within(const scope *s, const sd_part *part)
{
    size_t size = strlen(s->prefix);
    return part->kind != SD_PART_OTHER && strncmp(part->name, s->prefix, size) == 0
               ? part->name + size
               : NULL;
}

static const char *path_of(char path[PATH_MAX], const scope *s, const char *name)
{
    snprintf(path, PATH_MAX, "%s/%s%s", s->top, s->prefix, name);
    return path;
}

/* 2 for what transformers, diffusers or peft load, and 1 for a variant such as fp16. */
static int preference(const char *name)
{
    sd_loader_name parts;
    if (name[0] != '.' && sd_names_index(name))
        return fnmatch("*.index.json", name, 0) == 0 ? 2 : 1;
    return !sd_parse_loader_name(&parts, name) ? 0 : parts.variant.size ? 1 : 2;
}

/* Collects the most preferred files, and returns one of them. Beside a configuration, a file does
 * not count if its loader would take another. */
static const char *find_preferred(sd_choices *best, const scope *s)
{
    char path[PATH_MAX];
    bool is_configured = !sd_os_stat(path_of(path, s, "config.json")).error ||
                         !sd_os_stat(path_of(path, s, "adapter_config.json")).error;
    const char *found = NULL;
    for (int level = 2; level > 0 && !found; level--) {
        for (size_t i = 0; i < s->parts->list.count; i++) {
            const char *name = name_within(s, &s->parts->list.items[i]);
            if (!name || strchr(name, '/') || preference(name) != level ||
                (is_configured &&
                 sd_find_preferred_file((char[SD_NAME_SIZE]){0}, path_of(path, s, name))))
                continue;
            found = s->parts->list.items[i].name;
            sd_choices_add(best, name, strlen(name));
        }
    }
    return found;
}

void sd_choose_preferred(sd_parts *parts, const char *folder)
{
    sd_choices best = {0};
    const char *found = find_preferred(&best, &(scope){parts, folder, .prefix = ""});
    parts->usual = best.count == 1 ? found : NULL;
}

/* False unless the file holds one name within its folder. */
static bool read_pointer(char text[SD_NAME_SIZE], scope *s, const char *name)
{
    char path[PATH_MAX];
    sd_source *source = NULL;
    sd_status status = sd_os_stat(path_of(path, s, name)).kind == SD_FILE_REGULAR
                           ? sd_source_open_one_of_many(&source, path, false, NULL)
                           : SD_ERR_NOT_FOUND;
    s->out_of_memory |= status == SD_ERR_MEMORY;
    bool ok = status == SD_OK && source->size < SD_NAME_SIZE / 2 &&
              sd_source_read(source, 0, text, source->size, NULL) == SD_OK;
    text[ok ? source->size : 0] = '\0';
    text[strcspn(text, "\r\n")] = '\0';
    sd_source_release(source);
    return text[0] && text[0] != '.' && !strchr(text, '/') &&
           sd_text_plain_start(sd_text_of(text)) == strlen(text);
}

/* The subfolder of the newest save, as DeepSpeed, the Hugging Face cache, Megatron or verl name it.
 */
static bool find_latest(char folder[SD_NAME_SIZE + 16], scope *s)
{
    enum { SIZE = SD_NAME_SIZE + 16 };
    char text[SD_NAME_SIZE];
    char path[PATH_MAX];
    uint64_t step;
    if (read_pointer(text, s, "latest") || read_pointer(text, s, "latest_universal"))
        return snprintf(folder, SIZE, "%s/", text) > 0;
    if (read_pointer(text, s, "refs/main"))
        return snprintf(folder, SIZE, "snapshots/%s/", text) > 0;
    if (!read_pointer(text, s, "latest_checkpointed_iteration.txt"))
        return false;
    if (!sd_text_to_number(sd_text_of(text), &step))
        return snprintf(folder, SIZE, "%s/", text) > 0;
    snprintf(folder, SIZE, "iter_%07" PRIu64 "/", step);
    if (sd_os_stat(path_of(path, s, folder)).error)
        snprintf(folder, SIZE, "global_step_%" PRIu64 "/", step);
    return true;
}

/* The checkpoints of one sort that are not named as training state. */
typedef struct tally {
    size_t count;
    const char *last;
    bool share_folder; /* they lie side by side */
} tally;

static void add_to(tally *t, const char *name)
{
    size_t size = (size_t)(sd_base_name(name) - name);
    t->share_folder =
        t->count++ == 0 || (t->share_folder && (size_t)(sd_base_name(t->last) - t->last) == size &&
                            strncmp(t->last, name, size) == 0);
    t->last = name;
}

/* Sets *subfolder if the models all lie in one, and there is no telling yet which is meant. */
static const char *find_only_model(sd_text *subfolder, const scope *s)
{
    tally sets = {0};
    tally named_sets = {0};
    tally files = {0};
    tally suspects = {0};
    bool is_in_one = true;
    for (size_t i = 0; i < s->parts->list.count; i++) {
        const sd_part *part = &s->parts->list.items[i];
        const char *name = name_within(s, part);
        if (!name || sd_names_training_state(name))
            continue;
        if (part->kind == SD_PART_SUSPECT) {
            if (sd_is_checkpoint_name(sd_text_of(name)))
                add_to(&suspects, part->name);
            continue;
        }
        add_to(part->is_set ? &sets : &files, part->name);
        if (part->is_set && strncmp(sd_base_name(name), "model", strlen("model")) == 0)
            add_to(&named_sets, part->name);
        sd_text first = {name, strcspn(name, "/") + 1};
        is_in_one &= strchr(name, '/') && (!subfolder->data || sd_text_equal(*subfolder, first));
        *subfolder = first;
    }
    if (!is_in_one)
        subfolder->data = NULL;
    if (subfolder->data && sets.count + files.count > 1)
        return NULL;
    if (sets.count > 0)
        return sets.count == 1                              ? sets.last
               : sets.share_folder && named_sets.count == 1 ? named_sets.last
                                                            : NULL;
    const tally *only = files.count > 0 ? &files : &suspects;
    return only->count == 1 && !sd_is_part_name(only->last) ? only->last : NULL;
}

bool sd_choose_usual(sd_parts *parts, const char *folder)
{
    scope s = {parts, folder, .prefix = ""};
    for (size_t size = 0; size < PATH_MAX; size = strlen(s.prefix)) {
        const sd_part *distributed =
            size > 0 ? sd_parts_find(parts, (sd_text){s.prefix, size - 1}) : NULL;
        sd_choices best = {0};
        const char *preferred = distributed ? distributed->name : find_preferred(&best, &s);
        if (preferred) {
            parts->usual = best.count <= 1 ? preferred : NULL;
            return true;
        }
        char latest[SD_NAME_SIZE + 16];
        bool is_pointed_at = find_latest(latest, &s);
        if (s.out_of_memory)
            return false;
        sd_text subfolder = is_pointed_at ? sd_text_of(latest) : (sd_text){0};
        if (!is_pointed_at && (parts->usual = find_only_model(&subfolder, &s)))
            return true;
        if (!subfolder.data)
            break;
        s.prefix = sd_arena_join(&parts->arena, sd_text_of(s.prefix), subfolder);
        if (!s.prefix)
            return false;
        parts->latest = is_pointed_at ? s.prefix : parts->latest;
    }
    if (!parts->latest)
        sd_choose_only_checkpoint(parts);
    return true;
}

sd_status sd_fail_folder(sd_error *err, const sd_parts *parts, const char *folder, sd_text prefix)
{
    sd_choices best = {0};
    char path[PATH_MAX];
    scope s = {(sd_parts *)parts, folder, .prefix = ""};
    if (find_preferred(&best, &s)) {
        sd_error_fill_cause(err, SD_CAUSE_SEVERAL_FILES, "%s: the folder holds %zu checkpoints",
                            folder, best.count);
        sd_advise(err, "Name one of them: %s", sd_choices_text(&best, ""));
        sd_error_offer(err, &best);
        return SD_ERR_AMBIGUOUS;
    }
    if (parts->latest && sd_os_stat(path_of(path, &s, parts->latest)).error) {
        sd_error_fill_cause(err, SD_CAUSE_NO_SUCH_FILE,
                            "%s: its newest save is said to be %s, which is not there", folder,
                            parts->latest);
        sd_advise(err, "Fetch that folder, or name the one that you mean.");
        return SD_ERR_IO;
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
