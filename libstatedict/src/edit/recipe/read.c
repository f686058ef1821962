/* From a recipe's JSON to its steps. An unknown field is refused, as it is most likely misspelled.
 */
#include "edit/recipe/recipe.h"

#include <limits.h>
#include <stdio.h>

#define COMMON_FIELDS " op from to guess comment optional model_type"

static const struct {
    const char *name;
    const char *fields; /* each between spaces */
    const char *needed;
    sd_op inverse;
} ops[] = {
    [SD_OP_RENAME] = {"rename", " shape ", "to", SD_OP_RENAME},
    [SD_OP_TRANSPOSE] = {"transpose", " dim dims shape ", "from", SD_OP_TRANSPOSE},
    [SD_OP_SPLIT] = {"split", " dim parts groups ", "to", SD_OP_JOIN},
    [SD_OP_JOIN] = {"join", " dim parts groups shape ", "to", SD_OP_SPLIT},
    [SD_OP_STACK] = {"stack", " dim shape ", "to", SD_OP_UNSTACK},
    [SD_OP_UNSTACK] = {"unstack", " dim shape ", "to", SD_OP_STACK},
    [SD_OP_ROPE] = {"rope", " dim head_size shape ", "head_size", SD_OP_ROPE},
    [SD_OP_RESIZE] = {"resize", " dim size shape ", "size", SD_OP_COUNT},
    [SD_OP_DROP] = {"drop", " ", "from", SD_OP_COUNT},
};

const char *sd_op_name(sd_op op)
{
    return ops[op].name;
}

static bool is_listed(const char *list, const char *word)
{
    char spaced[32];
    int size = snprintf(spaced, sizeof spaced, " %s ", word);
    return (size_t)size < sizeof spaced && !strchr(word, ' ') && strstr(list, spaced);
}

static bool are_sizes(const json_t *list, bool allows_null)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (sd_evaluate_size(&(int64_t){0}, item, NULL) == SD_SIZE_MALFORMED &&
            !(allows_null && json_is_null(item)))
            return false;
    }
    return json_is_array(list);
}

/* What a field must be, if it is not; else NULL. */
static const char *check_field(const sd_step *step, const char *name, const json_t *value)
{
    size_t count = json_array_size(value);
    if (is_listed(" dim groups head_size size ", name))
        return sd_evaluate_size(&(int64_t){0}, value, NULL) == SD_SIZE_MALFORMED
                   ? "a whole number, or a text such as \"dim / n_heads\""
                   : NULL;
    if (strcmp(name, "parts") == 0)
        return are_sizes(value, false) && count == sd_max(step->from.count, step->to.count)
                   ? NULL
                   : "a list with a whole number for each part";
    if (strcmp(name, "dims") == 0)
        return are_sizes(value, false) && count == 2 && !json_object_get(step->json, "dim")
                   ? NULL
                   : "a list of two dimensions, in place of \"dim\"";
    if (strcmp(name, "shape") == 0)
        return are_sizes(value, true) ? NULL : "a list of sizes and nulls";
    if (strcmp(name, "optional") == 0)
        return json_is_boolean(value) ? NULL : "true or false";
    return is_listed(" guess model_type ", name) && !json_is_string(value) ? "a text" : NULL;
}

static sd_status check_fields(const sd_step *step, sd_error *err)
{
    for (void *at = json_object_iter(step->json); at; at = json_object_iter_next(step->json, at)) {
        const char *name = json_object_iter_key(at);
        if (!is_listed(COMMON_FIELDS " ", name) && !is_listed(ops[step->op].fields, name))
            return sd_fail(err, SD_ERR_FORMAT, "\"%s\" is not among its fields (%s%s)", name,
                           ops[step->op].fields + 1, &COMMON_FIELDS[1]);
        const char *wanted = check_field(step, name, json_object_iter_value(at));
        if (wanted)
            return sd_fail(err, SD_ERR_FORMAT, "\"%s\" must be %s", name, wanted);
    }
    return json_object_get(step->json, ops[step->op].needed)
               ? SD_OK
               : sd_fail(err, SD_ERR_FORMAT, "it lacks \"%s\"", ops[step->op].needed);
}

static sd_status read_patterns(sd_patterns *out, sd_recipe *recipe, sd_step *step, const char *name,
                               bool is_list, sd_error *err)
{
    const json_t *value = json_object_get(step->json, name);
    if (!value)
        return sd_fail(err, SD_ERR_FORMAT, "it lacks \"%s\"", name);
    out->count = is_list ? sd_max(1, json_array_size(value)) : 1;
    out->items = sd_arena_alloc(&recipe->arena, out->count * sizeof *out->items);
    if (!out->items)
        return sd_fail_memory(err);
    for (size_t i = 0; i < out->count; i++) {
        const char *text = json_string_value(is_list ? json_array_get(value, i) : value);
        if (!text)
            return sd_fail(err, SD_ERR_FORMAT, "\"%s\" must be %s", name,
                           is_list ? "a list of keys" : "one key");
        const char *fault = sd_pattern_parse(&out->items[i], &step->placeholders, text);
        if (fault)
            return sd_fail(err, SD_ERR_FORMAT, "'%s' %s", text, fault);
    }
    return SD_OK;
}

/* Says what is wrong with the placeholders of the two sides, or returns NULL. */
static const char *check_placeholders(const sd_step *step)
{
    uint32_t from = step->from.items[0].placeholders;
    uint32_t to = 0;
    for (size_t i = 0; i < step->to.count; i++)
        to |= step->to.items[i].placeholders;
    for (size_t i = 0; i < step->from.count && step->op == SD_OP_JOIN; i++) {
        if (step->from.items[i].placeholders != to)
            return "its keys do not all have the same placeholders";
    }
    if (step->op != SD_OP_STACK && step->op != SD_OP_UNSTACK)
        return to & ~from ? "a new key has a placeholder that the old one lacks" : NULL;
    uint32_t index = (from ^ to) & (step->op == SD_OP_STACK ? from : to);
    return index == (from ^ to) && __builtin_popcount(index) == 1
               ? NULL
               : "the separate keys need exactly one placeholder more than the stacked one";
}

