/* Each `compile` key and preset, by its effect on the image. PTX shows most of them. */
#include <string.h>

#include "tests/compiler/harness.h"

#define ELF "\177ELF"

/* Each of these lines compiles to something that one option changes. */
#define SUBJECT                                                 \
    "#include <assert.h>\n" HANDLER("out->y = sinf(in->x);\n"   \
                                    "assert(in->x != 12345);\n" \
                                    "if (RINGD_DEBUG) printf(\"debugging\");")

COMPILER_SUITE(options);

static json_object *compile_with(const char *options, enum effort effort, const char *source,
                                 const char *target)
{
    if (strcmp(target, CPU) != 0)
        need_nvrtc();
    save_with_options(options, effort, source);
    return compile(target);
}

Test(options, the_default_is_a_cubin_for_the_device_with_its_usage_reported)
{
    json_object *plain = compile_with("", FULL, HANDLER(""), SM_90);
    cr_expect_str_eq(text_of(plain, "arch"), "sm_90");
    cr_expect(image_holds(plain, ELF));
    cr_expect_str_empty(text_of(plain, "warnings"));
    cr_expect_gt(rd_json_u64(plain, "registers", 0), 32);

    json_object *more = compile_with(
        "", HASTY,
        HANDLER("__shared__ float s[1024]; s[ctx->rank] = in->x; out->y = s[in->v.len];"), SM_90);
    cr_expect_eq(rd_json_u64(more, "shared_bytes", 0),
                 rd_json_u64(plain, "shared_bytes", 0) + 4096);
}

Test(options, cubin_false_gives_ptx_that_is_precise_and_keeps_asserts)
{
    json_object *result = compile_with("cubin: false", FULL, SUBJECT, SM_90);
    cr_expect_str_eq(text_of(result, "arch"), "compute_90");
    cr_expect(image_holds(result, ".target sm_90") && image_holds(result, "__assertfail"));
    cr_expect_not(image_holds(result, "sin.approx") || image_holds(result, ".loc\t") ||
                  image_holds(result, "vprintf"));
}

/* Some drivers keep memory for each, even after the module is unloaded. */
Test(options, an_image_has_just_one_fence_that_reaches_the_host)
{
    json_object *result = compile_with("cubin: false", FULL, SUBJECT, SM_90);
    cr_expect_eq(count_in_image(result, "fence.acq_rel.sys"), 1);
    cr_expect_not(image_holds(result, "release.sys") || image_holds(result, "membar.sys"));
}

Test(options, debug_gives_lines_of_the_authors_file_and_sets_its_macro)
{
    json_object *gpu = compile_with("preset: debug, cubin: false", HASTY, SUBJECT, SM_90);
    cr_expect(image_holds(gpu, ".loc\t") && image_holds(gpu, "/k.cu\""));
    cr_expect(image_holds(gpu, "vprintf"));
}

Test(options, debug_gives_line_tables_and_sets_its_macro_on_the_cpu)
{
    hurry_host_compiler();
    json_object *cpu = compile_with("preset: debug", FULL, SUBJECT, CPU);
    cr_expect(image_holds(cpu, ".debug_line") && image_holds(cpu, "debugging"));
}

Test(options, a_path_with_quotes_compiles_even_for_debugging)
{
    hurry_host_compiler();
    save_with_options("preset: debug", HASTY, "");
    shell("mv k.yaml base.yaml");
    save("k.yaml", "extends: base.yaml\nsource: it's \"a\\b\"/k.cu\n");
    save("it's \"a\\b\"/k.cu", "#include \"a.h\"\n");
    save("it's \"a\\b\"/a.h", HANDLER(""));
    compile(CPU);
    need_nvrtc();
    cr_expect(strstr(text_of(compile(SM_90), "warnings"), "no line information"));
}

Test(options, performance_approximates_and_drops_asserts)
{
    json_object *result = compile_with("preset: performance, cubin: false", HASTY, SUBJECT, SM_90);
    cr_expect(image_holds(result, "sin.approx"));
    cr_expect_not(image_holds(result, "__assertfail"));
}

