#include "formats/shards/plan.h"

#include "formats/safetensors/safetensors.h"
#include "formats/save/target.h"
#include "formats/shards/shards.h"
#include "formats/shared/json.h"
#include "view/view.h"

#include <inttypes.h>
#include <stdio.h>

/* Marks a shard's name while a set is being replaced: see io/output_set.h. */
#define INTERIM_MARK ".interim-"

typedef struct planner {
    sd_shard_plan *plan;
    const sd_checkpoint *checkpoint;
    sd_format format; /* of a shard */
    uint64_t limit;
    size_t current; /* SD_ABSENT before the first */
    uint64_t filled;
    size_t *home;        /* by storage index: 1 + the shard that has it, or 0 */
    sd_map old_shard_of; /* by the address of its source */
} planner;

static bool add_shard(planner *p, const sd_shard *old)
{
    return SD_PUSH(&p->plan->shards, (sd_planned_shard){.format = p->format, .old = old});
}

static bool start_from_input(planner *p)
{
    for (size_t i = 0; i < p->checkpoint->shards.count; i++) {
        const sd_shard *old = &p->checkpoint->shards.items[i];
        sd_text address = {(const char *)&old->source, sizeof(void *)};
        if (!add_shard(p, old) || !sd_map_put(&p->old_shard_of, address, i))
            return false;
    }
    return true;
}

/* What came from no shard, such as a plain value, stays with the entry before it. */
static bool choose_shard(planner *p, const sd_storage *storage, uint64_t size)
{
    if (p->old_shard_of.count > 0) {
        sd_text address = {storage ? (const char *)&storage->bytes->source : "", sizeof(void *)};
        size_t old = storage ? sd_map_get(&p->old_shard_of, address) : SD_ABSENT;
        p->current = old != SD_ABSENT ? old : p->current != SD_ABSENT ? p->current : 0;
        return true;
    }
    if (p->current == SD_ABSENT || (size > 0 && p->filled > 0 && p->filled + size > p->limit)) {
        p->current = p->plan->shards.count;
        p->filled = 0;
        if (!add_shard(p, NULL))
            return false;
    }
    p->filled += size;
    return true;
}

/* A sparse tensor is written as its parts, not as its dense form. */
static uint64_t stored_size(const sd_tensor *tensor)
{
    uint64_t size = sd_tensor_layout(tensor) == SD_STRIDED ? tensor->storage->size : 0;
    for (size_t i = 0; sd_tensor_layout(tensor) != SD_STRIDED && sd_tensor_part(tensor, i, NULL);
         i++)
        size += sd_tensor_size(sd_tensor_part(tensor, i, NULL));
    return size;
}

/* torch.save writes whole storages, and tensors can share one only within a file. */
static bool place_entry(planner *p, size_t index)
{
    sd_shard_plan *plan = p->plan;
    sd_node *const *entry = plan->entries->items + 2 * index;
    const sd_tensor *tensor = sd_node_tensor(entry[1]);
    const sd_storage *storage = tensor ? tensor->storage : NULL;
    bool shares = storage && p->format != SD_FORMAT_SAFETENSORS;
    size_t *shard = &plan->shard_of[index];
    if (shares && p->home[storage->index]) {
        *shard = p->home[storage->index] - 1;
    } else {
        uint64_t size = shares ? stored_size(tensor) : storage ? sd_tensor_size(tensor) : 0;
        if (!choose_shard(p, storage, size))
            return false;
        *shard = p->current;
        plan->total_size += size;
    }
    if (shares)
        p->home[storage->index] = *shard + 1;
    sd_nodes *entries = &plan->shards.items[*shard].entries;
    return SD_PUSH(entries, entry[0]) && SD_PUSH(entries, entry[1]);
}

static sd_status place_entries(planner *p, sd_error *err)
{
    const sd_node *entries = p->plan->entries;
    for (size_t i = 0; i < entries->count / 2; i++) {
        const sd_node *key = entries->items[2 * i];
        char text[300];
        p->plan->shard_of[i] = SD_ABSENT;
        if (p->format == SD_FORMAT_SAFETENSORS &&
            !sd_safetensors_can_hold(key, entries->items[2 * i + 1]))
            continue;
        if (!sd_is_string(key) || !sd_json_can_hold(key->text)) {
            sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: a shard index cannot hold the key %s",
                          p->checkpoint->name, sd_value_describe(key, text, sizeof text));
            sd_advise(err, "Write a single file in the zip format.");
            return SD_ERR_UNSUPPORTED;
        }
        if (!place_entry(p, i))
            return sd_fail_memory(err);
    }
    return SD_OK;
}

/* An index cannot name a shard without keys. False if memory ran out. */
static bool drop_empty_shards(sd_shard_plan *plan)
{
    size_t *new_place = calloc(plan->shards.count + 1, sizeof *new_place);
    if (!new_place)
        return false;
    size_t kept = 0;
    for (size_t i = 0; i < plan->shards.count; i++) {
        new_place[i] = kept;
        if (plan->shards.items[i].entries.count > 0)
            plan->shards.items[kept++] = plan->shards.items[i];
    }
    plan->shards.count = kept;
    for (size_t i = 0; i < plan->entries->count / 2; i++) {
        if (plan->shard_of[i] != SD_ABSENT)
            plan->shard_of[i] = new_place[plan->shard_of[i]];
    }
    free(new_place);
    return true;
}

