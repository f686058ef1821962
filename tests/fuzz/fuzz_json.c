/* The files that describe themselves in JSON: safetensors and listings. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sd_format format = format_of(data, size);
    if (format == SD_FORMAT_SAFETENSORS || format == SD_FORMAT_LISTING)
        read_file_in_memory(data, size);
    return 0;
}
