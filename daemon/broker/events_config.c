/* Reads the `events` section of the configuration, and --events. */
#include "daemon/broker/events_config.h"

#include <stdlib.h>

#include "daemon/broker/address.h"
#include "daemon/broker/config.h"
#include "daemon/broker/topics.h"

struct section {
    const struct rd_yaml *listen;
    struct rd_event_limits limits;
};

struct entry {
    const char *url;
    const struct rd_yaml *topics;
};

static const struct rd_yaml_key section_keys[] = {
    {"listen", RD_KEY_NODE, .offset = offsetof(struct section, listen)},
    {"buffer_bytes", RD_KEY_U32, offsetof(struct section, limits.buffer_bytes), .min = 1 << 20,
     .max = 1 << 30},
    {"max_subscribers", RD_KEY_U32, offsetof(struct section, limits.subscribers), .max = 1 << 16},
    {"max_topics", RD_KEY_U32, offsetof(struct section, limits.topics), .min = 1,
     .max = RD_MOST_TOPICS},
    {0},
};

static const struct rd_yaml_key entry_keys[] = {
    {"url", RD_KEY_STRING, offsetof(struct entry, url), .required = true},
    {"topics", RD_KEY_NODE, .offset = offsetof(struct entry, topics)},
    {0},
};

static int export_topics(struct rd_outlet *outlet, const struct rd_yaml *list, struct rd_error *err)
{
    if (!list)
        rd_buffer_append(&outlet->topics, "", 1);
    else if (!rd_yaml_length(list))
        return rd_yaml_fail(list, err, "name a prefix, or leave the key out to export every topic");
    for (size_t i = 0; i < rd_yaml_length(list); i++) {
        const struct rd_yaml *item = rd_yaml_item(list, i);
        const char *prefix;

        if (rd_yaml_string(item, &prefix, err))
            return err->status;
        if (rd_topic_prefix_check(prefix, err))
            return rd_yaml_locate(item, err);
        rd_buffer_append(&outlet->topics, prefix, strlen(prefix) + 1);
    }
    return rd_buffer_check(&outlet->topics, err);
}

static int set_url(struct rd_outlet *outlet, const char *url, bool insecure, struct rd_error *err)
{
    if (rd_address_check(url, insecure, err))
        return err->status;
    outlet->url = strdup(url);
    return outlet->url ? 0 : rd_fail_errno(err, "cannot read the configuration");
}

static int read_outlet(struct rd_outlet *outlet, const struct rd_yaml *item, bool insecure,
                       struct rd_error *err)
{
    struct entry entry = {0};

    if (item->kind == RD_YAML_MAP ? rd_yaml_read(item, entry_keys, &entry, err)
                                  : rd_yaml_string(item, &entry.url, err))
        return err->status;
    if (set_url(outlet, entry.url, insecure, err))
        return rd_yaml_locate(item, err);
    /* An empty `topics:` must not pass for an absent one, which exports everything. */
    return export_topics(outlet, rd_yaml_get(item, "topics"), err);
}

int rd_events_config_read(struct rd_events_config *config, const struct rd_yaml *section,
                          const struct rd_flags *flags, bool insecure, struct rd_error *err)
{
    struct section read = {
        .limits = {.buffer_bytes = 32 << 20, .subscribers = 256, .topics = RD_DEFAULT_TOPICS}};
    size_t count;

    if (rd_yaml_read(section, section_keys, &read, err))
        return err->status;
    config->limits = read.limits;
    count = flags->events_count ? flags->events_count : rd_yaml_length(read.listen);
    if (count && !(config->outlet = calloc(count, sizeof *config->outlet)))
        return rd_fail_errno(err, "cannot read the configuration");
    config->outlet_count = count;

    for (size_t i = 0; i < count; i++) {
        struct rd_outlet *outlet = &config->outlet[i];

        if (!flags->events_count) {
            if (read_outlet(outlet, rd_yaml_item(read.listen, i), insecure, err))
                return err->status;
        } else if (set_url(outlet, flags->events[i], insecure, err) ||
                   export_topics(outlet, NULL, err)) {
            return rd_error_prefix(err, "--events: ");
        }
    }
    return 0;
}

void rd_events_config_free(struct rd_events_config *config)
{
    for (size_t i = 0; i < config->outlet_count; i++) {
        free(config->outlet[i].url);
        rd_buffer_free(&config->outlet[i].topics);
    }
    free(config->outlet);
}
