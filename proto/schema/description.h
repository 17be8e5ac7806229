/*
 * What a kernel is: its manifest with every default resolved. The compiler fills one from the
 * manifest and writes it as the JSON of `describe`, and the broker and its clients read that back.
 * docs/manifest.md says what each key means. Once complete, any thread may read the members.
 */
#ifndef RD_DESCRIPTION_H
#define RD_DESCRIPTION_H

#include "proto/base/keys.h"
#include "proto/schema/limits.h"
#include "proto/schema/routes.h"
#include "proto/schema/statuses.h"
#include "proto/schema/types.h"

#define RD_MAX_PARAMS 64

enum rd_mode {
    RD_MODE_PERSISTENT,
    RD_MODE_EVENT_DRIVEN,
};

enum rd_durability {
    RD_DURABILITY_DISK,
    RD_DURABILITY_MEMORY,
};

enum rd_scope {
    RD_SCOPE_THREAD,
    RD_SCOPE_WARP,
    RD_SCOPE_BLOCK,
    RD_SCOPE_GRID,
};

enum rd_access {
    RD_ACCESS_READ,
    RD_ACCESS_WRITE,
    RD_ACCESS_KEYED,
};

enum rd_messaging {
    RD_MESSAGING_ATOMIC_QUEUE,
    RD_MESSAGING_SHARED_MEMORY,
    RD_MESSAGING_P2P,
    RD_MESSAGING_NCCL,
};

enum rd_preset {
    RD_PRESET_DEFAULT,
    RD_PRESET_DEBUG,
    RD_PRESET_PERFORMANCE,
    RD_PRESET_ADA,
};

/* What gave a parameter its value. Each overrides those before it. Snapshots hold these numbers. */
enum rd_given_by {
    RD_GIVEN_BY_DEFAULT,
    RD_GIVEN_BY_MANIFEST,
    RD_GIVEN_BY_SET,
};

/* How the choices are spelled. Each list ends with NULL. */
extern const char *const rd_mode_names[],
    *const rd_scope_names[], *const rd_access_names[], *const rd_route_kind_names[],
                                                           *const rd_domain_names[],
                                                               *const rd_compute_mode_names[];

struct rd_queue_defaults {
    int32_t priority;
    bool out_of_order;
    bool profiling;
};

struct rd_compile_options {
    enum rd_preset preset;
    const char *arch, *compute_capability; /* "sm_89" and "8.9"; NULL for the device's own */
    bool cubin;
    bool fast_math;
    bool restrict_pointers;
    bool cooperative_groups;
    bool dynamic_parallelism;
    bool unified_memory;
    bool position_independent;
    uint32_t max_registers;    /* 0: as many as the block allows */
    int compute_mode;          /* 0: any */
    const char **include_dirs; /* absolute. Both lists are allocated, and end with NULL */
    const char **extra_options;
};

struct rd_message_description {
    const char *name;
    const char *handler;
    enum rd_scope scope;
    enum rd_access access;
    bool batch;
    bool read_only;           /* it is keyed, but only looks */
    bool inbox;               /* other kernels may send it */
    bool callers;             /* and callers may */
    const char *subscribe;    /* a topic, or NULL */
    const char *split_adding; /* a field of the reply, if clients may send its rows in parts */
    uint32_t max_request_bytes;
    uint32_t max_reply_bytes;
    uint32_t small_reply_bytes; /* the same for a small request, if the kernel has large ones */
};

/* An entry of `sends`, `publishes` or a message's `forwards`. */
struct rd_route_description {
    const char *name;
    enum rd_route_kind kind;
    const char *from;             /* the message that forwards by it, or NULL */
    const char *kernel, *message; /* NULL to publish */
    const char *topic;            /* NULL unless to publish */
    const char *type_name;        /* NULL if it has no fields, or leads to this kernel */
    bool optional;                /* its kernel need not be loaded */

    unsigned from_index;
    struct rd_message_description *own; /* the target, if it is this kernel's */
    const struct rd_type *type;         /* what it carries; may be NULL if that has no fields */
};

