#include "os/os.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Zeroed if there is no such file. */
static struct stat describe(int (*call)(const char *, struct stat *), const char *path)
{
    struct stat info;
    return call(path, &info) == 0 ? info : (struct stat){0};
}

bool is_folder(const char *path)
{
    return S_ISDIR(describe(stat, path).st_mode);
}

bool is_symbolic_link(const char *path)
{
    return S_ISLNK(describe(lstat, path).st_mode);
}

bool has_other_names(const char *path)
{
    struct stat info = describe(lstat, path);
    return S_ISREG(info.st_mode) && info.st_nlink > 1;
}

bool is_taken(const char *name)
{
    return describe(lstat, name).st_mode != 0;
}

bool can_write_in(const char *folder)
{
    return access(folder, W_OK) == 0;
}

bool make_folder(const char *path)
{
    return mkdir(path, 0777) == 0;
}

bool write_text_file(const char *path, const char *text, bool replaces)
{
    FILE *file = fopen(path, replaces ? "w" : "wx");
    bool written = file && fputs(text, file) >= 0;
    return file && fclose(file) == 0 && written;
}

uint64_t file_size(const char *path)
{
    return (uint64_t)describe(stat, path).st_size;
}

bool can_be_reread(const char *path)
{
    return strcmp(path, "-") != 0 && strncmp(path, "/dev/fd/", 8) != 0 &&
           strcmp(path, "/dev/stdin") != 0 &&
           (S_ISREG(describe(stat, path).st_mode) || is_folder(path) || strstr(path, "{rank}"));
}
