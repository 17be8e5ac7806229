/*
 * Stored kernels, both as they come and under a first line with the right checksum. The build has
 * the linker bring here every call that would change the disk, and each must keep within the root.
 */
#include <inttypes.h>

#include "daemon/compiler/cache.h"
#include "daemon/compiler/stored_kernel.h"
#include "daemon/storage/disk.h"
#include "tests/fuzz/fuzz.h"

#define ROOT "/proc" /* it must exist, and nothing can be made in it */

int enter(const char *path) __asm__("__wrap_chdir");
int make_folder(const char *path) __asm__("__wrap_mkdir");
int make_link(const char *target, const char *path) __asm__("__wrap_symlink");
int make_file(struct rd_arena *arena, const char *folder,
              const char *name) __asm__("__wrap_rd_write_file");
void remove_tree(const char *path) __asm__("__wrap_rd_remove_tree");

int enter(const char *path)
{
    struct rd_arena arena = {0};
    char *whole = rd_format(&arena, "%s/", path);

    REQUIRE(rd_starts_with(whole, ROOT "/") && !strstr(whole, "/../"));
    rd_arena_free(&arena);
    return 0;
}

int make_folder(const char *path)
{
    return enter(path);
}

int make_link(const char *target, const char *path)
{
    return enter(target) + enter(path);
}

int make_file(struct rd_arena *arena, const char *folder, const char *name)
{
    return enter(rd_format(arena, "%s/%s", folder, name));
}

void remove_tree(const char *path)
{
    enter(path);
}

/* Only for writing a stored kernel. */
struct rd_cache_key rd_cache_key(const struct rd_job *job, struct rd_strings *headers)
{
    REQUIRE(!job && !headers);
    return (struct rd_cache_key){0};
}

static void open_file(const void *data, size_t size)
{
    struct rd_arena arena = {0};
    struct rd_strings settings = {.arena = &arena};
    struct rd_stored_kernel stored = {.arena = &arena};
    struct rd_error err;

    if (rd_stored_kernel_open(&stored, as_file(data, size), ROOT, &settings, &err))
        require_explained(&err);
    rd_stored_kernel_close(&stored);
    rd_arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct rd_text sound;
    FILE *out = rd_text_open(&sound);

    fprintf(out, "ringd-kernel 1 %016" PRIx64 "\n", rd_checksum(data, size, 0));
    fwrite(data, 1, size, out);
    fclose(out);
    open_file(data, size);
    open_file(sound.data, sound.len);
    free(sound.data);
    return 0;
}
