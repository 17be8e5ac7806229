/* Finds where a daemon exports the topics that a subscriber wants. */
#include "client/lib/events_address.h"

#include <stdio.h>
#include <unistd.h>

#include "client/lib/transports.h"
#include "proto/base/json.h"
#include "proto/base/paths.h"
#include "proto/wire/topic.h"

#define TRANSPORT_LETTERS 3 /* enough to tell ipc, tcp and tls apart; tcp4 counts as tcp */

/* How much of what a subscriber wants a listener exports. */
enum coverage {
    NONE,
    SOME,
    ALL,
};

/* Looks for events.sock beside the call socket: in a container, the daemon's own path is wrong. */
static bool find_beside(const char *calls, char url[PATH_MAX])
{
    const char *name = strrchr(calls, '/') + 1;

    if (!rd_url_path(calls) || strcmp(name, RD_CALL_SOCKET_NAME) != 0)
        return false;
    snprintf(url, PATH_MAX, "%.*s" RD_EVENTS_SOCKET_NAME, (int)(name - calls), calls);
    return access(rd_url_path(url), F_OK) == 0;
}

static enum coverage cover_of_prefix(json_object *exported, const char *prefix)
{
    enum coverage best = NONE;

    for (size_t i = 0; i < rd_json_length(exported); i++) {
        const char *each = json_object_get_string(json_object_array_get_idx(exported, i));

        if (each && rd_starts_with(prefix, each))
            return ALL;
        if (each && rd_starts_with(each, prefix))
            best = SOME;
    }
    return best;
}

static enum coverage cover_of(json_object *listener, const struct rd_buffer *prefixes)
{
    json_object *exported = rd_json_member(listener, "topics", json_type_array);
    const char *all = (const char *)prefixes->data;
    enum coverage worst = ALL;

    for (size_t at = 0; at < prefixes->len; at += strlen(all + at) + 1) {
        enum coverage cover = cover_of_prefix(exported, all + at);

        worst = cover < worst ? cover : worst;
    }
    return worst;
}

/* Only the same transport will do: a caller on TLS must not find itself on plain TCP. */
static const char *choose(json_object *listeners, const char *calls,
                          const struct rd_buffer *prefixes, bool *is_first)
{
    const char *chosen = NULL;
    enum coverage best = NONE;

    for (size_t i = 0; i < rd_json_length(listeners); i++) {
        json_object *listener = json_object_array_get_idx(listeners, i);
        const char *url = rd_json_string(listener, "url", "");

        if (strncmp(url, calls, TRANSPORT_LETTERS) == 0 && strchr(url, ':') &&
            cover_of(listener, prefixes) > best) {
            best = cover_of(listener, prefixes);
            chosen = url;
            *is_first = i == 0;
        }
    }
    return chosen;
}

int rd_find_events_address(const struct rd_endpoint *endpoint, const struct rd_buffer *prefixes,
                           char url[PATH_MAX], struct rd_error *err)
{
    const char *calls = endpoint->url, *chosen;
    bool is_events_sock = false;
    json_object *answer;
    int status;

    if (rd_url_is_nats(calls)) {
        snprintf(url, PATH_MAX, "%s", calls);
        return RINGD_OK;
    }
    status = rd_ask(endpoint, "events", NULL, &answer, err);
    chosen = choose(rd_json_member(answer, "listeners", json_type_array), calls, prefixes,
                    &is_events_sock);
    if ((status || is_events_sock) && find_beside(calls, url))
        status = RINGD_OK;
    else if (chosen && rd_url_path(chosen))
        snprintf(url, PATH_MAX, "%s", chosen);
    else if (chosen) /* It may listen on 0.0.0.0, so the host is the one that we know it by. */
        snprintf(url, PATH_MAX, "%.*s%s", (int)(strrchr(calls, ':') - calls), calls,
                 strrchr(chosen, ':'));
    else if (!status)
        status = rd_fail(err, RINGD_E_UNSUPPORTED,
                         "the daemon at %s exports no such topics over %.*s; start it with "
                         "--events, or export them under `events:`",
                         calls, TRANSPORT_LETTERS, calls);
    json_object_put(answer);
    return status;
}
