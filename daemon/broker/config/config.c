/* What the daemon is asked to do: its flags over its YAML file. Before the loop runs. */
#include "daemon/broker/config/config.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <uv.h>

#include "daemon/broker/base/string_list.h"
#include "daemon/broker/config/listeners.h"

static const char *const backends[] = {
    [RD_BACKEND_AUTO] = "auto",
    [RD_BACKEND_CUDA] = "cuda",
    [RD_BACKEND_CPU] = "cpu",
    NULL,
};

#define VALUE(key, kind) .name = #key, .type = (kind), .offset = offsetof(struct rd_config, key)
#define OTHER(key) .name = #key, .type = RD_KEY_OTHER
static const struct rd_key file_keys[] = {
    {VALUE(backend, RD_KEY_CHOICE), .choices = backends},
    {OTHER(listen)},
    {OTHER(events)},
    {OTHER(nats)},
    {VALUE(insecure, RD_KEY_BOOL)},
    {OTHER(tls)},
    {OTHER(access)},
    {OTHER(socket_group)},
    {OTHER(runtime_dir)},
    {OTHER(cache_dir)},
    {OTHER(state_dir)},
    {OTHER(snapshots)},
    {OTHER(kernels)},
    {OTHER(model_repository)},
    {OTHER(limits)},
    {OTHER(metrics)},
    {OTHER(quarantine)},
    {0},
};

static const struct rd_key snapshot_keys[] = {{"interval_ms", RD_KEY_U32, .max = 86400000}, {0}};

