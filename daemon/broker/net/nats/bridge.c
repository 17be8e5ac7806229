/* Keeps the daemon's NATS subscriptions in step with its kernels. The loop's thread only. */
#include "daemon/broker/net/nats/bridge.h"

#include "daemon/broker/base/log.h"
#include "daemon/broker/base/string_list.h"

/* Whether another daemon's kernel of that id will do as well. */
static bool is_interchangeable(struct rd_nats_bridge *bridge, const struct rd_version *version)
{
    const char *id = version->plan.id;

    if (!version->plan.state_count)
        return true;
    if (!rd_strings_have(&bridge->config->replicated, id))
        return false;
    if (version->description.traits.only_reads)
        return true;
    rd_log_as(RD_LOG_WARNING, id,
              "nats: '%s' has messages that write, so it is not replicated, but served under this "
              "daemon's name alone",
              id);
    return false;
}

static void add_subject(struct rd_buffer *subjects, const char *kernel, const char *daemon)
{
    char subject[RD_NATS_SUBJECT_BYTES];

    rd_nats_subject(subject, kernel, daemon);
    rd_strings_append(subjects, subject);
}

/* Calls by name wait for a kernel as on any socket. The rest are better off elsewhere. */
static void list_subjects(struct rd_nats_bridge *bridge, struct rd_buffer *subjects)
{
    const char *name = bridge->config->login.address.daemon;
    char events[RD_NATS_SUBJECT_BYTES];

    RD_EACH_LOADED (bridge->supervisor->registry, each) {
        const char *id = each->version->plan.id;

        if (!rd_strings_have(&bridge->config->kernels, id))
            continue;
        add_subject(subjects, id, name);
        if (bridge->supervisor->serving && !each->holds &&
            is_interchangeable(bridge, each->version))
            add_subject(subjects, id, "");
    }
    if (bridge->config->topics.len) {
        rd_nats_events_subject(events, (const char *)bridge->config->topics.data,
                               bridge->config->topics.len);
        rd_strings_append(subjects, events);
    }
    /* Last, so that whoever is answered there finds the rest. */
    add_subject(subjects, RD_BROKER_KERNEL, name);
    add_subject(subjects, RD_BROKER_KERNEL, "");
}

/* Changes with all that list_subjects() looks at. Faults add holds only between two engines. */
static uint64_t digest(struct rd_nats_bridge *bridge)
{
    return 2 * bridge->supervisor->registry->changes + bridge->supervisor->serving;
}

static void offer(struct rd_nats_bridge *bridge)
{
    struct rd_buffer subjects = {0};

    if (bridge->config && !bridge->leaving)
        list_subjects(bridge, &subjects);
    bridge->offered = digest(bridge) - 2 * subjects.failed;
    if (subjects.failed)
        rd_buffer_free(&subjects);
    else
        rd_nats_client_configure(&bridge->client, bridge->config ? &bridge->config->login : NULL,
                                 &subjects);
}

static void on_turn(uv_prepare_t *handle)
{
    struct rd_nats_bridge *bridge = RD_OWNER(handle, struct rd_nats_bridge, watcher);

    if (bridge->config && digest(bridge) != bridge->offered)
        offer(bridge);
}

static bool start(struct rd_nats_bridge *bridge)
{
    struct rd_error err;

    if (rd_nats_calls_open(&bridge->calls, &err) || rd_nats_client_start(&bridge->client, &err)) {
        rd_nats_calls_close(&bridge->calls);
        rd_log_error("nats: %s", err.text);
        return false;
    }
    uv_prepare_init(&bridge->batches->loop->uv, &bridge->watcher);
    uv_prepare_start(&bridge->watcher, on_turn);
    return true;
}

void rd_nats_set(struct rd_nats_bridge *bridge, const struct rd_nats_config *next)
{
    bridge->config = next;
    rd_nats_mirror_set(&bridge->mirror, next ? &next->topics : &(struct rd_buffer){0});
    if (bridge->serving && bridge->config && !bridge->started)
        bridge->started = start(bridge);
    if (bridge->started)
        offer(bridge);
}

void rd_nats_start(struct rd_nats_bridge *bridge)
{
    bridge->serving = true;
    rd_nats_set(bridge, bridge->config);
}

void rd_nats_leave(struct rd_nats_bridge *bridge)
{
    if (bridge->leaving)
        return;
    bridge->leaving = true;
    if (bridge->started)
        offer(bridge);
}

void rd_nats_add_load(struct rd_nats_bridge *bridge, struct rd_server_load *load)
{
    /* In this order, as a subscription ends only after its messages have started. */
    load->running += bridge->client.subscription_count;
    load->running += bridge->calls.running;
    load->unsent += bridge->client.unsent_bytes && *rd_nats_client_info(&bridge->client).server;
}

void rd_nats_close(struct rd_nats_bridge *bridge)
{
    rd_nats_mirror_set(&bridge->mirror, &(struct rd_buffer){0});
    if (!bridge->started)
        return;
    uv_close((uv_handle_t *)&bridge->watcher, NULL);
    rd_nats_calls_close(&bridge->calls);
    bridge->abandoned = !rd_nats_client_stop(&bridge->client);
    if (bridge->abandoned)
        rd_log_warning("nats: leaving a server that does not answer");
}

json_object *rd_nats_report(struct rd_nats_bridge *bridge)
{
    struct rd_nats_client_info info = rd_nats_client_info(&bridge->client);
    json_object *report;

    if (!bridge->config)
        return NULL;
    report = json_object_new_object();
    rd_json_set_string(report, "name", bridge->config->login.address.daemon);
    rd_json_set_string(report, "server", *info.server ? info.server : NULL);
    rd_json_set_string(report, "trouble", *info.server ? NULL : info.trouble.text);
    return report;
}

void rd_nats_bridge_init(struct rd_nats_bridge *bridge, struct rd_supervisor *supervisor,
                         struct rd_call_batches *batches, struct rd_peers *peers)
{
    bridge->supervisor = supervisor;
    bridge->batches = batches;
    rd_nats_client_init(&bridge->client);
    bridge->calls = (struct rd_nats_calls){&bridge->client, batches, peers,
                                           .open_lock = PTHREAD_RWLOCK_INITIALIZER};
    bridge->mirror = (struct rd_nats_mirror){&bridge->client, batches->topics,
                                             .lock = PTHREAD_MUTEX_INITIALIZER};
    bridge->client.call_handler = rd_nats_on_call;
    bridge->client.call_arg = &bridge->calls;
    bridge->client.event_handler = rd_nats_on_event;
    bridge->client.event_arg = &bridge->mirror;
}
