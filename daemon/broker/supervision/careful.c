/* When the engine is careful, and when it stops. The loop's thread only. */
#include "daemon/broker/supervision/careful.h"

#include <string.h>

#include "daemon/broker/loop.h"
#include "daemon/broker/supervision/engine.h"

static bool careful, wanted, submitted;
static bool suspects[RD_MAX_KERNELS];
static uv_timer_t timer;

/* Another fault may have come while the command waited. */
static bool write_relax(struct rd_command *command, struct rd_engine_command *message,
                        struct rd_fds *fds, struct rd_error *err)
{
    (void)command;
    (void)fds;
    (void)err;
    message->op = RD_OP_RELAX;
    careful = wanted;
    return !wanted;
}

static void on_relaxed(struct rd_command *command, const struct rd_engine_answer *answer,
                       struct rd_fds *fds)
{
    (void)command;
    (void)answer;
    (void)fds;
    submitted = false;
}

static void relax(uv_timer_t *unused)
{
    static struct rd_command command = {.write = write_relax, .done = on_relaxed};

    (void)unused;
    if (wanted && !submitted) {
        submitted = true;
        rd_engine_submit(&command);
    }
    wanted = false;
}

void rd_careful_open(void)
{
    uv_timer_init(uv_default_loop(), &timer);
}

void rd_careful_close(void)
{
    uv_close((uv_handle_t *)&timer, NULL);
}

void rd_careful_begin(const bool suspected[RD_MAX_KERNELS], uint32_t for_ms)
{
    careful = wanted = true;
    memcpy(suspects, suspected, sizeof suspects);
    uv_timer_start(&timer, relax, for_ms, 0);
}

void rd_careful_note_gone(uint32_t kernel)
{
    if (suspects[kernel])
        relax(NULL);
}

bool rd_is_careful(void)
{
    return careful;
}
