/* Each command is first tried in memory, so that none is offered that would be refused. */
#include "reports/remedy.h"

#include "common/command.h"
#include "common/members.h"
#include "common/text.h"
#include "os/os.h"
#include "reports/diagnosis.h"
#include "reports/listing.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_COMMANDS = 8 };

size_t count_unmet(const sd_diagnosis *diagnosis, sd_requirement_kind kind)
{
    size_t count = 0;
    const sd_requirement *needed;
    for (size_t i = 0; (needed = sd_diagnosis_requirement(diagnosis, i)); i++)
        count += needed->kind == kind && !needed->met;
    return count;
}

static bool rewrite_helps(const sd_diagnosis *diagnosis)
{
    const sd_requirement *needed;
    for (size_t i = 0; (needed = sd_diagnosis_requirement(diagnosis, i)); i++) {
        if (!needed->met && !needed->rewrite_helps)
            return false;
    }
    return true;
}

static void set_purpose(remedy *fix, const char *text)
{
    free(fix->purpose);
    fix->purpose = must(strdup(text));
}

static void add_command(remedy *fix, const char *tool, const char *file, const char *options,
                        const char *tag)
{
    command line = {0};
    command_start(&line, tool, file, NULL);
    if (options)
        command_join(&line, &(command){(char *)options, 0});
    command_add(&line, "-o");
    command_add_file(&line, free_name_here(file, tag));
    cli_append(&fix->commands, line.text);
}

void remedy_free(remedy *fix)
{
    for (size_t i = 0; i < fix->commands.count; i++)
        free((char *)fix->commands.items[i]);
    free(fix->commands.items);
    free(fix->purpose);
}

static sd_status try_saving(const sd_checkpoint *checkpoint, const char *file, sd_error *err)
{
    sd_save_options save = SD_OPTIONS(sd_save_options);
    save.dry_run = true;
    sd_status status = sd_checkpoint_save(checkpoint, free_name_here(file, "trial"), &save, err);
    /* The user may well run the command in another folder. */
    return status == SD_ERR_IO ? SD_OK : status;
}

/* Does what sd-convert --weights-only would. */
static sd_status try_weights(const char *file, const char *selection, sd_error *err)
{
    sd_checkpoint *checkpoint;
    sd_listing *listing = NULL;
    sd_edit_options edit = {sizeof edit, .selection = selection};
    sd_status status = sd_checkpoint_open(&checkpoint, file, &cli.open, err);
    if (status == SD_OK)
        status = sd_checkpoint_keep_weights(checkpoint, &edit, err);
    if (status == SD_OK)
        status = try_saving(checkpoint, file, err);
    if (status == SD_OK &&
        (sd_value_count(sd_checkpoint_root(checkpoint)) == 0 ||
         (is_ok(sd_listing_new(&listing, checkpoint, NULL, NULL)) && has_nested_tensors(listing))))
        status = SD_ERR_NOT_FOUND;
    sd_listing_free(listing);
    sd_checkpoint_free(checkpoint);
    return is_ok(status) ? SD_OK : status;
}

static bool offer_weights(remedy *fix, const char *file, const char *selection)
{
    if (try_weights(file, selection, NULL) != SD_OK)
        return false;
    size_t number = fix->commands.count + 1;
    add_command(fix, "sd-convert", file,
                selection ? formatted("--weights-only --select %s", shell_word(selection))
                          : "--weights-only",
                number > 1 ? formatted("weights-%zu", number) : "weights");
    return true;
}

static const sd_path *common_start(const sd_path *a, const sd_path *b)
{
    while (a != b) {
        if (sd_path_length(a) >= sd_path_length(b))
            a = sd_path_parent(a);
        else
            b = sd_path_parent(b);
    }
    return a;
}

/* Several state dicts are the parts of one nested model, or else each needs a file. */
static bool offer_all_weights(remedy *fix, const char *file, const sd_listing *listing)
{
    const sd_path *paths[MOST_COMMANDS];
    const sd_path *common = NULL;
    size_t count = 0;
    for (size_t i = 0; i < sd_listing_count(listing); i++) {
        const sd_entry *entry = sd_listing_at(listing, i);
        if (!entry->is_state_dict)
            continue;
        common = count ? common_start(common, entry->path) : entry->path;
        if (count++ < MOST_COMMANDS)
            paths[count - 1] = entry->path;
    }
    char *selection = must(strdup(path_text(common)));
    bool works = common && offer_weights(fix, file, selection);
    free(selection);
    if (works || count > MOST_COMMANDS)
        return works;
    set_purpose(fix, "write each of its state dicts in a form that it opens:");
    for (size_t i = 0; i < count; i++) {
        selection = must(strdup(path_text(paths[i])));
        offer_weights(fix, file, selection);
        free(selection);
    }
    return fix->commands.count == count;
}

/* The libraries that define tensor subclasses tell torch.load, on import, that those are safe. */
static const char *advice_on_subclasses(const sd_listing *listing)
{
    for (size_t i = 0; listing && i < sd_listing_count(listing); i++) {
        const sd_subclass *stated = sd_value_subclass(sd_listing_at(listing, i)->value);
        if (stated && stated->is_slice)
            return "it holds one rank's slices, so keep the files of all ranks together. Each "
                   "opens in its own rank's process, after import torch.distributed.tensor or, for "
                   "ShardedTensors, with weights_only=False.";
        if (stated && strncmp(stated->class_name, "torchao.", strlen("torchao.")) == 0)
            return "run import torchao first, which lets torch.load open its tensors.";
    }
    return NULL;
}

