/* Merges Llama's consolidated.NN.pth. Only a key's name tells how its tensor was cut, so the result
 * is checked against the sizes in params.json. */
#include "formats/ranks/set.h"
#include "formats/ranks/table.h"
#include "formats/shared/json.h"

#include <stdio.h>

typedef enum size_kind { ANY, WIDTH, QUERIES, KEYS, VOCABULARY, SIZE_KINDS } size_kind;

typedef struct layer {
    const char *name;
    size_t cut;
    size_kind sizes[2];
} layer;

/* Llama 1 and 2 cut the embeddings along their columns instead. */
static const layer layers[] = {
    {"attention.wq", 0, {QUERIES, WIDTH}}, {"attention.wk", 0, {KEYS, WIDTH}},
    {"attention.wv", 0, {KEYS, WIDTH}},    {"attention.wo", 1, {WIDTH, QUERIES}},
    {"feed_forward.w1", 0, {ANY, WIDTH}},  {"feed_forward.w3", 0, {ANY, WIDTH}},
    {"feed_forward.w2", 1, {WIDTH, ANY}},  {"tok_embeddings", 0, {VOCABULARY, WIDTH}},
    {"output", 0, {VOCABULARY, WIDTH}},
};

typedef struct merger {
    sd_piece_table table;
    const sd_rank_set *set;
    int64_t sizes[SIZE_KINDS]; /* 0 where params.json does not say */
    int64_t layers;
    int64_t key_heads;
    sd_error *err;
} merger;

/* NULL for a tensor that every rank has whole. */
static const layer *layer_of(sd_text key)
{
    bool is_bias = sd_text_ends(key, ".bias");
    if (!is_bias && !sd_text_ends(key, ".weight"))
        return NULL;
    key.size -= strlen(is_bias ? ".bias" : ".weight");
    for (size_t i = 0; i < SD_COUNT_OF(layers); i++) {
        if (sd_ends_in_component(key, layers[i].name))
            return is_bias && layers[i].cut > 0 ? NULL : &layers[i];
    }
    return NULL;
}

bool sd_is_llama_slice(const sd_node *key, const sd_node *value)
{
    return sd_is_string(key) && sd_node_tensor(value) && layer_of(key->text);
}

static const sd_tensor *first_queries(const sd_checkpoint *file)
{
    const sd_tensor *tensor =
        sd_node_tensor(sd_value_find(file->root, "layers.0.attention.wq.weight"));
    return tensor && tensor->rank == 2 && tensor->count > 0 ? tensor : NULL;
}

uint64_t sd_count_llama_ranks(const sd_checkpoint *file)
{
    const sd_tensor *queries = first_queries(file);
    return queries && queries->shape[1] % queries->shape[0] == 0
               ? (uint64_t)(queries->shape[1] / queries->shape[0])
               : 0;
}

static int64_t setting(const json_t *params, const char *name, int64_t usual)
{
    json_int_t value = json_integer_value(json_object_get(params, name));
    return value > 0 && value <= INT32_MAX ? value : usual;
}

static sd_status read_params(merger *m)
{
    const sd_checkpoint *whole = m->table.checkpoint;
    sd_source *source = NULL;
    json_t *params = NULL;
    sd_status status = sd_open_within(&source, whole, sd_text_of(m->set->folder),
                                      sd_text_of("params.json"), m->err);
    if (status == SD_OK)
        status = sd_json_read(&params, whole, source, 0, source->size, "its content", m->err);
    sd_source_release(source);
    int64_t heads = setting(params, "n_heads", 0);
    m->sizes[WIDTH] = setting(params, "dim", 0);
    m->sizes[VOCABULARY] = setting(params, "vocab_size", 0);
    m->layers = setting(params, "n_layers", 0);
    m->key_heads = setting(params, "n_kv_heads", heads);
    int64_t head_size = setting(params, "head_dim", heads ? m->sizes[WIDTH] / heads : 0);
    m->sizes[QUERIES] = heads * head_size;
    m->sizes[KEYS] = m->key_heads * head_size;
    json_decref(params);
    if (status != SD_OK && (source || m->set->files.count == 1))
        return source ? status : SD_OK;
    if (m->sizes[WIDTH] && m->sizes[QUERIES] && m->layers)
        return SD_OK;
    sd_error_fill_cause(
        m->err, SD_CAUSE_PART_OF_MODEL,
        "%s: holds Llama's slices of one model, but no params.json with dim, n_heads "
        "and n_layers to check a merge against",
        whole->name);
    sd_advise(m->err, "Put the params.json that came with them beside them.");
    return SD_ERR_CONFLICT;
}

