/*
 * The broker's own handlers, in a process with no engine and no compiler: whatever they would ask
 * of either is refused, so no input can have anything loaded or run.
 */
#ifndef RD_FUZZ_BROKER_H
#define RD_FUZZ_BROKER_H

#include <ftw.h>

#include "daemon/broker/broker.h"
#include "tests/fuzz/fuzz.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static struct rd_broker *broker;

/* Its runtime and state directory. */
static char directory[] = "/tmp/ringd-fuzz-XXXXXX";

static inline int remove_entry(const char *path, const struct stat *info, int kind,
                               struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static inline void remove_directory(void)
{
    nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static inline void never(uv_timer_t *timer)
{
    REQUIRE(!timer);
}

static inline void open_idle_broker(void)
{
    static struct rd_config config;
    static uv_timer_t awake; /* the task queue alone would not keep the loop turning */
    struct rd_error err;

    REQUIRE(!rd_config_load(&config, &(struct rd_flags){.config = "/dev/null"}, &err));
    REQUIRE((broker = rd_broker_new(NULL, &config, &err)));
    REQUIRE(!rd_sampler_open(&broker->sampler, &broker->loop, &broker->engine, &broker->registry,
                             &err));
    REQUIRE(mkdtemp(directory) && atexit(remove_directory) == 0);
    REQUIRE(!rd_state_dir_find(&broker->state_dir, directory, directory, &err) &&
            !rd_stored_open(&broker->store, &err));
    REQUIRE(!rd_compile_open(&broker->compiler, &broker->loop, &broker->state_dir, &err));
    uv_timer_init(&broker->loop.uv, &awake);
    uv_timer_start(&awake, never, UINT32_MAX, 0);
    rd_health_open(&broker->health, &broker->supervisor, &broker->sampler);
    rd_compile_close(&broker->compiler);
    rd_engine_close(&broker->engine);
    rd_quotas_set_limits(&broker->quotas, &config.limits);
    rd_peers_set_limits(&broker->peers, &config.limits);
    rd_call_batches_set_limits(&broker->batches, &config.limits);
    rd_dedup_set_limits(
        &broker->batches.dedup,
        &(struct rd_limits){.resend_entries = 16, .resend_bytes = 4096, .resend_ms = UINT32_MAX});
}

static inline void turn_loop(void)
{
    uv_run(&broker->loop.uv, UV_RUN_NOWAIT);
}

/* Appends a request of that type for the broker itself. */
static inline void append_request(struct rd_buffer *out, struct rd_request_header header,
                                  const char *type, const void *payload, size_t len)
{
    size_t start = rd_frame_begin(out);

    snprintf(header.kernel, sizeof header.kernel, RD_BROKER_KERNEL);
    snprintf(header.type_name, sizeof header.type_name, "%s", type);
    rd_buffer_append(out, payload, len);
    rd_frame_end_request(out, start, &header);
}

/* Takes one well-formed reply. A refusal must give its cause in plain text. Returns its status. */
static inline int require_reply(struct rd_batch *replies)
{
    struct rd_reply_header header;
    const void *payload;
    struct rd_error err;

    REQUIRE(!replies->done && !rd_batch_next_reply(replies, &header, &payload, &err));
    if (!header.status)
        return 0;
    rd_frame_read_error(&header, payload, &err);
    require_explained(&err);
    for (const char *at = err.text; *at; at++)
        REQUIRE(*at >= ' ' && *at <= '~');
    return header.status;
}

#endif
