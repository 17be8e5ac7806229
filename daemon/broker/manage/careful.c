/* When the engine is careful, and when it stops. The loop's thread only. */
#include "daemon/broker/manage/careful.h"

#include <string.h>

/* Another fault may have come while the command waited. */
static bool write_relax(struct rd_command *command, struct rd_engine_command *message)
{
    struct rd_careful *careful = RD_OWNER(command, struct rd_careful, relax_command);

    message->op = RD_OP_END_CAREFUL;
    careful->active = careful->wanted;
    return !careful->wanted;
}

static void relax(uv_timer_t *handle)
{
    struct rd_careful *careful = RD_OWNER(handle, struct rd_careful, timer);

    if (careful->wanted && !careful->relax_command.pending)
        rd_engine_submit(careful->engine, &careful->relax_command);
    careful->wanted = false;
}

void rd_careful_begin(struct rd_careful *careful, const bool suspected[RD_MAX_KERNELS],
                      uint32_t for_ms)
{
    careful->active = careful->wanted = true;
    memcpy(careful->suspects, suspected, sizeof careful->suspects);
    uv_timer_start(&careful->timer, relax, for_ms, 0);
}

void rd_careful_note_gone(struct rd_careful *careful, uint32_t kernel)
{
    if (careful->suspects[kernel])
        relax(&careful->timer);
}

void rd_careful_init(struct rd_careful *careful, struct rd_engine_proxy *engine)
{
    careful->engine = engine;
    careful->relax_command.write = write_relax;
    rd_background_timer_init(engine->loop, &careful->timer);
}
