/*
 * Manifests. One that is accepted must have a description that the broker accepts too. Each input
 * is also read as a config.pbtxt.
 */
#include "daemon/compiler/manifest/manifest.h"

#include "daemon/compiler/manifest/pbtxt.h"
#include "tests/fuzz/fuzz.h"

static void read_as_pbtxt(const uint8_t *data, size_t size)
{
    struct rd_yaml *owner = rd_yaml_new();
    struct rd_error err;

    owner->file = "config.pbtxt";
    if (!rd_pbtxt_parse(owner, data, size, &err))
        require_explained(&err);
    rd_yaml_free(owner);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct rd_manifest_options options = {.device = rd_nominal_device(132)};
    struct rd_error err;
    struct rd_manifest *manifest = rd_manifest_load(as_file(data, size), &options, &err);

    read_as_pbtxt(data, size);
    if (!manifest) {
        require_explained(&err);
        return 0;
    }

    json_object *description = rd_description_to_json(&manifest->kernel);
    struct rd_description read;

    REQUIRE(rd_description_from_json(&read, description, &err) == 0);
    rd_description_release(&read);
    json_object_put(description);
    rd_manifest_free(manifest);
    return 0;
}
