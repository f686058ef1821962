#include "edit/recipe/recipe.h"

/* A word is a name, a number or an operator. */
static sd_text next_word(const char **rest)
{
    const char *start = *rest + strspn(*rest, " ");
    size_t size = strcspn(start, " */+-(),");
    size += size == 0 && start[0];
    *rest = start + size;
    return (sd_text){start, size};
}

/* Dots lead into nested objects, as in "text_config.hidden_size". */
static const json_t *look_up(const json_t *value, sd_text name)
{
    char part[128];
    while (value && name.size > 0) {
        const char *dot = memchr(name.data, '.', name.size);
        size_t size = dot ? (size_t)(dot - name.data) : name.size;
        if (size >= sizeof part)
            return NULL;
        memcpy(part, name.data, size);
        part[size] = '\0';
        value = json_object_get(value, part);
        name = sd_text_from(name, size + (dot != NULL));
    }
    return value;
}

static sd_size_result read_operand(int64_t *number, sd_text word, const json_t *config)
{
    uint64_t literal;
    if (sd_text_to_number(word, &literal) && literal <= INT64_MAX) {
        *number = (int64_t)literal;
        return SD_SIZE_OK;
    }
    if (word.size == 0 || strchr("*/+-(),.0123456789", word.data[0]) || sd_text_is(word, "or"))
        return SD_SIZE_MALFORMED;
    return sd_json_integer(look_up(config, word), number) && *number >= 0 ? SD_SIZE_OK
                                                                          : SD_SIZE_UNKNOWN;
}

/* Reads up to the end or through the next "or", and leaves *rest NULL at the end. */
static sd_size_result read_product(int64_t *product, const char **rest, const json_t *config)
{
    bool is_known = true;
    *product = 1;
    for (sd_text sign = sd_text_of("*"); !sd_text_is(sign, "or"); sign = next_word(rest)) {
        if (sign.size == 0) {
            *rest = NULL;
            break;
        }
        int64_t operand = 0;
        sd_size_result result = read_operand(&operand, next_word(rest), config);
        if (result == SD_SIZE_MALFORMED || !(sd_text_is(sign, "*") || sd_text_is(sign, "/")))
            return SD_SIZE_MALFORMED;
        is_known &= result == SD_SIZE_OK;
        if (sd_text_is(sign, "*"))
            is_known &= !__builtin_mul_overflow(*product, operand, product);
        else if (is_known && operand > 0 && *product % operand == 0)
            *product /= operand;
        else
            is_known = false;
    }
    return is_known ? SD_SIZE_OK : SD_SIZE_UNKNOWN;
}

sd_size_result sd_evaluate_size(int64_t *size, const json_t *value, const json_t *config)
{
    if (!json_is_string(value))
        return sd_json_integer(value, size) ? SD_SIZE_OK : SD_SIZE_MALFORMED;
    sd_size_result best = SD_SIZE_UNKNOWN;
    for (const char *rest = json_string_value(value); rest;) {
        int64_t product;
        sd_size_result result = read_product(&product, &rest, config);
        if (result == SD_SIZE_MALFORMED)
            return result;
        if (result == SD_SIZE_OK && best != SD_SIZE_OK) {
            *size = product;
            best = SD_SIZE_OK;
        }
    }
    return best;
}
