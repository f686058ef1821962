#include "common/messages.h"
#include "common/progress.h"
#include "common/rewrite.h"
#include "common/text.h"
#include "os/os.h"
#include "reports/diagnosis.h"
#include "reports/listing.h"

static sd_repair_options repairing = SD_OPTIONS(sd_repair_options);
static sd_diagnosis *diagnosis;
static size_t doubts;     /* before the repair */
static size_t lost_parts; /* what is intact, but the save leaves out or does not keep as it is */

static const cli_option options[] = {
    {0, "fill-from", "OLDER", "take lost tensors from an earlier checkpoint",
     .text = &repairing.fill_from},
    {0, "keep-doubtful", NULL,
     "also keep tensors that are there but cannot be vouched for, such as another rank's",
     .flag = &repairing.keep_doubtful},
    {0},
};

static const cli_tool tool = {
    .name = "sd-repair",
    .usage = "IN (-o OUT | -i | -n) [OPTIONS]",
    .summary = "Writes what is intact in a damaged checkpoint: one that is cut off, has damaged "
               "records, converted line ends or a tail of zeros, or holds two saves. Lost "
               "tensors are left out and listed. The exit status is 0 if nothing was lost, and 1 "
               "if something was.",
    .options = {options, rewrite_options, input_options},
    .examples = "  sd-repair cut.pt -o saved.pt\n"
                "  sd-repair epoch9.pt --fill-from epoch8.pt -o saved.pt\n"
                "  sd-repair cut.pt -n\n",
    .fewest_inputs = 1,
    .most_inputs = 1,
};

/* A tensor from an older checkpoint is not what the file held, so it counts too. */
static const damage_kinds HARM =
    KIND(SD_DAMAGE_LOST) | KIND(SD_DAMAGE_DOUBTFUL) | KIND(SD_DAMAGE_FILLED);

static sd_status refuse_loss_in_place(const rewrite *job, sd_error *err)
{
    if (!rewriting.in_place || rewriting.force || rewriting.dry_run)
        return SD_OK;
    return refuse(err, SD_ERR_CONFLICT, job->input,
                  "left unchanged, since a repair would discard some of it",
                  "See what with -n. Then give --force, or write a new file with -o OUT.");
}

/* The older checkpoint is an input even if nothing is taken from it. */
static sd_status guard_older(sd_error *err)
{
    sd_checkpoint *older = NULL;
    sd_status status = SD_OK;
    if (repairing.fill_from && rewriting.output && can_be_reread(repairing.fill_from) &&
        is_ok(sd_checkpoint_open(&older, repairing.fill_from, NULL, NULL)))
        status = sd_checkpoint_guard_input(older, rewriting.output, NULL, err);
    sd_checkpoint_free(older);
    return status;
}

static sd_status open_damaged(rewrite *job, sd_error *err)
{
    sd_status status = guard_older(err);
    if (status == SD_OK)
        status = diagnose(&diagnosis, job->input, false, err);
    if (status != SD_OK)
        return status;
    for (size_t i = 0; i < sd_diagnosis_count(diagnosis); i++) {
        const sd_damage *damage = sd_diagnosis_at(diagnosis, i);
        doubts += damage->kind == SD_DAMAGE_DOUBTFUL && damage->path;
    }
    status = sd_diagnosis_repair(&job->checkpoint, diagnosis, &repairing, err);
    progress_clear();
    if (status != SD_OK)
        return status;
    job->edit.selection = NULL;
    job->altered = cli.selection || !sd_diagnosis_summarize(diagnosis)->sound;
    if (count_damage(diagnosis, KIND(SD_DAMAGE_LOST) | KIND(SD_DAMAGE_DOUBTFUL)) > 0)
        job->exit_status = EXIT_NO;
    bool lossy = cli.selection || count_damage(diagnosis, HARM) > 0;
    return lossy ? refuse_loss_in_place(job, err) : SD_OK;
}

static void count_notice(void *context, const char *text)
{
    (void)context;
    (void)text;
    lost_parts++;
}

static void count_left_out(void *context, const sd_omission *omission)
{
    (void)context;
    (void)omission;
    lost_parts++;
}

/* Only a save knows what the output has no place for, and -i must know before it writes. If the dry
 * run fails, the save itself will say why. */
