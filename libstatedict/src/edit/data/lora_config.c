#include "edit/data/lora_config.h"

#include "base/memory.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <inttypes.h>
#include <math.h>
#include <pcre2.h>
#include <strings.h>

static bool is_set(const json_t *value)
{
    return value && !json_is_null(value) && !json_is_false(value) &&
           !(json_is_array(value) && json_array_size(value) == 0) &&
           !(json_is_object(value) && json_object_size(value) == 0);
}

/* PEFT names its variants use_X or X_config, so a later release's are refused too. The exceptions
 * among the latter only say how the factors were initialised. */
static bool names_variant(const char *name)
{
    sd_text text = sd_text_of(name);
    if (sd_text_starts(text, sd_text_of("use_")))
        return !SD_WORD_IS_AMONG(sd_text_of(name), "use_dora", "use_rslora");
    if (sd_text_ends(text, "_config"))
        return !SD_WORD_IS_AMONG(sd_text_of(name), "runtime_config", "eva_config", "loftq_config",
                                 "corda_config", "astra_config", "lora_ga_config");
    return SD_WORD_IS_AMONG(sd_text_of(name), "alora_invocation_tokens", "layer_replication",
                            "target_parameters", "trainable_token_indices", "ensure_weight_tying",
                            "enable_lora");
}

static sd_status refuse_variant(const sd_lora_config *config, const char *name, const char *value,
                                sd_error *err)
{
    sd_error_fill(err, SD_ERR_UNSUPPORTED,
                  "%s: only LoRA and DoRA can be merged, and this adapter has %s%s%s", config->path,
                  name, value[0] ? " " : "", value);
    sd_advise(err, "Merge it with PEFT's merge_and_unload().");
    return SD_ERR_UNSUPPORTED;
}

static sd_status fail_field(const sd_lora_config *config, const char *name, const char *wanted,
                            sd_error *err)
{
    sd_error_fill(err, SD_ERR_FORMAT, "%s: \"%s\" must be %s", config->path, name, wanted);
    sd_advise(err, "Use the configuration that PEFT saved with the adapter.");
    return SD_ERR_FORMAT;
}

static sd_status check_field(const sd_lora_config *config, const char *name, const json_t *value,
                             sd_error *err)
{
    const char *text = json_string_value(value);
    if (!is_set(value))
        return SD_OK;
    if (names_variant(name))
        return refuse_variant(config, name, "", err);
    /* The others change the base's weights when the adapter is loaded. */
    if (strcmp(name, "init_lora_weights") == 0 && text &&
        !SD_WORD_IS_AMONG(sd_text_of(text), "gaussian", "eva", "orthogonal"))
        return refuse_variant(config, name, text, err);
    if (SD_WORD_IS_AMONG(sd_text_of(name), "use_dora", "use_rslora", "fan_in_fan_out",
                         "lora_bias") &&
        !json_is_true(value))
        return fail_field(config, name, "true or false", err);
    if (SD_WORD_IS_AMONG(sd_text_of(name), "rank_pattern", "alpha_pattern") &&
        !json_is_object(value))
        return fail_field(config, name, "an object", err);
    if (strcmp(name, "modules_to_save") == 0 && !json_is_array(value))
        return fail_field(config, name, "a list", err);
    return SD_OK;
}

sd_status sd_lora_config_read(sd_lora_config *config, const char *path, sd_error *err)
{
    *config = (sd_lora_config){.path = path};
    sd_status status = sd_read_settings(&config->json, path, err);
    if (status != SD_OK)
        return status;
    json_t *json = config->json;
    const char *type = json_string_value(json_object_get(json, "peft_type"));
    if (!type)
        return fail_field(config, "peft_type", "\"LORA\"", err);
    if (!SD_WORD_IS_AMONG(sd_text_of(type), "LORA"))
        return refuse_variant(config, "peft_type", type, err);
    for (void *at = json_object_iter(json); at && status == SD_OK;
         at = json_object_iter_next(json, at))
        status = check_field(config, json_object_iter_key(at), json_object_iter_value(at), err);
    return status;
}

