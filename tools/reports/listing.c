#include "reports/listing.h"

#include "common/terminal.h"
#include "common/text.h"

#include <inttypes.h>
#include <string.h>

enum { WIDEST_KEY_COLUMN = 48, DEEPEST_INDENT = 20, NARROWEST_VALUE = 30 };

bool has_nested_tensors(const sd_listing *listing)
{
    const sd_total *layout;
    for (size_t i = 0; (layout = sd_listing_total(listing, SD_BY_LAYOUT, i)); i++) {
        if (strcmp(layout->name, sd_layout_name(SD_NESTED)) == 0)
            return true;
    }
    return false;
}

uint64_t count_tensors(const sd_listing *listing)
{
    return listing ? sd_listing_total(listing, SD_ALL_TENSORS, 0)->tensors : 0;
}

const sd_entry *entry_or_other(const sd_listing *listing, size_t index)
{
    size_t count = sd_listing_count(listing);
    return index < count ? sd_listing_at(listing, index) : sd_listing_other(listing, index - count);
}

const char *other_device(const sd_listing *listing, bool cuda_counts)
{
    const sd_total *device;
    for (size_t i = 0; (device = sd_listing_total(listing, SD_BY_DEVICE, i)); i++) {
        if (strcmp(device->name, "cpu") != 0 && strcmp(device->name, "meta") != 0 &&
            (cuda_counts || strncmp(device->name, "cuda", 4) != 0))
            return device->name;
    }
    return NULL;
}

