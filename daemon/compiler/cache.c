/* The files of the disk cache. An entry is a line with the hash of the rest, then JSON. */
#include "daemon/compiler/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "proto/base/json.h"

#define KEEP_SECONDS (30L * 24 * 60 * 60)

static bool has_hash(const char *data, size_t len, const char *expected)
{
    char hex[RD_DIGEST_DIGITS + 1];
    rd_hash_bytes(data, len, hex);
    return rd_starts_with(expected, hex);
}

/* Reading marks the file as in use. */
static bool read_cached(struct rd_arena *arena, const char *path, struct rd_text *text)
{
    utimensat(AT_FDCWD, path, NULL, 0);
    return rd_read_file(arena, path, text);
}

json_object *rd_cache_read_entry(struct rd_arena *arena, const char *cache_dir, const char *key)
{
    char *path = rd_format(arena, "%s/%s.entry", cache_dir, key);
    struct rd_text text;
    if (read_cached(arena, path, &text) && text.len > RD_DIGEST_DIGITS &&
        has_hash(text.data + RD_DIGEST_DIGITS + 1, text.len - RD_DIGEST_DIGITS - 1, text.data))
        return json_tokener_parse(text.data + RD_DIGEST_DIGITS + 1);
    return NULL;
}

static bool find(const struct rd_job *job, const struct rd_cache_key *key, struct rd_image *image)
{
    json_object *entry = rd_cache_read_entry(job->arena, job->cache_dir, key->hex);
    if (!entry)
        return false;
    const char *name = rd_json_string(entry, "image", "");
    char *path = rd_format(job->arena, "%s/%s", job->cache_dir, name);
    struct rd_text bytes;
    bool intact = read_cached(job->arena, path, &bytes) && has_hash(bytes.data, bytes.len, name);
    if (intact)
        *image = (struct rd_image){
            .bytes = bytes,
            .path = path,
            .registers = (uint32_t)rd_json_u64(entry, "registers", 0),
            .shared_bytes = (uint32_t)rd_json_u64(entry, "shared_bytes", 0),
            .has_variables = rd_json_bool(entry, "has_variables", true),
            .cached = true,
            .log = rd_format(job->arena, "%s", rd_json_string(entry, "log", "")),
        };
    json_object_put(entry);
    return intact;
}

int rd_cache_write_entry(struct rd_arena *arena, const char *cache_dir, const char *key,
                         json_object *entry, struct rd_error *err)
{
    const char *json = rd_json_text(entry, false);
    char hex[RD_DIGEST_DIGITS + 1];
    rd_hash_bytes(json, strlen(json), hex);

    char *text = rd_format(arena, "%s\n%s", hex, json);
    return rd_write_file(arena, cache_dir, rd_format(arena, "%s.entry", key), text, strlen(text),
                         err);
}

static int write_entry(const struct rd_job *job, const struct rd_cache_key *key,
                       const char *image_name, const struct rd_image *image, struct rd_error *err)
{
    json_object *entry = json_object_new_object();
    rd_json_set_string(entry, "image", image_name);
    rd_json_set_u64(entry, "registers", image->registers);
    rd_json_set_u64(entry, "shared_bytes", image->shared_bytes);
    rd_json_set_bool(entry, "has_variables", image->has_variables);
    rd_json_set_string(entry, "log", rd_without(job->arena, image->log, job->root));
    int status = rd_cache_write_entry(job->arena, job->cache_dir, key->hex, entry, err);
    json_object_put(entry);
    return status;
}

/* The folder may be shared with other things, so only names of our own making are touched. */
static bool is_ours(const char *name)
{
    static const char *const kinds[] = {".entry", ".cubin", ".ptx", ".so",
                                        ".bin",   ".yaml",  ".cu",  ".work"};
    if (strspn(name, "0123456789abcdef") != RD_DIGEST_DIGITS)
        return false;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (rd_starts_with(name + RD_DIGEST_DIGITS, kinds[i]))
            return true;
    return false;
}

static void drop_unused(struct rd_arena *arena, const char *cache_dir)
{
    DIR *dir = opendir(cache_dir);
    if (!dir)
        return;
    for (const struct dirent *file; (file = readdir(dir));) {
        char *path = rd_format(arena, "%s/%s", cache_dir, file->d_name);
        struct stat about;
        if (is_ours(file->d_name) && lstat(path, &about) == 0 &&
            about.st_mtime < time(NULL) - KEEP_SECONDS)
            rd_remove_tree(path);
    }
    closedir(dir);
}

static int store(const struct rd_job *job, const struct rd_cache_key *key, struct rd_image *image,
                 struct rd_error *err)
{
    char hex[RD_DIGEST_DIGITS + 1];
    rd_hash_bytes(image->bytes.data, image->bytes.len, hex);
    char *name = rd_format(job->arena, "%s.%s", hex, job->extension);
    image->path = rd_format(job->arena, "%s/%s", job->cache_dir, name);
    drop_unused(job->arena, job->cache_dir);

    int status =
        rd_write_file(job->arena, job->cache_dir, name, image->bytes.data, image->bytes.len, err);
    /* If a header was saved meanwhile, nobody knows which version of it the image holds. */
    if (!status && key->complete && strcmp(rd_cache_key(job, NULL).hex, key->hex) == 0)
        status = write_entry(job, key, name, image, err);
    return status;
}

int rd_cache_get(const struct rd_job *job, struct rd_image *image, struct rd_error *err)
{
    struct rd_cache_key key = rd_cache_key(job, NULL);
    if (find(job, &key, image))
        return 0;

    /* The lock only saves work, so nothing is lost if it cannot be had. */
    char *path = rd_format(job->arena, "%s/%s.work", job->cache_dir, key.hex);
    int status = 0, lock = key.complete ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
    flock(lock, LOCK_EX);
    if (!find(job, &key, image))
        status =
            job->toolchain->compile(job, image, err) ? err->status : store(job, &key, image, err);
    unlink(path);
    close(lock);
    return status;
}

const char *rd_cache_find_file(struct rd_arena *arena, const char *cache_dir, const char *name)
{
    struct rd_data_file file = {.path = rd_format(arena, "%s/%s", cache_dir, name)};
    struct rd_error ignored;
    utimensat(AT_FDCWD, file.path, NULL, 0);
    return !rd_digest_file(&file, -1, &ignored) && rd_starts_with(name, file.digest) ? file.path
                                                                                     : NULL;
}

const char *rd_cache_file(struct rd_arena *arena, const char *cache_dir, struct rd_data_file *file,
                          const char *extension, struct rd_error *err)
{
    if (rd_digest_file(file, -1, err))
        return NULL;
    const char *name = rd_format(arena, "%s.%s", file->digest, extension);
    const char *path = rd_format(arena, "%s/%s", cache_dir, name);
    if (strcmp(path, file->path) == 0 || rd_cache_find_file(arena, cache_dir, name))
        return path;

    drop_unused(arena, cache_dir);
    char *draft = rd_format(arena, "%s.XXXXXX", path);
    int fd = mkostemp(draft, O_CLOEXEC);
    int status =
        fd < 0 ? rd_fail_errno(err, "cannot write %s", path) : rd_digest_file(file, fd, err);
    path =
        rd_format(arena, "%s/%s.%s", cache_dir, file->digest, extension); /* it may have changed */
    if (fd >= 0 && (close(fd) || (!status && rename(draft, path))))
        status = rd_fail_errno(err, "cannot write %s", path);
    if (status)
        unlink(draft);
    return status ? NULL : path;
}
