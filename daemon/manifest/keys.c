/* Every key of a manifest. These tables drive reading, range checks and the description. */
#include "daemon/manifest/internal.h"

#include "proto/frame.h"

#define MAX_MESSAGE_BYTES (16 << 20)
#define MAX_MS INT32_MAX

/* Each table defines OWNER, the struct whose members are named like its keys. */
#define KEY(key, kind) .name = #key, .type = RD_KEY_##kind, .offset = offsetof(OWNER, key)
#define GIVEN(key) .name = #key, .type = RD_KEY_NODE, .offset = offsetof(OWNER, given.key)

static const char *const modes[] = {"persistent", "event_driven", NULL};
static const char *const scopes[] = {"thread", "warp", "block", "grid", NULL};
static const char *const accesses[] = {"read", "write", "keyed", NULL};
static const char *const presets[] = {"default", "debug", "performance", "ada", NULL};
static const char *const messagings[] = {"atomic_queue", "shared_memory", "p2p", "nccl", NULL};
static const char *const param_types[] = {"int",  "float", "bool",  "word",
                                          "path", "ints",  "words", NULL};
const char *const rd_compute_modes[] = {"any", "default", "exclusive_process", NULL};

#define OWNER struct rd_manifest
const struct rd_yaml_key rd_manifest_keys[] = {
    {KEY(id, STRING), .required = true},
    {GIVEN(source), .required = true},
    {GIVEN(messages), .required = true},
    {GIVEN(extends)},
    {GIVEN(params)},
    {GIVEN(types)},
    {GIVEN(include)},
    {GIVEN(state)},
    {GIVEN(statuses)},
    {GIVEN(sends)},
    {GIVEN(publishes)},
    {KEY(on_launch, STRING)},
    {KEY(mode, CHOICE), .choices = modes},
    {KEY(idle_ms, U32), .min = 0, .max = MAX_MS},
    {KEY(queue_capacity, U32), .min = 1, .max = 65536},
    {KEY(max_input_bytes, U32), .min = RD_HEADER_BYTES, .max = MAX_MESSAGE_BYTES},
    {KEY(max_output_bytes, U32), .min = RD_HEADER_BYTES, .max = MAX_MESSAGE_BYTES},
    {KEY(max_run_ms, U32), .min = 1, .max = MAX_MS},
    {KEY(scope, CHOICE), .choices = scopes},
    {GIVEN(grid)},
    {GIVEN(block)},
    {GIVEN(threads)},
    {KEY(shared_memory_bytes, U32), .min = 0, .max = 1 << 20},
    {KEY(messaging, CHOICE), .choices = messagings},
    {KEY(domain, CHOICE), .choices = rd_domain_names},
    {GIVEN(queue)},
    {.name = "compile", .type = RD_KEY_NODE, .offset = offsetof(OWNER, compile.node)},
    {0},
};
#undef OWNER

#define OWNER struct rd_queue_defaults
const struct rd_yaml_key rd_queue_keys[] = {
    {KEY(priority, I32), .min = INT8_MIN, .max = INT8_MAX},
    {KEY(out_of_order, BOOL)},
    {KEY(profiling, BOOL)},
    {0},
};
#undef OWNER

#define OWNER struct rd_compile_options
const struct rd_yaml_key rd_compile_keys[] = {
    {KEY(preset, CHOICE), .choices = presets},
    {GIVEN(arch)},
    {GIVEN(compute_capability)},
    {KEY(cubin, BOOL)},
    {KEY(fast_math, BOOL)},
    {KEY(max_registers, U32), .min = 24, .max = 255},
    {KEY(restrict_pointers, BOOL)},
    {GIVEN(include_dirs)},
    {GIVEN(extra_options)},
    {KEY(cooperative_groups, BOOL)},
    {KEY(dynamic_parallelism, BOOL)},
    {KEY(unified_memory, BOOL)},
    {KEY(position_independent, BOOL)},
    {KEY(compute_mode, CHOICE), .choices = rd_compute_modes},
    {0},
};
#undef OWNER

#define OWNER struct rd_manifest_message
const struct rd_yaml_key rd_message_keys[] = {
    {KEY(name, STRING), .required = true},
    {GIVEN(request)},
    {GIVEN(reply)},
    {KEY(handler, STRING)},
    {KEY(scope, CHOICE), .choices = scopes},
    {KEY(access, CHOICE), .choices = accesses},
    {KEY(batch, BOOL)},
    {KEY(inbox, BOOL)},
    {KEY(callers, BOOL)},
    {KEY(subscribe, STRING)},
    {GIVEN(forwards)},
    {0},
};
#undef OWNER

#define OWNER struct rd_manifest_route
const struct rd_yaml_key rd_route_keys[] = {
    {KEY(to, STRING), .required = true},
    {GIVEN(fields)},
    {KEY(optional, BOOL)},
    {0},
};

const struct rd_yaml_key rd_publish_keys[] = {
    {KEY(topic, STRING), .required = true},
    {GIVEN(fields)},
    {0},
};
#undef OWNER

#define OWNER struct rd_manifest_state
const struct rd_yaml_key rd_state_keys[] = {
    {.name = "type", .type = RD_KEY_STRING, .offset = offsetof(OWNER, type_name), .required = true},
    {GIVEN(shape)},
    {GIVEN(file)},
    {GIVEN(count)},
    {GIVEN(saved_rows)},
    {GIVEN(row_range)},
    {KEY(length, STRING)},
    {KEY(required, BOOL)},
    {KEY(whole_folder, BOOL)},
    {KEY(per_key, U32), .min = 1, .max = 1 << 30},
    {KEY(idle_ms, U32), .min = 0, .max = MAX_MS},
    {0},
};
#undef OWNER

#define OWNER struct rd_param_form
const struct rd_yaml_key rd_param_keys[] = {
    {KEY(type, CHOICE), .choices = param_types},
    {.name = "default", .type = RD_KEY_NODE, .offset = offsetof(OWNER, default_value)},
    {KEY(min, NODE)},
    {KEY(max, NODE)},
    {KEY(choices, NODE)},
    {0},
};
#undef OWNER

#define OWNER struct rd_field_form
const struct rd_yaml_key rd_field_keys[] = {
    {KEY(type, STRING), .required = true},
    {.name = "default", .type = RD_KEY_NODE, .offset = offsetof(OWNER, default_value)},
    {KEY(offset, U64), .min = 0, .max = RD_MAX_TYPE_BYTES},
    {KEY(row_length, U32), .min = 1, .max = RD_MAX_TYPE_BYTES},
    {0},
};
