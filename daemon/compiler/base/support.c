/* Strings, lists of them and whole files. */
#include "daemon/compiler/base/support.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/storage/disk.h"

#define MAX_READ_BYTES (256u << 20)

FILE *rd_text_open(struct rd_text *text)
{
    return rd_must(open_memstream(&text->data, &text->len));
}

char *rd_folder_of(struct rd_arena *arena, const char *path)
{
    int len = (int)(strrchr(path, '/') - path);
    return rd_format(arena, "%.*s", len ? len : 1, path);
}

char *rd_without(struct rd_arena *arena, const char *text, const char *part)
{
    struct rd_text rest;
    FILE *out = rd_text_open(&rest);
    for (const char *at; part && *part && (at = strstr(text, part)); text = at + strlen(part))
        fwrite(text, 1, (size_t)(at - text), out);
    fputs(text, out);
    fclose(out);
    return rd_arena_keep(arena, rest.data);
}

void rd_strings_add(struct rd_strings *list, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if ((list->count & (list->count - 1)) == 0) { /* it is full at each power of two */
        char **items = rd_arena_allocate(list->arena, (2 * list->count + 2) * sizeof *items);
        list->items = list->count ? memcpy(items, list->items, list->count * sizeof *items) : items;
    }
    list->items[list->count++] = rd_vformat(list->arena, format, args);
    va_end(args);
}

bool rd_strings_has(const struct rd_strings *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return true;
    return false;
}

bool rd_read_fd(struct rd_arena *arena, int fd, struct rd_text *text)
{
    char chunk[65536];
    size_t total = 0;
    ssize_t got;
    FILE *out = rd_text_open(text);
    while ((got = read(fd, chunk, sizeof chunk)) > 0 && total < MAX_READ_BYTES)
        total += fwrite(chunk, 1, (size_t)got, out);
    int cause = got > 0 ? EFBIG : errno;
    fclose(out);
    close(fd);
    rd_arena_keep(arena, text->data);
    if (got == 0)
        return true;
    *text = (struct rd_text){0};
    errno = cause;
    return false;
}

bool rd_read_file(struct rd_arena *arena, const char *path, struct rd_text *text)
{
    struct stat about;
    *text = (struct rd_text){0};
    if (stat(path, &about))
        return false;
    errno = EINVAL;
    int fd = S_ISREG(about.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    return fd >= 0 && rd_read_fd(arena, fd, text);
}

int rd_write_file(struct rd_arena *arena, const char *folder, const char *name, const void *data,
                  size_t len, struct rd_error *err)
{
    char *path = rd_format(arena, "%s/%s", folder, name),
         *temporary = rd_format(arena, "%s.XXXXXX", path);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    int status = 0, fd = mkostemp(temporary, O_CLOEXEC);
    bool written = fd >= 0 && rd_disk_write(fd, data, len) == 0;
    if (fd < 0 || close(fd) || !written || rename(temporary, path)) {
        status = rd_fail_errno(err, "cannot write %s", path);
        unlink(temporary);
    }
    return status;
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *place)
{
    (void)about, (void)type, (void)place;
    remove(path);
    return 0;
}

void rd_remove_tree(const char *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
