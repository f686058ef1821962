/* Says in words what a pairing found that rules cannot express. */
#include "base/key_groups.h"
#include "fit/infer/terms.h"
#include "fit/links.h"

typedef struct remarker {
    sd_remarks *remarks;
    const sd_links *links;
    sd_key_groups groups;
    sd_arena arena;
    bool ok;
} remarker;

enum { LONGEST = 400 };

static void note(remarker *r, sd_text key, sd_line *remark)
{
    const char *kept = sd_arena_text(&r->arena, sd_text_of(sd_line_finish(remark)));
    r->ok = r->ok && kept && sd_key_groups_add(&r->groups, key, kept);
}

static void add_remark(remarker *r, sd_remark_kind kind, sd_text key, const char *text)
{
    sd_arena *arena = &r->remarks->arena;
    const char *name = sd_arena_escaped(arena, key);
    sd_remark remark = {kind,
                        name ? sd_arena_join(arena, sd_text_of(name), sd_text_of(text)) : NULL};
    r->ok = r->ok && remark.text && SD_PUSH(&r->remarks->list, remark);
}

/* Turns the keys that were noted into remarks of one kind. */
static void flush(remarker *r, sd_remark_kind kind)
{
    r->ok = r->ok && (r->groups.count == 0 || sd_key_groups_fold(&r->groups, &r->arena));
    for (size_t i = 0; i < r->groups.count && r->ok; i++)
        add_remark(r, kind, r->groups.items[i].name, r->groups.items[i].remark);
    r->groups.count = 0;
}

/* What follows the last number, so that it is the same for every layer. */
static void add_short_name(sd_line *line, const sd_module *m)
{
    sd_text name = sd_module_path(m);
    for (sd_text rest = name; rest.size > 0;) {
        if (sd_is_number(sd_take_component(&rest)) && rest.size > 0 && !sd_is_digit(rest.data[0]))
            name = rest;
    }
    sd_line_add(line, name);
}

static bool says_transposed(sd_line *line, const sd_links *links, const sd_key_link *link)
{
    if (sd_link_is_transposed(link))
        sd_line_printf(line, " is transposed");
    else if (sd_link_may_be_transposed(links, link))
        sd_line_printf(line, " is square, and may be transposed too");
    return line->length > 0;
}

static bool says_fused(sd_line *line, const sd_links *links, const sd_key_link *link)
{
    (void)links;
    const sd_module *first = link->module->partner;
    if (link->module->reason != SD_BY_FUSION || !first->next_part)
        return false;
    sd_line_printf(line, " is fused; the model has it split into ");
    for (const sd_module *part = first; part; part = part->next_part) {
        sd_line_printf(line, "%s", part == first ? "" : part->next_part ? ", " : " and ");
        sd_line_add(line, sd_module_name(part));
    }
    return true;
}

static bool says_split(sd_line *line, const sd_links *links, const sd_key_link *link)
{
    (void)links;
    if (link->module->reason != SD_BY_FUSION || link->module->partner->next_part)
        return false;
    sd_line_printf(line, " is split off; the model has it fused in ");
    add_short_name(line, link->module->partner);
    return true;
}

static bool says_choice(sd_line *line, const sd_links *links, const sd_key_link *link)
{
    (void)links;
    const sd_module *m = link->module;
    if (m->is_shifted && link->member == m->members) {
        sd_line_printf(line, " is in a sequence that the model numbers anew; go by the order");
        return true;
    }
    if (m->reason != SD_BY_CHOICE || link->member != m->members ||
        sd_text_equal(sd_module_name(m), sd_module_name(m->partner)))
        return false;
    sd_line_printf(line, " may be ");
    add_short_name(line, m->partner);
    sd_line_printf(line, " or another of its shape");
    return true;
}

static void remark_on_links(remarker *r, sd_remark_kind kind,
                            bool (*says)(sd_line *, const sd_links *, const sd_key_link *))
{
    for (const sd_key_link *link = r->links->items; link < r->links->items + r->links->count;
         link++) {
        char text[LONGEST];
        sd_line line = sd_line_start(text, sizeof text);
        if (says(&line, r->links, link))
            note(r, kind == SD_REMARK_CHOICE ? link->member->module : link->member->slot->key,
                 &line);
    }
    flush(r, kind);
}

/* transformers leaves a head out of its files if it is tied to the embedding. */
static const sd_slot *find_embedding(const sd_links *links, const sd_slot *head)
{
    for (const sd_key_link *link = links->items; link < links->items + links->count; link++) {
        sd_terms terms;
        if (!link->loads || head->rank != 2 || !sd_slot_accepts(head, link->member->slot))
            continue;
        sd_find_terms(&terms, link->target->module);
        if ((terms.meanings & (SD_EMBEDDING | SD_POSITION)) == SD_EMBEDDING)
            return link->target->slot;
    }
    return NULL;
}