const char *sd_invert_step(sd_step *out, const sd_step *step)
{
    *out = *step;
    out->op = ops[step->op].inverse;
    out->is_reversed = true;
    out->from = step->to;
    out->to = step->from;
    if (out->op == SD_OP_COUNT)
        return "it loses values, or makes them up";
    return check_placeholders(out) ? "its new keys lack a placeholder of the old ones" : NULL;
}

static sd_status read_step(sd_recipe *recipe, sd_step *step, sd_error *err)
{
    const char *op = json_string_value(json_object_get(step->json, "op"));
    while (op && step->op < SD_OP_COUNT && strcmp(op, ops[step->op].name) != 0)
        step->op++;
    if (!op || step->op == SD_OP_COUNT)
        return sd_fail(err, SD_ERR_FORMAT,
                       "\"op\" must be rename, transpose, split, join, stack, unstack, rope, "
                       "resize or drop%s%s%s",
                       op ? ", not '" : "", op ? op : "", op ? "'" : "");
    sd_status status =
        read_patterns(&step->from, recipe, step, "from", step->op == SD_OP_JOIN, err);
    step->to = step->from;
    if (status == SD_OK && json_object_get(step->json, "to"))
        status = read_patterns(&step->to, recipe, step, "to", step->op == SD_OP_SPLIT, err);
    if (status == SD_OK)
        status = check_fields(step, err);
    const char *fault = status == SD_OK ? check_placeholders(step) : NULL;
    return fault ? sd_fail(err, SD_ERR_FORMAT, "%s: '%s' to '%s'", fault, step->from.items[0].text,
                           step->to.items[0].text)
                 : status;
}

static sd_status read_steps(sd_recipe *recipe, sd_error *err)
{
    const json_t *steps = json_object_get(recipe->json, "steps");
    sd_status status = json_is_array(steps) ? SD_OK
                                            : sd_fail(err, SD_ERR_FORMAT,
                                                      "%s: it has no list \"steps\"", recipe->name);
    for (size_t i = 0; i < json_array_size(steps) && status == SD_OK; i++) {
        sd_step step = {.number = i + 1, .json = json_array_get(steps, i)};
        status = read_step(recipe, &step, err);
        if (status == SD_ERR_FORMAT)
            sd_error_prepend(err, "%s: step %zu", recipe->name, step.number);
        if (status == SD_OK && !SD_PUSH(&recipe->steps, step))
            status = sd_fail_memory(err);
    }
    if (status == SD_ERR_FORMAT)
        sd_advise(err, "Correct the recipe. statedict-recipes(5) describes its steps.");
    return status;
}

/* Takes over json. */
static sd_status make_recipe(sd_recipe **out, json_t *json, const char *name, sd_error *err)
{
    sd_recipe *recipe = calloc(1, sizeof *recipe);
    if (!recipe) {
        json_decref(json);
        return sd_fail_memory(err);
    }
    recipe->json = json;
    recipe->name = sd_arena_text(&recipe->arena, sd_text_of(name));
    sd_status status = recipe->name ? read_steps(recipe, err) : sd_fail_memory(err);
    if (status == SD_OK)
        *out = recipe;
    else
        sd_recipe_free(recipe);
    return status;
}

/* The library lies in PREFIX/lib, or in a folder within that. */
static const char *find_installed(char path[PATH_MAX], const char *name)
{
    const char *library = sd_os_own_path();
    const char *file = library ? sd_base_name(library) : "";
    if (strchr(name, '/') || !sd_text_starts(sd_text_of(file), sd_text_of("libstatedict.")))
        return name;
    for (int levels = 1; levels <= 2; levels++) {
        int size = snprintf(path, PATH_MAX, "%.*s%.*sshare/statedict/recipes/%s%s",
                            (int)(file - library), library, 3 * levels, "../../", name,
                            sd_text_ends(sd_text_of(name), ".json") ? "" : ".json");
        if (size < PATH_MAX && !sd_os_stat(path).error)
            return path;
    }
    return name;
}

sd_status sd_recipe_open(sd_recipe **out, const char *path, sd_error *err)
{
    *out = NULL;
    if (!path)
        return sd_fail(err, SD_ERR_ARGUMENT, "the path is NULL");
    char installed[PATH_MAX];
    sd_file_info info = sd_os_stat(path);
    bool is_file = !info.error && info.kind != SD_FILE_FOLDER;
    json_t *json;
    sd_status status =
        sd_read_settings(&json, is_file ? path : find_installed(installed, path), err);
    if (status == SD_ERR_IO && !is_file)
        sd_advise(err, "Check the path. statedict-recipes(5) names the installed recipes.");
    return status == SD_OK ? make_recipe(out, json, path, err) : status;
}

sd_status sd_recipe_parse(sd_recipe **out, const char *json, sd_error *err)
{
    static const char name[] = "the recipe";
    *out = NULL;
    json_t *parsed;
    sd_status status = json ? sd_parse_settings(&parsed, sd_text_of(json), name, err)
                            : sd_fail(err, SD_ERR_ARGUMENT, "the recipe is NULL");
    return status == SD_OK ? make_recipe(out, parsed, name, err) : status;
}

void sd_recipe_free(sd_recipe *recipe)
{
    if (!recipe)
        return;
    json_decref(recipe->json);
    sd_arena_free(&recipe->arena);
    free(recipe->steps.items);
    free(recipe);
}
