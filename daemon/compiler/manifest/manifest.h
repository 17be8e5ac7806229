/* A kernel's manifest: read, checked, and with every default resolved. See docs/manifest.md. */
#ifndef RD_MANIFEST_H
#define RD_MANIFEST_H

#include "daemon/abi/device_figures.h"
#include "daemon/compiler/manifest/param.h"
#include "daemon/yaml/yaml.h"
#include "proto/schema/description.h"

#define RD_MAX_MANIFEST_FILES 64

/* A GPU architecture. */
struct rd_arch {
    uint32_t capability; /* 89 for 8.9; 0 for none */
    char variant;        /* the `a` of sm_90a or the `f` of sm_100f, else 0 */
    bool ptx;            /* it was spelled as compute_89 is */
};

/* Takes sm_89, compute_89, sm_90a, 89, 8.9 and 9. False for anything else. */
bool rd_arch_parse(const char *text, struct rd_arch *arch);

/* How a route is written. */
struct rd_route_form {
    const struct rd_yaml *node, *fields;
    const char *to, *topic;
    bool optional;
    const char *type_name; /* as a handler knows it */
    uint32_t max_bytes;    /* of its payload */
};

/* What a `model` became. The paths are absolute. */
struct rd_imported_model {
    const char *file, *digest; /* of the ONNX file; NULL if there is none */
    const char *manifest, *source, *constants;
};

/* `node` is the key's value, and `precision` may be NULL. What it gives outlives the manifest. */
typedef int rd_model_importer(void *context, const struct rd_yaml *node, const char *precision,
                              struct rd_imported_model *imported, struct rd_error *err);

struct rd_manifest {
    struct rd_description kernel; /* its strings belong to the documents */

    /* What only the compiler needs. */
    const char *source;    /* absolute */
    const char *constants; /* the same, or NULL */
    struct rd_imported_model model;
    const struct rd_yaml *triton_config; /* its config.pbtxt, if it is from a repository */
    struct rd_arch arch;
    struct rd_route_form route_forms[RD_MAX_ROUTES];
    struct rd_device_figures device;
    struct rd_param params[RD_MAX_PARAMS]; /* those of `kernel`, with their types */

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
    rd_model_importer *import;   /* NULL refuses a `model` */
    void *import_context;
};

/*
 * Reads the manifest or model with that path or built-in's name, or returns NULL with
 * RINGD_E_BAD_MANIFEST. Of the files that it names, only those of `extends` and `include` need
 * exist.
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

/* The value of a top-level key, or NULL if it has none. */
static inline const struct rd_yaml *rd_manifest_key(const struct rd_manifest *m, const char *key)
{
    return rd_yaml_given(m->files[0], key);
}

/* The same for a key of the message at `index`. */
static inline const struct rd_yaml *rd_message_key(const struct rd_manifest *m, size_t index,
                                                   const char *key)
{
    return rd_yaml_given(rd_manifest_key(m, "messages")->items[index], key);
}

/* Where to report an error about a `compile` key: at the key, else its section, else the file. */
const struct rd_yaml *rd_compile_key(const struct rd_manifest *manifest, const char *key);

/* Whether the route's messages can stay in the sending block's shared memory. */
bool rd_route_is_block_local(const struct rd_manifest *manifest,
                             const struct rd_route_description *route);

/* The key that names a message's handler: `handler`, else `name`. */
const struct rd_yaml *rd_handler_key(const struct rd_manifest *manifest, unsigned index);

#endif
