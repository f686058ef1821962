/* What the fuzz targets share. Each defines LLVMFuzzerTestOneInput(), and aborts on a finding. */
#ifndef SD_TESTS_FUZZ_H
#define SD_TESTS_FUZZ_H

#include <statedict/statedict.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Small limits, so that work which no limit bounds shows as a timeout. */
extern const sd_open_options fuzz_limits;
extern const sd_work_options fuzz_work;

/* The error that targets pass to every call. */
extern sd_error error;

void require(bool holds, const char *claim, const char *file, int line);
#define REQUIRE(claim) require(claim, #claim, __FILE__, __LINE__)

/* A failure must come with a message that is safe to print, and no small input uses up memory. */
bool succeeded(sd_status status);

/* The format that the file's start suggests, or SD_FORMAT_NONE. */
sd_format format_of(const uint8_t *data, size_t size);

/* Lists, describes, hashes, checks and compares all that a checkpoint holds. */
void read_everything(const sd_checkpoint *checkpoint);

/* Opens a file in memory, and reads everything if that succeeds. */
void read_file_in_memory(const uint8_t *data, size_t size);

/* Aborts if the two differ. A comparison that meets damage or a limit says nothing. */
void require_equal(const sd_checkpoint *a, const sd_checkpoint *b);

/* A path in a folder that is removed at exit. It is one of a few buffers that take turns. */
const char *scratch_path(const char *name);
const char *write_scratch(const char *name, const void *data, size_t size);

#endif
