#include "common/command.h"
#include "common/fitting.h"
#include "common/into.h"
#include "common/json.h"
#include "common/messages.h"
#include "common/page.h"
#include "common/progress.h"
#include "common/rewrite.h"
#include "common/text.h"
#include "reports/changes.h"
#include "reports/numbers.h"

#include <stdlib.h>
#include <string.h>

static bool hash;
static bool stats;
static bool values;
static bool full;
static bool tree;
static uint64_t depth;
static const char *into;

static const cli_option options[] = {
    {0, "tree", NULL, "show modules and their sizes, with repeated layers folded", .flag = &tree},
    {0, "depth", "N", "show only N levels of that tree", .number = &depth},
    {0, "stats", NULL, "show each tensor's range, mean and spread, and what looks wrong",
     .flag = &stats},
    {0, "values", NULL, "print the values, as PyTorch does", .flag = &values},
    {0, "full", NULL, "with --values, do not cut large tensors short", .flag = &full},
    {0, "into", "TARGET", "say whether IN would load into the model in TARGET, and what fixes it",
     .text = &into},
    {0, "hash", NULL, "add the SHA-256 of each tensor's values", .flag = &hash},
    {0},
};

static const cli_tool tool = {
    .name = "sd-load",
    .usage = "IN [OPTIONS]",
    .summary =
        "Shows what a checkpoint holds: as a list, a tree, statistics or values. With "
        "--map-location it really loads every storage; with -o or -i as well, it writes the new "
        "devices into a file.",
    .options = {options, page_options, target_options, rewrite_options, input_options},
    .examples = "  sd-load ckpt.pt\n"
                "  sd-load ckpt.pt --stats --html ckpt.html\n"
                "  sd-load ckpt.pt --values --select state_dict/fc.bias\n"
                "  sd-load ckpt.pt --into model.pt\n"
                "  sd-load ckpt.pt --select state_dict --json --hash\n"
                "  sd-load ckpt.pt --map-location cpu -o cpu.pt\n",
    .fewest_inputs = 1,
    .most_inputs = 1,
};

typedef struct loading {
    const char *file;
    sd_checkpoint *checkpoint;
    sd_listing *listing;
    char **saved_devices; /* by entry */
    size_t saved_count;
    sd_check_totals loaded;
} loading;

static sd_status list(loading *job, sd_error *err)
{
    sd_listing_free(job->listing);
    return sd_listing_new(&job->listing, job->checkpoint, cli.selection, err);
}

static void remember_devices(loading *job)
{
    job->saved_count = sd_listing_count(job->listing);
    job->saved_devices = must(calloc(job->saved_count, sizeof *job->saved_devices));
    for (size_t i = 0; i < job->saved_count; i++) {
        const sd_tensor *tensor = sd_listing_at(job->listing, i)->tensor;
        job->saved_devices[i] = tensor ? must(strdup(sd_tensor_device(tensor))) : NULL;
    }
}

static sd_status map_devices(loading *job, sd_error *err)
{
    sd_edit_options edit = SD_OPTIONS(sd_edit_options);
    edit.selection = cli.selection;
    remember_devices(job);
    sd_status status = sd_changes_new(&edit.changes, err);
    if (status == SD_OK)
        status = sd_checkpoint_map_location(job->checkpoint, rewriting.map_location, &edit, err);
    if (status == SD_OK)
        warn_of_changes(edit.changes, job->file);
    sd_changes_free(edit.changes);
    return status == SD_OK ? list(job, err) : status;
}

static sd_status load(loading *job, sd_error *err)
{
    const char *device = other_device(job->listing, false);
    if (device)
        return refuse(err, SD_ERR_DEVICE, job->file,
                      formatted("cannot load onto %s", escaped(device)),
                      "Use --map-location cpu, or add -o OUT to write the devices into a file.");
    sd_status status = sd_checkpoint_load(job->checkpoint, cli.selection, progress_start("Loading"),
                                          &job->loaded, err);
    if (status != SD_OK && sd_error_cause(err) == SD_CAUSE_GPU_UNUSABLE)
        advise_more(err, "To load without a GPU, use --map-location cpu.");
    if (status == SD_ERR_DEVICE)
        advise_more(err, "To write the devices into a file, add -o OUT.");
    /* A plain "cuda" now has its number. */
    return status == SD_OK ? list(job, err) : status;
}

