/* Reads and checks the addresses in the configuration. The loop's thread only. */
#include "daemon/broker/config/listeners.h"

#include "daemon/broker/base/address.h"
#include "daemon/broker/base/string_list.h"
#include "proto/base/text.h"
#include "proto/wire/topic.h"

/* ---- Calls and events ---- */

/* The values of a repeatable flag as a list, or `otherwise` if it was not given. */
static const struct rd_yaml *flag_list(struct rd_yaml *tree, const char *flag,
                                       const char *const *values, unsigned count,
                                       const struct rd_yaml *otherwise)
{
    struct rd_yaml *list =
        rd_yaml_like(&(struct rd_yaml){.kind = RD_YAML_LIST, .arena = tree->arena});

    for (unsigned i = 0; i < count; i++)
        rd_yaml_append(list, rd_yaml_argument(tree->arena, flag, "listen", values[i]));
    return count ? list : otherwise;
}

/* Whether one that was read before has that address, under any scheme. */
static bool is_taken(const struct rd_config *config, const char *url)
{
    const char *address = strchr(url, ':');
    bool taken = false;

    RD_EACH_STRING (each, &config->listen)
        taken |= strcmp(strchr(each, ':'), address) == 0;
    for (size_t i = 0; i < config->events.listener_count; i++)
        taken |= strcmp(strchr(config->events.listener[i].url, ':'), address) == 0;
    return taken && strcmp(strrchr(url, ':'), ":0") != 0;
}

static int check_url(const struct rd_config *config, const struct rd_yaml *item, const char *url,
                     struct rd_error *err)
{
    if (rd_address_check(url, config->insecure, err))
        return rd_yaml_locate(item, err);
    if (rd_address_is_tls(url) && !config->tls)
        return rd_yaml_fail(
            item, err, "%s: the configuration needs a `tls` section with cert, key and ca", url);
    if (!rd_address_is_ours(url))
        return rd_yaml_fail(item, err, "%s: no interface of this machine has that address", url);
    if (is_taken(config, url))
        return rd_yaml_fail(item, err, "%s: that address is listed twice", url);
    return 0;
}

static int read_calls(struct rd_config *config, const struct rd_flags *flags, struct rd_error *err)
{
    const struct rd_yaml *list =
        flag_list(config->tree, "--listen", flags->listen, flags->listen_count,
                  rd_yaml_get(config->tree, "listen"));

    for (size_t i = 0; i < rd_yaml_length(list); i++) {
        const struct rd_yaml *item = rd_yaml_item(list, i);
        const char *url;

        if (rd_yaml_string(item, &url, err) || check_url(config, item, url, err))
            return err->status;
        rd_strings_append(&config->listen, url);
    }
    return rd_buffer_check(&config->listen, err);
}

/* An absent key exports everything, so an empty one must not pass for that. */
static int read_topics(struct rd_buffer *topics, const struct rd_yaml *list, struct rd_error *err)
{
    if (!list)
        rd_strings_append(topics, "");
    else if (list->kind == RD_YAML_NULL)
        return rd_yaml_fail(list, err,
                            "name a prefix, or [] for none, or leave the key out for every topic");
    return rd_strings_read(topics, list, rd_topic_prefix_check, err);
}

static int add_events_listener(struct rd_config *config, const struct rd_yaml *item,
                               struct rd_error *err)
{
    static const struct rd_key keys[] = {
        {"url", RD_KEY_STRING, offsetof(struct rd_events_listener, url), .required = true},
        {"topics", .type = RD_KEY_OTHER},
        {0},
    };
    struct rd_events_listener *listener = &config->events.listener[config->events.listener_count];

    if ((item->kind == RD_YAML_MAP ? rd_yaml_read(item, keys, listener, err)
                                   : rd_yaml_string(item, &listener->url, err)) ||
        check_url(config, item, listener->url, err))
        return err->status;
    if (rd_address_protocol(listener->url) != RD_SPEAKS_NNG)
        return rd_yaml_fail(item, err, "%s: events go only by ipc://, tcp:// or tls+tcp://",
                            listener->url);
    config->events.listener_count++;
    return read_topics(&listener->topics, rd_yaml_get(item, "topics"), err);
}

static int read_events(struct rd_config *config, const struct rd_flags *flags, struct rd_error *err)
{
    static const struct rd_key keys[] = {
        {"listen", .type = RD_KEY_OTHER}, {"local_topics", .type = RD_KEY_OTHER}, {0}};
    const struct rd_yaml *section = rd_yaml_get(config->tree, "events");
    const struct rd_yaml *list = flag_list(config->tree, "--events", flags->events,
                                           flags->events_count, rd_yaml_get(section, "listen"));

    if (rd_yaml_read(section, keys, &config->events, err) ||
        read_topics(&config->events.local_topics, rd_yaml_get(section, "local_topics"), err))
        return err->status;
    config->events.listener = rd_arena_allocate(
        config->tree->arena, rd_yaml_length(list) * sizeof *config->events.listener);
    for (size_t i = 0; i < rd_yaml_length(list); i++)
        if (add_events_listener(config, rd_yaml_item(list, i), err))
            return err->status;
    return 0;
}

/* ---- Metrics ---- */

/* The rules for a host and a port are those of a call listener. */
static bool is_allowed_url(const char *url, bool off_loopback)
{
    struct rd_error ignored;

    return rd_starts_with(url, "http://") && rd_address_check(url, off_loopback, &ignored) == 0;
}

static int read_metrics(struct rd_config *config, struct rd_error *err)
{
    static const struct rd_key keys[] = {
        {"listen", RD_KEY_STRING, offsetof(struct rd_metrics_config, url), .required = true},
        {"insecure", RD_KEY_BOOL, .offset = offsetof(struct rd_metrics_config, insecure)},
        {0},
    };
    const struct rd_yaml *section = rd_yaml_given(config->tree, "metrics");
    const struct rd_yaml *place = rd_yaml_get(section, "listen");
    struct rd_metrics_config *metrics = &config->metrics;

    if (rd_yaml_read(section, keys, metrics, err))
        return err->status;
    if (section && !is_allowed_url(metrics->url, true))
        return rd_yaml_fail(place, err,
                            "expected http://HOST:PORT, with a host that resolves and a port "
                            "from 0 to 65535");
    if (section && !is_allowed_url(metrics->url, metrics->insecure))
        return rd_yaml_fail(place, err,
                            "off loopback, anyone on the network can read the metrics; listen on "
                            "127.0.0.1, or allow it with `insecure: true` under `metrics`");
    return 0;
}

int rd_config_read_listeners(struct rd_config *config, const struct rd_flags *flags,
                             struct rd_error *err)
{
    if (read_calls(config, flags, err) || read_events(config, flags, err))
        return err->status;
    return read_metrics(config, err);
}
