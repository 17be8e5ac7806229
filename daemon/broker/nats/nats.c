/* Keeps the daemon's NATS subscriptions in step with its kernels. */
#include "daemon/broker/nats/nats.h"

#include <pthread.h>

#include "daemon/broker/kernels/kernels.h"
#include "daemon/broker/log.h"
#include "daemon/broker/nats/courier.h"
#include "daemon/broker/nats/nats_calls.h"
#include "daemon/broker/nats/nats_topics.h"
#include "daemon/broker/supervision/supervisor.h"
#include "proto/base/json.h"
#include "proto/wire/frame.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* the loop alone writes `config` */
static struct rd_nats_config *config;

static bool serving, started, leaving;
static uv_prepare_t watcher;
static uint64_t offered; /* the digest that the subscriptions were chosen by */

bool rd_nats_exports(const char *kernel)
{
    bool exported;

    pthread_mutex_lock(&lock);
    exported = config && rd_strings_have(&config->kernels, kernel);
    pthread_mutex_unlock(&lock);
    return exported;
}

/* Whether another daemon's kernel of that id will do as well. */
static bool is_interchangeable(const struct rd_version *version)
{
    const char *id = version->plan.id;

    if (!version->plan.state_count)
        return true;
    if (!rd_strings_have(&config->replicated, id))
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
    rd_buffer_append(subjects, subject, strlen(subject) + 1);
}

/* Calls by name wait for a kernel as on any socket. The rest are better off elsewhere. */
static void list_subjects(struct rd_buffer *subjects)
{
    const char *name = config->address.daemon;
    char events[RD_NATS_SUBJECT_BYTES];

    for (struct rd_kernel *each = rd_kernels_from(0); each;
         each = rd_kernels_from(each->index + 1)) {
        const char *id = each->version->plan.id;

        if (!rd_strings_have(&config->kernels, id))
            continue;
        add_subject(subjects, id, name);
        if (rd_supervisor_is_serving() && !each->paused && is_interchangeable(each->version))
            add_subject(subjects, id, "");
    }
    if (config->topics.len) {
        rd_nats_events_subject(events, (const char *)config->topics.data, config->topics.len);
        rd_buffer_append(subjects, events, strlen(events) + 1);
    }
    /* Last, so that whoever is answered there finds the rest. */
    add_subject(subjects, RD_BROKER_KERNEL, name);
    add_subject(subjects, RD_BROKER_KERNEL, "");
}

/* Of all that list_subjects() looks at, cheaply enough for every turn of the loop. */
static uint64_t digest(void)
{
    uint64_t sum = rd_supervisor_is_serving();

    for (struct rd_kernel *each = rd_kernels_from(0); each; each = rd_kernels_from(each->index + 1))
        sum = sum * UINT64_C(0x100000001b3) + (uintptr_t)each->version + each->paused;
    return sum;
}

static void offer(void)
{
    struct rd_buffer subjects = {0};

    if (config && !leaving)
        list_subjects(&subjects);
    offered = digest() + subjects.failed;
    if (subjects.failed)
        rd_buffer_free(&subjects);
    else
        rd_courier_instruct(config, &subjects);
}

static void on_turn(uv_prepare_t *handle)
{
    (void)handle;
    if (config && digest() != offered)
        offer();
}

static bool start(void)
{
    struct rd_error err;

    if (rd_nats_calls_open(&err) || rd_courier_start(rd_nats_on_call, rd_nats_on_event, &err)) {
        rd_nats_calls_close();
        rd_log_error("nats: %s", err.text);
        return false;
    }
    uv_prepare_init(uv_default_loop(), &watcher);
    uv_prepare_start(&watcher, on_turn);
    return true;
}

static void keep(struct rd_nats_config *next)
{
    pthread_mutex_lock(&lock);
    rd_nats_config_hold(next);
    rd_nats_config_drop(config);
    config = next;
    pthread_mutex_unlock(&lock);
    rd_nats_topics_set(config);
}

void rd_nats_set(struct rd_nats_config *next)
{
    keep(next);
    if (serving && config && !started)
        started = start();
    if (started)
        offer();
}

void rd_nats_start(void)
{
    serving = true;
    rd_nats_set(config);
}

void rd_nats_leave(bool refuse)
{
    if (refuse)
        rd_nats_calls_refuse();
    if (leaving)
        return;
    leaving = true;
    if (started)
        offer();
}

void rd_nats_add_load(struct rd_server_load *load)
{
    struct rd_courier_facts facts;

    if (!started)
        return;
    rd_courier_facts(&facts);
    load->running += facts.subscriptions + rd_nats_calls_running();
    load->unsent += facts.unsent_bytes && *facts.server;
}

void rd_nats_close(void)
{
    keep(NULL);
    if (!started)
        return;
    uv_close((uv_handle_t *)&watcher, NULL);
    rd_nats_calls_close();
    if (!rd_courier_stop())
        rd_log_warning("nats: leaving a server that does not answer");
    started = false;
}

json_object *rd_nats_report(void)
{
    struct rd_courier_facts facts;
    json_object *report;

    if (!config)
        return NULL;
    rd_courier_facts(&facts);
    report = json_object_new_object();
    rd_json_set_string(report, "name", config->address.daemon);
    rd_json_set_string(report, "server", *facts.server ? facts.server : NULL);
    rd_json_set_string(report, "trouble", *facts.server ? NULL : facts.trouble.text);
    return report;
}
