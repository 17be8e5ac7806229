/* What the daemon is asked to do: its flags over its YAML file. Before the loop runs. */
#include "daemon/broker/config/config.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <uv.h>

#include "daemon/broker/base/address.h"
#include "daemon/broker/base/string_list.h"

struct file {
    int backend;
    bool insecure;
    const struct rd_yaml *metrics;
    const struct rd_yaml *tls, *access, *socket_group;
    const struct rd_yaml *state_dir, *snapshots;
    const struct rd_yaml *events, *nats;
    const struct rd_yaml *listen, *runtime_dir, *cache_dir, *kernels, *limits;
    const struct rd_yaml *quarantine;
};

static const char *const backends[] = {
    [RD_BACKEND_AUTO] = "auto",
    [RD_BACKEND_CUDA] = "cuda",
    [RD_BACKEND_CPU] = "cpu",
    NULL,
};

#define KEY(key, kind) .name = #key, .type = (kind), .offset = offsetof(struct file, key)
static const struct rd_key file_keys[] = {
    {KEY(backend, RD_KEY_CHOICE), .choices = backends},
    {KEY(listen, RD_KEY_NODE)},
    {KEY(events, RD_KEY_NODE)},
    {KEY(nats, RD_KEY_NODE)},
    {KEY(insecure, RD_KEY_BOOL)},
    {KEY(tls, RD_KEY_NODE)},
    {KEY(access, RD_KEY_NODE)},
    {KEY(socket_group, RD_KEY_NODE)},
    {KEY(runtime_dir, RD_KEY_NODE)},
    {KEY(cache_dir, RD_KEY_NODE)},
    {KEY(state_dir, RD_KEY_NODE)},
    {KEY(snapshots, RD_KEY_NODE)},
    {KEY(kernels, RD_KEY_NODE)},
    {KEY(limits, RD_KEY_NODE)},
    {KEY(metrics, RD_KEY_NODE)},
    {KEY(quarantine, RD_KEY_NODE)},
    {0},
};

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

static int copy(char **out, const char *text, struct rd_error *err)
{
    *out = strdup(text);
    return *out ? 0 : rd_fail_errno(err, "cannot read the configuration");
}

static int add(struct rd_buffer *list, const char *text, struct rd_error *err)
{
    rd_strings_append(list, text);
    return rd_buffer_check(list, err);
}

static int choose_backend(struct rd_config *config, const char *flag, struct rd_error *err)
{
    for (int i = 0; backends[i]; i++) {
        if (strcmp(flag, backends[i]) == 0) {
            config->backend = i;
            return 0;
        }
    }
    return rd_fail(err, RINGD_E_INVALID, "expected auto, cuda or cpu, not '%s'", flag);
}

/* A unit's way to insist on the GPU, yet leave the last word to the file. */
static int default_backend(struct rd_config *config, struct rd_error *err)
{
    const char *name = getenv("RINGD_BACKEND");

    if (name && *name && choose_backend(config, name, err))
        return rd_error_prefix(err, "RINGD_BACKEND: ");
    return 0;
}

static int choose_listeners(struct rd_config *config, const struct rd_flags *flags,
                            const struct file *file, struct rd_error *err)
{
    bool insecure = flags->insecure || file->insecure;

    for (unsigned i = 0; i < flags->listen_count; i++)
        if (rd_address_check(flags->listen[i], insecure, err) ||
            add(&config->listen, flags->listen[i], err))
            return rd_error_prefix(err, "--listen: ");
    if (flags->listen_count)
        return 0;

    for (size_t i = 0; i < rd_yaml_length(file->listen); i++) {
        const struct rd_yaml *item = rd_yaml_item(file->listen, i);
        const char *url;

        if (rd_yaml_string(item, &url, err))
            return err->status;
        if (rd_address_check(url, insecure, err) || add(&config->listen, url, err))
            return rd_yaml_locate(item, err);
    }
    return 0;
}

static int choose_directories(struct rd_config *config, const struct rd_flags *flags,
                              const struct file *file, struct rd_error *err)
{
    const char *variable = getenv("RINGD_RUNTIME_DIR");
    char path[PATH_MAX];
    int status = 0;

    /* Callers follow the variable and never see the file, so the variable wins. */
    if (flags->runtime_dir)
        status = copy(&config->runtime_dir, flags->runtime_dir, err);
    else if (file->runtime_dir && !(variable && *variable))
        status = rd_yaml_path(file->runtime_dir, &config->runtime_dir, err);
    if (status)
        return status;

    if (file->cache_dir)
        return rd_yaml_path(file->cache_dir, &config->cache_dir, err);
    if (!flags->state_dir)
        return 0;
    status = rd_path_join(path, flags->state_dir, "cache", err);
    return status ? status : copy(&config->cache_dir, path, err);
}

