#include "fit/infer/terms.h"

#include <stdio.h>

/* Each word stands between spaces, and the first speaks for all. */
static const struct {
    const char *words;
    unsigned meaning;
} synonyms[] = {
    {" query q wq queries ", SD_QUERY},
    {" key k wk keys ", SD_KEY},
    {" value v wv values ", SD_VALUE},
    {" gate ", SD_GATE},
    {" up ", SD_UP},
    {" down ", SD_DOWN},
    {" encoder enc ", SD_ENCODER},
    {" decoder dec ", SD_DECODER},
    {" cross crossattention ", SD_CROSS},
    {" embedding embeddings embed emb embedder wte ", SD_EMBEDDING},
    {" position positions positional pos wpe ", SD_POSITION},
    {" output out o wo ", 0},
    {" attention attn att ", 0},
    {" mlp ffn ff feedforward ", 0},
    {" class cls ", 0},
    {" distillation dist ", 0},
    {" shortcut downsample skip ", 0},
};

static const char TYPES[] = " norm layernorm layrnorm normalization ln bn gn rms batch conv "
                            "convolution d dense linear lin fc w proj projection to layer layers "
                            "block blocks stage stages features model module net ";

static bool is_upper(char c)
{
    return c >= 'A' && c <= 'Z';
}

static bool is_letter(char c)
{
    return is_upper(c) || (c >= 'a' && c <= 'z') || (unsigned char)c >= 0x80;
}

static void add_term(sd_terms *out, sd_text word)
{
    char spaced[SD_LONGEST_TERM + 2] = " ";
    size_t size = sd_min(word.size, SD_LONGEST_TERM - 1);
    for (size_t i = 0; i < size; i++)
        spaced[i + 1] = (char)(word.data[i] + (is_upper(word.data[i]) ? 'a' - 'A' : 0));
    spaced[size + 1] = ' ';
    if (strstr(TYPES, spaced) || out->count == SD_MOST_TERMS)
        return;
    const char *usual = spaced;
    for (size_t i = 0; i < SD_COUNT_OF(synonyms) && usual == spaced; i++) {
        if (strstr(synonyms[i].words, spaced)) {
            usual = synonyms[i].words;
            out->meanings |= synonyms[i].meaning;
        }
    }
    snprintf(out->items[out->count++], SD_LONGEST_TERM, "%.*s", (int)strcspn(usual + 1, " "),
             usual + 1);
}

void sd_find_terms(sd_terms *out, sd_text path)
{
    out->count = out->meanings = 0;
    for (size_t start = 0, end = 1; start < path.size; start = end++) {
        if (!is_letter(path.data[start]))
            continue;
        while (end < path.size && is_letter(path.data[end]) &&
               !(is_upper(path.data[end]) && !is_upper(path.data[end - 1])))
            end++;
        add_term(out, (sd_text){path.data + start, end - start});
    }
}

static unsigned meanings_of(sd_text path)
{
    sd_terms terms;
    sd_find_terms(&terms, path);
    return terms.meanings;
}

unsigned sd_projection_of(const sd_module *module)
{
    unsigned found = meanings_of(sd_module_name(module)) & (2 * SD_DOWN - 1);
    return found & (found - 1) ? 0 : found;
}

bool sd_names_conflict(const sd_module *a, const sd_module *b)
{
    unsigned own = sd_projection_of(a);
    unsigned other = sd_projection_of(b);
    if (own && other && own != other)
        return true;
    own = meanings_of(sd_module_path(a)) & (SD_ENCODER | SD_DECODER);
    other = meanings_of(sd_module_path(b)) & (SD_ENCODER | SD_DECODER);
    return own && other && !(own & other);
}
