/* What the parts of the manifest reader share. Each step needs those declared before it. */
#ifndef RD_MANIFEST_INTERNAL_H
#define RD_MANIFEST_INTERNAL_H

#include "daemon/manifest/manifest.h"

/* A field's long form. */
struct rd_field_form {
    const char *type;
    const struct rd_yaml *default_value;
    uint64_t offset;
};

/* keys.c: every key, with the struct that it is read into. */
extern const struct rd_yaml_key rd_manifest_keys[]; /* rd_manifest */
extern const struct rd_yaml_key rd_queue_keys[];    /* rd_queue_defaults */
extern const struct rd_yaml_key rd_compile_keys[];  /* rd_compile_options */
extern const struct rd_yaml_key rd_message_keys[];  /* rd_manifest_message */
extern const struct rd_yaml_key rd_state_keys[];    /* rd_manifest_state */
extern const struct rd_yaml_key rd_field_keys[];    /* rd_field_form */
extern const char *const rd_compute_modes[];

int rd_read_compile(struct rd_compile_options *options, struct rd_error *err);
int rd_read_includes(struct rd_manifest *m, struct rd_error *err);
int rd_read_schema(struct rd_manifest *m, struct rd_error *err);
int rd_read_states(struct rd_manifest *m, struct rd_error *err);
int rd_read_launch(struct rd_manifest *m, uint32_t processors, struct rd_error *err);

/* Reads one number or a list of up to `max_rank`, each from 1 to `max`. Leaves the rest of `out`.
 */
int rd_read_extent(const struct rd_yaml *node, unsigned max_rank, int64_t max, uint64_t *out,
                   struct rd_error *err);

#endif