/* With more ranks than key heads, neighbours hold copies of one head. */
static sd_status add_slice(merger *m, const sd_rank_file *file, sd_text key, const sd_tensor *slice)
{
    const layer *kind = slice && slice->rank > 0 && slice->rank <= 2 ? layer_of(key) : NULL;
    int64_t ranks = (int64_t)m->set->files.count;
    int64_t offsets[SD_MAX_RANK] = {0};
    if (slice && !kind && slice->rank > 1 && ranks > 1)
        return sd_fail_unmergeable(m->err, m->table.checkpoint,
                                   "'%.300s' is no layer of Llama's, so how it was cut is unknown",
                                   key.data);
    if (kind) {
        bool by_columns =
            slice->rank == 2 &&
            (kind->cut == 1 || (kind->sizes[0] == VOCABULARY && slice->shape[1] < m->sizes[WIDTH]));
        bool repeats = kind->sizes[0] == KEYS && m->key_heads > 0 && ranks > m->key_heads &&
                       slice->shape[0] == m->sizes[KEYS] / m->key_heads;
        int64_t place =
            repeats ? (int64_t)file->number * m->key_heads / ranks : (int64_t)file->number;
        if (__builtin_mul_overflow(place, slice->shape[by_columns], &offsets[by_columns]))
            offsets[by_columns] = -1;
    }
    return sd_table_add(&m->table, key, slice, offsets, file->number, m->err);
}

static sd_status check_alike(const merger *m, const sd_rank_file *file, const sd_node *root)
{
    bool alike = sd_value_count(root) == m->table.rows.count;
    for (size_t r = 0; r < m->table.rows.count && alike; r++) {
        const sd_table_row *row = &m->table.rows.items[r];
        alike = row->pieces.count == file->number + 1 &&
                sd_tensor_same_shape(row->pieces.items[0].tensor,
                                     row->pieces.items[file->number].tensor);
    }
    return alike ? SD_OK
                 : sd_fail_foreign_rank(m->err, m->table.checkpoint, file,
                                        "it has other keys or shapes than rank 0");
}

static sd_status read_file(merger *m, const sd_rank_file *name)
{
    sd_checkpoint *whole = m->table.checkpoint;
    sd_checkpoint *file;
    sd_status status = sd_open_rank(&file, whole, m->set, name->name, m->err);
    const sd_tensor *queries = status == SD_OK && name->number == 0 ? first_queries(file) : NULL;
    if (queries) {
        uint64_t count = m->sizes[QUERIES] ? (uint64_t)(m->sizes[QUERIES] / queries->shape[0])
                                           : sd_count_llama_ranks(file);
        status = sd_check_ranks(whole, &m->set->files, count, m->err);
    }
    if (status == SD_OK && sd_value_kind(file->root) != SD_KIND_DICT)
        status = sd_fail_unmergeable(m->err, whole, "%s holds no dict", name->name);
    for (size_t i = 0; status == SD_OK && i < sd_value_count(file->root); i++) {
        const sd_node *key = sd_value_key(file->root, i);
        status = sd_is_string(key)
                     ? add_slice(m, name, key->text, sd_node_tensor(sd_value_at(file->root, i)))
                     : sd_fail_unmergeable(m->err, whole, "a key of %s is no text", name->name);
    }
    if (status == SD_OK)
        status = check_alike(m, name, file->root);
    sd_checkpoint_free(file);
    return status;
}

static sd_status fail_params(const merger *m, const char *what, int64_t found, int64_t stated)
{
    sd_error_fill_cause(m->err, SD_CAUSE_BROKEN_SET,
                        "%s: %s would be %" PRId64 ", but params.json gives %" PRId64,
                        m->table.checkpoint->name, what, found, stated);
    sd_advise(m->err, "Check that all slices are there, and that params.json came with them.");
    return SD_ERR_FORMAT;
}

static sd_status check_sizes(const merger *m)
{
    int64_t found = 0;
    for (size_t r = 0; r < m->table.rows.count; r++) {
        const sd_whole *whole = &m->table.rows.items[r].whole;
        const layer *kind = whole->rank == 2 ? layer_of(whole->name) : NULL;
        found += kind == layers && sd_text_starts(whole->name, sd_text_of("layers."));
        for (size_t d = 0; kind && d < 2; d++) {
            char what[400];
            int64_t stated = m->sizes[kind->sizes[d]];
            snprintf(what, sizeof what, "the number of %s of '%.300s'", d ? "columns" : "rows",
                     whole->name.data);
            if (stated && stated != whole->shape[d])
                return fail_params(m, what, whole->shape[d], stated);
        }
    }
    return m->layers && found != m->layers
               ? fail_params(m, "the number of layers", found, m->layers)
               : SD_OK;
}

sd_status sd_merge_llama(sd_checkpoint *whole, const sd_rank_set *set, sd_error *err)
{
    merger m = {{.checkpoint = whole}, set, .err = err};
    sd_status status = sd_check_ranks(whole, &set->files, 0, err);
    if (status == SD_OK)
        status = read_params(&m);
    for (size_t i = 0; i < set->files.count && status == SD_OK; i++)
        status = read_file(&m, &set->files.items[i]);
    if (status == SD_OK)
        status = check_sizes(&m);
    if (status == SD_OK)
        status = sd_table_merge(&whole->root, &m.table, err);
    sd_table_free(&m.table);
    return status;
}
