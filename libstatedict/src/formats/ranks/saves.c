/* Merges one torch.save from each rank. The result is rank 0's, with whole tensors in place of its
 * DTensors and ShardedTensors. Each other file is walked beside that one, and then let go. */
#include "formats/ranks/shares.h"
#include "view/containers.h"
#include "view/import.h"
#include "view/member_finder.h"
#include "view/model.h"

typedef struct merger {
    sd_checkpoint *whole;
    const sd_rank_set *set;
    sd_assembly assembly;
    sd_checkpoint *first;
    sd_containers containers; /* of first */
    SD_VECTOR(sd_shares) shares;
    uint32_t *shares_of;  /* by node id in first: 1 + index, or 0 */
    sd_map file_of_place; /* by what tells one rank from another */
    sd_map noted;         /* the names of values that differ */
    sd_arena arena;
    sd_error *err;
} merger;

/* One file beside the first. */
typedef struct visit {
    const sd_checkpoint *file;
    size_t index;
    const sd_node **counterparts; /* by container of the first; NULL where it has none */
    bool *is_entered;             /* the same; false within a DTensor */
    sd_containers own;            /* found only when needed */
} visit;

static sd_path_label name_of(const sd_container *container, size_t member)
{
    sd_arena scratch = {0};
    sd_path_label name = {"(top level)"};
    const sd_path *path = !container            ? NULL
                          : member == SD_ABSENT ? container->path
                                                : sd_path_to_member(&scratch, container->path,
                                                                    container->members, member);
    if (path)
        sd_path_text(path, name.text, sizeof name.text);
    sd_arena_free(&scratch);
    return name;
}

static sd_status note_own(merger *m, const sd_container *container, size_t member)
{
    /* A list of numbers, such as an RNG's state, is named once. */
    while (container && container->path && !container->holds_tensors) {
        member = SD_ABSENT;
        const sd_container *parent = &m->containers.list.items[container->parent];
        if (parent->holds_tensors || !parent->path)
            break;
        container = parent;
    }
    sd_path_label name = name_of(container, member);
    if (sd_map_find(&m->noted, sd_text_of(name.text)))
        return SD_OK;
    const char *kept = sd_arena_text(&m->arena, sd_text_of(name.text));
    if (!kept || !sd_map_put(&m->noted, sd_text_of(kept), 0))
        return sd_fail_memory(m->err);
    sd_assembly_note_own(&m->assembly, sd_text_of(kept));
    return SD_OK;
}

static sd_status add_share(merger *m, const visit *v, const sd_container *container, size_t member,
                           const sd_node *const values[2])
{
    uint32_t *index = &m->shares_of[values[0]->id];
    if (!*index) {
        const char *name = sd_arena_text(&m->arena, sd_text_of(name_of(container, member).text));
        if (!name || !SD_PUSH(&m->shares, (sd_shares){0}))
            return sd_fail_memory(m->err);
        *index = (uint32_t)m->shares.count;
        sd_status status = sd_shares_start(&m->shares.items[*index - 1], m->whole, values[0],
                                           sd_text_of(name), m->err);
        if (status != SD_OK)
            return status;
    }
    return sd_shares_add(&m->shares.items[*index - 1], &m->arena, m->whole, m->set, v->index,
                         values[1], m->err);
}

/* A value that the result will lack, since rank 0 has nothing like it. */
static sd_status pass_over(merger *m, visit *v, const sd_container *container, size_t member,
                           const sd_node *value)
{
    sd_status status =
        v->own.checkpoint ? SD_OK : sd_containers_find(&v->own, v->file, NULL, m->err);
    if (status != SD_OK)
        return status;
    if (!sd_holds_tensors(&v->own, value))
        return note_own(m, container, member);
    return sd_fail_foreign_rank(m->err, m->whole, &m->set->files.items[v->index],
                                "it has tensors at '%s' that rank 0 lacks, as if it were from "
                                "another model or pipeline stage",
                                name_of(container, member).text);
}

