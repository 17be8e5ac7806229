/* Writes a stored kernel, and unpacks one. */
#include "daemon/compiler/stored_kernel.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/compiler/cache.h"
#include "daemon/storage/disk.h"
#include "proto/base/json.h"

#define MAGIC "ringd-kernel "
#define VERSION 2 /* one with no attachments is written as 1 */

static json_object *part(json_object *json, const char *name)
{
    if (!rd_json_member(json, name, json_type_object))
        json_object_object_add(json, name, json_object_new_object());
    return json_object_object_get(json, name);
}

static char *first_line(struct rd_arena *arena, long version, const char *body, size_t len)
{
    return rd_format(arena, MAGIC "%ld %016" PRIx64 "\n", version, rd_checksum(body, len, 0));
}

/* ---- Writing ---- */

static void collect(struct rd_arena *arena, json_object *json, const char *path);

static void collect_entry(struct rd_arena *arena, json_object *json, const char *path,
                          const char *real)
{
    struct rd_text text;
    struct stat about;
    if (strcmp(path, real) != 0) {
        collect(arena, json, real);
        rd_json_set_string(part(json, "links"), path, real);
    } else if (stat(path, &about) == 0 && S_ISDIR(about.st_mode)) {
        rd_json_set_bool(part(json, "folders"), path, true);
    } else if (!json_object_object_get(json_object_object_get(json, "attachments"), path) &&
               rd_read_file(arena, path, &text)) {
        json_object_object_add(part(json, "files"), path,
                               json_object_new_string_len(text.data, (int)text.len));
    }
}

/*
 * Stores every folder and link on the way to `path` too, so that `..` and links lead where they
 * did.
 */
static void collect(struct rd_arena *arena, json_object *json, const char *path)
{
    char *rest = rd_format(arena, "%s", path);
    char *at = rd_arena_keep(arena, realpath(*path == '/' ? "/" : ".", NULL));
    for (const char *name; at && (name = strsep(&rest, "/"));) {
        char *next = rd_format(arena, "%s/%s", at[1] ? at : "", name);
        at = rd_arena_keep(arena, realpath(next, NULL));
        if (at && *name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            collect_entry(arena, json, next, at);
    }
}

static void collect_sources(json_object *json, const struct rd_job *job)
{
    const struct rd_manifest *m = job->manifest;
    struct rd_strings headers = {.arena = job->arena};
    for (unsigned i = 0; i < m->document_count; i++)
        if (!m->model.file || strcmp(m->documents[i]->file, m->model.manifest) != 0)
            collect(job->arena, json, m->documents[i]->file);
    if (m->model.file)
        return;
    collect(job->arena, json, m->source);
    for (size_t i = 0; i < job->search_dirs.count; i++)
        collect(job->arena, json, job->search_dirs.items[i]);
    rd_cache_key(job, &headers);
    for (size_t i = 0; i < headers.count; i++)
        collect(job->arena, json, headers.items[i]);
}

/* Before any source, which might otherwise take one of these for text. */
static void collect_attachments(json_object *json, const struct rd_job *job)
{
    for (size_t i = 0; i < job->data_file_count; i++) {
        const struct rd_data_file *file = &job->data_files[i];
        char *real = rd_arena_keep(job->arena, realpath(file->path, NULL));
        json_object *entry = part(part(json, "attachments"), real ? real : file->path);
        rd_json_set_u64(entry, "bytes", file->bytes);
        rd_json_set_string(entry, "digest", file->digest);
        collect(job->arena, json, file->path);
    }
}

static bool matches(const struct rd_data_file *file, json_object *entry)
{
    return strcmp(file->digest, rd_json_string(entry, "digest", "")) == 0;
}

static int append_attachments(int fd, json_object *attachments, struct rd_error *err)
{
    json_object_object_foreach (attachments, path, entry) {
        struct rd_data_file file = {.path = path};
        if (rd_digest_file(&file, fd, err))
            return rd_error_prefix(err, "cannot store the kernel for the next start: ");
        if (!matches(&file, entry))
            return rd_fail(err, RINGD_E_INVALID, "%s changed while it was read; load it again",
                           path);
    }
    return 0;
}

static int store(struct rd_arena *arena, const char *path, json_object *json, struct rd_error *err)
{
    json_object *attachments = json_object_object_get(json, "attachments");
    const char *body = rd_json_text(json, false);
    char *text =
        rd_format(arena, "%s%s%s", first_line(arena, attachments ? VERSION : 1, body, strlen(body)),
                  body, attachments ? "\n" : "");
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), status = 0;
    bool written = fd >= 0 && rd_disk_write(fd, text, strlen(text)) == 0;
    if (written && attachments)
        status = append_attachments(fd, attachments, err);
    if (!written || (!status && fsync(fd)))
        status = rd_fail_errno(err, "cannot store the kernel for the next start, in %s", path);
    if (fd >= 0)
        close(fd);
    return status;
}