Test(options, ada_is_a_cubin_on_ada_and_ptx_on_a_later_gpu)
{
    json_object *later = compile_with("preset: ada", HASTY, SUBJECT, SM_90);
    cr_expect(image_holds(later, ".target sm_89") && image_holds(later, "sin.approx"));
    json_object *ada =
        compile_with("preset: ada", SYNTAX_ONLY, SUBJECT, "--target cuda --capability 89");
    cr_expect_str_eq(text_of(ada, "arch"), "sm_89");
}

Test(options, ada_is_refused_on_an_earlier_gpu)
{
    need_nvrtc();
    save_with_options("preset: ada", SYNTAX_ONLY, SUBJECT);
    expect_error("--target cuda --capability 86", "unsupported", "k.yaml:7:", "sm_86");
}

Test(options, fast_math_approximates_and_keeps_asserts)
{
    json_object *result = compile_with("fast_math: true, cubin: false", HASTY, SUBJECT, SM_90);
    cr_expect(image_holds(result, "sin.approx") && image_holds(result, "__assertfail"));
}

Test(options, fast_math_on_the_cpu_reorders_but_leaves_the_process_alone)
{
    json_object *result =
        compile_with("fast_math: true", FULL,
                     HANDLER("") PROBE "float f(float a, float b) { return a + b - b; }", CPU);
    float (*f)(float, float) = image_symbol(result, "f");
    cr_expect_eq(f(1, 1e30F), 1);
    volatile float tiny = 0x1p-140F;
    cr_expect_gt(tiny * 2, 0);
}

Test(options, restrict_pointers_let_a_load_be_reused)
{
    /* The call survives only if the store to `out` might have changed `in`. */
    static const char source[] = HANDLER("uint32_t n = in->v.len; out->y = 1;\n"
                                         "if (in->v.len != n) printf(\"may alias\");");
    cr_expect(image_holds(compile_with("", FULL, source, CPU), "may alias"));
    cr_expect_not(
        image_holds(compile_with("restrict_pointers: true", FULL, source, CPU), "may alias"));
}

Test(options, max_registers_holds_in_a_cubin_and_in_ptx)
{
    json_object *cubin = compile_with("max_registers: 32", FULL, HANDLER(""), SM_90);
    cr_expect_eq(rd_json_u64(cubin, "registers", 0), 32);
    json_object *ptx = compile_with("max_registers: 32, cubin: false", HASTY, HANDLER(""), SM_90);
    cr_expect(image_holds(ptx, "\n.maxnreg 32\n{"));
}

Test(options, max_registers_never_makes_a_block_too_big_to_launch)
{
    need_nvrtc();
    save_kernel(MANIFEST "block: 1024\ncompile: {max_registers: 255}\n", HANDLER(""));
    cr_expect_leq(rd_json_u64(compile(SM_90), "registers", UINT64_MAX), 64);
}

Test(options, include_dirs_and_macros_reach_both_compilers)
{
    static const char options[] = "include_dirs: my headers, extra_options: [-DONE=1, "
                                  "--define-macro=TWO=2, --fmad=false, -UNOTHING], cubin: false";
    static const char source[] = "#include <a.h>\n" HANDLER("out->y = in->x * in->x + SUM;");
    save("my headers/a.h", "#define SUM (ONE + TWO)\nstatic_assert(SUM == 3, \"\");\n");
    hurry_host_compiler();
    compile_with(options, FULL, source, CPU);
    cr_expect_not(image_holds(compile_with(options, FULL, source, SM_90), "fma.rn.f32"));
}

Test(options, an_option_that_nvrtc_does_not_know_has_its_line)
{
    need_nvrtc();
    save_kernel(MANIFEST "compile:\n  extra_options: [--bogus]\n", HANDLER(""));
    expect_error(SM_90, "bad_manifest", "k.yaml:8: extra_options:", "--bogus");
}

