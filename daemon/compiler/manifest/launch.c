/* A kernel's `grid`, `block` and `threads`: what no GPU could launch, and the defaults. */
#include "daemon/compiler/manifest/internal.h"

#include <inttypes.h>
#include <string.h>

#define MAX_BLOCK_THREADS 1024
#define MAX_BLOCK_DEPTH 64
#define MAX_BLOCKS 65535
#define WARP_THREADS 32

/* `max` bounds the product too. An absent key leaves `out` as it is. */
static int read_dimensions(const struct rd_yaml *node, uint32_t max, const char *unit,
                           uint32_t out[3], struct rd_error *err)
{
    uint64_t size[3] = {1, 1, 1};
    if (!node)
        return 0;
    if (rd_read_extent(node, 3, max, size, err))
        return err->status;
    if (size[0] * size[1] > max / size[2])
        return rd_yaml_fail(node, err, "%" PRIu64 " x %" PRIu64 " x %" PRIu64 " is more than %u %s",
                            size[0], size[1], size[2], max, unit);
    for (int i = 0; i < 3; i++)
        out[i] = (uint32_t)size[i];
    return 0;
}

static bool has_scope(const struct rd_manifest *m, enum rd_scope scope)
{
    for (unsigned i = 0; i < m->kernel.message_count; i++)
        if (m->kernel.messages[i].scope == scope)
            return true;
    return false;
}

static int read_block(struct rd_manifest *m, struct rd_error *err)
{
    static const uint32_t tiles[4][3] = {{256, 1, 1}, {256, 1, 1}, {16, 16, 1}, {8, 8, 8}};
    const struct rd_yaml *node = rd_manifest_key(m, "block");
    memcpy(m->kernel.block, tiles[rd_yaml_length(rd_manifest_key(m, "threads"))],
           sizeof m->kernel.block);
    if (read_dimensions(node, MAX_BLOCK_THREADS, "threads", m->kernel.block, err))
        return err->status;
    if (m->kernel.block[2] > MAX_BLOCK_DEPTH)
        return rd_yaml_fail(node, err, "the third dimension is at most %d, not %u", MAX_BLOCK_DEPTH,
                            m->kernel.block[2]);
    uint32_t threads = m->kernel.block[0] * m->kernel.block[1] * m->kernel.block[2];
    if (threads % WARP_THREADS && has_scope(m, RD_SCOPE_WARP))
        return rd_yaml_fail(node, err, "warp scope needs a multiple of %d threads, not %u",
                            WARP_THREADS, threads);
    return 0;
}

static uint32_t default_blocks(const struct rd_manifest *m)
{
    uint32_t processors = m->device.processors;
    if (rd_manifest_key(m, "threads")) {
        uint32_t tiles = 1;
        for (int i = 0; i < 3; i++)
            tiles *= (m->kernel.threads[i] - 1) / m->kernel.block[i] + 1;
        return tiles < processors ? tiles : processors;
    }
    if (has_scope(m, RD_SCOPE_GRID))
        return processors;
    return processors / 8 > 2 ? processors / 8 : 2;
}

int rd_read_launch(struct rd_manifest *m, struct rd_error *err)
{
    if (read_dimensions(rd_manifest_key(m, "threads"), INT32_MAX, "threads", m->kernel.threads,
                        err) ||
        read_block(m, err))
        return err->status;
    m->kernel.grid[0] = default_blocks(m);
    m->kernel.grid[1] = m->kernel.grid[2] = 1;
    return read_dimensions(rd_manifest_key(m, "grid"), MAX_BLOCKS, "blocks", m->kernel.grid, err);
}
