#include "common/json.h"
#include "common/messages.h"
#include "common/rewrite.h"
#include "common/text.h"
#include "reports/overflows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *weights;
static double *factors;

static const cli_option options[] = {
    {'o', "output", "OUT", "write the result to OUT", .text = &rewriting.output},
    {0, "weights", "A,B,...", "write the sum with these factors, one for each input",
     .text = &weights},
    {0, "weights-only", NULL, "write just the model's state dict, on the cpu",
     .flag = &rewriting.weights_only},
    {0, "max-shard-size", "SIZE", "write shards of at most SIZE, such as 5GB, and their index",
     .number = &rewriting.max_shard_size},
    {'n', "dry-run", NULL, "check the inputs and write nothing", .flag = &rewriting.dry_run},
    {'f', "force", NULL, "replace an existing OUT", .flag = &rewriting.force},
    {0, "format", "FORMAT", "write zip, legacy, safetensors or dcp, whatever the name of OUT",
     .choices = "zip legacy safetensors dcp", .text = &rewriting.format},
    {0, "skip-unsupported", NULL, "leave out weights that the output cannot hold",
     .flag = &rewriting.skip_unsupported},
    {0, "map-location", "SPEC", "change devices, as in torch.load", .choices = "cpu cuda",
     .text = &rewriting.map_location},
    {0},
};

static const cli_tool tool = {
    .name = "sd-average",
    .usage = "IN... (-o OUT | -n) [OPTIONS]",
    .summary = "Writes the mean of the models' floating-point tensors, in one pass and in little "
               "memory. It sums in float64 and rounds once. All else comes from the last input.",
    .options = {options, input_options},
    .examples = "  sd-average epoch7.pt epoch8.pt epoch9.pt -o mean.pt\n"
                "  sd-average run*.ckpt --select ema --weights-only -o soup.safetensors\n"
                "  sd-average base/ tuned/ --weights -0.5,1.5 -o further/\n",
    .fewest_inputs = 1,
    .most_inputs = SIZE_MAX,
};

static void parse_weights(void)
{
    factors = must(calloc(cli.input_count, sizeof *factors));
    size_t count = 0;
    for (const char *rest = weights; rest; count++) {
        char *end;
        double factor = strtod(rest, &end);
        const char *next = end + strspn(end, " ");
        if (end == rest || !isfinite(factor) || (*next && *next != ','))
            cli_usage_error("--weights takes numbers between commas, such as 0.7,0.3, not '%s'",
                            weights);
        if (count < cli.input_count)
            factors[count] = factor;
        rest = *next ? next + 1 : NULL;
    }
    if (count != cli.input_count)
        cli_usage_error("--weights has %s for %s", counted(count, "factor"),
                        counted(cli.input_count, "input"));
}

static sd_status guard(const sd_checkpoint *input, const rewrite *job, sd_error *err)
{
    sd_status status = rewriting.output
                           ? sd_checkpoint_guard_input(input, rewriting.output, &job->save, err)
                           : SD_OK;
    if (status != SD_OK && sd_error_cause(err) == SD_CAUSE_OUTPUT_IS_INPUT)
        advise(err, "Choose another name.");
    return status;
}

static sd_status open_last(rewrite *job, sd_error *err)
{
    job->input = cli.inputs[cli.input_count - 1];
    job->save.format = sd_format_from_name(rewriting.format);
    job->save.max_shard_size = rewriting.max_shard_size;
    sd_status status = cli_open(&job->checkpoint, job->input, err);
    return status == SD_OK ? guard(job->checkpoint, job, err) : status;
}

static sd_status edit(rewrite *job, sd_error *err)
{
    size_t count = cli.input_count - 1;
    sd_checkpoint **others = must(calloc(count + 1, sizeof *others));
    sd_status status = SD_OK;
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        status = cli_open(&others[i], cli.inputs[i], err);
        if (status == SD_OK)
            status = guard(others[i], job, err);
    }
    sd_average_options how = {sizeof how, factors, cli.selection};
    if (status == SD_OK)
        status = sd_checkpoint_average(job->checkpoint, (const sd_checkpoint *const *)others, count,
                                       &how, &job->edit, err);
    if (status != SD_OK && sd_error_cause(err) == SD_CAUSE_WHOLE_MODEL)
        advise(err, "Give --weights-only to write its state dict.");
    for (size_t i = 0; i < count; i++)
        sd_checkpoint_free(others[i]);
    free(others);
    return status;
}

static void remark(const rewrite *job, const sd_listing *result)
{
    (void)result;
    double sum = 0;
    for (size_t i = 0; factors && i < cli.input_count; i++)
        sum += factors[i];
    if (factors && fabs(sum - 1) > 1e-3)
        note(NULL, "the factors add up to %g and not to 1, so this is a sum and no mean", sum);
    if (rewrite_count(job, SD_CHANGE_COMPUTED) == 0)
        warning(job->input, "it has no floating-point tensors, so nothing was averaged");
    for (size_t i = 0; i < sd_changes_count(job->edit.changes); i++) {
        const sd_change *change = sd_changes_at(job->edit.changes, i);
        if (change->kind != SD_CHANGE_COMPUTED || !strstr(change->from, "lora_A"))
            continue;
        warning(job->input,
                "the mean of LoRA's factors is not the mean of their products; for that, "
                "average the merged models");
        break;
    }
    tell_of_overflows(job);
    if (cli.json)
        json_list("inputs");
    for (size_t i = 0; cli.json && i < cli.input_count; i++)
        json_item(json_text(cli.inputs[i]));
}

int main(int argc, char **argv)
{
    cli_start(&tool, argc, argv);
    if (!rewrite_requested())
        cli_usage_error("give -o OUT for the result, or -n to check the inputs");
    if (weights)
        parse_weights();
    int status = rewrite_run(&(rewrite_steps){.open = open_last, .edit = edit, .remark = remark});
    free(factors);
    return cli_finish(status);
}
