#include "model/survey.h"

#include "model/limits.h"
#include "model/recognize.h"
#include "model/view.h"

/* One container within another. Those of a child are chained, so that "holds tensors" can spread
 * upwards in linear time, cycles or not. */
typedef struct containment {
    size_t parent;
    size_t next; /* SD_ABSENT at the end */
} containment;

typedef struct progress {
    size_t next_member;
    size_t first_containment;
} progress;

typedef struct surveyor {
    sd_survey *survey;
    sd_budget budget;
    SD_VECTOR(progress) progress; /* by place */
    SD_VECTOR(containment) containments;
    SD_VECTOR(size_t) holders; /* places whose parents have yet to learn of their tensors */
} surveyor;

sd_place *sd_place_of(const sd_survey *survey, const sd_node *node)
{
    uint32_t place = node->id < survey->node_count ? survey->place_of[node->id] : 0;
    return place ? &survey->places.items[place - 1] : NULL;
}

bool sd_holds_tensors(const sd_survey *survey, const sd_node *node)
{
    if (sd_node_tensor(node))
        return true;
    const sd_place *place = sd_place_of(survey, node);
    return place && place->holds_tensors;
}

static bool add_place(surveyor *s, const sd_node *node, const sd_path *path, size_t parent)
{
    sd_survey *survey = s->survey;
    if (!SD_PUSH(&s->progress, (progress){0, SD_ABSENT}) ||
        !SD_PUSH(&survey->places,
                 (sd_place){.node = (sd_node *)node, .path = path, .parent = parent}))
        return false;
    survey->place_of[node->id] = (uint32_t)survey->places.count;
    return true;
}

static bool mark_holder(surveyor *s, size_t index)
{
    sd_place *place = &s->survey->places.items[index];
    bool known = place->holds_tensors;
    place->holds_tensors = true;
    return known || SD_PUSH(&s->holders, index);
}

/* Looks at one member of the place *at, and moves *at down or up as the walk requires. */
static sd_status step(surveyor *s, size_t *at, sd_error *err)
{
    sd_survey *survey = s->survey;
    size_t parent = *at;
    const sd_place *place = &survey->places.items[parent];
    size_t index = s->progress.items[parent].next_member++;
    const sd_node *member = sd_value_at(place->node, index);
    if (!member) {
        *at = place->parent;
        return SD_OK;
    }
    if (sd_node_tensor(member))
        return mark_holder(s, parent) ? SD_OK : sd_fail_memory(err);
    if (!sd_members(member))
        return SD_OK;
    if (!sd_place_of(survey, member)) {
        if (sd_path_length(place->path) >= survey->checkpoint->options.max_depth)
            return sd_fail_depth(err, survey->checkpoint);
        /* Many objects may have one list of members. */
        if (sd_spend(&s->budget, sd_value_count(member) * sizeof member, err) != SD_OK)
            return SD_ERR_LIMIT;
        const sd_path *path = sd_path_to_member(&survey->arena, place->path, place->node, index);
        if (!path || !add_place(s, member, path, parent))
            return sd_fail_memory(err);
        *at = survey->places.count - 1;
    }
    size_t *first = &s->progress.items[survey->place_of[member->id] - 1].first_containment;
    if (!SD_PUSH(&s->containments, (containment){parent, *first}))
        return sd_fail_memory(err);
    *first = s->containments.count - 1;
    return SD_OK;
}

static bool spread_holding(surveyor *s)
{
    while (s->holders.count > 0) {
        size_t link = s->progress.items[s->holders.items[--s->holders.count]].first_containment;
        for (; link < s->containments.count; link = s->containments.items[link].next) {
            if (!mark_holder(s, s->containments.items[link].parent))
                return false;
        }
    }
    return true;
}

sd_status sd_survey_start(sd_survey *survey, const sd_checkpoint *checkpoint, const char *selection,
                          sd_error *err)
{
    *survey = (sd_survey){.checkpoint = checkpoint};
    sd_status status = sd_select(&survey->start, checkpoint, selection, &survey->arena, err);
    if (status != SD_OK || !sd_members(survey->start.node))
        return status;
    surveyor s = {.survey = survey, .budget = sd_budget_start(checkpoint)};
    survey->place_of = calloc(checkpoint->graph.node_count, sizeof *survey->place_of);
    if (survey->place_of && add_place(&s, survey->start.node, survey->start.path, SD_ABSENT))
        survey->node_count = checkpoint->graph.node_count;
    else
        status = sd_fail_memory(err);
    for (size_t at = 0; status == SD_OK && at != SD_ABSENT;)
        status = step(&s, &at, err);
    if (status == SD_OK && !spread_holding(&s))
        status = sd_fail_memory(err);
    free(s.progress.items);
    free(s.containments.items);
    free(s.holders.items);
    return status;
}

void sd_survey_free(sd_survey *survey)
{
    free(survey->places.items);
    free(survey->place_of);
    sd_arena_free(&survey->arena);
    *survey = (sd_survey){0};
}

bool sd_survey_find_tensor(sd_survey *survey, bool (*test)(const sd_tensor *, const void *),
                           const void *context, const sd_path **path)
{
    for (size_t p = 0; p < survey->places.count; p++) {
        const sd_place *place = &survey->places.items[p];
        for (size_t i = 0; i < sd_value_count(place->node); i++) {
            const sd_tensor *tensor = sd_comparable_tensor(sd_value_at(place->node, i));
            if (tensor && test(tensor, context)) {
                *path = sd_path_to_member(&survey->arena, place->path, place->node, i);
                return *path != NULL;
            }
        }
    }
    return false;
}