bool sd_lora_flag(const sd_lora_config *config, const char *name)
{
    return json_is_true(json_object_get(config->json, name));
}

/* A pattern is a regular expression for the end of a name, from the start of a component. Returns
 * PCRE2's result. */
static int match_pattern(const char *pattern, sd_text module)
{
    static const char start[] = "(.*\\.)?(";
    sd_buffer whole = {0};
    sd_buffer_add(&whole, start, strlen(start));
    sd_buffer_add(&whole, pattern, strlen(pattern));
    sd_buffer_add(&whole, ")$", 2);
    int result = PCRE2_ERROR_HEAP_FAILED;
    PCRE2_SIZE offset;
    pcre2_code *code =
        whole.failed
            ? NULL
            : pcre2_compile(whole.data, whole.size,
                            PCRE2_ANCHORED | PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C,
                            &result, &offset, NULL);
    pcre2_match_data *match = code ? pcre2_match_data_create(1, NULL) : NULL;
    if (match)
        result = pcre2_match(code, (PCRE2_SPTR)module.data, module.size, 0, 0, match, NULL);
    else if (code || result == PCRE2_ERROR_HEAP_FAILED)
        result = PCRE2_ERROR_NOMEMORY;
    else
        result = PCRE2_ERROR_BADDATA;
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    sd_buffer_free(&whole);
    return result;
}

/* The first pattern that matches counts. */
static sd_status find_number(double *number, const sd_lora_config *config, const char *usual,
                             const char *exceptions, sd_text module, sd_error *err)
{
    json_t *patterns = json_object_get(config->json, exceptions);
    const json_t *value = json_object_get(config->json, usual);
    const char *name = usual;
    for (void *at = json_object_iter(patterns); at && name == usual;
         at = json_object_iter_next(patterns, at)) {
        int result = match_pattern(json_object_iter_key(at), module);
        if (result == PCRE2_ERROR_NOMEMORY)
            return sd_fail_memory(err);
        if (result == PCRE2_ERROR_NOMATCH)
            continue;
        name = json_object_iter_key(at);
        value = json_object_iter_value(at);
        if (result < 0)
            return fail_field(config, name, "a valid regular expression", err);
    }
    *number = json_number_value(value);
    return json_is_number(value) ? SD_OK : fail_field(config, name, "a number", err);
}

sd_status sd_lora_scale(double *scale, const sd_lora_config *config, sd_text module, int64_t rank,
                        sd_error *err)
{
    double stated = 0;
    double alpha = 0;
    sd_status status = find_number(&stated, config, "r", "rank_pattern", module, err);
    if (status == SD_OK)
        status = find_number(&alpha, config, "lora_alpha", "alpha_pattern", module, err);
    if (status == SD_OK && stated != (double)rank) {
        status = sd_fail(err, SD_ERR_CONFLICT,
                         "%s: it gives '%.*s' the rank %g, but its factors have %" PRId64,
                         config->path, (int)module.size, module.data, stated, rank);
        sd_advise(err, "Use the configuration that PEFT saved with the adapter.");
    }
    *scale = alpha / (sd_lora_flag(config, "use_rslora") ? sqrt((double)rank) : (double)rank);
    return status;
}

bool sd_lora_saves_module(const sd_lora_config *config, sd_text key)
{
    const json_t *modules = json_object_get(config->json, "modules_to_save");
    for (const char *dot; (dot = sd_text_last(key, '.'));) {
        key.size = (size_t)(dot - key.data);
        for (size_t i = 0; i < json_array_size(modules); i++) {
            const char *name = json_string_value(json_array_get(modules, i));
            if (name && sd_text_ends(key, name))
                return true;
        }
    }
    return false;
}
