/* The defaults that each `domain` gives. docs/domains.md shows this table. */
#include "daemon/compiler/manifest/internal.h"

#include "proto/wire/frame.h"

#define KIB 1024u
#define MIB (1024u * KIB)

/* In the order of rd_domain_names. The payloads' limits leave out the header. */
static const struct domain {
    enum rd_scope scope;
    bool keyed;
    uint32_t queue_capacity, input_bytes, output_bytes, max_run_ms, shared_memory_bytes;
} domains[] = {
    {RD_SCOPE_BLOCK, false, 1024, 64 * KIB, 64 * KIB, 1000, 0},
    {RD_SCOPE_GRID, false, 1024, 1 * MIB, 1 * MIB, 10000, 0},
    {RD_SCOPE_GRID, false, 1024, 64 * KIB, 4 * MIB, 10000, 16 * KIB},
    {RD_SCOPE_THREAD, true, 4096, 64 * KIB, 64 * KIB, 1000, 0},
};

int rd_start_from_domain(struct rd_manifest *m, struct rd_error *err)
{
    const struct rd_yaml *name = rd_manifest_key(m, "domain");
    if (name && rd_yaml_choice(name, rd_domain_names, &m->kernel.domain, err))
        return err->status;

    const struct domain *domain = &domains[m->kernel.domain];
    bool tiled = rd_yaml_length(rd_yaml_get(m->files[0], "threads"));
    m->kernel.scope = tiled ? RD_SCOPE_GRID : domain->scope;
    m->kernel.queue_capacity = domain->queue_capacity;
    m->kernel.max_input_bytes = RD_HEADER_BYTES + domain->input_bytes;
    m->kernel.max_output_bytes = RD_HEADER_BYTES + domain->output_bytes;
    m->kernel.max_run_ms = domain->max_run_ms;
    m->kernel.max_batch = 64;
    m->kernel.shared_memory_bytes = domain->shared_memory_bytes;
    return 0;
}

enum rd_access rd_default_access(const struct rd_manifest *m)
{
    if (domains[m->kernel.domain].keyed)
        return RD_ACCESS_KEYED;
    const struct rd_yaml *state = rd_manifest_key(m, "state");
    return state && state->count ? RD_ACCESS_WRITE : RD_ACCESS_READ;
}
