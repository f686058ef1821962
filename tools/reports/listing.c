#include "reports/listing.h"

#include "common/terminal.h"
#include "common/text.h"

#include <stdlib.h>
#include <string.h>

enum { WIDEST_KEY_COLUMN = 48, DEEPEST_INDENT = 20, NARROWEST_VALUE = 30 };

typedef struct storage_use {
    uintptr_t storage;
    size_t entry;
} storage_use;

static int by_storage(const void *left, const void *right)
{
    const storage_use *a = left;
    const storage_use *b = right;
    if (a->storage != b->storage)
        return a->storage < b->storage ? -1 : 1;
    return a->entry < b->entry ? -1 : 1;
}

size_t *find_shared_storages(const sd_listing *listing, size_t *group_count)
{
    size_t count = sd_listing_count(listing);
    size_t *groups = must(calloc(count + 1, sizeof *groups));
    storage_use *uses = must(calloc(count + 1, sizeof *uses));
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        const sd_tensor *tensor = sd_listing_at(listing, i)->tensor;
        if (tensor && sd_tensor_storage(tensor))
            uses[used++] = (storage_use){(uintptr_t)sd_tensor_storage(tensor), i};
    }
    qsort(uses, used, sizeof *uses, by_storage);
    /* First each sharer gets 1 + the entry of the first; then those become numbers in file order.
     */
    for (size_t i = 1, first = 0; i < used; i++) {
        first = uses[i].storage == uses[first].storage ? first : i;
        if (first != i)
            groups[uses[i].entry] = groups[uses[first].entry] = uses[first].entry + 1;
    }
    *group_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (groups[i])
            groups[i] = groups[i] == i + 1 ? ++*group_count : groups[groups[i] - 1];
    }
    free(uses);
    return groups;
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
    size_t *shared;
} tree;

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static size_t indent_of(const tree *t, const sd_entry *entry)
{
    size_t depth = sd_path_length(entry->path) - t->base_depth;
    return 2 * (depth < DEEPEST_INDENT ? depth : DEEPEST_INDENT);
}

static const char *name_of(const sd_entry *entry)
{
    return entry->path ? key_text(sd_path_key(entry->path)) : "(top level)";
}

static void measure(tree *t)
{
    const sd_listing *listing = t->report->listing;
    for (size_t i = t->first; i < sd_listing_count(listing); i++) {
        const sd_entry *entry = sd_listing_at(listing, i);
        size_t width = indent_of(t, entry) + display_width(name_of(entry));
        t->key_width = larger(t->key_width, width < WIDEST_KEY_COLUMN ? width : WIDEST_KEY_COLUMN);
        if (entry->tensor) {
            t->dtype_width =
                larger(t->dtype_width, strlen(sd_dtype_name(sd_tensor_dtype(entry->tensor))));
            t->shape_width = larger(t->shape_width, strlen(shape_text(entry->tensor)));
        }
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
    if (t->shared[index])
        printf("  %sshared #%zu%s", paint(stdout, DIM), t->shared[index], paint(stdout, PLAIN));
    if (entry->sha256)
        printf("\n%*s  %s%s%s", (int)indent_of(t, entry), "", paint(stdout, DIM),
               digest_text(entry->sha256), paint(stdout, PLAIN));
}

static void print_entry(const tree *t, size_t index)
{
    const sd_entry *entry = sd_listing_at(t->report->listing, index);
    size_t indent = indent_of(t, entry);
    print_padded("", indent);
    fputs(entry->expanded ? paint(stdout, BOLD) : "", stdout);
    print_padded(name_of(entry), t->key_width - indent);
    fputs(entry->expanded ? paint(stdout, PLAIN) : "", stdout);
    fputs("  ", stdout);
    if (entry->tensor)
        print_tensor(t, index);
    else if (entry->expanded)
        printf("%s%s%s", paint(stdout, DIM), container_text(entry), paint(stdout, PLAIN));
    else
        fputs(value_text(entry->value, larger(t->line_width, t->key_width + 2 + NARROWEST_VALUE) -
                                           t->key_width - 2),
              stdout);
    putchar('\n');
}

static void print_totals(const char *label, const group_totals *groups)
{
    size_t width = 0;
    for (size_t i = 0; i < groups->count; i++)
        width = larger(width, display_width(escaped(groups->items[i].name)));
    for (size_t i = 0; i < groups->count; i++) {
        const group_total *total = &groups->items[i];
        print_padded(i ? "" : label, 10);
        print_padded(escaped(total->name), width + 2);
        printf("%s, %s, %s\n", counted(total->tensors, "tensor"),
               counted(total->elements, "element"), size_text(total->bytes));
    }
}

void print_listing(const listing_report *report)
{
    const sd_entry *start = sd_listing_at(report->listing, 0);
    const overview *totals = report->totals;
    size_t shared_count;
    tree t = {.report = report,
              .first = start->expanded,
              .base_depth = sd_path_length(start->path) + start->expanded,
              .line_width = terminal_width(stdout),
              .shared = find_shared_storages(report->listing, &shared_count)};
    measure(&t);
    printf("%s%s%s: %s format%s%s%s%s\n\n", paint(stdout, BOLD), escaped(report->file),
           paint(stdout, PLAIN), sd_format_name(report->format),
           report->wrapping ? formatted(" (from %s)", report->wrapping) : "",
           start->expanded ? ", " : "", start->expanded ? container_text(start) : "",
           in_path(start->path));
    for (size_t i = t.first; i < sd_listing_count(report->listing); i++)
        print_entry(&t, i);
    printf("%sTotal:    %s, %s, %s\n", t.first < sd_listing_count(report->listing) ? "\n" : "",
           counted(totals->all.tensors, "tensor"), counted(totals->all.elements, "element"),
           size_text(totals->all.bytes));
    print_totals("Dtypes:", &totals->dtypes);
    print_totals("Devices:", &totals->devices);
    if (shared_count > 0)
        printf("Shared:   %s used by several tensors; the totals count each tensor\n",
               counted(shared_count, "storage"));
    for (size_t i = 0; i < totals->wrappers.count; i++)
        printf("%-10s%s in %s\n", i ? "" : "Wrappers:", totals->wrappers.items[i].name,
               counted(totals->wrappers.items[i].tensors, "key"));
    free(t.shared);
}