static void remark_on_ties(remarker *r)
{
    const sd_needs *needs = r->links->pairing->sides[SD_TARGET].slots;
    const sd_slot *slots = needs->slots.items;
    const sd_slot **filled = sd_arena_alloc(&r->arena, (needs->slots.count + 1) * sizeof *filled);
    r->ok = r->ok && filled;
    for (size_t i = 0; r->ok && i < needs->slots.count; i++) {
        if (r->links->is_filled[i])
            filled[slots[i].tie ? slots[i].tie - 1 : i] = &slots[i];
    }
    for (size_t i = 0, heads = 0; r->ok && i < needs->slots.count; i++) {
        if (r->links->is_filled[i])
            continue;
        const sd_slot *tied = filled[slots[i].tie ? slots[i].tie - 1 : i];
        bool is_head = !tied && sd_ends_in_component(slots[i].key, "lm_head.weight") && !heads++;
        const sd_slot *other = is_head ? find_embedding(r->links, &slots[i]) : tied;
        char text[LONGEST];
        sd_line line = sd_line_start(text, sizeof text);
        if (!other)
            continue;
        sd_line_printf(&line,
                       tied ? " is missing, but is tied to " : " is missing; it may be tied to ");
        sd_line_add(&line, other->key);
        note(r, slots[i].key, &line);
    }
    flush(r, SD_REMARK_TIED);
}

bool sd_link_needs_rope(const sd_key_link *link)
{
    static const char *const names[][2] = {{"attention.wq.weight", "self_attn.q_proj.weight"},
                                           {"attention.wk.weight", "self_attn.k_proj.weight"}};
    for (size_t i = 0; link->loads && i < 2 * SD_COUNT_OF(names); i++) {
        if (sd_ends_in_component(link->member->slot->key, names[i / 2][i % 2]) &&
            sd_ends_in_component(link->target->slot->key, names[i / 2][!(i % 2)]))
            return true;
    }
    return false;
}

static void remark_on_rope(remarker *r)
{
    for (const sd_key_link *link = r->links->items; link < r->links->items + r->links->count;
         link++) {
        if (!sd_link_needs_rope(link))
            continue;
        add_remark(r, SD_REMARK_ROTARY, sd_text_of(""),
                   "Llama's own wq and wk have their rows in another order than transformers' "
                   "q_proj and k_proj, which a rename does not change; the recipe "
                   "llama-to-transformers does");
        return;
    }
}

static void remark_on_numbers(remarker *r)
{
    for (const sd_key_link *link = r->links->items; link < r->links->items + r->links->count;
         link++) {
        if (!link->is_renumbered)
            continue;
        add_remark(
            r, SD_REMARK_RENUMBERED, link->member->module,
            " and its like got other numbers in the same order; they are all alike, so check "
            "that the model does not count them the other way");
        return;
    }
}

/* An optimizer's state goes by the position of each parameter. */
static void remark_on_order(remarker *r)
{
    const sd_needs *values = r->links->pairing->sides[SD_SOURCE].slots;
    const sd_slot **targets =
        sd_arena_alloc(&r->arena, (values->slots.count + 1) * sizeof *targets);
    r->ok = r->ok && targets;
    for (size_t i = 0; r->ok && i < r->links->count; i++) {
        const sd_key_link *link = &r->links->items[i];
        if (link->loads && link->member == link->module->weight)
            targets[link->member->slot - values->slots.items] = link->target->slot;
    }
    const sd_slot *last = NULL;
    for (size_t i = 0; r->ok && i < values->slots.count; i++) {
        if (targets[i] && last && targets[i] < last) {
            add_remark(r, SD_REMARK_REORDERED, sd_text_of(""),
                       "the model has its parameters in another order, so the optimizer's state "
                       "would go to the wrong ones");
            return;
        }
        last = targets[i] ? targets[i] : last;
    }
}

bool sd_find_remarks(sd_remarks *remarks, const sd_links *links, bool has_optimizer)
{
    remarker r = {remarks, links, .ok = true};
    remark_on_links(&r, SD_REMARK_TRANSPOSED, says_transposed);
    remark_on_links(&r, SD_REMARK_FUSED, says_fused);
    remark_on_links(&r, SD_REMARK_SPLIT, says_split);
    remark_on_ties(&r);
    remark_on_links(&r, SD_REMARK_CHOICE, says_choice);
    remark_on_rope(&r);
    remark_on_numbers(&r);
    if (has_optimizer)
        remark_on_order(&r);
    free(r.groups.items);
    sd_arena_free(&r.arena);
    return r.ok;
}
