/* ringctl new: a manifest and a handler, from the templates in share/. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/ringctl/ringctl.h"
#include "proto/base/paths.h"
#include "proto/wire/frame.h"

#define PLACEHOLDER "@NAME@"

struct new_file {
    const char *template;
    const char *suffix;
    char path[PATH_MAX];
};

static void copy_filling_in(FILE *from, FILE *to, const char *name)
{
    char *line = NULL;
    size_t size = 0;

    while (getline(&line, &size, from) >= 0) {
        const char *rest = line;

        for (const char *found; (found = strstr(rest, PLACEHOLDER));
             rest = found + strlen(PLACEHOLDER))
            fprintf(to, "%.*s%s", (int)(found - rest), rest, name);
        fputs(rest, to);
    }
    free(line);
}

static int create(struct new_file *file, const char *stem, const char *name, struct rd_error *err)
{
    char template[PATH_MAX];
    FILE *from, *to;
    bool failed;

    if ((size_t)snprintf(file->path, PATH_MAX, "%s%s", stem, file->suffix) >= PATH_MAX)
        return rd_fail(err, RINGD_E_INVALID, "the path is too long");
    if (rd_installed_path(template, file->template, err))
        return err->status;
    if (!(from = fopen(template, "re")))
        return rd_fail_errno(err, "cannot read %s", template);
    if (!(to = fopen(file->path, "wxe"))) {
        if (errno == EEXIST)
            rd_fail(err, RINGD_E_INVALID, "%s exists; choose another name", file->path);
        else
            rd_fail_errno(err, "cannot create %s", file->path);
        fclose(from);
        return err->status;
    }

    copy_filling_in(from, to, name);
    failed = ferror(from) || ferror(to);
    fclose(from);
    if (fclose(to) || failed) {
        rd_fail_errno(err, "cannot write %s", file->path);
        unlink(file->path);
        return err->status;
    }
    return RINGD_OK;
}

static void show(json_object *files)
{
    const char *manifest = rd_json_string(files, "manifest", "");

    say("wrote %s and %s; next: ringctl load %s", manifest, rd_json_string(files, "source", ""),
        manifest);
}

int run_new(const struct invocation *args)
{
    struct new_file manifest = {"share/ringd/templates/kernel.yaml", ".yaml", ""};
    struct new_file source = {"share/ringd/templates/kernel.cu", ".cu", ""};
    const char *stem = args->operand[0], *slash = strrchr(stem, '/');
    const char *name = slash ? slash + 1 : stem;
    struct rd_error err;
    json_object *files;

    if (!rd_name_is_valid(name, strlen(name), RD_KERNEL_NAME_MAX))
        die(RINGD_E_INVALID,
            "'%s' cannot be a kernel's id: use up to %d of a-z, 0-9 and _, and no digit "
            "first",
            name, RD_KERNEL_NAME_MAX);
    if (!strcmp(name, RD_BROKER_KERNEL))
        die(RINGD_E_INVALID, "'%s' is the daemon's own id; choose another", name);

    if (create(&manifest, stem, name, &err))
        die_with(&err);
    if (create(&source, stem, name, &err)) {
        unlink(manifest.path);
        die_with(&err);
    }
    files = json_object_new_object();
    rd_json_set_string(files, "manifest", manifest.path);
    rd_json_set_string(files, "source", source.path);
    return print_result(files, show);
}
