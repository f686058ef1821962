/* From a listing's bytes to its JSON. Listings pass through shells, editors and mail. */
#include "formats/listing/listing.h"
#include "formats/shared/text_file.h"

#include <ctype.h>
#include <errno.h>

static bool has(sd_text text, const char *word)
{
    return memmem(text.data, text.size, word, strlen(word)) != NULL;
}

/* A tool that sorts the fields may move "tensors" far from the start, so any field will do. */
bool sd_listing_probe(sd_text head, uint64_t size)
{
    static const char *const fields[] = {"\"tensors\"", "\"format\"", "\"values\"",
                                         "\"devices\"", "\"dtypes\"", "\"state_dicts\"",
                                         "\"total\"",   "\"error\"",  "\"wrappers\""};
    (void)size;
    /* Its visible ASCII is the same in every encoding. */
    char ascii[SD_HEAD_SIZE];
    sd_text text = {ascii, 0};
    for (size_t i = 0; i < head.size && i < sizeof ascii; i++) {
        unsigned char c = (unsigned char)head.data[i];
        if (c > 0 && c < ' ' && !isspace(c) && c != '\033')
            return false;
        if (c > ' ' && c < 0x7f)
            ascii[text.size++] = (char)c;
    }
    for (size_t i = 0; i < SD_COUNT_OF(fields) && text.size > 0 && ascii[0] == '{'; i++) {
        if (has(text, fields[i]))
            return true;
    }
    /* One behind a login banner or a job's log lines is taken, to be told what is wrong. */
    return has(text, "\"tensors\":[");
}

static sd_status fail_syntax(const json_error_t *error, sd_text text, const char *name,
                             sd_error *err)
{
    size_t start = 0;
    while (start < text.size && isspace((unsigned char)text.data[start]))
        start++;
    enum json_error_code code = json_error_code(error);
    if (code == json_error_out_of_memory)
        return sd_fail_memory(err);
    const char *cause =
        start < text.size && text.data[start] != '{' ? "there is other text before the listing"
        : code == json_error_end_of_input_expected
            ? "there is other text, or a second listing, after the listing"
        : code == json_error_premature_end_of_input ? "the listing is cut off"
                                                    : "the listing is not valid JSON";
    return sd_fail_with(err, SD_CAUSE_MALFORMED_LISTING, "%s: %s (line %d, column %d: %s)", name,
                        cause, error->line, error->column, error->text);
}

static sd_status parse_text(json_t **document, sd_text text, const char *name, sd_error *err)
{
    json_error_t error;
    errno = 0;
    *document = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (errno == ENOMEM) /* which jansson does not always report */
        return sd_fail_memory(err);
    if (json_is_array(json_object_get(*document, "tensors")))
        return SD_OK;
    const char *failure =
        json_string_value(json_object_get(json_object_get(*document, "error"), "message"));
    if (failure) {
        sd_error_fill(err, SD_ERR_FORMAT, "%s: is not a listing, but the report of an error: %s",
                      name, failure);
        sd_advise(err, "Deal with that error where the checkpoint is, and list it again.");
        return SD_ERR_FORMAT;
    }
    if (!*document && (has(text, "\"tensors\"") || has(text, "\"dtypes\"")))
        return fail_syntax(&error, text, name, err);
    text.size = sd_min(text.size, SD_HEAD_SIZE);
    return sd_fail_foreign(err, name, text);
}

sd_status sd_listing_parse(json_t **document, const sd_checkpoint *checkpoint,
                           const sd_source *source, sd_error *err)
{
    *document = NULL;
    if (source->size > checkpoint->options.max_pickle_size)
        return sd_fail_limit(err, checkpoint, SD_CAUSE_MAX_PICKLE_SIZE,
                             checkpoint->options.max_pickle_size, "bytes of JSON");
    char *data;
    sd_text text;
    sd_status status = sd_read_text(&data, &text, source, "the listing", err);
    if (status == SD_OK)
        status = parse_text(document, text, source->name, err);
    free(data);
    return status;
}
