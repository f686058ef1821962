#include "fuzz.h"

#include "formats/format.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

const sd_open_options fuzz_limits = {.struct_size = sizeof fuzz_limits,
                                     .max_pickle_size = 1 << 20,
                                     .max_depth = 100,
                                     .max_paths = 2000,
                                     .max_inflation = 1 << 20,
                                     .max_expansion = 1 << 16};
const sd_work_options fuzz_work = {.struct_size = sizeof fuzz_work, .threads = 1};

sd_error error;

void require(bool holds, const char *claim, const char *file, int line)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: not so: %s\nlast error: %s\n", file, line, claim, error.message);
    abort();
}

static void require_printable(const char *text)
{
    for (; *text; text++)
        REQUIRE((uint8_t)*text >= ' ' && *text != '\x7f');
}

bool succeeded(sd_status status)
{
    if (status == SD_OK)
        return true;
    REQUIRE(status != SD_ERR_MEMORY);
    REQUIRE(error.status == status && error.message[0]);
    require_printable(error.message);
    require_printable(error.advice);
    error.status = SD_OK;
    return false;
}

sd_format format_of(const uint8_t *data, size_t size)
{
    sd_text head = {(const char *)data, sd_min(size, SD_HEAD_SIZE)};
    const sd_format_ops *format = sd_format_of_head(head, size);
    return format ? format->format : SD_FORMAT_NONE;
}

static void read_tensor(const sd_tensor *tensor)
{
    enum { MOST = 64 };
    float numbers[MOST];
    size_t count = sd_min(sd_tensor_count(tensor), MOST);
    succeeded(
        sd_tensor_read_float32(tensor, sd_tensor_count(tensor) - count, numbers, count, &error));
    const sd_quantization *quantization = sd_tensor_quantization(tensor);
    double scales[MOST];
    double zero_points[MOST];
    if (quantization && quantization->channels <= MOST)
        succeeded(sd_tensor_read_scales(tensor, scales, zero_points, &error));
    const volatile uint8_t *mapped = sd_tensor_data(tensor, 1);
    if (mapped && sd_tensor_size(tensor) > 0)
        (void)mapped[sd_tensor_size(tensor) - 1];
}

static void read_entry(const sd_entry *entry)
{
    char text[120];
    require_printable(sd_value_describe(entry->value, text, sizeof text));
    require_printable(sd_value_class(entry->value, text, sizeof text));
    sd_path_text(entry->path, text, sizeof text);
    require_printable(text);
    if (entry->tensor)
        read_tensor(entry->tensor);
}

static void show_numbers(sd_listing *listing)
{
    succeeded(sd_listing_measure(listing, &fuzz_work, &error));
    sd_tree *tree;
    if (succeeded(sd_tree_new(&tree, listing, NULL, &error))) {
        for (size_t i = 0; sd_tree_at(tree, i); i++)
            require_printable(sd_tree_at(tree, i)->name);
    }
    sd_tree_free(tree);
    char text[256];
    FILE *stream = fmemopen(text, sizeof text, "w");
    const sd_entry *last = sd_listing_at(listing, sd_listing_count(listing) - 1);
    if (stream && last->tensor)
        succeeded(sd_tensor_print(last->tensor, stream, NULL, &error));
    if (stream)
        fclose(stream);
}

void require_equal(const sd_checkpoint *a, const sd_checkpoint *b)
{
    sd_diff_options options = {.struct_size = sizeof options, .work = &fuzz_work};
    sd_diff *diff;
    if (succeeded(sd_diff_new(&diff, a, b, &options, &error)) && sd_diff_count(diff) > 0) {
        const sd_difference *first = sd_diff_at(diff, 0);
        char texts[3][200];
        sd_path_text(first->path, texts[0], sizeof texts[0]);
        fprintf(stderr, "%s: %s became %s\n", texts[0],
                sd_value_describe(first->a, texts[1], sizeof texts[1]),
                sd_value_describe(first->b, texts[2], sizeof texts[2]));
        REQUIRE(sd_diff_count(diff) == 0);
    }
    sd_diff_free(diff);
}

void read_everything(const sd_checkpoint *checkpoint)
{
    sd_listing *listing;
    if (succeeded(sd_listing_new(&listing, checkpoint, NULL, &error))) {
        for (size_t i = 0; i < sd_listing_count(listing); i++)
            read_entry(sd_listing_at(listing, i));
        succeeded(sd_listing_hash(listing, &fuzz_work, &error));
        show_numbers(listing);
    }
    sd_listing_free(listing);
    succeeded(sd_checkpoint_check(checkpoint, NULL, &fuzz_work, NULL, &error));
    require_equal(checkpoint, checkpoint);
    sd_diff_options options = {.struct_size = sizeof options, .work = &fuzz_work};
    sd_fingerprint *fingerprint;
    succeeded(sd_fingerprint_new(&fingerprint, checkpoint, &options, &error));
    sd_fingerprint_free(fingerprint);
    sd_dict *dict;
    succeeded(sd_dict_from_checkpoint(&dict, checkpoint, NULL, &error));
    sd_dict_free(dict);
}

void read_file_in_memory(const uint8_t *data, size_t size)
{
    sd_checkpoint *checkpoint;
    if (succeeded(sd_checkpoint_open_memory(&checkpoint, data, size, &fuzz_limits, &error)))
        read_everything(checkpoint);
    sd_checkpoint_free(checkpoint);
}

static char scratch[PATH_MAX / 2];

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *name)
{
    static char paths[4][PATH_MAX];
    static size_t turn;
    if (!scratch[0]) {
        const char *folder = getenv("TMPDIR");
        snprintf(scratch, sizeof scratch, "%s/statedict-fuzz-XXXXXX", folder ? folder : "/tmp");
        REQUIRE(mkdtemp(scratch) != NULL);
        atexit(remove_scratch);
    }
    char *path = paths[turn++ % SD_COUNT_OF(paths)];
    snprintf(path, PATH_MAX, "%s/%s", scratch, name);
    return path;
}

const char *write_scratch(const char *name, const void *data, size_t size)
{
    const char *path = scratch_path(name);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    REQUIRE(fd >= 0 && sd_os_write_at(fd, 0, data, size) == 0 && close(fd) == 0);
    return path;
}
