#include "common/terminal.h"
#include "common/text.h"
#include "reports/numbers.h"

#include <string.h>

enum { DEEPEST_INDENT = 10, SUMS_WIDTH = 19, WIDEST_DETAIL = 30 };

static size_t indent_of(const sd_branch *branch)
{
    return 2 * (branch->depth < DEEPEST_INDENT ? branch->depth : DEEPEST_INDENT);
}

static const char *detail_text(const sd_branch *branch)
{
    const char *text = branch->entry ? value_text(branch->entry->value, WIDEST_DETAIL)
                                     : counted(branch->tensors, "tensor");
    if (branch->entry && branch->tied_elements)
        text = formatted("%s, tied", text);
    if (branch->repeats > 1)
        text = formatted("%s x %s", count_text(branch->repeats), text);
    return shortened(text, WIDEST_DETAIL);
}

static void print_branch(const sd_branch *branch, size_t name_width, size_t detail_width)
{
    size_t indent = indent_of(branch);
    printf("%*s%s", (int)indent, "", paint(stdout, branch->entry ? PLAIN : BOLD));
    size_t column = print_fitted(branch->name, indent, indent + 2);
    printf("%s%s%*s", paint(stdout, PLAIN), column > name_width ? "\n" : "",
           (int)(name_width - (column > name_width ? 0 : column) + 2), "");
    print_padded(detail_text(branch), detail_width);
    printf("%9s%10s\n", short_count_text(branch->repeats * branch->elements),
           size_text(branch->repeats * branch->bytes));
}

sd_status print_tree(const listing_report *report, size_t depth, sd_error *err)
{
    sd_tree *tree;
    sd_tree_options options = {sizeof options, depth};
    sd_status status = sd_tree_new(&tree, report->listing, &options, err);
    if (status != SD_OK)
        return status;
    size_t name_width = 0;
    size_t detail_width = 0;
    const sd_branch *branch;
    for (size_t i = 0; (branch = sd_tree_at(tree, i)); i++) {
        name_width = larger(name_width, indent_of(branch) + display_width(branch->name));
        detail_width = larger(detail_width, strlen(detail_text(branch)));
    }
    size_t rest = 2 + detail_width + SUMS_WIDTH;
    name_width = smaller(name_width, larger(terminal_width(stdout), rest) - rest);
    print_listing_heading(report);
    printf("%s%*s%9s%10s%s\n", paint(stdout, DIM), (int)(name_width + 2 + detail_width), "",
           "elements", "size", paint(stdout, PLAIN));
    for (size_t i = 0; (branch = sd_tree_at(tree, i)); i++)
        print_branch(branch, name_width, detail_width);
    print_listing_end(report);
    const sd_branch *total = sd_tree_total(tree);
    if (total->tied_elements > 0)
        printf("Distinct: %s, with tied tensors counted once\n",
               counted(total->elements - total->tied_elements, "element"));
    sd_tree_free(tree);
    return SD_OK;
}