static bool can_keep_names(const sd_shard_plan *plan, const sd_saving *saving)
{
    const sd_checkpoint *checkpoint = saving->checkpoint;
    if (saving->options.format != checkpoint->format || saving->options.max_shard_size > 0 ||
        plan->shards.count != checkpoint->shards.count)
        return false;
    /* A set under another name must not take the input's files, and we make no subfolders. */
    bool in_place = sd_path_is_source(saving->path, checkpoint->source);
    for (size_t i = 0; i < checkpoint->shards.count; i++) {
        const char *name = checkpoint->shards.items[i].name;
        if (strstr(name, INTERIM_MARK) || (!in_place && strchr(name, '/')) ||
            (checkpoint->shards.items[i].format == SD_FORMAT_SAFETENSORS) !=
                sd_format_is_safetensors(checkpoint->format))
            return false;
    }
    return strcmp(sd_base_name(saving->path), sd_base_name(checkpoint->source->name)) == 0;
}

/* "model.safetensors.index.json" gives "model-00001-of-00002.safetensors". Loaders go by the
 * extension, so the format decides that. */
static const char *numbered_name(sd_shard_plan *plan, const char *index_name, size_t number)
{
    const char *suffix = strstr(index_name, ".index.");
    sd_text stem = {index_name, suffix ? (size_t)(suffix - index_name) : strlen(index_name)};
    const char *dot = sd_text_last(stem, '.');
    sd_text extension =
        dot && suffix ? sd_text_from(stem, (size_t)(dot - stem.data)) : sd_text_of(".bin");
    stem.size = dot ? (size_t)(dot - stem.data) : stem.size;
    if (plan->shards.items[number].format == SD_FORMAT_SAFETENSORS)
        extension = sd_text_of(SD_SAFETENSORS_SUFFIX);
    /* A variant, as in model.safetensors.index.fp16.json, goes after the stem. */
    sd_text variant = sd_text_of(suffix ? suffix + strlen(".index") : "");
    variant.size = sd_text_ends(variant, ".json") ? variant.size - strlen(".json") : 0;
    char name[3 * SD_NAME_SIZE];
    snprintf(name, sizeof name, "%.*s%.*s-%05zu-of-%05zu%.*s", (int)stem.size, stem.data,
             (int)variant.size, variant.data, number + 1, plan->shards.count, (int)extension.size,
             extension.data);
    return sd_arena_text(&plan->arena, sd_text_of(name));
}

static const char *interim_name(sd_shard_plan *plan, const char *name, uint32_t random)
{
    const char *dot = strrchr(sd_base_name(name), '.');
    sd_text stem = {name, dot ? (size_t)(dot - name) : strlen(name)};
    char end[2 * SD_NAME_SIZE];
    snprintf(end, sizeof end, INTERIM_MARK "%08" PRIx32 "%s", random, dot ? dot : "");
    return sd_arena_join(&plan->arena, stem, sd_text_of(end));
}

static bool name_shards(sd_shard_plan *plan, const sd_saving *saving)
{
    bool keeps_names = can_keep_names(plan, saving);
    uint64_t random;
    bool ok = sd_os_random(&random) == 0;
    for (size_t i = 0; i < plan->shards.count && ok; i++) {
        sd_planned_shard *shard = &plan->shards.items[i];
        if (keeps_names && sd_path_is_source(saving->path, saving->checkpoint->source))
            shard->format = shard->old->format;
        shard->name =
            keeps_names ? shard->old->name : numbered_name(plan, sd_base_name(saving->path), i);
        shard->interim_name =
            shard->name ? interim_name(plan, shard->name, (uint32_t)random) : NULL;
        ok = shard->interim_name != NULL;
    }
    return ok;
}

sd_status sd_plan_shards(sd_shard_plan *plan, const sd_saving *saving, sd_error *err)
{
    const sd_checkpoint *checkpoint = saving->checkpoint;
    uint64_t limit = saving->options.max_shard_size;
    *plan = (sd_shard_plan){
        .entries = sd_true_entries(checkpoint->root),
        .folder = {saving->path, (size_t)(sd_base_name(saving->path) - saving->path)}};
    planner p = {.plan = plan,
                 .checkpoint = checkpoint,
                 .format = sd_format_is_safetensors(saving->options.format) ? SD_FORMAT_SAFETENSORS
                                                                            : SD_FORMAT_ZIP,
                 .limit = limit ? limit : SD_DEFAULT_SHARD_SIZE,
                 .current = SD_ABSENT};
    plan->shard_of = calloc(plan->entries->count / 2 + 1, sizeof *plan->shard_of);
    p.home = calloc(checkpoint->storages.count + 1, sizeof *p.home);
    bool ready = plan->shard_of && p.home &&
                 (limit > 0 || !sd_format_is_sharded(checkpoint->format) || start_from_input(&p));
    sd_status status = ready ? place_entries(&p, err) : sd_fail_memory(err);
    if (status == SD_OK && !(drop_empty_shards(plan) && name_shards(plan, saving)))
        status = sd_fail_memory(err);
    free(p.home);
    sd_map_free(&p.old_shard_of);
    return status;
}

void sd_shard_plan_free(sd_shard_plan *plan)
{
    for (size_t i = 0; i < plan->shards.count; i++)
        free(plan->shards.items[i].entries.items);
    free(plan->shards.items);
    free(plan->shard_of);
    sd_arena_free(&plan->arena);
}

const char *sd_shard_path(sd_shard_plan *plan, const char *name)
{
    return sd_arena_join(&plan->arena, plan->folder, sd_text_of(name));
}
