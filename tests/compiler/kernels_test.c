/* The examples' and the tests' kernels compile for the oldest supported GPU, and a recent one. */
#include <ftw.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/paths.h"
#include "tests/compiler/harness.h"

#define SM_75 "--target cuda --capability 75 --device 40"
#define H100 SM_90 " --device 132"

COMPILER_SUITE(kernels);

static struct {
    const char *target;
    const char *option;
    unsigned compiled;
} pass;

static json_object *run_compiler(const char *manifest, const char *action)
{
    char arguments[256];
    setenv("KERNEL", manifest, 1);
    snprintf(arguments, sizeof arguments, "\"$KERNEL\" %s", action);
    return finish_compiler(start_compiler(arguments));
}

/* Writes k.yaml: the same kernel with one more option. JSON is YAML too. */
static void extend(const char *path, json_object *kernel)
{
    json_object *options = json_object_object_get(kernel, "compile");
    json_object_object_del(options, "compute_capability"); /* `arch` has it */
    if (!rd_json_u64(options, "max_registers", 0))
        json_object_object_del(options, "max_registers");
    json_object_array_add(json_object_object_get(options, "extra_options"),
                          json_object_new_string(pass.option));

    json_object *manifest = json_object_new_object();
    rd_json_set_string(manifest, "extends", path);
    json_object_object_add(manifest, "compile", json_object_get(options));
    save("k.yaml", rd_json_text(manifest, false));
    json_object_put(manifest);
}

/* Shared types and the daemon's configurations are YAML too. */
static bool is_manifest(const char *path)
{
    char line[256];
    bool found = false;
    FILE *file = fopen(path, "r");
    cr_assert_not_null(file, "cannot read %s", path);
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, "id:", 3) == 0 || strncmp(line, "extends:", 8) == 0;
    fclose(file);
    return found;
}

static int compile_manifest(const char *path, const struct stat *about, int type, struct FTW *place)
{
    (void)about;
    const char *file = path + place->base, *extension = strrchr(file, '.');
    if (type != FTW_F || !extension || strcmp(extension, ".yaml") != 0 || !is_manifest(path))
        return 0;
    if (strncmp(file, "search_", 7) == 0)
        return 0; /* the benchmark's: the built-in's code, in another mode */
    if (strncmp(file, "many_", 5) == 0)
        return 0; /* these need the arrays that the benchmark makes */
    if (strstr(path, "/tests/lanes/"))
        return 0; /* these call into the program that tests them, so they suit only the CPU */
    json_object *result = run_compiler(path, "--describe");
    if (!*text_of(result, "error")) {
        extend(path, json_object_object_get(result, "kernel"));
        result = run_compiler("k.yaml", pass.target);
    }
    cr_expect_str_empty(text_of(result, "error"), "%s: %s", path, text_of(result, "message"));
    cr_expect_str_empty(text_of(result, "warnings"), "%s: %s", path, text_of(result, "warnings"));
    pass.compiled++;
    return 0;
}

static void compile_all(const char *folder, const char *target, enum effort effort)
{
    char path[PATH_MAX];
    struct rd_error err;
    need_nvrtc();
    use_lasting_cache();

    pass.target = target;
    pass.option = nvrtc_option(effort);
    pass.compiled = 0;
    cr_assert_eq(rd_path_join(path, source_dir(), folder, &err), 0);
    cr_assert_eq(nftw(path, compile_manifest, 8, FTW_PHYS), 0, "cannot read %s", path);
    cr_expect_gt(pass.compiled, 0);
}

Test(kernels, the_examples_compile_without_warnings_for_sm_75)
{
    compile_all("client/examples", SM_75, HASTY);
}

Test(kernels, the_test_kernels_compile_without_warnings_for_sm_75)
{
    compile_all("tests", SM_75, HASTY);
}

/* These have no code for one architecture, so what assembles for the oldest does for any. */
Test(kernels, the_examples_and_test_kernels_compile_without_warnings_for_sm_90)
{
    compile_all("client/examples", H100, SYNTAX_ONLY);
    compile_all("tests", H100, SYNTAX_ONLY);
}