static int read_socket_group(struct rd_socket_group *group, const char *name, struct rd_error *err)
{
    group->kind = strcmp(name, "anyone") == 0 ? RD_SOCKETS_ANYONE : RD_SOCKETS_GROUP;
    return group->kind == RD_SOCKETS_GROUP ? rd_look_up_id(name, true, &group->gid, err) : 0;
}

static int choose_socket_group(struct rd_config *config, const struct rd_flags *flags,
                               const struct file *file, struct rd_error *err)
{
    const char *name = flags->socket_group ? flags->socket_group : getenv("RINGD_SOCKET_GROUP");

    if (name && *name)
        return read_socket_group(&config->socket_group, name, err)
                   ? rd_error_prefix(err, flags->socket_group ? "--socket-group: "
                                                              : "RINGD_SOCKET_GROUP: ")
                   : 0;
    if (!file->socket_group)
        return 0;
    if (rd_yaml_string(file->socket_group, &name, err))
        return err->status;
    return read_socket_group(&config->socket_group, name, err)
               ? rd_yaml_locate(file->socket_group, err)
               : 0;
}

static int choose_state(struct rd_config *config, const struct rd_flags *flags,
                        const struct file *file, struct rd_error *err)
{
    static const struct rd_key keys[] = {{"interval_ms", RD_KEY_U32, .max = 86400000}, {0}};
    const char *dir = flags->state_dir ? flags->state_dir : getenv("RINGD_STATE_DIR");

    config->snapshot_ms = 60000;
    if (rd_yaml_read(file->snapshots, keys, &config->snapshot_ms, err))
        return err->status;
    if (dir && *dir)
        return copy(&config->state_dir, dir, err);
    return file->state_dir ? rd_yaml_path(file->state_dir, &config->state_dir, err) : 0;
}

static int choose_built_in_kernels(struct rd_config *config, struct rd_error *err)
{
    static const char *const manifests[] = {
        RD_KERNELS_DIR "/echo.yaml",
        RD_KERNELS_DIR "/vector_add.yaml",
        RD_KERNELS_DIR "/counter.yaml",
    };
    char path[PATH_MAX];

    for (size_t i = 0; i < sizeof manifests / sizeof *manifests; i++)
        if (rd_installed_path(path, manifests[i], err) || add(&config->kernels, path, err))
            return err->status;
    return 0;
}

static int choose_kernels(struct rd_config *config, const struct rd_yaml *list,
                          struct rd_error *err)
{
    int status = 0;

    if (!list)
        return choose_built_in_kernels(config, err);
    for (size_t i = 0; !status && i < rd_yaml_length(list); i++) {
        char *path;

        if (rd_yaml_path(rd_yaml_item(list, i), &path, err))
            return err->status;
        status = add(&config->kernels, path, err);
        free(path);
    }
    return status;
}

/* `earlier` has the addresses of those before it, without their schemes, and gains its own. */
static int check_listener(const struct rd_config *config, const char *url,
                          struct rd_buffer *earlier, struct rd_error *err)
{
    bool any_port = strcmp(strrchr(url, ':'), ":0") == 0;

    if (rd_address_is_tls(url) && !config->tls)
        return rd_fail(err, RINGD_E_INVALID,
                       "%s: the configuration needs a `tls` section with cert, key and ca", url);
    if (!rd_address_is_ours(url))
        return rd_fail(err, RINGD_E_INVALID, "%s: no interface of this machine has that address",
                       url);
    if (!any_port && rd_strings_have(earlier, strchr(url, ':')))
        return rd_fail(err, RINGD_E_INVALID, "%s: that address is listed twice", url);
    return add(earlier, strchr(url, ':'), err);
}

static int choose_security(struct rd_config *config, const struct file *file, struct rd_error *err)
{
    struct rd_buffer earlier = {0};
    int status = 0;

    if (rd_credentials_read(&config->tls, file->tls, err) ||
        rd_acl_read(&config->access, file->access, err))
        return err->status;
    RD_EACH_STRING (url, &config->listen)
        if (!status)
            status = check_listener(config, url, &earlier, err);
    for (size_t i = 0; !status && i < config->events.listener_count; i++)
        status = check_listener(config, config->events.listener[i].url, &earlier, err);
    rd_buffer_free(&earlier);
    return status;
}

