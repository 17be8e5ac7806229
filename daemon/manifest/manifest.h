/* A kernel's manifest: read, checked, and with every default resolved. See docs/manifest.md. */
#ifndef RD_MANIFEST_H
#define RD_MANIFEST_H

#include "daemon/abi/device_figures.h"
#include "daemon/engine/mail_plan.h"
#include "daemon/engine/protocol.h"
#include "daemon/manifest/arch.h"
#include "daemon/manifest/param.h"
#include "daemon/yaml/yaml.h"
#include "proto/statuses.h"
#include "proto/types.h"

#define RD_MAX_RANK 8
#define RD_MAX_MANIFEST_FILES 64

enum rd_mode {
    RD_MODE_PERSISTENT,
    RD_MODE_EVENT_DRIVEN,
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

/* In the structs below, `given` holds the keys that need more reading than a table can do. */

struct rd_compile_options {
    const struct rd_yaml *node; /* NULL if the manifest has no `compile` */
    enum rd_preset preset;
    struct rd_arch arch;
    bool cubin;
    bool fast_math;
    bool restrict_pointers;
    bool cooperative_groups;
    bool dynamic_parallelism;
    bool unified_memory;
    bool position_independent;
    uint32_t max_registers; /* 0: as many as the block allows */
    int compute_mode;       /* 0: any */
    size_t include_dir_count;
    char **include_dirs; /* absolute */
    struct {
        const struct rd_yaml *arch, *compute_capability, *include_dirs, *extra_options;
    } given;
};

struct rd_manifest_message {
    const struct rd_yaml *node;
    const char *name;
    const char *handler;
    enum rd_scope scope;
    enum rd_access access;
    bool batch;
    bool inbox;            /* other kernels may send it */
    bool callers;          /* and callers may */
    const char *subscribe; /* a topic, or NULL */
    uint32_t max_request_bytes;
    uint32_t max_reply_bytes;
    struct {
        const struct rd_yaml *request, *reply, *forwards;
    } given;
};

/* An entry of `sends`, `publishes` or a message's `forwards`. */
struct rd_manifest_route {
    const struct rd_yaml *node;
    const char *name;
    enum rd_route_kind kind;
    unsigned from;                     /* the message that forwards by it */
    const char *to, *kernel, *message; /* NULL to publish */
    const char *topic;                 /* NULL unless to publish */
    bool optional;
    struct rd_manifest_message *own; /* the target, if it is this kernel's */
    const char *type_name;           /* as a handler knows it */
    const struct rd_type *type;      /* NULL if it has no fields */
    struct {
        const struct rd_yaml *fields;
    } given;
};

struct rd_manifest_state {
    const char *name;
    const char *type_name;
    const struct rd_type *type;
    unsigned rank;
    uint64_t shape[RD_MAX_RANK];
    uint64_t bytes;      /* of the array, or of one key's value */
    int64_t saved_rows;  /* only if it is given */
    double row_range[2]; /* likewise */
    uint32_t per_key;    /* 0 for an array */
    uint32_t idle_ms;    /* 0: never */
    char *file;          /* absolute, or NULL */
    bool required, whole_folder;
    const char *length; /* the state that holds its number of rows, or NULL */
    struct {
        const struct rd_yaml *shape, *file, *count, *saved_rows, *row_range;
    } given;
};

struct rd_queue_defaults {
    int32_t priority;
    bool out_of_order;
    bool profiling;
};

struct rd_manifest {
    const char *id;
    char *source; /* absolute */
    const char *on_launch;
    enum rd_mode mode;
    enum rd_scope scope;
    enum rd_messaging messaging;
    int domain;
    uint32_t idle_ms;
    uint32_t queue_capacity;
    uint32_t max_input_bytes;
    uint32_t max_output_bytes;
    uint32_t max_run_ms;
    uint32_t shared_memory_bytes;
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t threads[3]; /* zeros if not set */
    struct rd_queue_defaults queue;
    struct rd_compile_options compile;
    struct rd_statuses statuses;

    struct rd_device_figures device;
    unsigned param_count;
    struct rd_param params[RD_MAX_PARAMS];

    struct rd_schema *schema; /* its messages are these, in the same order */
    unsigned message_count;
    struct rd_manifest_message messages[RD_MAX_MESSAGES];
    unsigned state_count;
    struct rd_manifest_state states[RD_MAX_STATES];
    unsigned route_count;
    struct rd_manifest_route routes[RD_MAX_ROUTES];

    struct {
        const struct rd_yaml *source, *include, *types, *messages, *state, *grid, *block, *threads,
            *queue, *params, *extends, *statuses, *sends, *publishes;
    } given;
    /* As they were read: the manifest, those that it extends, then those that it includes. */
    unsigned document_count;
    struct rd_yaml *documents[RD_MAX_MANIFEST_FILES];
    /* With expressions replaced: the manifest merged with its bases, then what it includes. */
    unsigned file_count;
    const struct rd_yaml *files[RD_MAX_MANIFEST_FILES];
};

/* What a manifest is read for. */
struct rd_manifest_options {
    struct rd_device_figures device;
    const char *id;              /* replaces the manifest's, unless NULL */
    const char *const *settings; /* each "name=value", then NULL; or NULL for none */
};

/*
 * Reads the manifest with that path or built-in's name, or returns NULL with RINGD_E_BAD_MANIFEST.
 * Of the files that it names, only those of `extends` and `include` need exist.
 */
struct rd_manifest *rd_manifest_load(const char *name, const struct rd_manifest_options *options,
                                     struct rd_error *err);

/* NULL is allowed. */
void rd_manifest_free(struct rd_manifest *manifest);

/* Checks the other files and folders that it names. Fails with RINGD_E_BAD_MANIFEST. */
int rd_manifest_check_files(const struct rd_manifest *manifest, struct rd_error *err);

/* Fails with RINGD_E_UNSUPPORTED if the manifest asks for another mode than the device's. */
int rd_manifest_check_compute_mode(const struct rd_manifest *manifest, const char *mode,
                                   struct rd_error *err);

/* The kernel's public description. The caller puts it. */
json_object *rd_manifest_describe(const struct rd_manifest *manifest);

/* The node of a `compile` key if the manifest sets it, else the nearest one, to word an error. */
const struct rd_yaml *rd_compile_key(const struct rd_manifest *manifest, const char *key);

/* Whether its messages can stay in the sending block's shared memory. */
bool rd_route_may_stay(const struct rd_manifest *manifest, const struct rd_manifest_route *route);

/* The key that names a message's handler: `handler`, else `name`. */
const struct rd_yaml *rd_handler_key(const struct rd_manifest_message *message);

#endif
