/* Every kernel in the source tree compiles for the oldest GPU that we support, and a recent one. */
#include <ftw.h>
#include <stdlib.h>
#include <string.h>

#include "proto/paths.h"
#include "tests/compiler/harness.h"

COMPILER_SUITE(kernels);

static const char *arguments;
static unsigned compiled;

static int compile_manifest(const char *path, const struct stat *about, int type, struct FTW *place)
{
    (void)about, (void)place;
    const char *extension = strrchr(path, '.');
    if (type != FTW_F || !extension || strcmp(extension, ".yaml") != 0)
        return 0;
    setenv("KERNEL", path, 1);
    json_object *result = finish_compiler(start_compiler(arguments));
    /* A file of shared types is compiled with the manifests that include it. */
    if (strstr(text_of(result, "message"), "'id' is required"))
        return 0;
    cr_expect_str_empty(text_of(result, "error"), "%s", text_of(result, "message"));
    cr_expect_str_empty(text_of(result, "warnings"), "%s: %s", path, text_of(result, "warnings"));
    compiled++;
    return 0;
}

static void compile_all(const char *words)
{
    static const char *const folders[] = {"config/kernels", "client/examples", "tests"};
    char path[PATH_MAX], cache[PATH_MAX];
    struct rd_error err;
    need_nvrtc();
    /* A cache in the build tree, so that a second run compiles only what changed. */
    cr_assert_eq(rd_installed_path(path, "libexec", &err), 0, "%s", err.text);
    cr_assert_eq(rd_path_join(cache, path, "../compiler-tests-cache", &err), 0);
    setenv("RINGD_CACHE_DIR", cache, 1);

    arguments = words;
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
        cr_assert_eq(rd_path_join(path, source_dir(), folders[i], &err), 0);
        cr_assert_eq(nftw(path, compile_manifest, 8, FTW_PHYS), 0, "cannot read %s", path);
    }
    cr_expect_geq(compiled, 3);
}

Test(kernels, all_compile_without_warnings_for_sm_75)
{
    compile_all("\"$KERNEL\" --target cuda --capability 75");
}

Test(kernels, all_compile_without_warnings_for_sm_90)
{
    compile_all("\"$KERNEL\" " SM_90);
}