#define SCHEME "http://"

/* The rules for a host and a port are those of a call listener. */
static bool is_allowed_url(const char *url, bool off_loopback)
{
    char as_tcp[sizeof(struct rd_http_settings)];
    struct rd_error ignored;

    if (strncmp(url, SCHEME, strlen(SCHEME)) != 0 || strlen(url) >= sizeof as_tcp)
        return false;
    snprintf(as_tcp, sizeof as_tcp, "tcp://%s", url + strlen(SCHEME));
    return rd_address_check(as_tcp, off_loopback, &ignored) == 0;
}

static int read_metrics(struct rd_http_settings *settings, const struct rd_yaml *section,
                        struct rd_error *err)
{
    const struct rd_yaml *place = rd_yaml_get(section, "listen");
    struct metrics {
        const char *listen;
        bool insecure;
    } given = {0};
    static const struct rd_key keys[] = {
        {"listen", RD_KEY_STRING, offsetof(struct metrics, listen), .required = true},
        {"insecure", RD_KEY_BOOL, offsetof(struct metrics, insecure), .required = false},
        {0},
    };

    if (!section)
        return 0;
    if (rd_yaml_read(section, keys, &given, err))
        return err->status;
    if (!is_allowed_url(given.listen, true))
        return rd_yaml_fail(place, err,
                            "expected " SCHEME "HOST:PORT, with a host that resolves and a port "
                            "from 0 to 65535");
    if (!given.insecure && !is_allowed_url(given.listen, false))
        return rd_yaml_fail(place, err,
                            "off loopback, anyone on the network can read the metrics; listen on "
                            "127.0.0.1, or allow it with `insecure: true` under `metrics`");
    snprintf(settings->url, sizeof settings->url, "%s", given.listen);
    return 0;
}

static int merge(struct rd_config *config, const struct rd_flags *flags, const struct rd_yaml *root,
                 struct rd_error *err)
{
    struct file file = {.backend = config->backend};

    if (rd_yaml_read(root, file_keys, &file, err) ||
        read_metrics(&config->metrics, file.metrics, err) ||
        rd_yaml_read(file.quarantine, quarantine_keys, &config->quarantine, err) ||
        rd_nats_config_read(&config->nats, file.nats, err) ||
        rd_yaml_read(file.limits, limit_keys, &config->limits, err))
        return err->status;
    config->backend = file.backend;
    if (flags->backend && choose_backend(config, flags->backend, err))
        return rd_error_prefix(err, "--backend: ");
    if (choose_listeners(config, flags, &file, err) ||
        rd_events_config_read(&config->events, file.events, flags, flags->insecure || file.insecure,
                              err) ||
        choose_state(config, flags, &file, err) || choose_security(config, &file, err) ||
        choose_socket_group(config, flags, &file, err) ||
        choose_directories(config, flags, &file, err))
        return err->status;
    return choose_kernels(config, file.kernels, err);
}

/* The machine's, or its cgroup's limit if that is less. */
static uint64_t usable_memory(void)
{
    uint64_t allowed = uv_get_constrained_memory(), total = uv_get_total_memory();

    return allowed ? MIN(allowed, total) : total;
}

int rd_config_load(struct rd_config *config, const struct rd_flags *flags, struct rd_error *err)
{
    struct rd_yaml *root = NULL;
    int status;

    *config = (struct rd_config){.limits = default_limits, .quarantine = default_quarantine};
    /* The table's figure is the least. A large machine has callers of many kernels. */
    config->limits.pinned_bytes = MAX(config->limits.pinned_bytes, usable_memory() / 4);
    if (default_backend(config, err) ||
        (flags->config && !(root = rd_yaml_load(flags->config, err))))
        return err->status;
    status = merge(config, flags, root, err);
    if (root)
        rd_yaml_free(root);
    return status;
}

void rd_config_free(struct rd_config *config)
{
    rd_buffer_free(&config->listen);
    rd_buffer_free(&config->kernels);
    rd_credentials_unref(config->tls);
    rd_acl_unref(config->access);
    rd_events_config_free(&config->events);
    rd_nats_config_unref(config->nats);
    free(config->runtime_dir);
    free(config->cache_dir);
    free(config->state_dir);
}
