#include "reports/written.h"

#include "common/json.h"
#include "common/terminal.h"
#include "common/text.h"
#include "os/os.h"

#include <string.h>

static const char *name_within(const char *path, const char *folder)
{
    size_t size = strncmp(path, folder, strlen(folder)) == 0 ? strlen(folder) : 0;
    return path + size + (size > 0 && path[size] == '/');
}

void print_written(const cli_list *files, sd_format format, const char *output)
{
    uint64_t size = 0;
    for (size_t i = 0; i < files->count; i++)
        size += file_size(files->items[i]);
    printf("Wrote %s (%s, %s%s)\n",
           escaped(format == SD_FORMAT_DCP ? output : files->items[files->count - 1]),
           sd_format_name(format), size_text(size),
           files->count > 1 && format != SD_FORMAT_DCP
               ? formatted(" in %s", counted(files->count - 1, "shard"))
               : "");
}

void print_copied(const cli_list *files, const char *folder)
{
    const char *text = "Copied beside it:";
    for (size_t i = 0; i < files->count; i++)
        text =
            formatted("%s%s %s", text, i ? "," : "", escaped(name_within(files->items[i], folder)));
    if (files->count > 0)
        print_paragraph(stdout, text, 0, 2);
}

void json_names(const char *field, const cli_list *files)
{
    json_list(field);
    for (size_t i = 0; i < files->count; i++)
        json_item(json_text(files->items[i]));
}
