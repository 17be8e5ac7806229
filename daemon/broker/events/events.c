/* The events listeners, which pass what they accept to subscribers.c on NNG's threads. */
#include "daemon/broker/events/events.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/broker/calls/pipes.h"
#include "daemon/broker/events/subscribers.h"
#include "daemon/broker/events/topics.h"
#include "daemon/broker/guard/address.h"
#include "daemon/broker/log.h"
#include "proto/json.h"

#define RETRY_MS 20

struct listener {
    struct rd_outlet outlet;
    nng_stream_listener *nng;
    nng_aio *aio;
    SLIST_ENTRY(listener) link;
};

static SLIST_HEAD(, listener) listeners;
static json_object *report;

static void on_accept(void *arg)
{
    struct listener *listener = arg;
    nng_stream *stream = nng_aio_get_output(listener->aio, 0);
    int error = nng_aio_result(listener->aio);

    nng_aio_set_output(listener->aio, 0, NULL);
    if (!error && stream)
        rd_subscribers_add(stream, &listener->outlet);
    /* A lack of descriptors would fail again at once. A stopped aio takes neither of these. */
    if (!error)
        nng_stream_listener_accept(listener->nng, listener->aio);
    else if (error != NNG_ECANCELED)
        nng_sleep_aio(RETRY_MS, listener->aio);
}

static void note_listener(const struct listener *listener)
{
    const struct rd_buffer *prefixes = &listener->outlet.topics;
    json_object *entry = json_object_new_object(), *topics = json_object_new_array();
    const char *url = listener->outlet.url;
    char bound[PATH_MAX];
    int port;

    if (!rd_address_path(url) &&
        nng_stream_listener_get_int(listener->nng, NNG_OPT_TCP_BOUND_PORT, &port) == 0) {
        snprintf(bound, sizeof bound, "%.*s:%d", (int)(strrchr(url, ':') - url), url, port);
        url = bound;
    }
    for (size_t at = 0; at < prefixes->len; at += strlen((char *)prefixes->data + at) + 1)
        json_object_array_add(topics, json_object_new_string((char *)prefixes->data + at));
    rd_json_set_string(entry, "url", url);
    json_object_object_add(entry, "topics", topics);
    json_object_array_add(report, entry);
    rd_log("events on %s", url);
}

static int configure(nng_stream_listener *nng, const struct rd_outlet *outlet)
{
    int error;

    if (rd_address_path(outlet->url))
        return nng_stream_listener_set_int(nng, NNG_OPT_IPC_PERMISSIONS, RD_PUBLIC_SOCKET_MODE);
    error = nng_stream_listener_set_bool(nng, NNG_OPT_TCP_NODELAY, true);
    /* A subscriber never speaks, so nothing else finds one that vanished while topics were quiet.
     */
    return error ? error : nng_stream_listener_set_bool(nng, NNG_OPT_TCP_KEEPALIVE, true);
}

static int listen_on(const struct rd_outlet *outlet, struct rd_error *err)
{
    struct listener *listener = calloc(1, sizeof *listener);
    int error;

    if (listener) {
        SLIST_INSERT_HEAD(&listeners, listener, link);
        listener->outlet.url = strdup(outlet->url);
        rd_buffer_append(&listener->outlet.topics, outlet->topics.data, outlet->topics.len);
    }
    if (!listener || !listener->outlet.url || listener->outlet.topics.failed)
        return rd_fail_errno(err, "cannot listen on %s", outlet->url);
    if ((error = nng_stream_listener_alloc(&listener->nng, outlet->url)) ||
        (error = configure(listener->nng, outlet)) ||
        (error = rd_pipes_listen_stream(listener->nng, outlet->url)) ||
        (error = nng_aio_alloc(&listener->aio, on_accept, listener)))
        return rd_fail(err, RINGD_E_SYSTEM, "cannot listen on %s: %s", outlet->url,
                       nng_strerror(error));
    note_listener(listener);
    nng_stream_listener_accept(listener->nng, listener->aio);
    return 0;
}

int rd_events_open(const struct rd_events_config *config, const struct rd_runtime *runtime,
                   struct rd_error *err)
{
    struct rd_socket_path path = runtime->events;
    struct rd_outlet local = {.url = path.url, .topics = config->local_topics};

    report = json_object_new_array();
    if (!report)
        return rd_fail_errno(err, "cannot open the events listeners");
    rd_subscribers_open();
    if (listen_on(&local, err))
        return err->status;
    for (size_t i = 0; i < config->outlet_count; i++)
        if (listen_on(&config->outlet[i], err))
            return err->status;
    return 0;
}

void rd_events_close(void)
{
    struct listener *each;

    if (!report)
        return;
    for (each = SLIST_FIRST(&listeners); each; each = SLIST_NEXT(each, link)) {
        nng_aio_stop(each->aio);
        nng_aio_free(each->aio);
        if (each->nng)
            nng_stream_listener_free(each->nng);
    }
    rd_subscribers_close();
    while ((each = SLIST_FIRST(&listeners))) {
        SLIST_REMOVE_HEAD(&listeners, link);
        free(each->outlet.url);
        rd_buffer_free(&each->outlet.topics);
        free(each);
    }
    json_object_put(report);
    report = NULL;
}

void rd_events_set_limits(const struct rd_limits *limits)
{
    rd_topics_set_limit(limits->topics);
    rd_subscribers_set_room(limits->event_bytes);
}

json_object *rd_events_listeners(void)
{
    return report;
}
