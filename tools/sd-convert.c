#include "common/json.h"
#include "common/messages.h"
#include "common/pipeline.h"
#include "common/tensor_edits.h"
#include "common/text.h"
#include "reports/overflows.h"

#include <string.h>

static const char *dtype_name;
static bool strips;
static const char *prefix;
static sd_dtype dtype;

static const cli_option options[] = {
    {0, "weights-only", NULL,
     "write just the model's state dict, on the cpu, so that plain torch.load opens it",
     .flag = &rewriting.weights_only},
    {0, "dtype", "DTYPE", "cast the model's floating-point tensors: float16, bfloat16 or float32",
     .choices = "float16 bfloat16 float32", .text = &dtype_name},
    {0, "max-shard-size", "SIZE", "write shards of at most SIZE, such as 5GB, and their index",
     .number = &rewriting.max_shard_size},
    {0, "strip-prefix", NULL, "remove module. from the keys, as sd-strip-prefix does",
     .flag = &strips},
    {0, "prefix", "P", "strip P instead of module.", .text = &prefix},
    {0},
};

static const cli_tool tool = {
    .name = "sd-convert",
    .usage = "IN (-o OUT | -i | -n) [OPTIONS]",
    .summary =
        "Writes any checkpoint as a PyTorch file, as safetensors, or as shards of either, in "
        "one pass and in little memory. OUT's name chooses the format; one that ends in / "
        "is a folder.",
    .options = {rewrite_options, options, tensor_edit_options, input_options},
    .examples = "  sd-convert epoch9.ckpt --weights-only -o weights.pt\n"
                "  sd-convert ddp.pt --strip-prefix --dtype bfloat16 -o model.safetensors\n"
                "  sd-convert shards/ -o merged.pt\n"
                "  sd-convert base/ --merge-lora adapter/ -o tuned/\n"
                "  sd-convert gpt2/ --recipe gpt2-to-linear -o linear.pt\n"
                "  sd-convert big.pt --format safetensors --max-shard-size 5GB -o shards/\n",
    .fewest_inputs = 1,
    .most_inputs = 1,
};

static bool extraction_implied;

static sd_status edit(rewrite *job, sd_error *err)
{
    job->loss_wanted = !extraction_implied;
    sd_status status =
        strips ? sd_checkpoint_strip_prefix(job->checkpoint, prefix, &job->edit, err) : SD_OK;
    if (status == SD_OK)
        status = edit_tensors(job, dtype, err);
    if (status == SD_OK && dtype)
        status = sd_checkpoint_cast(job->checkpoint, dtype, &job->edit, err);
    return status;
}

/* A pickled optimizer holds the model's very parameters, and keeps them as they were. */
static void tell_of_detached_optimizer(const rewrite *job)
{
    sd_listing *listing;
    const sd_entry *optimizer = NULL;
    bool has_module = false;
    sd_status status = sd_listing_new(&listing, job->checkpoint, NULL, NULL);
    for (size_t i = 0; status == SD_OK && i < sd_listing_count(listing); i++) {
        const sd_entry *entry = sd_listing_at(listing, i);
        sd_kind kind = sd_value_kind(entry->value);
        has_module |= kind == SD_KIND_MODULE;
        if (kind == SD_KIND_OBJECT && sd_value_find(entry->value, "param_groups"))
            optimizer = entry;
    }
    if (optimizer && has_module)
        warning(job->input,
                "the optimizer object%s no longer shares the model's parameters, so its steps "
                "would not train the model; make a new one after loading",
                in_path(optimizer->path));
    sd_listing_free(listing);
}

static void remark(const rewrite *job, const sd_listing *result)
{
    bool stripped = rewrite_count(job, SD_CHANGE_RENAMED) + rewrite_count(job, SD_CHANGE_MERGED) +
                        rewrite_count(job, SD_CHANGE_UNWRAPPED) >
                    0;
    if (strips && !stripped)
        note(job->input, "no key has the prefix '%s'", escaped(prefix ? prefix : "module."));
    const sd_total *wrapper;
    for (size_t i = 0; !rewrite_count(job, SD_CHANGE_PARTIAL) &&
                       (wrapper = sd_listing_total(result, SD_BY_WRAPPER, i));
         i++)
        note(job->input, "the wrapper '%s' is in %s; %s removes it", wrapper->name,
             counted(wrapper->tensors, "key"),
             !strips && strcmp(wrapper->name, "module.") == 0 ? "--strip-prefix"
                                                              : "sd-strip-prefix --all");
    if (dtype && rewrite_count(job, SD_CHANGE_CAST) + rewrite_count(job, SD_CHANGE_COMPUTED) == 0)
        note(job->input, "no tensor needed a cast to %s", dtype_name);
    if (rewrite_count(job, SD_CHANGE_CAST) > 0)
        tell_of_detached_optimizer(job);
    if (dtype)
        tell_of_overflows(job);
}

int main(int argc, char **argv)
{
    rewriting.max_shard_size = UINT64_MAX; /* no option can say this much */
    cli_start(&tool, argc, argv);
    if (rewriting.max_shard_size == 0)
        cli_usage_error("--max-shard-size takes a size above 0, such as 5GB");
    if (rewriting.max_shard_size == UINT64_MAX)
        rewriting.max_shard_size = 0;
    dtype = sd_dtype_from_name(dtype_name);
    if (dtype_name && dtype != SD_FLOAT16 && dtype != SD_BFLOAT16 && dtype != SD_FLOAT32)
        cli_usage_error("--dtype takes float16, bfloat16 or float32, not '%s'", dtype_name);
    strips |= prefix != NULL;
    bool changes_tensors = check_tensor_edits();
    /* With no edit to narrow, a selection can only say what to write. */
    extraction_implied = cli.selection && cli.selection[0] && !rewriting.weights_only && !strips &&
                         !dtype && !rewriting.map_location && !changes_tensors;
    rewriting.weights_only |= extraction_implied;
    return cli_finish(
        pipeline_run(&(rewrite_steps){.trim = remove_parts, .edit = edit, .remark = remark}));
}
