#include "common/json.h"
#include "common/messages.h"
#include "common/progress.h"
#include "common/text.h"
#include "reports/diff.h"

#include <math.h>

static sd_diff_options how = {.struct_size = sizeof how, .rtol = NAN, .atol = NAN};
static cli_list ignored;
static uint64_t limit = 40;

static const cli_option options[] = {
    {0, "rtol", "X", "let numbers differ by X times B's value", .real = &how.rtol},
    {0, "atol", "X", "let numbers differ by X; the two add up, as in torch.allclose",
     .real = &how.atol},
    {0, "ignore-prefix", NULL, "let keys differ by wrappers such as module.",
     .flag = &how.ignore_prefix},
    {0, "ignore", "GLOB", "leave out the keys or paths that match; may be repeated",
     .list = &ignored},
    {0, "replicas", NULL, "let BatchNorm's running statistics differ, as they do between DDP ranks",
     .flag = &how.replicas},
    {0, "limit", "N", "show N differences (default 40; 0 for all)", .number = &limit},
    {0},
};

static const cli_tool tool = {
    .name = "sd-diff",
    .usage = "A B [OPTIONS]",
    .summary = "Compares checkpoints: tensors bit for bit, and other values too. Formats, devices, "
               "strides and the order of keys do not count.",
    .options = {options, input_options},
    .examples = "  sd-diff rank0.pt rank1.pt --replicas\n"
                "  sd-diff before.pt after.pt --ignore-prefix --ignore optimizer\n"
                "  sd-diff gpu.pt cpu.pt --rtol 1e-5 --atol 1e-8 --json\n",
    .fewest_inputs = 2,
    .most_inputs = 2,
};

static bool is_bare_state_dict(const sd_checkpoint *checkpoint)
{
    sd_listing *listing;
    bool bare = sd_listing_new(&listing, checkpoint, NULL, NULL) == SD_OK &&
                sd_listing_at(listing, 0)->is_state_dict;
    sd_listing_free(listing);
    return bare;
}

/* People compare a training checkpoint's "state_dict" with a file that holds only that. */
static void choose_selections(sd_checkpoint *const inputs[2])
{
    const char **selections[] = {&how.selection_a, &how.selection_b};
    const sd_value *value;
    bool found[2];
    for (size_t i = 0; i < 2; i++) {
        *selections[i] = cli.selection;
        found[i] = sd_checkpoint_select(inputs[i], cli.selection, &value, NULL) == SD_OK;
    }
    size_t lacking = found[0];
    if (found[0] != found[1] && is_bare_state_dict(inputs[lacking])) {
        *selections[lacking] = NULL;
        note(cli.inputs[lacking], "it is a bare state dict, so the whole of it stands for '%s'",
             escaped(cli.selection));
    }
}

static void report(const sd_diff *diff)
{
    progress_clear();
    if (cli.json) {
        diff_as_json(diff);
        json_finish();
    } else if (!cli.quiet) {
        print_diff(diff, cli.inputs[0], cli.inputs[1], limit);
    }
    if (sd_diff_summarize(diff)->verdict == SD_VERDICT_NO_TENSOR_IN_COMMON)
        note(NULL, "if one file keeps its model under a key, name that key with --select");
}

static int compare_two(void)
{
    sd_checkpoint *inputs[2] = {NULL, NULL};
    sd_diff *diff = NULL;
    sd_error err;
    sd_status status = cli_open(&inputs[0], cli.inputs[0], &err);
    if (status == SD_OK)
        status = cli_open(&inputs[1], cli.inputs[1], &err);
    if (status == SD_OK) {
        choose_selections(inputs);
        how.work = progress_start("Comparing");
        status = sd_diff_new(&diff, inputs[0], inputs[1], &how, &err);
    }
    if (status == SD_OK)
        report(diff);
    int result = status != SD_OK ? report_error(&err) : sd_diff_count(diff) ? EXIT_NO : EXIT_YES;
    sd_diff_free(diff);
    sd_checkpoint_free(inputs[0]);
    sd_checkpoint_free(inputs[1]);
    return result;
}

int main(int argc, char **argv)
{
    cli_start(&tool, argc, argv);
    how.tolerate = !isnan(how.rtol) || !isnan(how.atol);
    how.rtol = isnan(how.rtol) ? 0 : how.rtol;
    how.atol = isnan(how.atol) ? 0 : how.atol;
    how.ignore = ignored.items;
    how.ignore_count = ignored.count;
    return cli_finish(compare_two());
}
