#include "formats/torchscript/classes.h"

#include "pickle/pickle.h"

#include <stdio.h>

/* Longer names make no module or class, which keeps the keys in proportion to the code. */
enum { LONGEST_NAME = 1024, KEY_SIZE = 3 * LONGEST_NAME + 2 };

/* NULL data if a name is too long. */
static sd_text make_key(char key[KEY_SIZE], sd_text module, sd_text class, sd_text attribute)
{
    if (sd_max(module.size, sd_max(class.size, attribute.size)) > LONGEST_NAME)
        return (sd_text){0};
    int size = snprintf(key, KEY_SIZE, "%.*s:%.*s:%.*s", (int)module.size, module.data,
                        (int)class.size, class.data, (int)attribute.size, attribute.data);
    return (sd_text){key, (size_t)size};
}

static bool declare(sd_script_classes *classes, sd_text module, sd_text class, sd_text attribute,
                    sd_declared what)
{
    char room[KEY_SIZE];
    sd_text key = make_key(room, module, class, attribute);
    if (!key.data)
        return true;
    key.data = sd_arena_text(&classes->keys, key);
    size_t *value = key.data ? sd_map_put(&classes->declared, key, what) : NULL;
    if (value)
        *value = what;
    return value != NULL;
}

/* Takes the text before the first mark, and the mark, off the front of *rest. */
static sd_text cut(sd_text *rest, char mark)
{
    const char *found = memchr(rest->data, mark, rest->size);
    sd_text before = {rest->data, found ? (size_t)(found - rest->data) : rest->size};
    *rest = sd_text_from(*rest, before.size + (found != NULL));
    return before;
}

static bool declare_list(sd_script_classes *classes, sd_text module, sd_text class, sd_text line,
                         sd_declared what)
{
    bool ok = true;
    for (cut(&line, '"'); ok && line.size > 0; cut(&line, '"')) {
        sd_text name = cut(&line, '"');
        ok = name.size == 0 || declare(classes, module, class, name, what);
    }
    return ok;
}

static bool read_code(sd_script_classes *classes, sd_text module, sd_text code)
{
    sd_text none = sd_text_of("");
    sd_text class = none;
    bool ok = true;
    while (ok && code.size > 0) {
        sd_text line = cut(&code, '\n');
        if (sd_text_starts(line, sd_text_of("class "))) {
            line = sd_text_from(line, strlen("class "));
            class = sd_text_ends(line, "(Module):") ? cut(&line, '(') : none;
            ok = class.size == 0 || declare(classes, module, class, none, SD_DECLARED_OLD_MODULE);
        } else if (class.size > 0 && sd_text_starts(line, sd_text_of("  __parameters__ = ["))) {
            ok = declare_list(classes, module, class, line, SD_DECLARED_PARAMETER);
        } else if (class.size > 0 && sd_text_starts(line, sd_text_of("  __buffers__ = ["))) {
            ok = declare(classes, module, class, none, SD_DECLARED_MODULE) &&
                 declare_list(classes, module, class, line, SD_DECLARED_BUFFER);
        }
    }
    return ok;
}

/* The code of the module a.b is the record code/a/b.py. */
static size_t find_code(sd_script_classes *classes, sd_text module)
{
    char path[LONGEST_NAME + sizeof ".py"];
    for (size_t i = 0; i < module.size; i++)
        path[i] = (char)(module.data[i] == '.' ? '/' : module.data[i]);
    memcpy(path + module.size, ".py", sizeof ".py");
    return sd_records_take(classes->records, "code/", (sd_text){path, module.size + strlen(".py")});
}

static sd_status read_module_once(sd_script_classes *classes, sd_text module, sd_error *err)
{
    char room[KEY_SIZE];
    sd_text none = sd_text_of("");
    sd_text mark = make_key(room, module, none, none);
    if (!mark.data || sd_map_get(&classes->declared, mark) != SD_ABSENT)
        return SD_OK;
    if (!declare(classes, module, none, none, SD_UNDECLARED))
        return sd_fail_memory(err);
    size_t index = find_code(classes, module);
    sd_zip *zip = &classes->records->zip;
    /* Only PyTorch's built-in classes come without code. Others would lose their parameters. */
    if (index == SD_ABSENT && sd_text_starts(module, sd_text_of("__torch__")) &&
        !sd_text_starts(module, sd_text_of("__torch__.torch.classes")))
        return sd_fail_damaged(err, zip->source->name, "damaged: the code of '%s' is missing",
                               module.data);
    if (index == SD_ABSENT)
        return SD_OK;
    if (zip->records[index].size > classes->max_size)
        return sd_fail_pickle_size(err, zip->source->name, classes->max_size);
    classes->max_size -= zip->records[index].size;
    sd_source *code;
    sd_status status = sd_zip_load(&code, zip, index, err);
    if (status == SD_OK &&
        !read_code(classes, module, (sd_text){(const char *)code->memory, code->size}))
        status = sd_fail_memory(err);
    sd_source_release(code);
    return status;
}

sd_status sd_script_look_up(sd_declared *out, sd_script_classes *classes, const sd_node *class,
                            sd_text attribute, sd_error *err)
{
    char room[KEY_SIZE];
    *out = SD_UNDECLARED;
    if (!sd_is(class, SD_NODE_GLOBAL))
        return SD_OK;
    sd_status status = read_module_once(classes, *class->module, err);
    sd_text key = make_key(room, *class->module, *class->name, attribute);
    size_t what = key.data ? sd_map_get(&classes->declared, key) : SD_ABSENT;
    if (what != SD_ABSENT)
        *out = (sd_declared)what;
    return status;
}

void sd_script_classes_free(sd_script_classes *classes)
{
    sd_map_free(&classes->declared);
    sd_arena_free(&classes->keys);
}
