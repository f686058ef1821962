#include "common/tensor_edits.h"

#include "common/messages.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

static cli_list removed;
static bool folds;
static sd_fold_options folding = {
    .struct_size = sizeof folding, .lora_alpha = NAN, .spectral_dim = UINT64_MAX};
static const char *block_size;
static cli_list adapters;
static cli_list recipes;
static sd_recipe_options applying = SD_OPTIONS(sd_recipe_options);

const cli_option tensor_edit_options[] = {
    {0, "remove", "PATH", "leave out this part, such as optimizer; may be repeated",
     .list = &removed},
    {0, "merge-lora", "ADAPTER", "merge the LoRA or DoRA adapter in this PEFT folder",
     .list = &adapters},
    {0, "recipe", "FILE", "apply the steps of a recipe, or of an installed one by its name",
     .list = &recipes},
    {0, "reverse", NULL, "undo the steps of the recipe", .flag = &applying.reverse},
    {0, "config", "FILE", "take the recipe's sizes from FILE, not from the folder's config.json",
     .text = &applying.config},
    {0, "fold", NULL,
     "make plain weights from weight norm, spectral norm, pruning masks, scaled float8 and LoRA "
     "factors",
     .flag = &folds},
    {0, "lora-alpha", "A", "for --fold: scale LoRA's product by A / rank",
     .real = &folding.lora_alpha},
    {0, "lora-config", "FILE", "for --fold: follow this adapter_config.json",
     .text = &folding.lora_config},
    {0, "block-size", "R[xC]", "for --fold: the rows and columns that share a float8 scale",
     .text = &block_size},
    {0, "spectral-dim", "N", "for --fold: spectral norm's dim, where the file does not show it",
     .number = &folding.spectral_dim},
    {0},
};

static uint64_t take_size(const char **rest)
{
    char *end;
    bool is_number = isdigit((unsigned char)**rest);
    uint64_t size = strtoull(*rest, &end, 10);
    *rest = end;
    return is_number ? size : 0;
}

static void parse_block_size(void)
{
    const char *rest = block_size;
    folding.block_rows = folding.block_columns = take_size(&rest);
    if (*rest == 'x' || *rest == ',') {
        rest++;
        folding.block_columns = take_size(&rest);
    }
    if (*rest || !folding.block_rows || !folding.block_columns)
        cli_usage_error("--block-size takes sizes such as 128 or 1x32, not '%s'", block_size);
}

bool check_tensor_edits(void)
{
    bool has_alpha = !isnan(folding.lora_alpha);
    folding.has_spectral_dim = folding.spectral_dim != UINT64_MAX;
    if (has_alpha && (folding.lora_alpha == 0 || isinf(folding.lora_alpha)))
        cli_usage_error("--lora-alpha takes a number above 0");
    if (has_alpha && folding.lora_config)
        cli_usage_error("give either --lora-alpha or --lora-config, not both");
    if (!folds && (has_alpha || folding.lora_config || block_size || folding.has_spectral_dim))
        cli_usage_error("--lora-alpha, --lora-config, --block-size and --spectral-dim need --fold");
    if (recipes.count == 0 && (applying.reverse || applying.config))
        cli_usage_error("--reverse and --config need --recipe");
    if (!has_alpha)
        folding.lora_alpha = 0;
    if (block_size)
        parse_block_size();
    return folds || adapters.count > 0 || recipes.count > 0;
}

sd_status remove_parts(rewrite *job, sd_error *err)
{
    return removed.count > 0 ? sd_checkpoint_remove(job->checkpoint, removed.items, removed.count,
                                                    &job->edit, err)
                             : SD_OK;
}

static sd_status fold(rewrite *job, sd_dtype later_cast, sd_error *err)
{
    size_t before = rewrite_count(job, SD_CHANGE_COMPUTED);
    folding.later_cast = later_cast;
    sd_status status = sd_checkpoint_fold(job->checkpoint, &folding, &job->edit, err);
    if (status == SD_OK && rewrite_count(job, SD_CHANGE_COMPUTED) == before)
        note(job->input, "no weight needed folding");
    return status;
}

static sd_status merge(rewrite *job, const char *path, sd_dtype later_cast, sd_error *err)
{
    sd_checkpoint *adapter;
    sd_open_options options = cli.open;
    options.member = NULL;
    sd_status status = sd_checkpoint_open(&adapter, path, &options, err);
    if (status == SD_OK && rewriting.output) {
        status = sd_checkpoint_guard_input(adapter, rewriting.output, &job->save, err);
        if (status != SD_OK && sd_error_cause(err) == SD_CAUSE_OUTPUT_IS_INPUT)
            advise(err, "That is the adapter. Choose another name.");
    }
    if (status == SD_OK)
        status = sd_checkpoint_merge_lora(job->checkpoint, adapter, later_cast, &job->edit, err);
    sd_checkpoint_free(adapter);
    return status;
}

static sd_status apply_recipe(rewrite *job, const char *path, sd_error *err)
{
    sd_recipe *recipe;
    sd_status status = sd_recipe_open(&recipe, path, err);
    if (status == SD_OK)
        status = sd_checkpoint_apply_recipe(job->checkpoint, recipe, &applying, &job->edit, err);
    sd_recipe_free(recipe);
    return status;
}

sd_status edit_tensors(rewrite *job, sd_dtype later_cast, sd_error *err)
{
    sd_status status = folds ? fold(job, later_cast, err) : SD_OK;
    for (size_t i = 0; i < adapters.count && status == SD_OK; i++)
        status = merge(job, adapters.items[i], later_cast, err);
    for (size_t i = 0; i < recipes.count && status == SD_OK; i++)
        status =
            apply_recipe(job, recipes.items[applying.reverse ? recipes.count - 1 - i : i], err);
    return status;
}
