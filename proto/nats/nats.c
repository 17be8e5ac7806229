/* NATS subjects, addresses and connections. */
#include "proto/nats/nats.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/text.h"

#define DEFAULT_PORT 4222
#define PING_MS 5000 /* the third that goes unanswered ends the connection */
#define WRITE_MS 5000

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"

int rd_nats_check_name(const char *name, struct rd_error *err)
{
    size_t len = strspn(name, NAME_CHARACTERS);

    if (len && len <= RD_NATS_NAME_MAX && !name[len])
        return RINGD_OK;
    return rd_fail(err, RINGD_E_INVALID, "a daemon's name is 1 to %d letters, digits, _ and -",
                   RD_NATS_NAME_MAX);
}

void rd_nats_subject(char subject[RD_NATS_SUBJECT_BYTES], const char *kernel, const char *daemon)
{
    snprintf(subject, RD_NATS_SUBJECT_BYTES, RD_NATS_CALLS "%s%s%s", kernel, *daemon ? "." : "",
             daemon);
}

void rd_nats_events_subject(char subject[RD_NATS_SUBJECT_BYTES], const char *prefixes, size_t len)
{
    size_t shared = strlen(prefixes);

    for (const char *each = prefixes; each < prefixes + len; each += strlen(each) + 1)
        while (shared && (prefixes[shared - 1] != '.' || strncmp(each, prefixes, shared)))
            shared--;
    snprintf(subject, RD_NATS_SUBJECT_BYTES, RD_NATS_EVENTS "%.*s>", (int)shared, prefixes);
}

/* ---- Addresses ---- */

/* Copies up to `end`, reading %XX as its byte. */
static bool decode(char *out, size_t size, const char *at, const char *end)
{
    for (; at < end && size > 1; at++, size--) {
        if (*at != '%') {
            *out++ = *at;
        } else if (isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            *out++ = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        } else {
            return false;
        }
    }
    *out = '\0';
    return at == end;
}

static bool read_login(struct rd_nats_address *address, const char **at)
{
    const char *start = *at, *end = strrchr(start, '@'), *colon;

    if (!end)
        return true;
    *at = end + 1;
    colon = memchr(start, ':', (size_t)(end - start));
    return (!colon || decode(address->user, sizeof address->user, start, colon)) &&
           decode(address->password, sizeof address->password, colon ? colon + 1 : start, end);
}

static bool read_server(struct rd_nats_server *server, const char **at)
{
    bool bracketed = rd_skip_prefix(at, "[");
    size_t len = strspn(*at, bracketed ? "0123456789abcdefABCDEF:." : NAME_CHARACTERS ".");
    unsigned long port = DEFAULT_PORT;
    char *end;

    if (!len || len >= sizeof server->host)
        return false;
    *(char *)mempcpy(server->host, *at, len) = '\0';
    *at += len;
    if (bracketed && !rd_skip_prefix(at, "]"))
        return false;
    if (rd_skip_prefix(at, ":")) {
        port = isdigit((unsigned char)**at) ? strtoul(*at, &end, 10) : 0;
        *at = port ? end : *at;
    }
    server->port = (uint16_t)port;
    return port && port <= UINT16_MAX;
}

int rd_nats_parse(struct rd_nats_address *address, const char *url, struct rd_error *err)
{
    bool tls = rd_skip_prefix(&url, "tls+");
    bool good = rd_skip_prefix(&url, "nats://") && read_login(address, &url);

    for (bool more = good; more; more = good && rd_skip_prefix(&url, ",")) {
        if (address->count == RD_NATS_MAX_SERVERS)
            return rd_fail(err, RINGD_E_INVALID, "give at most %d NATS servers",
                           RD_NATS_MAX_SERVERS);
        address->servers[address->count].tls = tls;
        good = read_server(&address->servers[address->count++], &url);
    }
    if (!good || (*url && !rd_skip_prefix(&url, "/")))
        return rd_fail(err, RINGD_E_INVALID,
                       "a NATS address is nats://HOST:PORT or tls+nats://HOST:PORT, with commas "
                       "between several servers");
    if (*url && rd_nats_check_name(url, err))
        return err->status;
    snprintf(address->daemon, sizeof address->daemon, "%s", url);
    return RINGD_OK;
}

/* ---- Connections ---- */

/* This thread's latest failure, without the place in nats.c that it begins with. */
static const char *cause_of(natsStatus result)
{
    natsStatus latest;
    const char *text = rd_nats.nats_GetLastError(&latest);
    const char *after = text && *text == '(' ? strstr(text, "): ") : NULL;

    if (latest != result || !text || !*text)
        return rd_nats.natsStatus_GetText(result);
    return after ? after + strlen("): ") : text;
}

/* Without a handler, nats.c writes to stderr. */
static void ignore_error(natsConnection *connection, natsSubscription *subscription,
                         natsStatus result, void *arg)
{
    (void)connection;
    (void)subscription;
    (void)result;
    (void)arg;
}

static int check_readable(const char *what, const char *path, struct rd_error *err)
{
    if (!path || access(path, R_OK) == 0)
        return RINGD_OK;
    return rd_fail(err, RINGD_E_INVALID, "cannot read the %s %s: %s", what, path, strerror(errno));
}