/* Without a DTensor or ShardedTensor in the files, nothing says how they relate. */
static sd_status compare_plain(merger *m, visit *v, const sd_container *container, size_t member,
                               const sd_node *const values[2])
{
    const sd_tensor *tensors[] = {sd_comparable_tensor(values[0]), sd_comparable_tensor(values[1])};
    bool same;
    sd_status status = sd_same_on_ranks(&same, &m->assembly, values[0], values[1], m->err);
    if (status != SD_OK || same)
        return status;
    if (!tensors[0] || !tensors[1])
        return values[1] ? pass_over(m, v, container, member, values[1])
                         : note_own(m, container, member);
    sd_path_label name = name_of(container, member);
    const sd_rank_file *file = &m->set->files.items[v->index];
    if (sd_may_be_own(sd_text_of(name.text), tensors[0]))
        return note_own(m, container, member);
    if (!m->first->distributed)
        return sd_fail_unmergeable(
            m->err, m->whole,
            "'%s' differs between rank 0 and rank %" PRIu64 ", and the files "
            "do not say whether they hold slices or replicas that drifted apart",
            name.text, file->number);
    if (tensors[0]->dtype != tensors[1]->dtype || !sd_tensor_same_shape(tensors[0], tensors[1]))
        return sd_fail_foreign_rank(m->err, m->whole, file, "'%s' has another dtype or shape there",
                                    name.text);
    return note_own(m, container, member);
}

static sd_status meet(merger *m, visit *v, const sd_container *container, size_t member,
                      const sd_node *const values[2])
{
    const sd_node *key = container ? sd_value_key(container->members, member) : NULL;
    bool is_split = sd_is_distributed(values[0]) || m->set->files.count > 1;
    if (is_split && sd_is_string(key) && sd_names_flat_parameter(key->text))
        return sd_fail_unmergeable(m->err, m->whole, "'%s' is " SD_FLAT_PARAMETER_REASON,
                                   name_of(container, member).text);
    if (sd_is_distributed(values[0]))
        return add_share(m, v, container, member, values);
    const sd_container *inner = sd_container_of(&m->containers, values[0]);
    if (!inner)
        return v->file == m->first ? SD_OK : compare_plain(m, v, container, member, values);
    size_t index = (size_t)(inner - m->containers.list.items);
    bool is_alike = sd_members(values[1]) && !sd_is_distributed(values[1]);
    if (!v->is_entered[index])
        v->counterparts[index] = is_alike ? sd_members(values[1]) : NULL;
    v->is_entered[index] = true;
    return is_alike || !values[1] ? SD_OK : pass_over(m, v, container, member, values[1]);
}

static sd_status visit_container(merger *m, visit *v, size_t index)
{
    const sd_container *container = &m->containers.list.items[index];
    const sd_node *other = v->counterparts[index];
    size_t count = sd_value_count(other);
    bool *is_met = calloc(count + 1, sizeof *is_met);
    sd_member_finder finder = {.container = other};
    sd_status status = is_met ? SD_OK : sd_fail_memory(m->err);
    for (size_t i = 0; i < sd_value_count(container->members) && status == SD_OK; i++) {
        size_t partner;
        if (!sd_find_member(&partner, &finder, sd_value_key(container->members, i), i))
            status = sd_fail_memory(m->err);
        const sd_node *values[] = {sd_value_at(container->members, i), sd_value_at(other, partner)};
        is_met[sd_min(partner, count)] = true;
        if (status == SD_OK)
            status = meet(m, v, container, i, values);
    }
    sd_container extra = *container;
    extra.members = (sd_node *)other;
    for (size_t i = 0; i < count && status == SD_OK; i++)
        status = is_met[i] ? SD_OK : pass_over(m, v, &extra, i, sd_value_at(other, i));
    sd_member_finder_free(&finder);
    free(is_met);
    return status;
}

/* A file's name may be wrong, but two files with one rank's number and slice are one too many. */
static sd_status check_not_repeated(merger *m, const visit *v)
{
    uint64_t number;
    const sd_node *sample = v->file->distributed;
    if (!sample || !sd_read_saving_rank(&number, sample))
        return SD_OK;
    sd_slice_place slice = sd_place_of_slice(sample);
    sd_text place = sd_text_of(slice.text);
    place =
        (sd_text){sd_arena_join(&m->arena, (sd_text){(const char *)&number, sizeof number}, place),
                  sizeof number + place.size};
    const size_t *known = place.data ? sd_map_put(&m->file_of_place, place, v->index) : NULL;
    if (!known)
        return sd_fail_memory(m->err);
    if (*known == v->index)
        return SD_OK;
    const sd_rank_file *files = m->set->files.items;
    return sd_fail_with(m->err, SD_CAUSE_BROKEN_SET,
                        "%s: rank %" PRIu64 " is there twice, as %s and %s, so rank %" PRIu64
                        " is missing",
                        m->whole->name, number, files[*known].name, files[v->index].name,
                        files[files[v->index].number == number ? *known : v->index].number);
}

