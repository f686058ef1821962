#include "reports/remedy.h"

#include "common/command.h"
#include "common/text.h"
#include "os/os.h"
#include "reports/diagnosis.h"
#include "reports/listing.h"

#include <stdlib.h>
#include <string.h>

size_t count_unmet(const sd_diagnosis *diagnosis, sd_requirement_kind kind)
{
    size_t count = 0;
    const sd_requirement *needed;
    for (size_t i = 0; (needed = sd_diagnosis_requirement(diagnosis, i)); i++)
        count += needed->kind == kind && !needed->met;
    return count;
}

static char *make_command(const char *tool, const char *file, const char *options, const char *tag)
{
    command line = {0};
    command_start(&line, tool, file, NULL);
    if (options)
        command_join(&line, &(command){(char *)options, 0});
    command_add(&line, "-o");
    command_add_file(&line, free_name_here(file, tag));
    return line.text;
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
    sd_listing *listing = NULL;
    bool works =
        status == SD_OK && sd_value_count(sd_checkpoint_root(checkpoint)) > 0 &&
        !(is_ok(sd_listing_new(&listing, checkpoint, NULL, NULL)) && has_nested_tensors(listing));
    sd_listing_free(listing);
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
        fix.command =
            make_command("sd-convert", file,
                         selection ? formatted("--weights-only --select %s", shell_word(selection))
                                   : "--weights-only",
                         "weights");
    }
    free(selection);
    return fix;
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
    if (!can_be_reread(file))
        return (remedy){"save it to a file, and run sd-verify on that for a command.", NULL};
    /* These two concern the whole file, whatever part of it was verified. */
    if (damaged)
        return (remedy){"save what is intact:", make_command("sd-repair", file, NULL, "repaired")};
    if (count_unmet(diagnosis, SD_REQUIRES_GLOBAL) + count_unmet(diagnosis, SD_REQUIRES_PICKLE) > 0)
        return keep_weights(file);
    return (remedy){"write a copy that it opens:",
                    make_command("sd-load", file, "--map-location cpu", "cpu")};
}