struct rd_state_description {
    const char *name;
    const char *type_name;
    const struct rd_type *type;
    unsigned rank;
    uint64_t shape[RD_MAX_RANK];
    uint64_t bytes; /* of the array, or of one key's value */
    bool has_saved_rows, has_row_range;
    uint64_t saved_rows;
    double row_range[2];
    uint32_t per_key; /* 0 for an array */
    uint32_t idle_ms; /* 0: never */
    const char *file; /* absolute, or NULL */
    bool required, whole_folder, declared_writes;
    const char *length; /* the state that holds its number of rows, or NULL */
};

struct rd_param_description {
    const char *name;
    json_object *value; /* held: null, a scalar or a list of them */
    enum rd_given_by given_by;
};

/* How a model from a Triton repository is shown over HTTP and gRPC. Zeros for any other kernel. */
struct rd_triton_model {
    const char *name, *version;
    uint32_t max_batch_size;
    const char **outputs; /* those that are shown, or none for all. Allocated, and ends with NULL */
};

/* What follows from the rest. The broker, the dispatch loop and callers must agree on these. */
struct rd_kernel_traits {
    uint32_t max_request_bytes, max_reply_bytes, small_reply_bytes; /* over all messages */
    bool only_reads;
    bool has_inbox;
    bool has_forwards;
    bool single_poller; /* for batches or grid scope, one block must see all lanes */
};

struct rd_description {
    const char *id;
    const char *model, *model_digest; /* of its ONNX file, or NULL */
    const char *on_launch;            /* or NULL */
    enum rd_mode mode;
    enum rd_durability durability;
    enum rd_scope scope;
    enum rd_messaging messaging;
    int domain;
    uint32_t idle_ms;
    uint32_t queue_capacity;
    uint32_t max_input_bytes;
    uint32_t max_output_bytes;
    uint32_t small_request_bytes; /* a larger request runs alone; 0 if none does */
    uint32_t max_run_ms, max_batch;
    uint32_t shared_memory_bytes;
    uint64_t workspace_bytes;
    uint64_t constants_bytes;
    const char *constants_digest; /* NULL if it has none, or has not been compiled */
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t threads[3]; /* zeros if not set */
    struct rd_queue_defaults queue;
    struct rd_compile_options compile;
    struct rd_statuses statuses;
    struct rd_triton_model triton;
    struct rd_kernel_traits traits;

    struct rd_schema *schema; /* its messages are these, in the same order */
    unsigned message_count, state_count, route_count, param_count;
    struct rd_message_description messages[RD_MAX_MESSAGES];
    struct rd_state_description states[RD_MAX_STATES];
    struct rd_route_description routes[RD_MAX_ROUTES];
    struct rd_param_description params[RD_MAX_PARAMS];

    /* Only in one that was read from JSON. */
    uint64_t strict_schema; /* a hash of the schema with its defaults */
    json_object *json;      /* held, as it owns the strings; json-c's counts are not atomic */
};

/* The keys that a manifest and a description share. */
extern const struct rd_key rd_kernel_keys[], rd_queue_keys[], rd_compile_keys[], rd_message_keys[],
    rd_state_keys[];

/* The most that can answer a request of that message, with a packed payload of `len` bytes. */
static inline uint32_t rd_largest_reply(const struct rd_description *kernel, uint32_t type,
                                        size_t len)
{
    const struct rd_message_description *message = &kernel->messages[type];

    return len < kernel->small_request_bytes ? message->small_reply_bytes
                                             : message->max_reply_bytes;
}

/* Fills `traits`. */
void rd_description_derive(struct rd_description *description);

/* The caller puts it. */
json_object *rd_description_to_json(const struct rd_description *description);

/* Unknown keys are ignored, and a missing or mistyped one is named. Release it in either case. */
int rd_description_from_json(struct rd_description *description, json_object *json,
                             struct rd_error *err);

/* Frees what it holds. One of zeros is allowed. */
void rd_description_release(struct rd_description *description);

#endif
