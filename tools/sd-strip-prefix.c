#include "common/messages.h"
#include "common/rewrite.h"
#include "common/text.h"
#include "reports/listing.h"

static const char *prefix;
static bool all;

static const cli_option options[] = {
    {0, "prefix", "P", "remove P instead of module.", .text = &prefix},
    {0, "all", NULL,
     "remove every known wrapper: module. however often, _orig_mod. and others at any depth",
     .flag = &all},
    {0},
};

static const cli_tool tool = {
    .name = "sd-strip-prefix",
    .usage = "IN (-o OUT | -i | -n) [OPTIONS]",
    .summary =
        "Removes \"module.\" from the keys of a checkpoint that was saved from DataParallel or "
        "DistributedDataParallel, so that it loads into the bare model. All else stays.",
    .options = {rewrite_options, options, input_options},
    .examples = "  sd-strip-prefix ckpt.pt --map-location cpu -o clean.pt\n"
                "  sd-strip-prefix ckpt.pt --all -n\n"
                "  sd-strip-prefix lightning.ckpt --prefix model --select state_dict -i\n",
    .fewest_inputs = 1,
    .most_inputs = 1,
};

static sd_status strip(rewrite *job, sd_error *err)
{
    if (all)
        return sd_checkpoint_strip_wrappers(job->checkpoint, &job->edit, err);
    return sd_checkpoint_strip_prefix(job->checkpoint, prefix, &job->edit, err);
}

static void remark(const rewrite *job, const sd_listing *result)
{
    /* In both cases "module" may be a real child, which --all would harm too. */
    bool kept =
        rewrite_count(job, SD_CHANGE_MODEL_KEPT) + rewrite_count(job, SD_CHANGE_PARTIAL) > 0;
    size_t found = rewrite_count(job, SD_CHANGE_RENAMED) +
                   rewrite_count(job, SD_CHANGE_RENAMED_NAME) +
                   rewrite_count(job, SD_CHANGE_MERGED) + rewrite_count(job, SD_CHANGE_UNWRAPPED);
    if (found == 0 && count_tensors(result) == 0)
        note(job->input, "it holds no tensors, so no key was renamed");
    else if (found == 0 && !kept)
        note(job->input, "no key has %s",
             all ? "a known wrapper"
                 : formatted("the prefix '%s'", escaped(prefix ? prefix : "module.")));
    const sd_total *wrapper;
    for (size_t i = 0; !all && !kept && (wrapper = sd_listing_total(result, SD_BY_WRAPPER, i)); i++)
        note(job->input, "the wrapper '%s' remains in %s; --all removes it", wrapper->name,
             counted(wrapper->tensors, "key"));
}

int main(int argc, char **argv)
{
    cli_start(&tool, argc, argv);
    if (all && prefix)
        cli_usage_error("give either --all or --prefix, not both");
    return cli_finish(rewrite_run(&(rewrite_steps){.edit = strip, .remark = remark}));
}
