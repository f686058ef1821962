#include "reports/remedy.h"

#include "common/overview.h"
#include "common/text.h"
#include "reports/diagnosis.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LONGEST_STEM = 200 };

size_t count_unmet(const sd_diagnosis *diagnosis, sd_requirement_kind kind)
{
    size_t count = 0;
    const sd_requirement *needed;
    for (size_t i = 0; (needed = sd_diagnosis_requirement(diagnosis, i)); i++)
        count += needed->kind == kind && !needed->met;
    return count;
}

/* A name in the current folder that no file has. The input's own folder may be read-only. */
static const char *free_name(const char *file, const char *tag)
{
    size_t end = strlen(file);
    while (end > 1 && file[end - 1] == '/')
        end--;
    const char *slash = memrchr(file, '/', end);
    const char *stem = slash ? slash + 1 : file;
    stem += strspn(stem, ".-");
    size_t size = stem < file + end ? (size_t)(file + end - stem) : 0;
    const char *dot = memrchr(stem, '.', size);
    size = dot ? (size_t)(dot - stem) : size;
    if (size == 0 || size > LONGEST_STEM) {
        stem = "checkpoint";
        size = strlen(stem);
    }
    char name[LONGEST_STEM + 56];
    struct stat info;
    snprintf(name, sizeof name, "%.*s.%s.pt", (int)size, stem, tag);
    for (unsigned number = 2; lstat(name, &info) == 0; number++)
        snprintf(name, sizeof name, "%.*s.%s%u.pt", (int)size, stem, tag, number);
    return formatted("%s", name);
}

static char *command(const char *tool, const char *file, const char *options, const char *output)
{
    const char *input = file[0] == '-' ? formatted("./%s", file) : file;
    char *text;
    int size =
        asprintf(&text, "%s %s%s -o %s", tool, shell_word(input), options, shell_word(output));
    return must(size < 0 ? NULL : text);
}

/* The caller frees it. NULL if there is none. */
static char *first_state_dict(const sd_checkpoint *checkpoint)
{
    sd_listing *listing;
    char *path = NULL;
    if (!is_ok(sd_listing_new(&listing, checkpoint, cli.selection, NULL)))
        return NULL;
    for (size_t i = 0; i < sd_listing_count(listing) && !path; i++) {
        if (sd_listing_at(listing, i)->is_state_dict)
            path = must(strdup(path_text(sd_listing_at(listing, i)->path)));
    }
    sd_listing_free(listing);
    return path;
}

static bool has_nested_tensor(const sd_checkpoint *checkpoint)
{
    overview totals = {0};
    overview_of_checkpoint(&totals, checkpoint, NULL);
    return totals.has_nested;
}

/* Does in memory what sd-convert --weights-only would. Sets *selection, which the caller frees, if
 * that needs one. */
static bool can_keep_weights(const char *file, char **selection)
{
    sd_checkpoint *checkpoint;
    sd_edit_options edit = SD_OPTIONS(sd_edit_options);
    if (cli.selection && cli.selection[0])
        edit.selection = *selection = must(strdup(cli.selection));
    sd_status status = sd_checkpoint_open(&checkpoint, file, &cli.open, NULL);
    if (status == SD_OK)
        status = sd_checkpoint_keep_weights(checkpoint, &edit, NULL);
    if (checkpoint && status == SD_ERR_AMBIGUOUS) {
        free(*selection);
        edit.selection = *selection = first_state_dict(checkpoint);
        status = sd_checkpoint_keep_weights(checkpoint, &edit, NULL);
    }
    bool works = status == SD_OK && sd_value_count(sd_checkpoint_root(checkpoint)) > 0 &&
                 !has_nested_tensor(checkpoint);
    sd_checkpoint_free(checkpoint);
    return works;
}

static remedy keep_weights(const char *file)
{
    remedy fix = {
        "it has no state dict that would open on its own. If you trust the file, give torch.load "
        "weights_only=False and map_location=\"cpu\".",
        NULL};
    char *selection = NULL;
    if (can_keep_weights(file, &selection)) {
        fix.purpose = selection ? "write just one of its state dicts, in a form that it opens:"
                                : "write just the model's weights, in a form that it opens:";
        fix.command = command("sd-convert", file,
                              formatted(" --weights-only%s%s", selection ? " --select " : "",
                                        selection ? shell_word(selection) : ""),
                              free_name(file, "weights"));
    }
    free(selection);
    return fix;
}

/* What came through a pipe is gone, so no command can name it. */
static bool is_pipe(const char *file)
{
    struct stat info;
    return strcmp(file, "-") == 0 || stat(file, &info) != 0 ||
           !(S_ISREG(info.st_mode) || S_ISDIR(info.st_mode));
}

remedy find_remedy(const sd_diagnosis *diagnosis, const char *file)
{
    const sd_diagnosis_summary *summary = sd_diagnosis_summarize(diagnosis);
    damage_kinds damage =
        KIND(SD_DAMAGE_STRUCTURE) | KIND(SD_DAMAGE_LOST) | KIND(SD_DAMAGE_DOUBTFUL);
    if (!summary->salvageable)
        return (remedy){"sd-repair can save nothing of it. Copy or download the file again, or go "
                        "back to an earlier checkpoint.",
                        NULL};
    bool damaged = count_damage(diagnosis, damage) > 0;
    if (!damaged && summary->loads)
        return (remedy){0};
    if (is_pipe(file))
        return (remedy){"save it to a file, and run sd-verify on that for a command.", NULL};
    if (damaged)
        return (remedy){"save what is intact:",
                        command("sd-repair", file, "", free_name(file, "repaired"))};
    if (count_unmet(diagnosis, SD_REQUIRES_GLOBAL) + count_unmet(diagnosis, SD_REQUIRES_PICKLE) > 0)
        return keep_weights(file);
    return (remedy){"write a copy that it opens:",
                    command("sd-load", file, " --map-location cpu", free_name(file, "cpu"))};
}