static sd_status find_omissions(rewrite *job, sd_error *err)
{
    sd_save_options trial = job->save;
    trial.dry_run = trial.replace = true;
    trial.notice = count_notice;
    trial.left_out = count_left_out;
    lost_parts = rewrite_count(job, SD_CHANGE_LEFT_OUT);
    if (rewriting.output)
        sd_checkpoint_save(job->checkpoint, rewriting.output, &trial, NULL);
    else if (!rewriting.in_place)
        lost_parts += sd_checkpoint_unread(job->checkpoint, 0) != NULL;
    else if (job->altered)
        sd_checkpoint_save_in_place(job->checkpoint, &trial, NULL);
    return lost_parts > 0 ? refuse_loss_in_place(job, err) : SD_OK;
}

static const char *loss_text(void)
{
    size_t lost = count_damage(diagnosis, KIND(SD_DAMAGE_LOST));
    if (lost > 0)
        return formatted("%s lost", count_text(lost));
    if (lost_parts > 0 || (cli.selection && cli.selection[0]) ||
        sd_diagnosis_summarize(diagnosis)->format == SD_FORMAT_TORCHSCRIPT)
        return "the output does not keep all of the input";
    return count_damage(diagnosis, HARM) > 0 ? "none missing" : "nothing lost";
}

static void print_outcome(const sd_listing *result)
{
    const sd_diagnosis_summary *summary = sd_diagnosis_summarize(diagnosis);
    size_t filled = count_damage(diagnosis, KIND(SD_DAMAGE_FILLED));
    print_damage(diagnosis, SD_DAMAGE_STRUCTURE, "Structure:");
    print_damage(diagnosis, SD_DAMAGE_LOST, "Lost:");
    print_damage(diagnosis, SD_DAMAGE_FILLED, "Filled:");
    print_damage(diagnosis, SD_DAMAGE_DOUBTFUL, "Doubtful:");
    print_fact("Result:", formatted("%s%s%s; %s", summary->sound ? "no damage found; " : "",
                                    counted(count_tensors(result), "tensor"),
                                    filled ? formatted(", %s of them from %s", count_text(filled),
                                                       escaped(repairing.fill_from))
                                           : "",
                                    loss_text()));
}

static void remark(const rewrite *job, const sd_listing *result)
{
    uint64_t unchecked = sd_diagnosis_summarize(diagnosis)->storages.unchecked_storages;
    size_t lost = count_damage(diagnosis, KIND(SD_DAMAGE_LOST));
    size_t filled = count_damage(diagnosis, KIND(SD_DAMAGE_FILLED));
    if (cli.json) {
        json_field("structure", damage_as_json(diagnosis, KIND(SD_DAMAGE_STRUCTURE)));
        json_field("lost", damage_as_json(diagnosis, KIND(SD_DAMAGE_LOST)));
        json_field("filled", damage_as_json(diagnosis, KIND(SD_DAMAGE_FILLED)));
        json_field("doubtful", damage_as_json(diagnosis, KIND(SD_DAMAGE_DOUBTFUL)));
        json_field("unchecked", json_count(unchecked));
    } else if (prints_text()) {
        print_outcome(result);
    } else if (job->exit_status != EXIT_YES) {
        warning(job->input, "%s lost and %s doubtful; -n without -q lists them", count_text(lost),
                count_text(count_damage(diagnosis, KIND(SD_DAMAGE_DOUBTFUL))));
    }
    warn_of_remarks(diagnosis, job->input);
    if (filled > 0)
        warning(job->input, "the result mixes two checkpoints: %s from %s",
                counted(filled, "value"), escaped(repairing.fill_from));
    if (unchecked > 0)
        warning(job->input, "it has no checksums for %s, so damage within them would go unseen",
                counted(unchecked, "storage"));
    if (doubts > 0 && !repairing.keep_doubtful)
        note(job->input, "--keep-doubtful would keep %s that cannot be vouched for",
             counted(doubts, "value"));
    else if (lost > 0 && !repairing.fill_from)
        note(job->input, "--fill-from OLDER takes lost tensors from an earlier checkpoint");
}

int main(int argc, char **argv)
{
    cli_start(&tool, argc, argv);
    int status = rewrite_run(
        &(rewrite_steps){.open = open_damaged, .edit = find_omissions, .remark = remark});
    sd_diagnosis_free(diagnosis);
    return cli_finish(status);
}
