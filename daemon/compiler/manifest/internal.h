/* What the parts of the manifest reader share. Each step needs those declared before it. */
#ifndef RD_MANIFEST_INTERNAL_H
#define RD_MANIFEST_INTERNAL_H

#include "daemon/compiler/manifest/manifest.h"

/* A field's long form. */
struct rd_field_form {
    const char *type;
    const struct rd_yaml *default_value;
    uint64_t offset;
    uint32_t row_length;
};

/* A parameter's `type` is an rd_param_type, or one of these. */
enum {
    RD_FORM_UNTYPED = -1,
    RD_FORM_INTS = RD_PARAM_PATH + 1,
    RD_FORM_WORDS,
};

/* A parameter's long form. */
struct rd_param_form {
    int type;
    const struct rd_yaml *default_value, *min, *max, *choices;
};

/* keys.c: the tables of the forms. */
extern const struct rd_key rd_route_keys[], rd_publish_keys[], rd_field_keys[], rd_param_keys[];

/* Reads a file that must hold a map, as the next of the manifest's documents. */
const struct rd_yaml *rd_load_document(struct rd_manifest *m, const char *path,
                                       struct rd_error *err);

/* Reads the manifest and those that it extends. */
int rd_read_chain(struct rd_manifest *m, const char *name, struct rd_error *err);
int rd_read_params(struct rd_manifest *m, const char *const *settings, struct rd_error *err);

/* The chain as one map, without `params` and `extends`. `id` may be NULL. */
const struct rd_yaml *rd_merge_chain(struct rd_manifest *m, const char *id);

/* Adds `root` to the manifest's files, with its expressions replaced. */
int rd_expand_file(struct rd_manifest *m, const struct rd_yaml *root, struct rd_error *err);

/* The same for a part of `params`. `*out` is NULL if it mentions a null parameter. */
int rd_expand_param(struct rd_manifest *m, const struct rd_yaml *node, const struct rd_yaml **out,
                    struct rd_error *err);

/* Fills in the defaults of the manifest's `domain`, for its own keys to be read over. */
int rd_start_from_domain(struct rd_manifest *m, struct rd_error *err);
enum rd_access rd_default_access(const struct rd_manifest *m);

int rd_read_compile(struct rd_manifest *m, struct rd_error *err);
int rd_read_includes(struct rd_manifest *m, struct rd_error *err);
int rd_read_routes(struct rd_manifest *m, struct rd_error *err);
int rd_read_schema(struct rd_manifest *m, struct rd_error *err);
int rd_type_routes(struct rd_manifest *m, struct rd_error *err);
int rd_read_states(struct rd_manifest *m, struct rd_error *err);
int rd_read_launch(struct rd_manifest *m, struct rd_error *err);

/* Blames `node` unless `name` is like an id, of up to `max` bytes. */
int rd_check_name(const struct rd_yaml *node, const char *name, unsigned max, struct rd_error *err);

/* Blames `node` unless `type` fits the `limit` that `key` sets. Gives its largest payload. */
int rd_fit_payload(const struct rd_yaml *node, const struct rd_type *type, const char *key,
                   uint32_t limit, uint32_t *largest, struct rd_error *err);

/* As rd_yaml_path(), but the path lives as long as the manifest. */
int rd_read_path(struct rd_manifest *m, const struct rd_yaml *node, const char **out,
                 struct rd_error *err);

/* Reads a finite number. Leaves `out` as it is for NULL. */
int rd_read_real(const struct rd_yaml *node, double *out, struct rd_error *err);

/* Reads one number or a list of up to `max_rank`, each from 1 to `max`. The rest of `out` stays. */
int rd_read_extent(const struct rd_yaml *node, unsigned max_rank, int64_t max, uint64_t *out,
                   struct rd_error *err);

#endif