static void tell_of_loading(const loading *job)
{
    const sd_check_totals *loaded = &job->loaded;
    if (prints_text())
        printf("Loaded:   %s, %s; %s\n", counted(loaded->storages, "storage"),
               size_text(loaded->bytes),
               loaded->unchecked_storages ? formatted("the file has no checksums for %s",
                                                      count_text(loaded->unchecked_storages))
                                          : "all checksums match");
    command line = {0};
    command_start(&line, tool.name, job->file, cli.selection);
    command_repeat(&line, rewrite_options);
    command_join(&line, &(command){"-o OUT", 0});
    suggest(job->file, "no file was changed. To write one with these devices:", line.text);
    free(line.text);
}

static sd_status print_report(const loading *job, sd_error *err)
{
    listing_report report = {job->file, job->checkpoint, job->listing, job->saved_devices};
    if (tree)
        return print_tree(&report, depth, err);
    if (stats)
        print_stats(&report);
    else if (hash || (!values && !page_path))
        print_listing(&report);
    return values ? print_values(&report, full, err) : SD_OK;
}

static sd_status report(const loading *job, sd_error *err)
{
    const sd_rank *rank = sd_checkpoint_rank(job->checkpoint);
    sd_listing_write_options json = {sizeof json, (const char *const *)job->saved_devices,
                                     .values = values};
    sd_status status = SD_OK;
    progress_clear();
    if (cli.json)
        status = json_listing(job->listing, json, err);
    else if (!cli.quiet)
        status = print_report(job, err);
    if (status == SD_OK && rank && rank->set && !cli.json)
        suggest(job->file, "this is one rank's share. To list the whole of all ranks:",
                formatted("sd-load %s", shell_word(rank->set)));
    if (status == SD_OK && rewriting.map_location)
        tell_of_loading(job);
    return status;
}

static int show(const char *file)
{
    loading job = {.file = file};
    sd_error err;
    sd_status status = cli_open(&job.checkpoint, file, &err);
    if (status == SD_OK)
        status = list(&job, &err);
    bool opened = status == SD_OK;
    if (status == SD_OK && rewriting.map_location)
        status = map_devices(&job, &err);
    if (status == SD_OK && rewriting.map_location)
        status = load(&job, &err);
    if (status == SD_OK && hash)
        status = sd_listing_hash(job.listing, progress_start("Hashing"), &err);
    if (status == SD_OK &&
        (stats || (page_path && sd_checkpoint_format(job.checkpoint) != SD_FORMAT_LISTING)))
        status = sd_listing_measure(job.listing, progress_start("Measuring"), &err);
    /* Damage must be found before the document begins. */
    if (status == SD_OK && values && cli.json)
        status = sd_checkpoint_check(job.checkpoint, cli.selection, progress_start("Checking"),
                                     &job.loaded, &err);
    if (status == SD_OK)
        status = save_page((page_content){.listing = job.listing}, &err);
    if (status == SD_OK)
        status = report(&job, &err);
    for (size_t i = 0; i < job.saved_count; i++)
        free(job.saved_devices[i]);
    free(job.saved_devices);
    sd_listing_free(job.listing);
    sd_checkpoint_free(job.checkpoint);
    if (status == SD_OK)
        return EXIT_YES;
    report_error(&err);
    return opened && status == SD_ERR_CHECKSUM ? EXIT_NO : EXIT_TROUBLE;
}

int main(int argc, char **argv)
{
    cli_start(&tool, argc, argv);
    tree |= depth > 0;
    if (full && !values)
        cli_usage_error("--full needs --values");
    if (tree && (stats || values || hash || cli.json))
        cli_usage_error("--tree shows only names and sizes, and only as text");
    if ((tree || stats || values || page_path) && (into || rewrite_requested()))
        cli_usage_error("--tree, --stats, --values and --html do not go with --into, -o, -i or -n");
    check_page_path();
    if (!rewrite_requested() && rewriting.format)
        cli_usage_error(
            "--format is for writing, so it needs -o; an input is recognised by its content");
    if (target_selection && !into)
        cli_usage_error("--target-select needs --into");
    if (into && (rewrite_requested() || rewriting.map_location || hash))
        cli_usage_error("--into only compares keys and shapes; sd-rename --like writes a file");
    if (into)
        return cli_finish(check_into(cli.inputs[0], into));
    if (!rewrite_requested())
        return cli_finish(show(cli.inputs[0]));
    if (!rewriting.map_location)
        cli_usage_error("-o, -i and -n write new devices, so they need --map-location");
    if (hash)
        cli_usage_error("--hash is for listing, so it does not go with -o, -i or -n");
    return cli_finish(rewrite_run(&(rewrite_steps){0}));
}