int rd_stored_kernel_write(const char *path, const struct rd_job *job, const char *manifest,
                           const char *id, const struct rd_strings *settings, struct rd_error *err)
{
    json_object *json = json_object_new_object(), *list = json_object_new_array();
    char *directory = rd_arena_keep(job->arena, realpath(".", NULL));
    rd_json_set_string(json, "manifest", manifest);
    rd_json_set_string(json, "id", id);
    for (size_t i = 0; i < settings->count; i++)
        json_object_array_add(list, json_object_new_string(settings->items[i]));
    json_object_object_add(json, "settings", list);
    rd_json_set_string(json, "directory", directory ? directory : "/");
    collect(job->arena, json, directory ? directory : "/");
    collect_attachments(json, job);
    collect_sources(json, job);

    int status = store(job->arena, path, json, err);
    json_object_put(json);
    return status;
}

/* ---- Reading ---- */

static bool stays_under_root(struct rd_arena *arena, const char *path)
{
    return path && *path == '/' && !strstr(rd_format(arena, "%s/", path), "/../");
}

static bool all_stay_under_root(struct rd_arena *arena, json_object *json)
{
    static const char *const parts[] = {"folders", "files", "links", "attachments"};
    bool stay = stays_under_root(arena, rd_json_string(json, "directory", "/"));
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        json_object_object_foreach (part(json, parts[i]), path, value) {
            stay &= stays_under_root(arena, path) &&
                    (strcmp(parts[i], "links") != 0 ||
                     stays_under_root(arena, json_object_get_string(value)));
        }
    }
    return stay;
}

static int refuse_damaged(const char *path, struct rd_error *err)
{
    return rd_fail(err, RINGD_E_INVALID, "%s is damaged; load the kernel again", path);
}

/* With its line break, if it has one. Empty at the end of the file. */
static const char *next_line(struct rd_arena *arena, FILE *from)
{
    char *line = NULL;
    size_t room;
    bool read = getline(&line, &room, from) >= 0;
    rd_arena_keep(arena, line);
    return read ? line : "";
}

static int parse(struct rd_stored_kernel *stored, const char *path, FILE *from,
                 struct rd_error *err)
{
    const char *line = next_line(stored->arena, from), *body = next_line(stored->arena, from);
    long version = rd_starts_with(line, MAGIC) ? strtol(line + strlen(MAGIC), NULL, 10) : 0;
    if (version > VERSION)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "%s has format %ld, and this release reads format %d; use a later ringd",
                       path, version, VERSION);
    size_t len = version == 1 ? strlen(body) : strcspn(body, "\n");
    if (strcmp(line, first_line(stored->arena, version, body, len)) == 0)
        stored->json = json_tokener_parse(body);
    stored->manifest = rd_json_string(stored->json, "manifest", NULL);
    stored->id = rd_json_string(stored->json, "id", NULL);
    if (!stored->manifest || !all_stay_under_root(stored->arena, stored->json))
        return refuse_damaged(path, err);
    return 0;
}

/* Whether the quote or bracket at `mark` opens the absolute name of a header that is stored. */
static bool names_stored_header(const struct rd_stored_kernel *stored, const char *text,
                                const char *mark)
{
    const char *word = mark;
    while (word > text && strchr(" \t(", word[-1]))
        word--;
    if (mark[1] != '/' || word - text < 7 || !rd_starts_with(word - 7, "include"))
        return false;
    char *name =
        rd_format(stored->arena, "%s%.*s", stored->root, (int)strcspn(mark + 1, "\">\n"), mark + 1);
    return access(rd_folder_of(stored->arena, name), F_OK) == 0;
}

static int lay_out_file(const struct rd_stored_kernel *stored, const char *path,
                        json_object *content, struct rd_error *err)
{
    const char *text = json_object_get_string(content);
    struct rd_text changed;
    FILE *out = rd_text_open(&changed);
    for (int i = 0, len = json_object_get_string_len(content); i < len; i++) {
        fputc(text[i], out);
        if ((text[i] == '"' || text[i] == '<') && names_stored_header(stored, text, text + i))
            fputs(stored->root, out);
    }
    fclose(out);
    return rd_write_file(stored->arena, stored->root, path + 1,
                         rd_arena_keep(stored->arena, changed.data), changed.len, err);
}

