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
};

struct tls {
    const struct rd_yaml *ca, *cert, *key;
    const char *server_name;
};

#define NODE(type, key) #key, RD_KEY_NODE, .offset = offsetof(type, key)
static const struct rd_key section_keys[] = {
    {NODE(struct section, servers), .required = true},
    {NODE(struct section, name), .required = true},
    {NODE(struct section, user)},
    {NODE(struct section, password_file)},
    {NODE(struct section, token_file)},
    {NODE(struct section, credentials)},
    {NODE(struct section, tls)},
    {NODE(struct section, kernels)},
    {NODE(struct section, replicated)},
    {NODE(struct section, topics)},
    {0},
};

static const struct rd_key tls_keys[] = {
    {NODE(struct tls, ca)},
    {NODE(struct tls, cert)},
    {NODE(struct tls, key)},
    {"server_name", RD_KEY_STRING, .offset = offsetof(struct tls, server_name)},
    {0},
};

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

static int read_path(const struct rd_yaml *node, const char **out, struct rd_error *err)
{
    char *path = NULL;
    int status = node ? rd_yaml_path(node, &path, err) : 0;

    *out = path;
    return status;
}

/* The first line of a file. */
static int read_secret(const struct rd_yaml *node, char *secret, size_t size, struct rd_error *err)
{
    char *path;
    FILE *file;
    int status = rd_yaml_path(node, &path, err);

    if (status)
        return status;
    if (!(file = fopen(path, "re")))
        status = rd_fail_errno(err, "cannot read %s", path);
    else if (!fgets(secret, (int)size, file) || !strcspn(secret, "\r\n") ||
             strlen(secret) == size - 1)
        status = rd_fail(err, RINGD_E_INVALID, "%s must begin with a line of 1 to %zu bytes", path,
                         size - 3);
    secret[strcspn(secret, "\r\n")] = '\0';
    if (file)
        fclose(file);
    free(path);
    return status ? rd_yaml_locate(node, err) : 0;
}

static int read_login(struct rd_nats_config *config, const struct section *section,
                      const struct rd_yaml *whole, struct rd_error *err)
{
    struct rd_nats_address *address = &config->address;
    const struct rd_yaml *secret = section->user ? section->password_file : section->token_file;
    const char *user = "";

    if (!section->user != !section->password_file ||
        !!section->user + !!section->token_file + !!section->credentials > 1)
        return rd_yaml_fail(whole, err,
                            "give user with password_file, or token_file, or credentials");
    if (section->user && rd_yaml_string(section->user, &user, err))
        return err->status;
    if ((size_t)snprintf(address->user, sizeof address->user, "%s", user) >= sizeof address->user)
        return rd_yaml_fail(section->user, err, "the name is too long");
    if (secret && read_secret(secret, address->password, sizeof address->password, err))
        return err->status;
    return read_path(section->credentials, &config->files.credentials, err);
}

static int read_tls(struct rd_nats_files *files, const struct rd_yaml *section,
                    struct rd_error *err)
{
    struct tls tls = {0};

    if (rd_yaml_read(section, tls_keys, &tls, err) || read_path(tls.ca, &files->ca, err) ||
        read_path(tls.cert, &files->cert, err) || read_path(tls.key, &files->key, err))
        return err->status;
    if (tls.key && !tls.cert)
        return rd_yaml_fail(tls.key, err, "a key needs its cert too");
    if (tls.server_name && !(files->server_name = strdup(tls.server_name)))
        return rd_fail_errno(err, "cannot read the configuration");
    return 0;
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

int rd_nats_config_read(struct rd_nats_config **config, const struct rd_yaml *section,
                        struct rd_error *err)
{
    struct section read = {0};
    struct rd_nats_config *fresh;

    *config = NULL;
    if (!section)
        return 0;
    if (!(*config = fresh = calloc(1, sizeof *fresh)))
        return rd_fail_errno(err, "cannot read the configuration");
    fresh->refs = 1;
    if (rd_yaml_read(section, section_keys, &read, err) ||
        read_servers(&fresh->address, &read, err) || read_login(fresh, &read, section, err) ||
        read_tls(&fresh->files, read.tls, err) || read_exports(fresh, &read, err))
        return err->status;
    if (rd_nats_check(&(struct rd_nats_dialing){&fresh->address, fresh->address.servers,
                                                &fresh->files, "ringd", .timeout_ms = 1},
                      err))
        return rd_yaml_locate(section, err);
    return 0;
}

struct rd_nats_config *rd_nats_config_ref(struct rd_nats_config *config)
{
    if (config)
        config->refs++;
    return config;
}

void rd_nats_config_unref(struct rd_nats_config *config)
{
    if (!config || --config->refs)
        return;
    free((void *)config->files.credentials);
    free((void *)config->files.ca);
    free((void *)config->files.cert);
    free((void *)config->files.key);
    free((void *)config->files.server_name);
    rd_buffer_free(&config->kernels);
    rd_buffer_free(&config->replicated);
    rd_buffer_free(&config->topics);
    free(config);
}

static bool same_address(const struct rd_nats_address *a, const struct rd_nats_address *b)
{
    for (unsigned i = 0; i < a->count; i++)
        if (a->servers[i].tls != b->servers[i].tls || a->servers[i].port != b->servers[i].port ||
            !rd_same_text(a->servers[i].host, b->servers[i].host))
            return false;
    return a->count == b->count && rd_same_text(a->user, b->user) &&
           rd_same_text(a->password, b->password) && rd_same_text(a->daemon, b->daemon);
}

bool rd_nats_config_same_login(const struct rd_nats_config *a, const struct rd_nats_config *b)
{
    return same_address(&a->address, &b->address) &&
           rd_same_text(a->files.credentials, b->files.credentials) &&
           rd_same_text(a->files.ca, b->files.ca) && rd_same_text(a->files.cert, b->files.cert) &&
           rd_same_text(a->files.key, b->files.key) &&
           rd_same_text(a->files.server_name, b->files.server_name);
}