Test(options, cooperative_groups_bring_their_header_to_the_gpu_only)
{
    save_with_options("cooperative_groups: true", SYNTAX_ONLY,
                      HANDLER("cooperative_groups::this_thread_block().sync();"));
    expect_error(CPU, "compile", "/k.cu:3:", "'cooperative_groups' is raw CUDA");
    need_nvrtc();
    cr_expect_str_empty(text_of(compile(SM_90), "warnings"));
    save("k.yaml", MANIFEST);
    expect_error(SM_90, "compile", "/k.cu:3:", "");
}

Test(options, position_independent_changes_how_a_cubin_reaches_its_globals)
{
    static const char source[] = "__device__ float g[9];\n" HANDLER("out->y = g[in->v.len]++;");
    json_object *relative = compile_with("position_independent: true", HASTY, source, SM_90);
    json_object *absolute = compile_with("position_independent: false", HASTY, source, SM_90);
    cr_expect_str_neq(text_of(relative, "image"), text_of(absolute, "image"));
}

Test(options, position_independent_false_is_refused_where_only_ptx_can_load)
{
    need_nvrtc();
    save_with_options("position_independent: false", HASTY, HANDLER(""));
    expect_error("--target cuda --capability 990", "unsupported", "k.yaml:7:", "needs a cubin");
}

Test(options, compute_mode_is_checked_against_the_device)
{
    hurry_host_compiler();
    save_kernel(MANIFEST "compile: {compute_mode: exclusive_process}\n", HANDLER(""));
    expect_error(CPU " --compute-mode default", "unsupported",
                 "k.yaml:7: compute_mode:", "the device's is default");
    compile(CPU " --compute-mode exclusive_process");
}

Test(options, an_earlier_arch_of_the_same_family_stays_a_cubin)
{
    json_object *result = compile_with("compute_capability: 8.0", SYNTAX_ONLY, HANDLER(""),
                                       "--target cuda --capability 86");
    cr_expect_str_eq(text_of(result, "arch"), "sm_80");
}

Test(options, the_arch_flag_asks_for_a_variant_and_for_ptx_as_the_key_does)
{
    json_object *result =
        compile_with("", SYNTAX_ONLY, HANDLER("#ifndef __CUDA_ARCH_FEAT_SM90_ALL\n#error\n#endif"),
                     "--target cuda --arch compute_90a");
    cr_expect_str_eq(text_of(result, "arch"), "compute_90a");
}

Test(options, an_arch_flag_that_nvrtc_does_not_know_is_refused_with_those_it_knows)
{
    need_nvrtc();
    save_kernel(MANIFEST, HANDLER(""));
    expect_error("--target cuda --arch sm_990a", "unsupported", "sm_990", "it knows sm_");
}

Test(options, an_arch_that_cannot_work_is_refused)
{
    need_nvrtc();
    save_kernel(MANIFEST "compile: {arch: sm_90a}\n", HANDLER(""));
    expect_error("--target cuda --capability 100", "unsupported", "k.yaml:7: arch:", "sm_100");
    save("k.yaml", MANIFEST "compile: {arch: sm_31}\n");
    expect_error(SM_90, "unsupported", "k.yaml:7: arch:", "it knows sm_");
}

Test(options, a_gpu_newer_than_nvrtc_gets_ptx)
{
    json_object *result = compile_with("", HASTY, HANDLER(""), "--target cuda --capability 990");
    cr_expect(strstr(text_of(result, "arch"), "compute_") && image_holds(result, ".target sm_"));
}

Test(options, an_incompatible_driver_or_gpu_is_named_beside_the_nvrtc_version)
{
    need_nvrtc();
    save_kernel(MANIFEST, HANDLER(""));
    expect_error(SM_90 " --driver 11080", "unsupported", "CUDA 11.8", "from NVRTC 1");
    expect_error("--target cuda --capability 990 --driver 11080", "unsupported", "CUDA 11.8",
                 "PTX");
    expect_error("--target cuda --capability 30", "unsupported", "sm_30", "NVRTC 1");
}
