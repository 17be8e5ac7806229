/* Reads the `events` section of the configuration, and --events. The loop's thread only. */
#include "daemon/broker/config/events_config.h"

#include <stdlib.h>

#include "daemon/broker/base/address.h"
#include "daemon/broker/base/string_list.h"
#include "daemon/broker/config/config.h"

struct section {
    const struct rd_yaml *listen, *local_topics;
};

struct entry {
    const char *url;
    const struct rd_yaml *topics;
};

static const struct rd_key section_keys[] = {
    {"listen", RD_KEY_NODE, .offset = offsetof(struct section, listen)},
    {"local_topics", RD_KEY_NODE, .offset = offsetof(struct section, local_topics)},
    {0},
};

static const struct rd_key entry_keys[] = {
    {"url", RD_KEY_STRING, offsetof(struct entry, url), .required = true},
    {"topics", RD_KEY_NODE, .offset = offsetof(struct entry, topics)},
    {0},
};

/* An absent key exports everything, so an empty one must not pass for that. */
static int export_topics(struct rd_buffer *topics, const struct rd_yaml *map, const char *key,
                         struct rd_error *err)
{
    const struct rd_yaml *list = rd_yaml_get(map, key);

    if (!list)
        rd_buffer_append(topics, "", 1);
    else if (!rd_yaml_length(list) && list->kind != RD_YAML_LIST)
        return rd_yaml_fail(list, err,
                            "name a prefix, or [] for none, or leave the key out for every topic");
    return rd_strings_read(topics, list, rd_topic_prefix_check, err);
}

static int set_url(struct rd_events_listener *listener, const char *url, bool insecure,
                   struct rd_error *err)
{
    if (rd_address_check(url, insecure, err))
        return err->status;
    listener->url = strdup(url);
    return listener->url ? 0 : rd_fail_errno(err, "cannot read the configuration");
}

static int read_listener(struct rd_events_listener *listener, const struct rd_yaml *item,
                         bool insecure, struct rd_error *err)
{
    struct entry entry = {0};

    if (item->kind == RD_YAML_MAP ? rd_yaml_read(item, entry_keys, &entry, err)
                                  : rd_yaml_string(item, &entry.url, err))
        return err->status;
    if (set_url(listener, entry.url, insecure, err))
        return rd_yaml_locate(item, err);
    return export_topics(&listener->topics, item, "topics", err);
}

int rd_events_config_read(struct rd_events_config *config, const struct rd_yaml *section,
                          const struct rd_flags *flags, bool insecure, struct rd_error *err)
{
    struct section read = {0};
    size_t count;

    if (rd_yaml_read(section, section_keys, &read, err) ||
        export_topics(&config->local_topics, section, "local_topics", err))
        return err->status;
    count = flags->events_count ? flags->events_count : rd_yaml_length(read.listen);
    if (count && !(config->listener = calloc(count, sizeof *config->listener)))
        return rd_fail_errno(err, "cannot read the configuration");
    config->listener_count = count;

    for (size_t i = 0; i < count; i++) {
        struct rd_events_listener *listener = &config->listener[i];

        if (!flags->events_count) {
            if (read_listener(listener, rd_yaml_item(read.listen, i), insecure, err))
                return err->status;
        } else if (set_url(listener, flags->events[i], insecure, err) ||
                   export_topics(&listener->topics, NULL, "topics", err)) {
            return rd_error_prefix(err, "--events: ");
        }
    }
    return 0;
}

void rd_events_config_free(struct rd_events_config *config)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        free(config->listener[i].url);
        rd_buffer_free(&config->listener[i].topics);
    }
    free(config->listener);
    rd_buffer_free(&config->local_topics);
}
