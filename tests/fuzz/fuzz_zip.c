/* Zip directories and records, stored or deflated, and TorchScript's class definitions. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (format_of(data, size) == SD_FORMAT_ZIP)
        read_file_in_memory(data, size);
    return 0;
}
