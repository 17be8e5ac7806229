/* What the parts of the manifest reader share. Each step needs those declared before it. */
#ifndef RD_MANIFEST_INTERNAL_H
#define RD_MANIFEST_INTERNAL_H

#include <sys/stat.h>

#include "daemon/compiler/manifest/manifest.h"
#include "proto/base/must.h"

/* For a table of keys: the key that is named like this member of struct `owner`. */
#define RD_KEY(owner, member, kind) \
    .name = #member, .type = RD_KEY_##kind, .offset = offsetof(struct owner, member)

/* Takes over `root` as the next of the manifest's documents. NULL if it is NULL or no map. */
const struct rd_yaml *rd_add_document(struct rd_manifest *m, struct rd_yaml *root,
                                      struct rd_error *err);

/* Reads a file that must hold a map, as the next of the manifest's documents. */
const struct rd_yaml *rd_load_document(struct rd_manifest *m, const char *path,
                                       struct rd_error *err);

/* An empty map as the next document, which errors name as `file`. */
struct rd_yaml *rd_add_empty_document(struct rd_manifest *m, const char *file,
                                      struct rd_error *err);

/* Reads the manifest and those that it extends. */
int rd_read_chain(struct rd_manifest *m, const char *name, struct rd_error *err);

/* In place of that, for an ONNX file. */
int rd_read_bare_model(struct rd_manifest *m, const char *path, struct rd_error *err);

/* Or for a model's folder in a Triton repository. */
bool rd_is_triton_model(const char *name);
int rd_read_triton_model(struct rd_manifest *m, const char *path, struct rd_error *err);

/* If the chain has a `model`: the first adds its parameters, and the third its manifest. */
int rd_declare_model(struct rd_manifest *m, struct rd_error *err);
int rd_read_params(struct rd_manifest *m, const char *const *settings, struct rd_error *err);
int rd_extend_model(struct rd_manifest *m, const struct rd_manifest_options *options,
                    struct rd_error *err);

/* The chain as one map, without `params`, `extends` and `model`. `id` may be NULL. */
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
int rd_check_triton_model(struct rd_manifest *m, struct rd_error *err);
int rd_fit_messages(struct rd_manifest *m, struct rd_error *err);
int rd_type_routes(struct rd_manifest *m, struct rd_error *err);
int rd_read_states(struct rd_manifest *m, struct rd_error *err);
int rd_read_launch(struct rd_manifest *m, struct rd_error *err);

/* Once the traits are derived. Raises the kernel's limits to what its tensors take. */
void rd_settle_payloads(struct rd_manifest *m);

/* Fails at `node` unless `name` is like an id, of up to `max` bytes. */
int rd_check_name(const struct rd_yaml *node, const char *name, unsigned max, struct rd_error *err);

/* Fails at `node` unless `type` fits the limit on inputs or outputs. Gives its largest payload. */
int rd_fit_payload(const struct rd_manifest *m, const struct rd_yaml *node,
                   const struct rd_type *type, bool is_input, enum rd_scope scope,
                   uint32_t *largest, struct rd_error *err);

/* Fails at `node` unless `path` can be read, and is of that `type`: S_IFREG or S_IFDIR. */
int rd_stat_path(const struct rd_yaml *node, const char *path, mode_t type, struct stat *about,
                 struct rd_error *err);

/* Reads a finite number. Leaves `out` as it is for NULL. */
int rd_read_real(const struct rd_yaml *node, double *out, struct rd_error *err);

/* Reads one number or a list of up to `max_rank`, each from 1 to `max`. The rest of `out` stays. */
int rd_read_extent(const struct rd_yaml *node, unsigned max_rank, int64_t max, uint64_t *out,
                   struct rd_error *err);

#endif