/* It has no purpose if it finds no way. */
static remedy keep_weights(const char *file)
{
    remedy fix = {0};
    const char *selection = cli.selection && cli.selection[0] ? cli.selection : NULL;
    set_purpose(&fix, selection ? "write just one of its state dicts, in a form that it opens:"
                                : "write just the model's weights, in a form that it opens:");
    if (offer_weights(&fix, file, selection))
        return fix;
    sd_checkpoint *checkpoint;
    sd_listing *listing = NULL;
    if (is_ok(sd_checkpoint_open(&checkpoint, file, &cli.open, NULL)))
        is_ok(sd_listing_new(&listing, checkpoint, selection, NULL));
    if (!listing || try_weights(file, selection, NULL) != SD_ERR_AMBIGUOUS ||
        !offer_all_weights(&fix, file, listing)) {
        remedy_free(&fix);
        fix = (remedy){0};
        if (advice_on_subclasses(listing))
            set_purpose(&fix, advice_on_subclasses(listing));
    }
    sd_listing_free(listing);
    sd_checkpoint_free(checkpoint);
    return fix;
}

static remedy copy_whole(const char *file, const char *purpose)
{
    remedy fix = {0};
    sd_checkpoint *checkpoint;
    sd_error err;
    sd_status status = sd_checkpoint_open(&checkpoint, file, &cli.open, &err);
    if (status == SD_OK)
        status = try_saving(checkpoint, file, &err);
    bool is_script = checkpoint && sd_checkpoint_format(checkpoint) == SD_FORMAT_TORCHSCRIPT;
    sd_checkpoint_free(checkpoint);
    if (is_ok(status)) {
        set_purpose(&fix,
                    is_script ? "open it with torch.jit.load, or write its state dict:" : purpose);
        add_command(&fix, "sd-load", file, "--map-location cpu", "cpu");
    } else {
        set_purpose(&fix,
                    is_script
                        ? "open it with torch.jit.load. A state dict would lack weights."
                        : formatted("a copy would be refused (%s). %s", err.message, err.advice));
    }
    return fix;
}

static remedy make_loadable(const sd_diagnosis *diagnosis, const char *file)
{
    if (rewrite_helps(diagnosis))
        return copy_whole(file, "write a copy that it opens:");
    remedy fix = keep_weights(file);
    if (fix.purpose)
        return fix;
    if (sd_diagnosis_summarize(diagnosis)->format != SD_FORMAT_LEGACY &&
        count_unmet(diagnosis, SD_REQUIRES_CONTAINER) > 0)
        return copy_whole(
            file, "if you trust the file, write a copy that it opens with weights_only=False:");
    set_purpose(&fix,
                "it has no state dict that would open on its own with all its weights. If you "
                "trust the file, give torch.load weights_only=False and map_location=\"cpu\".");
    return fix;
}

/* It concerns the whole file, whatever part of it was verified. A repair writes one checkpoint, so
 * a file of several needs one for each. */
static remedy repair(const char *file)
{
    remedy fix = {0};
    sd_contents *contents = NULL;
    if (!is_folder(file))
        is_ok(list_members(&contents, file, NULL));
    bool several = contents && count_checkpoints(contents) > 1;
    set_purpose(&fix,
                !several ? "save what is intact:"
                : count_checkpoints(contents) <= MOST_COMMANDS
                    ? "save what is intact of each checkpoint in it:"
                    : "save what is intact of each checkpoint in it, as these do for the first:");
    for (size_t i = 0;
         several && i < sd_contents_count(contents) && fix.commands.count < MOST_COMMANDS; i++) {
        const sd_member *member = sd_contents_at(contents, i);
        if (!member->what)
            add_command(&fix, "sd-repair", file, formatted("--member %s", shell_word(member->name)),
                        formatted("repaired-%zu", fix.commands.count + 1));
    }
    if (!several)
        add_command(&fix, "sd-repair", file, NULL, "repaired");
    sd_contents_free(contents);
    return fix;
}

remedy find_remedy(const sd_diagnosis *diagnosis, const char *file)
{
    const sd_diagnosis_summary *summary = sd_diagnosis_summarize(diagnosis);
    bool damaged = count_damage(diagnosis, KIND(SD_DAMAGE_STRUCTURE) | KIND(SD_DAMAGE_LOST) |
                                               KIND(SD_DAMAGE_DOUBTFUL)) > 0;
    remedy fix = {0};
    if (!summary->salvageable) {
        set_purpose(&fix,
                    "sd-repair can save nothing of it. Copy or download the file again, or go "
                    "back to an earlier checkpoint.");
    } else if (!damaged && summary->loads) {
        return fix;
    } else if (!can_be_reread(file)) {
        set_purpose(&fix, "save it to a file, and run sd-verify on that for a command.");
    } else if (damaged) {
        fix = repair(file);
    } else {
        fix = make_loadable(diagnosis, file);
    }
    return fix;
}
