/* Manifests. One that is accepted must have a description that the broker accepts too. */
#include "daemon/compiler/manifest/manifest.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct rd_manifest_options options = {.device = rd_nominal_device(132)};
    struct rd_error err;
    struct rd_manifest *manifest = rd_manifest_load(as_file(data, size), &options, &err);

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
