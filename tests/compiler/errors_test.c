/* What an author is told when a kernel cannot be compiled. */
#include <stdlib.h>
#include <string.h>

#include "tests/compiler/harness.h"

COMPILER_SUITE(errors);

static void expect_on_both(const char *place, const char *cause)
{
    expect_error(CPU, "compile", place, cause);
    need_nvrtc();
    expect_error(SM_90, "compile", place, cause);
}

Test(errors, a_typo_has_the_authors_file_and_line)
{
    save_kernel(MANIFEST, "\xef\xbb\xbf" HANDLER("\r\nout->y = typo;"));
    expect_on_both("/k.cu:4:", "typo");
}

Test(errors, a_typo_in_a_header_has_the_headers_line)
{
    save_kernel(MANIFEST, "#include \"a.h\"\n" HANDLER(""));
    save("a.h", "\nstatic int f() { return typo; }\n");
    expect_on_both("/a.h:2:", "typo");
}

Test(errors, a_missing_header_is_named)
{
    save_kernel(MANIFEST, "\n#include <absent.h>\n" HANDLER(""));
    expect_on_both("/k.cu:2:", "absent.h");
}

Test(errors, a_missing_handler_has_the_manifests_line_and_the_declaration)
{
    save_kernel(MANIFEST "  - name: n\n    handler: other\n", HANDLER(""));
    expect_on_both("k.yaml:8: the handler of message 'n'",
                   "RINGD_HANDLER int other(ringd_ctx *ctx, const n_request *in, n_reply *out)");
}

Test(errors, a_handler_of_another_type_has_the_manifests_line)
{
    save_kernel(MANIFEST "    batch: true\n", HANDLER(""));
    expect_on_both("k.yaml:4: the handler", "int m(ringd_ctx *ctx, m_batch batch)");
}

Test(errors, a_missing_hook_has_the_manifests_line)
{
    save_kernel(MANIFEST "on_launch: warm\n", HANDLER(""));
    expect_on_both("k.yaml:7: the hook", "void warm(ringd_ctx *ctx)");
}

Test(errors, a_handler_that_forgets_to_return_is_refused)
{
    save_kernel(MANIFEST, "RINGD_HANDLER int m(ringd_ctx *, const m_request *, m_reply *) {}");
    expect_on_both("/k.cu:1:", "return");
}

Test(errors, raw_cuda_is_refused_by_name_on_the_cpu)
{
    save_kernel(MANIFEST, HANDLER("out->y = threadIdx.x;"));
    expect_error(CPU, "compile", "/k.cu:3: 'threadIdx' is raw CUDA", "RINGD_GPU");
    save("k.cu", HANDLER("__shared__ float s[4];"));
    expect_error(CPU, "compile", "/k.cu:3: '__shared__' is raw CUDA", "");
    save("k.cu", HANDLER("out->y = __shfl_down_sync(~0u, in->x, 1);"));
    expect_error(CPU, "compile", "/k.cu:3: '__shfl_down_sync' is raw CUDA", "");
    save("k.cu", "#include <mma.h>\n" HANDLER(""));
    expect_error(CPU, "compile", "/k.cu:1: 'mma.h' is raw CUDA", "");
}

Test(errors, a_function_that_only_the_linker_misses_has_the_line_of_its_call)
{
    hurry_host_compiler();
    save_kernel(MANIFEST, "float absent(float);\n" HANDLER("out->y = absent(in->x);"));
    expect_error(CPU, "compile", "/k.cu:4: 'absent(float)' is declared, but", "define it");
}

Test(errors, too_much_static_shared_memory_is_named_with_its_size_and_the_remedy)
{
    need_nvrtc();
    save_kernel(MANIFEST, HANDLER("__shared__ volatile float s[13000]; out->y = s[(int)in->x];"));
    expect_error("--target cuda --capability 86", "compile", "lower max_batch", "0xc000 max");
}

Test(errors, a_source_that_is_not_text_is_refused)
{
    save("k.yaml", MANIFEST);
    shell("printf '\\377\\376i\\0n\\0t\\0' >k.cu");
    expect_error(CPU, "bad_manifest", "k.yaml:2: source:", "UTF-8");
}

Test(errors, a_missing_host_compiler_is_named)
{
    save_kernel(MANIFEST, HANDLER(""));
    setenv("CXX", "no-such-c++", 1);
    expect_error(CPU, "unsupported", "no-such-c++", "install g++");
}

Test(errors, without_nvrtc_only_the_gpu_is_refused)
{
    hurry_host_compiler();
    save_kernel(MANIFEST, HANDLER(""));
    setenv("RINGD_CUDA_DIR", ".", 1);
    expect_error(SM_90, "unsupported", "RINGD_CUDA_DIR", "libnvrtc.so");
    cr_expect_str_eq(text_of(compile(CPU), "arch"), "cpu");
}

Test(errors, bad_arguments_get_the_usage)
{
    expect_error("", "invalid", "usage:", "--target");
    expect_error("--target tpu", "invalid", "tpu", "usage:");
    expect_error(CPU " --device many", "invalid", "many", "usage:");
}

Test(errors, describing_needs_no_source)
{
    save("k.yaml", MANIFEST);
    cr_expect_str_eq(text_of(json_object_object_get(compile("--describe"), "kernel"), "id"), "k");
}

Test(errors, a_missing_source_has_the_manifests_line)
{
    save("k.yaml", MANIFEST);
    expect_error(CPU, "bad_manifest", "k.yaml:2: source:", "No such file");
}

Test(errors, a_misused_route_is_explained)
{
    save_kernel(
        MANIFEST "sends: {again: m}\n",
        HANDLER("RINGD_SEND(ctx, again, 0, in);\nRINGD_PUBLISH(ctx, again, 0, in, &in->x);"));
    expect_error(CPU, "compile", "a pointer to the elements of each of its spans",
                 "this route is not under `publishes`");
}
