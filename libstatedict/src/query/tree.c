#include "base/key_groups.h"
#include "query/listing.h"

#include <statedict/tree.h>

/* A key's further dots stay in one name, or a key of dots alone would make a module of each. */
enum { MOST_PARTS = 32 };

/* The first is the root, so 0 also means none. Each comes after its parent. */
typedef struct module {
    sd_branch branch;
    size_t first_member;
    size_t last_member;
    size_t next;
    size_t form;    /* the first module that is alike in all but its own name */
    char separator; /* before its name */
} module;

typedef struct shown {
    size_t module;
    sd_text name;
    uint64_t repeats;
    size_t depth;
} shown;

struct sd_tree {
    sd_arena names;
    SD_VECTOR(sd_branch) branches;
    sd_branch total;
};

typedef struct builder {
    sd_tree *tree;
    SD_VECTOR(module) modules;
    SD_VECTOR(shown) waiting; /* the last comes next */
    sd_map known;             /* of modules by parent and name, of views, and of forms */
    sd_arena arena;
    sd_buffer text;
} builder;

/* Looks up what is in the buffer, and empties it. NULL if memory ran out. */
static size_t *look_up(builder *b, char kind, size_t value)
{
    sd_buffer_add(&b->text, &kind, 1);
    sd_text key = {(const char *)b->text.data, b->text.size};
    b->text.size = 0;
    if (!b->text.failed && !sd_map_find(&b->known, key))
        key.data = sd_arena_copy(&b->arena, key.data, key.size);
    return key.data && !b->text.failed ? sd_map_put(&b->known, key, value) : NULL;
}

/* Moves *at to its member of that name. A tensor is always a new one. */
static bool descend(builder *b, size_t *at, sd_text name, char separator, bool is_tensor)
{
    size_t index = b->modules.count;
    if (!is_tensor) {
        sd_buffer_add(&b->text, at, sizeof *at);
        sd_buffer_add(&b->text, name.data, name.size);
        const size_t *found = look_up(b, separator, index);
        if (!found || *found != index) {
            *at = found ? *found : 0;
            return found;
        }
    }
    module made = {.branch.name = sd_arena_escaped(&b->arena, name), .separator = separator};
    if (!made.branch.name || !SD_PUSH(&b->modules, made))
        return false;
    module *parent = &b->modules.items[*at];
    *(parent->last_member ? &b->modules.items[parent->last_member].next : &parent->first_member) =
        index;
    *at = parent->last_member = index;
    return true;
}

static bool follow_key(builder *b, size_t *at, const sd_entry *entry, bool is_tensor)
{
    char label[120];
    const sd_node *key = sd_path_key(entry->path);
    bool is_string = sd_is_string(key);
    sd_text rest = is_string ? key->text : sd_text_of(sd_value_describe(key, label, sizeof label));
    size_t parts = 0;
    for (const char *dot;
         is_string && parts < MOST_PARTS && (dot = memchr(rest.data, '.', rest.size)); parts++) {
        size_t size = (size_t)(dot - rest.data);
        if (!descend(b, at, (sd_text){rest.data, size}, parts ? '.' : '/', false))
            return false;
        rest = sd_text_from(rest, size + 1);
    }
    return descend(b, at, rest, parts ? '.' : '/', is_tensor);
}

static bool set_tensor(builder *b, size_t at, const sd_entry *entry)
{
    const sd_tensor *tensor = entry->tensor;
    sd_branch *branch = &b->modules.items[at].branch;
    branch->entry = entry;
    branch->tensors = 1;
    branch->elements = tensor->count;
    branch->bytes = sd_tensor_size(tensor);
    if (!entry->shared_storage)
        return true;
    uint64_t view[] = {entry->shared_storage, (uint64_t)tensor->offset, tensor->count};
    sd_buffer_add(&b->text, view, sizeof view);
    const size_t *first = look_up(b, 'v', at);
    branch->tied_elements = first && *first != at ? tensor->count : 0;
    return first;
}

/* A rank's slice is shown as the piece in it, without the mesh that describes that. Moves *index to
 * the last entry that the result stands for. */
static const sd_entry *take_entry(const sd_listing *listing, size_t *index)
{
    const sd_entry *own = sd_listing_at(listing, *index);
    const sd_tensor *local = sd_value_local_tensor(own->value);
    const sd_entry *piece = NULL;
    size_t last = *index;
    for (const sd_entry *inner; local && (inner = sd_listing_at(listing, last + 1)) &&
                                sd_path_length(inner->path) > sd_path_length(own->path);
         last++)
        piece = inner->tensor == local ? inner : piece;
    if (piece)
        *index = last;
    return piece ? piece : own;
}

static bool add_entries(builder *b, const sd_listing *listing)
{
    SD_VECTOR(size_t) containers = {0}; /* the modules on the way to an entry */
    const sd_entry *start = listing->entries.items;
    bool ok = SD_PUSH(&b->modules, (module){.branch.name = ""}) && SD_PUSH(&containers, 0);
    for (size_t i = start->expanded; i < listing->entries.count && ok; i++) {
        const sd_entry *entry = start + i;
        if (!entry->tensor && !entry->expanded)
            continue;
        containers.count = sd_max(1, sd_path_length(entry->path) - sd_path_length(start->path));
        size_t at = containers.items[containers.count - 1];
        const sd_entry *content = take_entry(listing, &i);
        ok = follow_key(b, &at, entry, content->tensor) &&
             (content->tensor ? set_tensor(b, at, content) : SD_PUSH(&containers, at));
    }
    free(containers.items);
    return ok;
}

