/* What users type: selections, device maps, prefixes, globs, patterns and replacements, as an
 * input's first two lines. An input with a NUL in it is a fingerprint from another host. */
#include "fuzz.h"

#include "compare/many/fingerprint.h"

static const char *const SAMPLE = FIXTURES "/training/gan_one_prefixed.pt";

static void rename_keys(sd_checkpoint *checkpoint, const char *pattern, const char *replacement)
{
    sd_rules *rules;
    REQUIRE(sd_rules_new(&rules, &error) == SD_OK);
    succeeded(sd_rules_add(rules, SD_RULE_REPLACE, pattern, replacement, &error));
    succeeded(sd_rules_add(rules, SD_RULE_DROP, replacement, NULL, &error));
    succeeded(sd_checkpoint_apply_rules(checkpoint, rules, NULL, &error));
    sd_rules_free(rules);
}

/* The rules that we work out must be ones that we accept. */
static void rename_back(sd_checkpoint *edited, const sd_checkpoint *original)
{
    const char *part = sd_value_string(sd_value_key(sd_checkpoint_root(original), 0), NULL);
    sd_needs *needs;
    sd_readings *readings = NULL;
    sd_fit *fit = NULL;
    const char *report;
    REQUIRE(sd_needs_from_checkpoint(&needs, original, part, &error) == SD_OK);
    if (succeeded(sd_fit_new(&fit, edited, part, needs, &error)))
        succeeded(sd_fit_report(fit, 0, &report, &error));
    if (succeeded(sd_readings_new(&readings, edited, part, needs, &error)) &&
        sd_readings_count(readings) > 0) {
        sd_edit_options options = {.struct_size = sizeof options, .selection = part};
        REQUIRE(sd_checkpoint_apply_rules(edited, sd_readings_at(readings, 0), &options, &error) ==
                SD_OK);
    }
    sd_fit_free(fit);
    sd_readings_free(readings);
    sd_needs_free(needs);
}

static void use_texts(const sd_checkpoint *original, const char *first, const char *second)
{
    sd_checkpoint *checkpoint;
    const sd_value *value;
    REQUIRE(sd_checkpoint_open(&checkpoint, SAMPLE, &fuzz_limits, &error) == SD_OK);
    succeeded(sd_checkpoint_select(checkpoint, first, &value, &error));
    succeeded(sd_checkpoint_map_location(checkpoint, first, NULL, &error));
    succeeded(sd_checkpoint_strip_prefix(checkpoint, second, NULL, &error));
    rename_keys(checkpoint, first, second);
    rename_back(checkpoint, original);
    succeeded(sd_checkpoint_set_int(checkpoint, second, 1, &error));
    sd_diff_options options = {
        .struct_size = sizeof options, .ignore = &first, .ignore_count = 1, .work = &fuzz_work};
    sd_diff *diff;
    succeeded(sd_diff_new(&diff, original, checkpoint, &options, &error));
    sd_diff_free(diff);
    sd_checkpoint_free(checkpoint);
}

/* The input overwrites a part of a real fingerprint, which then gets a true checksum again. */
static void take_census(const sd_fingerprint *real, const uint8_t *data, size_t size)
{
    enum { PATCH_AT = 3 };
    size_t real_size;
    const void *bytes = sd_fingerprint_data(real, &real_size);
    sd_buffer changed = {0};
    sd_buffer_add(&changed, bytes, real_size - SD_SHA256_SIZE);
    size_t room = changed.size;
    for (size_t i = 0; room > 0 && i + PATCH_AT <= size; i += PATCH_AT)
        changed.data[sd_load_le(data + i, 2) % room] = data[i + 2];
    REQUIRE(sd_fingerprint_seal(&changed, &error) == SD_OK);
    sd_census *census;
    REQUIRE(sd_census_new(&census, &error) == SD_OK);
    REQUIRE(sd_census_add(census, bytes, real_size, &error) == SD_OK);
    succeeded(sd_census_add(census, changed.data, changed.size, &error));
    REQUIRE(sd_census_add(census, bytes, real_size, &error) == SD_OK);
    REQUIRE(sd_census_finish(census, &error) == SD_OK);
    char text[200];
    for (size_t i = 0; i < sd_census_count(census); i++)
        sd_path_text(sd_census_at(census, i)->path, text, sizeof text);
    REQUIRE(sd_census_group(census, 0) ==
            sd_census_group(census, sd_census_summarize(census)->inputs - 1));
    sd_census_free(census);
    sd_buffer_free(&changed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static sd_checkpoint *original;
    static sd_fingerprint *fingerprint;
    if (!original) {
        REQUIRE(sd_checkpoint_open(&original, SAMPLE, &fuzz_limits, &error) == SD_OK);
        REQUIRE(sd_fingerprint_new(&fingerprint, original, NULL, &error) == SD_OK);
    }
    char text[200] = "";
    memcpy(text, data, sd_min(size, sizeof text - 1));
    if (memchr(data, '\0', size)) {
        take_census(fingerprint, data, sd_min(size, sizeof text));
        return 0;
    }
    char *second = text + strcspn(text, "\n");
    if (*second)
        *second++ = '\0';
    use_texts(original, text, second);
    return 0;
}