static sd_status visit_file(merger *m, const sd_checkpoint *file, size_t index)
{
    size_t count = m->containers.list.count;
    visit v = {file, index, calloc(count + 1, sizeof *v.counterparts),
               .is_entered = calloc(count + 1, sizeof *v.is_entered)};
    sd_status status = v.counterparts && v.is_entered
                           ? meet(m, &v, NULL, 0, (const sd_node *[]){m->first->root, file->root})
                           : sd_fail_memory(m->err);
    for (size_t c = 0; c < count && status == SD_OK; c++)
        status = v.is_entered[c] ? visit_container(m, &v, c) : SD_OK;
    if (status == SD_OK)
        status = check_not_repeated(m, &v);
    sd_containers_free(&v.own);
    free(v.counterparts);
    free(v.is_entered);
    return status;
}

/* Files may have been renamed, so the first is the one that says it is from rank 0. */
static sd_status open_first(size_t *index, merger *m)
{
    for (*index = 0;; ++*index) {
        uint64_t number = 0;
        size_t inputs = m->whole->shards.count;
        bool is_last_resort = *index == m->set->files.count;
        *index = is_last_resort ? 0 : *index;
        sd_status status =
            sd_open_rank(&m->first, m->whole, m->set, m->set->files.items[*index].name, m->err);
        if (status != SD_OK || is_last_resort || !m->first->distributed ||
            !sd_read_saving_rank(&number, m->first->distributed) || number == 0)
            return status;
        sd_checkpoint_free(m->first);
        sd_source_release(m->whole->shards.items[m->whole->shards.count = inputs].source);
    }
}

static sd_status read_files(merger *m)
{
    const sd_rank_files *files = &m->set->files;
    size_t first;
    sd_status status = open_first(&first, m);
    uint64_t least =
        status == SD_OK && m->first->distributed ? sd_least_world_size(m->first->distributed) : 0;
    if (least > files->count)
        return sd_check_ranks(m->whole, files, least, m->err);
    if (status == SD_OK)
        status = sd_containers_find(&m->containers, m->first, NULL, m->err);
    if (status != SD_OK)
        return status;
    m->shares_of = calloc(m->first->graph.node_count, sizeof *m->shares_of);
    status = m->shares_of ? visit_file(m, m->first, first) : sd_fail_memory(m->err);
    for (size_t i = 0; i < files->count && status == SD_OK; i++) {
        sd_checkpoint *file = NULL;
        if (i != first)
            status = sd_open_rank(&file, m->whole, m->set, files->items[i].name, m->err);
        if (file && status == SD_OK)
            status = visit_file(m, file, i);
        sd_checkpoint_free(file);
    }
    return status;
}

static sd_node *merged_for(void *context, const sd_node *original)
{
    const merger *m = context;
    uint32_t index = m->shares_of[original->id];
    return index ? m->shares.items[index - 1].merged : NULL;
}

static sd_status make_root(merger *m)
{
    sd_status status = SD_OK;
    for (size_t i = 0; i < m->shares.count && status == SD_OK; i++)
        status = sd_shares_merge(&m->shares.items[i], &m->assembly, m->set, m->err);
    if (status == SD_OK)
        status =
            sd_import_replacing(&m->whole->root, m->whole, m->first->root, merged_for, m, m->err);
    if (status == SD_OK && m->whole->distributed)
        return sd_fail_unmergeable(m->err, m->whole,
                                   "a distributed tensor lies outside their dicts and lists");
    return status;
}

sd_status sd_merge_saves(sd_checkpoint *whole, const sd_rank_set *set, sd_error *err)
{
    merger m = {whole, set, .assembly = {.checkpoint = whole}, .err = err};
    sd_status status = sd_check_ranks(whole, &set->files, set->stated_count, err);
    if (status == SD_OK)
        status = read_files(&m);
    if (status == SD_OK)
        status = make_root(&m);
    for (size_t i = 0; i < m.shares.count; i++)
        sd_shares_free(&m.shares.items[i]);
    free(m.shares.items);
    free(m.shares_of);
    sd_map_free(&m.file_of_place);
    sd_map_free(&m.noted);
    sd_arena_free(&m.arena);
    sd_containers_free(&m.containers);
    sd_checkpoint_free(m.first);
    return sd_assembly_finish(&m.assembly, status, err);
}