static int set_tls(natsOptions *options, const struct rd_nats_dialing *dialing,
                   struct rd_error *err)
{
    const struct rd_nats_files *files = dialing->files;
    const char *name = files->server_name ? files->server_name : dialing->server->host;
    const char *key = files->key ? files->key : files->cert;
    natsStatus result;

    if (check_readable("TLS CA certificate", files->ca, err) ||
        check_readable("TLS certificate", files->cert, err) || check_readable("TLS key", key, err))
        return err->status;
    /* Some builds of nats.c check the name only when it is given like this. */
    if ((result = rd_nats.natsOptions_SetSecure(options, true)) ||
        (result = rd_nats.natsOptions_SetExpectedHostname(options, name)))
        return rd_fail(err, RINGD_E_UNSUPPORTED, "nats.c has no TLS here: %s", cause_of(result));
    if (files->ca && (result = rd_nats.natsOptions_LoadCATrustedCertificates(options, files->ca)))
        return rd_fail(err, RINGD_E_INVALID, "%s holds no TLS CA certificate in PEM form: %s",
                       files->ca, cause_of(result));
    if (files->cert &&
        (result = rd_nats.natsOptions_LoadCertificatesChain(options, files->cert, key)))
        return rd_fail(err, RINGD_E_INVALID,
                       "cannot use the TLS certificate %s with the key %s: %s", files->cert, key,
                       cause_of(result));
    return RINGD_OK;
}

static natsStatus set_login(natsOptions *options, const struct rd_nats_dialing *dialing)
{
    const struct rd_nats_address *address = dialing->address;

    if (dialing->files->credentials)
        return rd_nats.natsOptions_SetUserCredentialsFromFiles(options, dialing->files->credentials,
                                                               NULL);
    if (*address->user)
        return rd_nats.natsOptions_SetUserInfo(options, address->user, address->password);
    return *address->password ? rd_nats.natsOptions_SetToken(options, address->password) : NATS_OK;
}

/* Destroy *options whatever the status. */
static int make_options(natsOptions **options, const struct rd_nats_dialing *dialing,
                        struct rd_error *err)
{
    const struct rd_nats_server *server = dialing->server;
    natsErrHandler on_error = dialing->on_error ? dialing->on_error : ignore_error;
    char url[sizeof server->host + 32];
    natsStatus result;

    snprintf(url, sizeof url, strchr(server->host, ':') ? "nats://[%s]:%u" : "nats://%s:%u",
             server->host, server->port);
    if (check_readable("NATS credentials", dialing->files->credentials, err))
        return err->status;
    if ((result = rd_nats.natsOptions_Create(options)) ||
        (result = rd_nats.natsOptions_SetURL(*options, url)) ||
        (result = rd_nats.natsOptions_SetName(*options, dialing->name)) ||
        (result = rd_nats.natsOptions_SetAllowReconnect(*options, false)) ||
        (result = rd_nats.natsOptions_SetNoEcho(*options, true)) ||
        (result = rd_nats.natsOptions_SetSendAsap(*options, true)) ||
        (result = rd_nats.natsOptions_SetTimeout(*options, dialing->timeout_ms)) ||
        (result = rd_nats.natsOptions_SetPingInterval(*options, PING_MS)) ||
        (result = rd_nats.natsOptions_SetWriteDeadline(*options, WRITE_MS)) ||
        (result = rd_nats.natsOptions_SetClosedCB(*options, dialing->on_close, dialing->arg)) ||
        (result = rd_nats.natsOptions_SetErrorHandler(*options, on_error, dialing->arg)) ||
        (result = set_login(*options, dialing)))
        return rd_fail(err, RINGD_E_SYSTEM, "cannot set nats.c up: %s", cause_of(result));
    return server->tls ? set_tls(*options, dialing, err) : RINGD_OK;
}

static int explain_refusal(const struct rd_nats_server *server, natsStatus result,
                           struct rd_error *err)
{
    const char *cause = cause_of(result);
    int status = RINGD_E_DENIED;

    if (result == NATS_CONNECTION_AUTH_FAILED || strcasestr(cause, "authorization"))
        cause = "it does not accept these credentials";
    else if (result == NATS_SECURE_CONNECTION_WANTED)
        cause = "it does not offer TLS";
    else if (result != NATS_SSL_ERROR)
        status = RINGD_E_UNAVAILABLE;
    return rd_fail(err, status, "cannot connect to the NATS server %s:%u: %s", server->host,
                   server->port, cause);
}

int rd_nats_connect(const struct rd_nats_dialing *dialing, natsConnection **connection,
                    struct rd_error *err)
{
    natsOptions *options = NULL;
    natsStatus result;
    int status;

    if ((status = rd_libnats_load(err)))
        return status;
    status = make_options(&options, dialing, err);
    if (!status && connection && (result = rd_nats.natsConnection_Connect(connection, options)))
        status = explain_refusal(dialing->server, result, err);
    rd_nats.natsOptions_Destroy(options);
    return status;
}

int rd_nats_check(const struct rd_nats_dialing *dialing, struct rd_error *err)
{
    return rd_nats_connect(dialing, NULL, err);
}