/* A folder, or a link to `target`. */
static int lay_out_step(const struct rd_stored_kernel *stored, const char *path, const char *target,
                        struct rd_error *err)
{
    char *at = rd_format(stored->arena, "%s%s", stored->root, path);
    if (target ? symlink(rd_format(stored->arena, "%s%s", stored->root, target), at)
               : mkdir(at, 0700))
        return rd_fail_errno(err, "cannot make %s", at);
    return 0;
}

static int lay_out(const struct rd_stored_kernel *stored, struct rd_error *err)
{
    json_object_object_foreach (part(stored->json, "folders"), folder, unused) {
        (void)unused;
        if (lay_out_step(stored, folder, NULL, err))
            return err->status;
    }
    json_object_object_foreach (part(stored->json, "links"), link, target) {
        if (lay_out_step(stored, link, json_object_get_string(target), err))
            return err->status;
    }
    json_object_object_foreach (part(stored->json, "files"), file, content) {
        if (lay_out_file(stored, file, content, err))
            return err->status;
    }
    return 0;
}

static int lay_out_attachments(const struct rd_stored_kernel *stored, const char *path, FILE *from,
                               struct rd_error *err)
{
    json_object_object_foreach (part(stored->json, "attachments"), name, entry) {
        struct rd_data_file file = {.path = rd_format(stored->arena, "%s%s", stored->root, name)};
        int fd = open(file.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        bool copied = fd >= 0 && rd_digest_stream(from, rd_json_u64(entry, "bytes", 0), fd, &file);
        if (fd < 0 || close(fd) || !copied)
            return rd_fail_errno(err, "cannot write %s", file.path);
        if (!matches(&file, entry))
            return refuse_damaged(path, err);
    }
    return getc(from) == EOF ? 0 : refuse_damaged(path, err);
}

static int enter(struct rd_stored_kernel *stored, struct rd_error *err)
{
    char *directory = rd_format(stored->arena, "%s%s", stored->root,
                                rd_json_string(stored->json, "directory", ""));
    stored->start = rd_format(stored->arena, "%s%s", *stored->manifest == '/' ? stored->root : "",
                              stored->manifest);
    rd_yaml_set_root(stored->root);
    return chdir(directory) ? rd_fail_errno(err, "cannot enter %s", directory) : 0;
}

static int unpack(struct rd_stored_kernel *stored, const char *path, FILE *from, const char *root,
                  struct rd_strings *settings, struct rd_error *err)
{
    if (parse(stored, path, from, err))
        return err->status;

    json_object *list = rd_json_member(stored->json, "settings", json_type_array);
    for (size_t i = 0; i < rd_json_length(list); i++)
        rd_strings_add(settings, "%s", json_object_get_string(json_object_array_get_idx(list, i)));
    rd_remove_tree(root);
    if (mkdir(root, 0700) || !(stored->root = rd_arena_keep(stored->arena, realpath(root, NULL))))
        return rd_fail_errno(err, "cannot make %s", root);
    if (lay_out(stored, err) || lay_out_attachments(stored, path, from, err))
        return err->status;
    return enter(stored, err);
}

int rd_stored_kernel_open(struct rd_stored_kernel *stored, const char *path, const char *root,
                          struct rd_strings *settings, struct rd_error *err)
{
    FILE *from = fopen(path, "rbe");
    if (!from)
        return rd_fail_errno(err, "cannot read %s", path);
    int status = unpack(stored, path, from, root, settings, err);
    fclose(from);
    return status;
}

void rd_stored_kernel_print(const struct rd_stored_kernel *stored, json_object *result)
{
    rd_json_set_string(result, "manifest", stored->manifest);

    json_object *root = json_object_new_string(stored->root);
    const char *quoted = rd_json_text(root, false);
    char *escaped = rd_format(stored->arena, "%.*s", (int)strlen(quoted) - 2, quoted + 1);
    puts(rd_without(stored->arena, rd_json_text(result, false), escaped));
    json_object_put(root);
}

void rd_stored_kernel_close(struct rd_stored_kernel *stored)
{
    if (stored->root)
        rd_remove_tree(stored->root);
    json_object_put(stored->json);
}