static bool add_up(builder *b, size_t index)
{
    module *own = &b->modules.items[index];
    if (own->branch.entry) {
        const sd_tensor *tensor = own->branch.entry->tensor;
        sd_buffer_add(&b->text, tensor->shape, tensor->rank * sizeof *tensor->shape);
        sd_buffer_add_le(&b->text, 2 * tensor->dtype + (own->branch.tied_elements > 0), 2);
    }
    for (size_t i = own->first_member; i; i = b->modules.items[i].next) {
        const module *member = &b->modules.items[i];
        own->branch.tensors += member->branch.tensors;
        sd_add_capped(&own->branch.elements, member->branch.elements);
        sd_add_capped(&own->branch.bytes, member->branch.bytes);
        sd_add_capped(&own->branch.tied_elements, member->branch.tied_elements);
        sd_buffer_add(&b->text, &member->form, sizeof member->form);
        sd_buffer_add(&b->text, member->branch.name, strlen(member->branch.name) + 1);
    }
    const size_t *form = look_up(b, own->branch.entry ? 't' : 'm', index);
    own->form = form ? *form : 0;
    return form;
}

/* Puts a module's folded members on the stack. */
static bool push_members(builder *b, size_t parent, size_t depth)
{
    enum { FORM_SIZE = 24 };
    sd_key_groups groups = {0};
    SD_VECTOR(size_t) members = {0};
    bool ok = true;
    for (size_t i = b->modules.items[parent].first_member; i && ok; i = b->modules.items[i].next) {
        char *form = sd_arena_alloc(&b->arena, FORM_SIZE);
        if (form)
            snprintf(form, FORM_SIZE, "%zu", b->modules.items[i].form);
        ok = form && SD_PUSH(&members, i) &&
             sd_key_groups_add(&groups, sd_text_of(b->modules.items[i].branch.name), form);
    }
    ok = ok && sd_key_groups_fold(&groups, &b->arena);
    for (size_t i = groups.count; ok && members.items && i-- > 0;) {
        const sd_key_group *group = &groups.items[i];
        ok = SD_PUSH(&b->waiting,
                     (shown){members.items[group->first], group->name, group->keys, depth});
    }
    free(groups.items);
    free(members.items);
    return ok;
}

static bool show_next(builder *b, size_t deepest)
{
    shown next = b->waiting.items[--b->waiting.count];
    size_t others = b->waiting.count;
    sd_buffer_add(&b->text, next.name.data, next.name.size);
    bool ok;
    while ((ok = push_members(b, next.module, next.depth + 1)) && b->waiting.count == others + 1) {
        shown only = b->waiting.items[--b->waiting.count];
        sd_buffer_add(&b->text, &b->modules.items[only.module].separator, 1);
        sd_buffer_add(&b->text, only.name.data, only.name.size);
        next.module = only.module;
        next.repeats *= only.repeats;
    }
    if (next.depth + 1 == deepest)
        b->waiting.count = others;
    sd_branch branch = b->modules.items[next.module].branch;
    sd_buffer_add(&b->text, "", 1);
    ok = ok && !b->text.failed;
    branch.name = ok ? sd_arena_copy(&b->tree->names, b->text.data, b->text.size) : NULL;
    branch.depth = next.depth;
    branch.repeats = next.repeats;
    b->text.size = 0;
    return branch.name && SD_PUSH(&b->tree->branches, branch);
}

static bool build(builder *b, const sd_listing *listing, size_t deepest)
{
    bool ok = add_entries(b, listing);
    for (size_t i = b->modules.count; ok && i-- > 0;)
        ok = add_up(b, i);
    if (!ok || !push_members(b, 0, 0))
        return false;
    b->tree->total = b->modules.items[0].branch;
    b->tree->total.repeats = 1;
    while (ok && b->waiting.count > 0)
        ok = show_next(b, deepest);
    return ok;
}

sd_status sd_tree_new(sd_tree **out, const sd_listing *listing, const sd_tree_options *options,
                      sd_error *err)
{
    sd_tree_options how = {0};
    *out = NULL;
    if (sd_options_take(&how, sizeof how, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    builder b = {.tree = calloc(1, sizeof *b.tree)};
    if (b.tree && build(&b, listing, how.depth))
        *out = b.tree;
    else
        sd_tree_free(b.tree);
    free(b.modules.items);
    free(b.waiting.items);
    sd_map_free(&b.known);
    sd_arena_free(&b.arena);
    sd_buffer_free(&b.text);
    return *out ? SD_OK : sd_fail_memory(err);
}

void sd_tree_free(sd_tree *tree)
{
    if (!tree)
        return;
    sd_arena_free(&tree->names);
    free(tree->branches.items);
    free(tree);
}

const sd_branch *sd_tree_at(const sd_tree *tree, size_t index)
{
    return tree && index < tree->branches.count ? &tree->branches.items[index] : NULL;
}

const sd_branch *sd_tree_total(const sd_tree *tree)
{
    return tree ? &tree->total : NULL;
}
