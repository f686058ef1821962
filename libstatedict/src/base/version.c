#include <statedict/core.h>

#define QUOTE(number) #number
#define VERSION_TEXT(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *sd_version(void)
{
    return VERSION_TEXT(SD_VERSION_MAJOR, SD_VERSION_MINOR, SD_VERSION_PATCH);
}