const char *digest_text(const uint8_t *sha256)
{
    static char text[2 * SD_SHA256_SIZE + 1];
    for (size_t i = 0; i < sizeof text - 1; i++)
        text[i] = "0123456789abcdef"[sha256[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return text;
}

typedef struct tree {
    const listing_report *report;
    size_t first;      /* the entry that is shown first */
    size_t base_depth; /* of entries at the left edge */
    size_t key_width;
    size_t dtype_width;
    size_t shape_width;
    size_t line_width;
    bool is_terminal;
} tree;

static size_t indent_of(const tree *t, const sd_entry *entry)
{
    size_t depth = sd_path_length(entry->path) - t->base_depth;
    return 2 * (depth < DEEPEST_INDENT ? depth : DEEPEST_INDENT);
}

static const char *name_of(const sd_entry *entry)
{
    return entry->path ? key_text(sd_path_key(entry->path)) : "(top level)";
}

/* A rank's slice takes one line, unless there is a hash to show of the piece within it. */
static size_t next_shown(const sd_listing *listing, size_t index)
{
    const sd_entry *entry = sd_listing_at(listing, index++);
    const sd_subclass *stated = sd_value_subclass(entry->value);
    size_t next = index;
    for (const sd_entry *inner;
         stated && stated->is_slice && (inner = sd_listing_at(listing, next)) &&
         sd_path_length(inner->path) > sd_path_length(entry->path);
         next++) {
        if (inner->sha256)
            return index;
    }
    return next;
}

static void measure(tree *t)
{
    const sd_listing *listing = t->report->listing;
    for (size_t i = t->first; i < sd_listing_count(listing); i = next_shown(listing, i)) {
        const sd_entry *entry = sd_listing_at(listing, i);
        size_t width = indent_of(t, entry) + display_width(name_of(entry));
        t->key_width = larger(t->key_width, width < WIDEST_KEY_COLUMN ? width : WIDEST_KEY_COLUMN);
        const sd_subclass *stated = sd_value_subclass(entry->value);
        if (!entry->tensor && !stated)
            continue;
        sd_dtype dtype = stated ? stated->dtype : sd_tensor_dtype(entry->tensor);
        const char *shape =
            stated ? sizes_text(stated->rank, stated->shape) : shape_text(entry->tensor);
        t->dtype_width = larger(t->dtype_width, strlen(sd_dtype_name(dtype)));
        t->shape_width = larger(t->shape_width, strlen(shape));
    }
}

static const char *container_text(const sd_entry *entry)
{
    static const char *const names[] = {[SD_KIND_LIST] = "list",
                                        [SD_KIND_TUPLE] = "tuple",
                                        [SD_KIND_SET] = "set",
                                        [SD_KIND_DICT] = "dict"};
    char class[200];
    sd_kind kind = sd_value_kind(entry->value);
    size_t count = sd_value_count(entry->value);
    if (kind > SD_KIND_DICT)
        return formatted("%s%s", kind == SD_KIND_MODULE ? "whole model " : "",
                         sd_value_class(entry->value, class, sizeof class));
    return formatted("%s, %s", entry->is_state_dict ? "state dict" : names[kind],
                     counted(count, kind == SD_KIND_DICT ? "key" : "item"));
}

static void print_tensor(const tree *t, size_t index)
{
    const sd_entry *entry = sd_listing_at(t->report->listing, index);
    const char *device = sd_tensor_device(entry->tensor);
    const char *saved = t->report->saved_devices ? t->report->saved_devices[index] : device;
    print_padded(sd_dtype_name(sd_tensor_dtype(entry->tensor)), t->dtype_width + 1);
    print_padded(shape_text(entry->tensor), t->shape_width + 2);
    if (strcmp(saved, device) != 0)
        printf("%s -> ", escaped(saved));
    fputs(escaped(device), stdout);
    if (sd_tensor_layout(entry->tensor) != SD_STRIDED)
        printf("  %s", sd_layout_name(sd_tensor_layout(entry->tensor)));
    if (entry->shared_storage)
        printf("  %sshared #%zu%s", paint(stdout, DIM), entry->shared_storage,
               paint(stdout, PLAIN));
    if (entry->sha256)
        printf("\n%*s  %s%s%s", (int)indent_of(t, entry), "", paint(stdout, DIM),
               digest_text(entry->sha256), paint(stdout, PLAIN));
}

static void print_subclass(const tree *t, const sd_value *value)
{
    const sd_subclass *stated = sd_value_subclass(value);
    const sd_tensor *local = sd_value_local_tensor(value);
    const char *dot = strrchr(stated->class_name, '.');
    print_padded(sd_dtype_name(stated->dtype), t->dtype_width + 1);
    print_padded(sizes_text(stated->rank, stated->shape), t->shape_width + 2);
    printf("%s  %s%s", escaped(stated->device), dot ? dot + 1 : stated->class_name,
           stated->is_slice ? ", one rank's slice" : "");
    if (stated->is_slice && local)
        printf(" %s", shape_text(local));
}

static void print_others(const sd_listing *listing)
{
    const sd_entry *entry;
    size_t width = 0;
    for (size_t i = 0; (entry = sd_listing_other(listing, i)); i++)
        width = larger(width, display_width(path_text(entry->path)));
    for (size_t i = 0; (entry = sd_listing_other(listing, i)); i++) {
        if (i == 0)
            printf("\n%sOther tensors, which no state dict has:%s\n", paint(stdout, BOLD),
                   paint(stdout, PLAIN));
        print_padded(path_text(entry->path), width < WIDEST_KEY_COLUMN ? width : WIDEST_KEY_COLUMN);
        printf("  %s %s  %s\n", sd_dtype_name(sd_tensor_dtype(entry->tensor)),
               shape_text(entry->tensor), escaped(sd_tensor_device(entry->tensor)));
        if (entry->sha256)
            printf("  %s%s%s\n", paint(stdout, DIM), digest_text(entry->sha256),
                   paint(stdout, PLAIN));
    }
}

static void print_entry(const tree *t, size_t index)
{
    const sd_entry *entry = sd_listing_at(t->report->listing, index);
    size_t indent = indent_of(t, entry);
    print_padded("", indent);
    fputs(entry->expanded ? paint(stdout, BOLD) : "", stdout);
    /* In a pipe an entry stays on one line, for grep. */
    if (t->is_terminal && indent + display_width(name_of(entry)) > t->key_width) {
        print_fitted(name_of(entry), indent, indent + 2);
        printf("\n%*s", (int)t->key_width, "");
    } else {
        print_padded(name_of(entry), t->key_width - indent);
    }
    fputs(entry->expanded ? paint(stdout, PLAIN) : "", stdout);
    fputs("  ", stdout);
    if (entry->tensor)
        print_tensor(t, index);
    else if (sd_value_subclass(entry->value))
        print_subclass(t, entry->value);
    else if (entry->expanded)
        printf("%s%s%s", paint(stdout, DIM), container_text(entry), paint(stdout, PLAIN));
    else
        fputs(value_text(entry->value, larger(t->line_width, t->key_width + 2 + NARROWEST_VALUE) -
                                           t->key_width - 2),
              stdout);
    putchar('\n');
}

static void print_totals(const char *label, const sd_listing *listing, sd_grouping grouping)
{
    size_t width = 0;
    const sd_total *total;
    for (size_t i = 0; (total = sd_listing_total(listing, grouping, i)); i++)
        width = larger(width, display_width(escaped(total->name)));
    for (size_t i = 0; (total = sd_listing_total(listing, grouping, i)); i++) {
        print_padded(i ? "" : label, 10);
        print_padded(escaped(total->name), width + 2);
        printf("%s, %s, %s\n", counted(total->tensors, "tensor"),
               counted(total->elements, "element"), size_text(total->bytes));
    }
}

static void print_metadata(void *context, const char *name, const char *text, size_t size)
{
    enum { LABEL = 10 };
    bool *is_first = context;
    print_padded(*is_first ? "Metadata:" : "", LABEL);
    *is_first = false;
    puts(shortened(formatted("%s: %s", escaped(name), escaped_bytes(text, size)),
                   terminal_width(stdout) - LABEL));
}

static const char *rank_text(const sd_rank *rank)
{
    return !rank ? ""
                 : formatted(", rank %" PRIu64 "%s", rank->number,
                             rank->count ? formatted(" of %" PRIu64, rank->count) : "");
}

void print_listing_heading(const listing_report *report)
{
    const sd_entry *start = sd_listing_at(report->listing, 0);
    const char *wrapping = sd_checkpoint_wrapping(report->checkpoint);
    printf("%s%s%s: %s format%s%s%s%s%s\n\n", paint(stdout, BOLD), escaped(report->file),
           paint(stdout, PLAIN), sd_format_name(sd_checkpoint_format(report->checkpoint)),
           wrapping ? formatted(" (from %s)", wrapping) : "",
           rank_text(sd_checkpoint_rank(report->checkpoint)), start->expanded ? ", " : "",
           start->expanded ? container_text(start) : "", in_path(start->path));
}

void print_listing_end(const listing_report *report)
{
    const sd_listing *listing = report->listing;
    const sd_total *all = sd_listing_total(listing, SD_ALL_TENSORS, 0);
    size_t shared_storages = 0;
    for (size_t i = 0; i < sd_listing_count(listing); i++)
        shared_storages = larger(shared_storages, sd_listing_at(listing, i)->shared_storage);
    print_others(listing);
    printf("%sTotal:    %s, %s, %s\n",
           entry_or_other(listing, sd_listing_at(listing, 0)->expanded) ? "\n" : "",
           counted(all->tensors, "tensor"), counted(all->elements, "element"),
           size_text(all->bytes));
    print_totals("Dtypes:", report->listing, SD_BY_DTYPE);
    print_totals("Devices:", report->listing, SD_BY_DEVICE);
    if (shared_storages > 0)
        printf("Shared:   %s used by several tensors; the totals count each tensor\n",
               counted(shared_storages, "storage"));
    const sd_total *wrapper;
    for (size_t i = 0; (wrapper = sd_listing_total(report->listing, SD_BY_WRAPPER, i)); i++)
        printf("%-10s%s in %s\n", i ? "" : "Wrappers:", wrapper->name,
               counted(wrapper->tensors, "key"));
    is_ok(sd_checkpoint_list_metadata(report->checkpoint, print_metadata, &(bool){true}, NULL));
}

void print_listing(const listing_report *report)
{
    const sd_entry *start = sd_listing_at(report->listing, 0);
    tree t = {.report = report,
              .first = start->expanded,
              .base_depth = sd_path_length(start->path) + start->expanded,
              .line_width = terminal_width(stdout),
              .is_terminal = is_terminal(stdout)};
    measure(&t);
    print_listing_heading(report);
    for (size_t i = t.first; i < sd_listing_count(report->listing);
         i = next_shown(report->listing, i))
        print_entry(&t, i);
    print_listing_end(report);
}
