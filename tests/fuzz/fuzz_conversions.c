/* Pairing, drafts, folding, recipes, adapters and means. Each line is a key of the source, or after
 * "=" one of the target, followed by a space and a digit for each dimension. A line with "{" first
 * starts JSON. That is tried as a recipe, and as the configuration of the target as an adapter. */
#include "fuzz.h"

#include "base/memory.h"

enum { MOST_RANK = 3, LONGEST = 3000 };

static void add_tensor(sd_dict *dict, char *line)
{
    static const float values[9 * 9 * 9] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
    int64_t shape[MOST_RANK];
    size_t rank = 0;
    char *sizes = line + strcspn(line, " ");
    while (sizes[0] && rank < MOST_RANK && sizes[rank + 1] >= '0' && sizes[rank + 1] <= '9') {
        shape[rank] = sizes[rank + 1] - '0';
        rank++;
    }
    *sizes = '\0';
    sd_storage *storage;
    sd_tensor *tensor;
    REQUIRE(sd_storage_copy(&storage, values, sizeof values, NULL, &error) == SD_OK);
    REQUIRE(sd_tensor_new(&tensor, storage, SD_FLOAT32, rank, shape, NULL, &error) == SD_OK);
    sd_storage_free(storage);
    succeeded(sd_dict_set(dict, line, tensor, &error));
    sd_tensor_free(tensor);
}

static sd_checkpoint *reopen(const sd_dict *dict, const char *name)
{
    sd_save_options options = {.struct_size = sizeof options, .replace = true};
    sd_checkpoint *checkpoint = NULL;
    if (succeeded(sd_dict_save(dict, scratch_path(name), &options, &error)))
        succeeded(sd_checkpoint_open(&checkpoint, scratch_path(name), &fuzz_limits, &error));
    return checkpoint;
}

static void apply(const sd_dict *dict, const char *json, bool folds)
{
    sd_checkpoint *checkpoint = reopen(dict, "source.pt");
    sd_fold_options how = {.struct_size = sizeof how, .lora_alpha = 1};
    sd_recipe *recipe = NULL;
    if (checkpoint && folds)
        succeeded(sd_checkpoint_fold(checkpoint, &how, NULL, &error));
    if (checkpoint && succeeded(sd_recipe_parse(&recipe, json, &error)))
        succeeded(sd_checkpoint_apply_recipe(checkpoint, recipe, NULL, NULL, &error));
    if (checkpoint)
        read_everything(checkpoint);
    sd_recipe_free(recipe);
    sd_checkpoint_free(checkpoint);
}

static void combine(sd_dict *const dicts[2], const char *json)
{
    sd_checkpoint *base = reopen(dicts[0], "source.pt");
    sd_checkpoint *other = reopen(dicts[1], "adapter_model.bin");
    write_scratch("adapter_config.json", json, strlen(json));
    if (base && other &&
        (succeeded(sd_checkpoint_merge_lora(base, other, SD_DTYPE_NONE, NULL, &error)) ||
         succeeded(
             sd_checkpoint_average(base, &(const sd_checkpoint *){other}, 1, NULL, NULL, &error))))
        read_everything(base);
    sd_checkpoint_free(base);
    sd_checkpoint_free(other);
}

/* Every key that a reading leaves must be one that the target takes. */
static void pair(sd_dict *source, const sd_needs *needs, bool by_order)
{
    sd_readings_options options = {sizeof options, by_order, true};
    sd_readings *readings;
    sd_fit *fit = NULL;
    if (!succeeded(
            sd_readings_find(&readings, sd_dict_checkpoint(source), NULL, needs, &options, &error)))
        return;
    REQUIRE(sd_readings_total(readings) >= sd_readings_count(readings));
    if (sd_readings_draft(readings))
        apply(source, sd_readings_draft(readings), false);
    if (sd_readings_count(readings) > 0 &&
        succeeded(sd_dict_apply_rules(source, sd_readings_at(readings, 0), NULL, &error)) &&
        succeeded(sd_fit_new(&fit, sd_dict_checkpoint(source), NULL, needs, &error)))
        REQUIRE(sd_fit_summarize(fit)->mismatched + sd_fit_summarize(fit)->unexpected == 0);
    sd_fit_free(fit);
    sd_readings_free(readings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char text[LONGEST + 1] = "";
    sd_dict *dicts[2];
    sd_needs *needs = NULL;
    memcpy(text, data, sd_min(size, LONGEST));
    REQUIRE(sd_dict_new(&dicts[0], &error) == SD_OK && sd_dict_new(&dicts[1], &error) == SD_OK);
    char *line = text;
    while (*line && *line != '{') {
        char *end = line + strcspn(line, "\n");
        char *next = end + (*end != '\0');
        *end = '\0';
        add_tensor(dicts[*line == '='], line + (*line == '='));
        line = next;
    }
    if (*line)
        apply(dicts[0], line, true);
    if (*line && sd_dict_count(dicts[1]) > 0)
        combine(dicts, line);
    if (succeeded(sd_needs_from_checkpoint(&needs, sd_dict_checkpoint(dicts[1]), NULL, &error)))
        pair(dicts[0], needs, size % 2);
    sd_needs_free(needs);
    sd_dict_free(dicts[0]);
    sd_dict_free(dicts[1]);
    return 0;
}
