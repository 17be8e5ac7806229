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
static bool read_cached(const struct rd_job *job, const char *path, struct rd_text *text)
{
    utimensat(AT_FDCWD, path, NULL, 0);
    return rd_read_file(job->arena, path, text);
}

static json_object *read_entry(const struct rd_job *job, const struct rd_cache_key *key)
{
    char *path = rd_format(job->arena, "%s/%s.entry", job->cache_dir, key->hex);
    struct rd_text text;
    if (read_cached(job, path, &text) && text.len > RD_DIGEST_DIGITS &&
        has_hash(text.data + RD_DIGEST_DIGITS + 1, text.len - RD_DIGEST_DIGITS - 1, text.data))
        return json_tokener_parse(text.data + RD_DIGEST_DIGITS + 1);
    return NULL;
}

static bool find(const struct rd_job *job, const struct rd_cache_key *key, struct rd_image *image)
{
    json_object *entry = read_entry(job, key);
    if (!entry)
        return false;
    const char *name = rd_json_string(entry, "image", "");
    char *path = rd_format(job->arena, "%s/%s", job->cache_dir, name);
    struct rd_text bytes;
    bool intact = read_cached(job, path, &bytes) && has_hash(bytes.data, bytes.len, name);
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

static int write_entry(const struct rd_job *job, const struct rd_cache_key *key,
                       const char *image_name, const struct rd_image *image, struct rd_error *err)
{
    json_object *entry = json_object_new_object();
    rd_json_set_string(entry, "image", image_name);
    rd_json_set_u64(entry, "registers", image->registers);
    rd_json_set_u64(entry, "shared_bytes", image->shared_bytes);
    rd_json_set_bool(entry, "has_variables", image->has_variables);
    rd_json_set_string(entry, "log", rd_without(job->arena, image->log, job->root));
    const char *json = rd_json_text(entry, false);
    char hex[RD_DIGEST_DIGITS + 1];
    rd_hash_bytes(json, strlen(json), hex);

    char *text = rd_format(job->arena, "%s\n%s", hex, json),
         *name = rd_format(job->arena, "%s.entry", key->hex);
    json_object_put(entry);
    return rd_write_file(job->arena, job->cache_dir, name, text, strlen(text), err);
}

/* The folder may be shared with other things, so only names of our own making are touched. */
static bool is_ours(const char *name)
{
    static const char *const kinds[] = {".entry", ".cubin", ".ptx", ".so", ".bin", ".work"};
    if (strspn(name, "0123456789abcdef") != RD_DIGEST_DIGITS)
        return false;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (rd_starts_with(name + RD_DIGEST_DIGITS, kinds[i]))
            return true;
    return false;
}

static void drop_unused(const struct rd_job *job)
{
    DIR *dir = opendir(job->cache_dir);
    if (!dir)
        return;
    for (const struct dirent *file; (file = readdir(dir));) {
        char *path = rd_format(job->arena, "%s/%s", job->cache_dir, file->d_name);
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
    drop_unused(job);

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

static bool is_copy_of(const char *path, const struct rd_data_file *file)
{
    struct rd_data_file copy = {.path = path};
    struct rd_error ignored;
    utimensat(AT_FDCWD, path, NULL, 0);
    return strcmp(path, file->path) == 0 ||
           (rd_digest_file(&copy, -1, &ignored) == 0 && strcmp(copy.digest, file->digest) == 0);
}

const char *rd_cache_constants(struct rd_arena *arena, const char *cache_dir,
                               struct rd_data_file *file, struct rd_error *err)
{
    if (rd_digest_file(file, -1, err))
        return NULL;
    char *path = rd_format(arena, "%s/%s.bin", cache_dir, file->digest);
    if (is_copy_of(path, file))
        return path;

    char *draft = rd_format(arena, "%s.XXXXXX", path);
    int fd = mkostemp(draft, O_CLOEXEC);
    int status =
        fd < 0 ? rd_fail_errno(err, "cannot write %s", path) : rd_digest_file(file, fd, err);
    path = rd_format(arena, "%s/%s.bin", cache_dir, file->digest); /* it may have changed */
    if (fd >= 0 && (close(fd) || (!status && rename(draft, path))))
        status = rd_fail_errno(err, "cannot write %s", path);
    if (status)
        unlink(draft);
    return status ? NULL : path;
}
