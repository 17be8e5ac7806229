/* Reads the `nats` section of the configuration. The loop's thread only. */
#include "daemon/broker/config/nats_config.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/broker/base/string_list.h"
#include "proto/wire/frame.h"
#include "proto/wire/topic.h"

struct section {
    const struct rd_yaml *servers, *name, *user, *password_file, *token_file, *credentials, *tls;
    const struct rd_yaml *kernels, *replicated, *topics;
    const struct rd_yaml *ca, *cert, *key, *server_name; /* under `tls` */
};

#define NODE(key) #key, RD_KEY_NODE, .offset = offsetof(struct section, key)
static const struct rd_key section_keys[] = {
    {NODE(servers), .required = true},
    {NODE(name), .required = true},
    {NODE(user)},
    {NODE(password_file)},
    {NODE(token_file)},
    {NODE(credentials)},
    {NODE(tls)},
    {NODE(kernels)},
    {NODE(replicated)},
    {NODE(topics)},
    {0},
};

static const struct rd_key tls_keys[] = {
    {NODE(ca)}, {NODE(cert)}, {NODE(key)}, {NODE(server_name)}, {0}};

/* This and the next leave `out` alone if there is no node. */
static int read_text(const struct rd_yaml *node, char *out, size_t size, struct rd_error *err)
{
    const char *text;

    if (!node)
        return 0;
    if (rd_yaml_string(node, &text, err))
        return err->status;
    if ((size_t)snprintf(out, size, "%s", text) >= size)
        return rd_yaml_fail(node, err, "the name is too long");
    return 0;
}

static int read_path(const struct rd_yaml *node, char out[PATH_MAX], struct rd_error *err)
{
    const char *path;

    if (!node)
        return 0;
    if (rd_yaml_path(node, &path, err))
        return err->status;
    snprintf(out, PATH_MAX, "%s", path);
    return 0;
}

static int read_servers(struct rd_nats_address *address, const struct section *section,
                        struct rd_error *err)
{
    const char *text;

    for (size_t i = 0; i < rd_yaml_length(section->servers); i++) {
        const struct rd_yaml *item = rd_yaml_item(section->servers, i);

        if (rd_yaml_string(item, &text, err))
            return err->status;
        if (rd_nats_parse(address, text, err))
            return rd_yaml_locate(item, err);
        if (strchr(text, '@') || *address->daemon)
            return rd_yaml_fail(item, err, "give only hosts and ports; the rest has its own keys");
        if (section->tls && !address->servers[address->count - 1].tls)
            return rd_yaml_fail(item, err, "there is a tls section, so write tls+nats://");
    }
    if (!address->count)
        return rd_yaml_fail(section->servers, err, "name a server, as nats://HOST:PORT");
    if (rd_yaml_string(section->name, &text, err))
        return err->status;
    if (rd_nats_check_name(text, err))
        return rd_yaml_locate(section->name, err);
    snprintf(address->daemon, sizeof address->daemon, "%s", text);
    return 0;
}

/* The first line of a file. */
static int read_secret(const struct rd_yaml *node, char *secret, size_t size, struct rd_error *err)
{
    char path[PATH_MAX];
    FILE *file;
    bool fits;

    if (read_path(node, path, err))
        return err->status;
    if (!(file = fopen(path, "re"))) {
        rd_fail_errno(err, "cannot read %s", path);
        return rd_yaml_locate(node, err);
    }
    fits = fgets(secret, (int)size, file) && strlen(secret) < size - 1;
    fclose(file);
    secret[strcspn(secret, "\r\n")] = '\0';
    if (!fits || !*secret)
        return rd_yaml_fail(node, err, "%s must begin with a line of 1 to %zu bytes", path,
                            size - 3);
    return 0;
}

static int read_login(struct rd_nats_login *login, const struct section *section,
                      const struct rd_yaml *whole, struct rd_error *err)
{
    struct rd_nats_address *address = &login->address;
    const struct rd_yaml *secret = section->user ? section->password_file : section->token_file;

    if (!section->user != !section->password_file ||
        !!section->user + !!section->token_file + !!section->credentials > 1)
        return rd_yaml_fail(whole, err,
                            "give user with password_file, or token_file, or credentials");
    if (read_text(section->user, address->user, sizeof address->user, err) ||
        (secret && read_secret(secret, address->password, sizeof address->password, err)))
        return err->status;
    return read_path(section->credentials, login->credentials, err);
}

static int read_tls(struct rd_nats_login *login, struct section *section, struct rd_error *err)
{
    if (rd_yaml_read(section->tls, tls_keys, section, err) ||
        read_path(section->ca, login->ca, err) || read_path(section->cert, login->cert, err) ||
        read_path(section->key, login->key, err))
        return err->status;
    if (section->key && !section->cert)
        return rd_yaml_fail(section->key, err, "a key needs its cert too");
    return read_text(section->server_name, login->server_name, sizeof login->server_name, err);
}

static int check_kernel(const char *id, struct rd_error *err)
{
    if (rd_name_is_valid(id, strlen(id), RD_KERNEL_NAME_MAX) && strcmp(id, RD_BROKER_KERNEL))
        return 0;
    return rd_fail(err, RINGD_E_INVALID, "'%s' cannot be a kernel's id", id);
}

static int read_exports(struct rd_nats_config *config, const struct section *section,
                        struct rd_error *err)
{
    if (rd_strings_read(&config->kernels, section->kernels, check_kernel, err) ||
        rd_strings_read(&config->replicated, section->replicated, check_kernel, err) ||
        rd_strings_read(&config->topics, section->topics, rd_topic_prefix_check, err))
        return err->status;
    RD_EACH_STRING (id, &config->replicated)
        if (!rd_strings_have(&config->kernels, id))
            return rd_yaml_fail(section->replicated, err, "'%s' must be in kernels too", id);
    return 0;
}

static const char *or_null(const char *text)
{
    return *text ? text : NULL;
}

struct rd_nats_files rd_nats_login_files(const struct rd_nats_login *login)
{
    return (struct rd_nats_files){or_null(login->credentials), or_null(login->ca),
                                  or_null(login->cert), or_null(login->key),
                                  or_null(login->server_name)};
}

int rd_nats_config_read(struct rd_nats_config **config, struct rd_yaml *tree, struct rd_error *err)
{
    const struct rd_yaml *section = rd_yaml_given(tree, "nats");
    struct section read = {0};
    struct rd_nats_login *login;
    struct rd_nats_files files;

    if (!section)
        return 0;
    *config = rd_arena_allocate(tree->arena, sizeof **config);
    login = &(*config)->login;
    if (rd_yaml_read(section, section_keys, &read, err) ||
        read_servers(&login->address, &read, err) || read_login(login, &read, section, err) ||
        read_tls(login, &read, err) || read_exports(*config, &read, err))
        return err->status;
    files = rd_nats_login_files(login);
    if (rd_nats_check(&(struct rd_nats_dialing){&login->address, login->address.servers, &files,
                                                "ringd", .timeout_ms = 1},
                      err))
        return rd_yaml_locate(section, err);
    return 0;
}

void rd_nats_config_free(struct rd_nats_config *config)
{
    if (!config)
        return;
    rd_buffer_free(&config->kernels);
    rd_buffer_free(&config->replicated);
    rd_buffer_free(&config->topics);
}
