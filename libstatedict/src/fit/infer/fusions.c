/* Modules that are the same on both sides, though their tensors are not. */
#include "fit/infer/groups.h"
#include "fit/infer/terms.h"

enum { MOST_PARTS = 3, LARGEST_SCOPE = 256, MOST_SIBLINGS = 32 };

static const unsigned FUSIONS[][MOST_PARTS] = {
    {SD_QUERY, SD_KEY, SD_VALUE}, {SD_KEY, SD_VALUE}, {SD_GATE, SD_UP}};

static bool is_open_matrix(const sd_module *m)
{
    return sd_is_open(m) && m->weight && m->weight->kind == SD_MEMBER_WEIGHT &&
           m->weight->slot->rank == 2;
}

/* The open matrices within a branch; none if it is so large that it cannot be one layer. */
static sd_module *next_matrix(sd_module_tree *tree, const sd_module_branch *branch, size_t most,
                              sd_module *m)
{
    m = m ? m + 1 : tree->modules.items + branch->first;
    while (branch->end - branch->first <= most && m < tree->modules.items + branch->end) {
        if (is_open_matrix(m))
            return m;
        m++;
    }
    return NULL;
}

/* Finds the siblings of parts[0]. Returns how many parts there are, or 0 if one is missing. */
static size_t find_parts(sd_module **parts, sd_module_tree *tree, const unsigned *wanted)
{
    size_t parent = tree->branches.items[parts[0]->branch].parent;
    size_t count = 1;
    for (; count < MOST_PARTS && wanted[count]; count++) {
        const sd_module_branch *holder = &tree->branches.items[parent];
        sd_module *m = NULL;
        do
            m = next_matrix(tree, holder, MOST_SIBLINGS, m);
        while (m && (sd_projection_of(m) != wanted[count] ||
                     tree->branches.items[m->branch].parent != parent));
        if (!m || m->weight->slot->shape[1] != parts[0]->weight->slot->shape[1])
            return 0;
        parts[count] = m;
    }
    return count;
}

static bool has_size(const sd_module *m, uint64_t rows, uint64_t columns)
{
    const int64_t *shape = m->weight->slot->shape;
    return (uint64_t)shape[0] == rows && (uint64_t)shape[1] == columns;
}

static bool pair_fusion(const sd_groups *groups, sd_pairing *p, size_t side, sd_module **parts,
                        size_t count)
{
    uint64_t outputs = 0;
    uint64_t inputs = (uint64_t)parts[0]->weight->slot->shape[1];
    for (size_t i = 0; i < count; i++)
        outputs += (uint64_t)parts[i]->weight->slot->shape[0];
    const sd_module_branch *scope = sd_scope_around(groups, p, side, parts[0]);
    sd_module *fused = NULL;
    for (sd_module *m = NULL; (m = next_matrix(&p->sides[!side], scope, LARGEST_SCOPE, m));) {
        bool fits =
            has_size(m, outputs, inputs) || (side == SD_TARGET && has_size(m, inputs, outputs));
        if (sd_projection_of(m) == sd_projection_of(parts[0]) || (fits && fused))
            return false;
        fused = fits ? m : fused;
    }
    for (size_t i = 0; fused && i < count; i++) {
        sd_pair(parts[i], fused, SD_BY_FUSION);
        parts[i]->next_part = i + 1 < count ? parts[i + 1] : NULL;
    }
    return fused != NULL;
}

static bool pair_fusions_of(const sd_groups *groups, sd_pairing *p, size_t side,
                            const unsigned *wanted)
{
    sd_module_tree *tree = &p->sides[side];
    bool found = false;
    for (sd_module *m = NULL; (m = next_matrix(tree, tree->branches.items, SIZE_MAX, m));) {
        sd_module *parts[MOST_PARTS] = {m};
        size_t count = sd_projection_of(m) == wanted[0] ? find_parts(parts, tree, wanted) : 0;
        found |= count > 0 && pair_fusion(groups, p, side, parts, count);
    }
    return found;
}

/* The bias shows which side of a matrix is its output. */
static bool pair_transposed(const sd_groups *groups, sd_pairing *p, sd_module *source)
{
    const sd_module_branch *scope = sd_scope_around(groups, p, SD_SOURCE, source);
    sd_module *target = NULL;
    for (sd_module *m = NULL; (m = next_matrix(&p->sides[SD_TARGET], scope, LARGEST_SCOPE, m));) {
        if (m->signature == source->signature || (m->signature == source->transposed && target))
            return false;
        target = m->signature == source->transposed ? m : target;
    }
    if (target)
        sd_pair(source, target, SD_BY_SHAPE);
    return target != NULL;
}

bool sd_pair_reshaped(const sd_groups *groups, sd_pairing *p)
{
    bool found = false;
    for (size_t i = 0; i < 2 * SD_COUNT_OF(FUSIONS); i++)
        found |= pair_fusions_of(groups, p, i % 2, FUSIONS[i / 2]);
    sd_module_tree *sources = &p->sides[SD_SOURCE];
    for (sd_module *m = NULL; (m = next_matrix(sources, sources->branches.items, SIZE_MAX, m));)
        found |= m->transposed && m->bias && pair_transposed(groups, p, m);
    return found;
}