#define LIMIT_KEY(key, bits, value, least, most) \
    {#key, RD_KEY_U##bits, offsetof(struct rd_limits, key), .min = (least), .max = (most)},
static const struct rd_key limit_keys[] = {RD_LIMITS(LIMIT_KEY){0}};

#define LIMIT_DEFAULT(key, bits, value, least, most) .key = (value),
static const struct rd_limits default_limits = {RD_LIMITS(LIMIT_DEFAULT)};

#define RULE(key) #key, RD_KEY_U32, offsetof(struct rd_quarantine_rules, key)
static const struct rd_key quarantine_keys[] = {
    {RULE(caller_faults), .max = 1000000},
    {RULE(kernel_faults), .max = 1000000},
    {RULE(forget_ms), .min = 1, .max = 86400000},
    {RULE(probation_ms), .max = 86400000},
    {0},
};

static const struct rd_quarantine_rules default_quarantine = {
    .caller_faults = 3, .kernel_faults = 10, .forget_ms = 300000, .probation_ms = 10000};

/* NULL if it is unset or empty. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

/* `name` may be NULL. `source` is the flag or the variable that gave it. */
static int choose_backend(struct rd_config *config, const char *source, const char *name,
                          struct rd_error *err)
{
    return name ? rd_yaml_choice(rd_yaml_argument(config->tree->arena, source, "backend", name),
                                 backends, (int *)&config->backend, err)
                : 0;
}

static int choose_socket_group(struct rd_config *config, const struct rd_flags *flags,
                               struct rd_error *err)
{
    const char *name = flags->socket_group ? flags->socket_group : getenv("RINGD_SOCKET_GROUP");
    const char *source = flags->socket_group ? "--socket-group" : "RINGD_SOCKET_GROUP";
    const struct rd_yaml *node =
        name && *name ? rd_yaml_argument(config->tree->arena, source, "socket_group", name)
                      : rd_yaml_given(config->tree, "socket_group");
    struct rd_socket_group *group = &config->socket_group;

    if (!node)
        return 0;
    if (rd_yaml_string(node, &name, err))
        return err->status;
    group->kind = strcmp(name, "anyone") == 0 ? RD_SOCKETS_ANYONE : RD_SOCKETS_GROUP;
    if (group->kind == RD_SOCKETS_GROUP && rd_look_up_id(name, true, &group->gid, err))
        return rd_yaml_locate(node, err);
    return 0;
}

/* Gives the file's path for `key`, unless there is none, or `*dir` has been chosen already. */
static int read_directory(struct rd_yaml *tree, const char *key, const char **dir,
                          struct rd_error *err)
{
    const struct rd_yaml *node = rd_yaml_given(tree, key);

    return *dir || !node ? 0 : rd_yaml_path(node, dir, err);
}

static int choose_directories(struct rd_config *config, const struct rd_flags *flags,
                              struct rd_error *err)
{
    const char *state_dir = flags->state_dir ? flags->state_dir : getenv("RINGD_STATE_DIR");

    /* Callers follow the variable and never see the file, so the variable wins. */
    config->runtime_dir = flags->runtime_dir ? flags->runtime_dir : variable("RINGD_RUNTIME_DIR");
    config->state_dir = state_dir && *state_dir ? state_dir : NULL;
    if (read_directory(config->tree, "runtime_dir", &config->runtime_dir, err) ||
        read_directory(config->tree, "state_dir", &config->state_dir, err) ||
        read_directory(config->tree, "cache_dir", &config->cache_dir, err))
        return err->status;
    if (!config->cache_dir && flags->state_dir)
        config->cache_dir = rd_format(config->tree->arena, "%s/cache", flags->state_dir);
    return 0;
}

/* Lists each folder of a Triton repository as a kernel. The compiler knows what is in one. */
static int add_repository(struct rd_config *config, const struct rd_yaml *node,
                          struct rd_error *err)
{
    struct dirent **entries;
    const char *repository;
    struct stat about;
    int count;

    if (rd_yaml_path(node, &repository, err))
        return err->status;
    if ((count = scandir(repository, &entries, NULL, alphasort)) < 0)
        return rd_yaml_fail(node, err, "%s: %s", repository, strerror(errno));
    for (int i = 0; i < count; i++) {
        const char *path = rd_format(node->arena, "%s/%s", repository, entries[i]->d_name);

        if (*entries[i]->d_name != '.' && (stat(path, &about) || S_ISDIR(about.st_mode)))
            rd_strings_append(&config->kernels, path);
        free(entries[i]);
    }
    free(entries);
    return 0;
}

static int choose_kernels(struct rd_config *config, struct rd_error *err)
{
    static const char *const built_in[] = {
        RD_KERNELS_DIR "/echo.yaml",
        RD_KERNELS_DIR "/vector_add.yaml",
        RD_KERNELS_DIR "/counter.yaml",
    };
    const struct rd_yaml *list = rd_yaml_given(config->tree, "kernels");
    const struct rd_yaml *repositories = rd_yaml_given(config->tree, "model_repository");
    char installed[PATH_MAX];
    const char *path;

    for (size_t i = 0; !list && i < sizeof built_in / sizeof *built_in; i++) {
        if (rd_installed_path(installed, built_in[i], err))
            return err->status;
        rd_strings_append(&config->kernels, installed);
    }
    for (size_t i = 0; i < rd_yaml_length(list); i++) {
        if (rd_yaml_path(rd_yaml_item(list, i), &path, err))
            return err->status;
        rd_strings_append(&config->kernels, path);
    }
    for (size_t i = 0; i < rd_yaml_length(repositories); i++)
        if (add_repository(config, rd_yaml_item(repositories, i), err))
            return err->status;
    return rd_buffer_check(&config->kernels, err);
}

static int merge(struct rd_config *config, const struct rd_flags *flags, struct rd_error *err)
{
    struct rd_yaml *tree = config->tree;

    /* The variable is a unit's way to insist on the GPU, yet leave the last word to the file. */
    if (choose_backend(config, "RINGD_BACKEND", variable("RINGD_BACKEND"), err) ||
        rd_yaml_read(tree, file_keys, config, err) ||
        choose_backend(config, "--backend", flags->backend, err))
        return err->status;
    config->insecure |= flags->insecure;
    if (rd_yaml_read(rd_yaml_get(tree, "limits"), limit_keys, &config->limits, err) ||
        rd_yaml_read(rd_yaml_get(tree, "quarantine"), quarantine_keys, &config->quarantine, err) ||
        rd_yaml_read(rd_yaml_get(tree, "snapshots"), snapshot_keys, &config->snapshot_ms, err) ||
        rd_nats_config_read(&config->nats, tree, err) ||
        rd_credentials_read(&config->tls, rd_yaml_given(tree, "tls"), err) ||
        rd_acl_read(&config->access, tree, err) || rd_config_read_listeners(config, flags, err) ||
        choose_socket_group(config, flags, err) || choose_directories(config, flags, err))
        return err->status;
    return choose_kernels(config, err);
}

/* The machine's, or its cgroup's limit if that is less. */
static uint64_t usable_memory(void)
{
    uint64_t allowed = uv_get_constrained_memory(), total = uv_get_total_memory();

    return allowed ? MIN(allowed, total) : total;
}

int rd_config_load(struct rd_config *config, const struct rd_flags *flags, struct rd_error *err)
{
    *config = (struct rd_config){.limits = default_limits, .quarantine = default_quarantine};
    /* The table's figure is the least. A large machine has callers of many kernels. */
    config->limits.pinned_bytes = MAX(config->limits.pinned_bytes, usable_memory() / 4);
    config->metrics.url = "";
    config->tree = flags->config ? rd_yaml_load(flags->config, err) : rd_yaml_new();
    return config->tree ? merge(config, flags, err) : err->status;
}

void rd_config_free(struct rd_config *config)
{
    rd_buffer_free(&config->listen);
    rd_buffer_free(&config->kernels);
    rd_credentials_unref(config->tls);
    for (size_t i = 0; i < config->events.listener_count; i++)
        rd_buffer_free(&config->events.listener[i].topics);
    rd_buffer_free(&config->events.local_topics);
    rd_nats_config_free(config->nats);
    rd_yaml_free(config->tree);
}
