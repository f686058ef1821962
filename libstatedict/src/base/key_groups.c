#include "base/key_groups.h"

#include "base/map.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_FOLDS = 8 };

/* A group with one of its numbers taken out. */
typedef struct member {
    size_t leader; /* the first group that is the same but for the number */
    size_t group;
    uint64_t number;
    size_t start;
    size_t end;
} member;

bool sd_key_groups_add(sd_key_groups *groups, sd_text key, const char *remark)
{
    return SD_PUSH(groups, (sd_key_group){key, remark, 1, groups->count, key.size});
}

static bool find_last_number(member *m, const sd_key_group *group)
{
    const char *name = group->name.data;
    for (m->end = group->unfolded; m->end > 0; m->end = m->start - (m->start > 0)) {
        m->start = m->end;
        while (m->start > 0 && name[m->start - 1] != '.' && name[m->start - 1] != '/')
            m->start--;
        sd_text part = {name + m->start, m->end - m->start};
        if (sd_text_to_number(part, &m->number) && (part.data[0] != '0' || part.size == 1))
            return true;
    }
    return false;
}

static bool find_leader(member *m, const sd_key_group *group, sd_map *leaders, sd_arena *arena)
{
    sd_text parts[] = {{(const char *)&m->start, sizeof m->start},
                       {group->remark, strlen(group->remark) + 1},
                       {group->name.data, m->start},
                       sd_text_from(group->name, m->end)};
    char *outline = sd_arena_alloc(arena, parts[0].size + parts[1].size + group->name.size);
    size_t size = 0;
    for (size_t i = 0; outline && i < SD_COUNT_OF(parts); size += parts[i++].size)
        memcpy(outline + size, parts[i].data, parts[i].size);
    const size_t *leader = outline ? sd_map_put(leaders, (sd_text){outline, size}, m->group) : NULL;
    m->leader = leader ? *leader : 0;
    return leader != NULL;
}

static int by_leader_and_number(const void *left, const void *right)
{
    const member *a = left;
    const member *b = right;
    if (a->leader != b->leader)
        return a->leader < b->leader ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

static void add_ranges(sd_buffer *name, const member *members, size_t count)
{
    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && members[last + 1].number == members[last].number + 1)
            last++;
        char range[48];
        int size =
            snprintf(range, sizeof range, "%c%" PRIu64, first ? ',' : '{', members[first].number);
        if (last > first)
            size += snprintf(range + size, sizeof range - (size_t)size, "..%" PRIu64,
                             members[last].number);
        sd_buffer_add(name, range, (size_t)size);
    }
    sd_buffer_add(name, "}", 1);
}

/* The leader takes the keys of all members. */
static bool merge(sd_key_groups *groups, const member *members, size_t count, sd_arena *arena)
{
    sd_key_group *leader = &groups->items[members->leader];
    leader->unfolded = members->start - (members->start > 0);
    if (count == 1)
        return true;
    sd_text sample = groups->items[members->group].name;
    sd_buffer name = {0};
    sd_buffer_add(&name, sample.data, members->start);
    add_ranges(&name, members, count);
    sd_buffer_add(&name, sample.data + members->end, sample.size - members->end);
    uint64_t keys = 0;
    for (size_t i = 0; i < count; i++) {
        keys += groups->items[members[i].group].keys;
        groups->items[members[i].group].keys = 0;
    }
    leader->keys = keys;
    leader->name =
        (sd_text){name.failed ? NULL : sd_arena_copy(arena, name.data, name.size), name.size};
    sd_buffer_free(&name);
    return leader->name.data != NULL;
}

static bool fold_last_numbers(sd_key_groups *groups, member *members, sd_arena *arena)
{
    sd_map leaders = {0};
    sd_arena outlines = {0};
    size_t count = 0;
    bool ok = true;
    for (size_t i = 0; i < groups->count && ok; i++) {
        members[count].group = i;
        if (find_last_number(&members[count], &groups->items[i]))
            ok = find_leader(&members[count++], &groups->items[i], &leaders, &outlines);
        else
            groups->items[i].unfolded = 0;
    }
    sd_map_free(&leaders);
    sd_arena_free(&outlines);
    qsort(members, count, sizeof *members, by_leader_and_number);
    for (size_t first = 0, end = 0; first < count && ok; first = end) {
        while (end < count && members[end].leader == members[first].leader)
            end++;
        ok = merge(groups, members + first, end - first, arena);
    }
    size_t kept = 0;
    for (size_t i = 0; i < groups->count; i++) {
        if (groups->items[i].keys > 0)
            groups->items[kept++] = groups->items[i];
    }
    groups->count = kept;
    return ok;
}

bool sd_key_groups_fold(sd_key_groups *groups, sd_arena *arena)
{
    member *members = calloc(groups->count + 1, sizeof *members);
    bool ok = members != NULL;
    for (size_t i = 0; i < MOST_FOLDS && ok && groups->count > 1; i++)
        ok = fold_last_numbers(groups, members, arena);
    free(members);
    return ok;
}
