/* Which kernels share an image, and which may share one loaded copy of it. */
#include <limits.h>
#include <stdlib.h>

#include "tests/compiler/harness.h"

COMPILER_SUITE(sharing);

static const char *const with_variables[] = {
    "__device__ float total;\n" HANDLER("out->y = total += in->x;"),
    HANDLER("static float seen[4] = {1}; out->y = seen[(int)in->x & 3]++;"),
};

static const char with_constants[] =
    "constexpr float scale = 3;\n" HANDLER("out->y = scale * in->x;");

static bool is_shareable(const char *source, const char *target)
{
    save_with_options("", FULL, source);
    return rd_json_bool(compile(target), "shareable", false);
}

static void expect_variables_found(const char *target)
{
    use_lasting_cache();
    cr_expect(is_shareable(with_constants, target));
    for (size_t i = 0; i < sizeof with_variables / sizeof *with_variables; i++)
        cr_expect_not(is_shareable(with_variables[i], target), "%s", with_variables[i]);
}

Test(sharing, cpu_code_with_variables_of_its_own_is_not_shareable)
{
    hurry_host_compiler();
    expect_variables_found(CPU);
}

Test(sharing, gpu_code_with_variables_of_its_own_is_not_shareable)
{
    need_nvrtc();
    expect_variables_found(SM_90);
}

Test(sharing, kernels_that_differ_only_in_id_and_compile_at_once_cost_one_compilation)
{
    use_host_compiler("#!/bin/sh\n[ $1 = --version ] && exit\n"
                      "sleep 0.2; echo x >kernel.so");
    save_kernel(MANIFEST, HANDLER(""));
    FILE *first = start_compiler("k.yaml --id a " CPU), *second = start_compiler("k.yaml " CPU);
    json_object *a = finish_compiler(first), *b = finish_compiler(second);
    cr_expect_str_eq(text_of(a, "image"), text_of(b, "image"));
    cr_expect_neq(rd_json_bool(a, "cached", false), rd_json_bool(b, "cached", false));
}

Test(sharing, a_stored_kernel_finds_the_image_of_its_first_load_wherever_it_is_unpacked)
{
    use_host_compiler("#!/bin/sh\n[ $1 = --version ] || echo x >kernel.so");
    save_kernel(MANIFEST, "#include \"sub/a.h\"\n" HANDLER(""));
    save("sub/a.h", "#define V 1\n");
    compile("--keep k.kernel " CPU);
    setenv("RINGD_CACHE_DIR", realpath("cache", (char[PATH_MAX]){0}), 1);
    json_object *stored = finish_compiler(start_compiler("k.kernel --unpack root " CPU));
    cr_expect(rd_json_bool(stored, "cached", false), "%s", rd_json_text(stored, false));
}
