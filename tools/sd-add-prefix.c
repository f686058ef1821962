#include "common/rewrite.h"

static const char *prefix;
static bool again;

static const cli_option options[] = {
    {0, "prefix", "P", "add P instead of module.", .text = &prefix},
    {0, "again", NULL, "add it even where all keys have it", .flag = &again},
    {0},
};

static const cli_tool tool = {
    .name = "sd-add-prefix",
    .usage = "IN (-o OUT | -i | -n) [OPTIONS]",
    .summary =
        "Adds \"module.\" to the keys of the model's state dicts, so that they load into a model "
        "that is wrapped in DataParallel or DistributedDataParallel. All else stays.",
    .options = {rewrite_options, options, input_options},
    .examples = "  sd-add-prefix model.pt -o wrapped.pt\n"
                "  sd-add-prefix gan.pt --select generator --prefix backbone -i\n",
    .fewest_inputs = 1,
    .most_inputs = 1,
};

static sd_status add(rewrite *job, sd_error *err)
{
    job->edit.again = again;
    return sd_checkpoint_add_prefix(job->checkpoint, prefix, &job->edit, err);
}

int main(int argc, char **argv)
{
    cli_start(&tool, argc, argv);
    return cli_finish(rewrite_run(&(rewrite_steps){.edit = add}));
}
