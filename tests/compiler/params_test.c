/* Parameters, from the command line to the constants that a handler sees. */
#include "tests/compiler/harness.h"

#define PARAMS                                                                                 \
    MANIFEST "grid: [3, 2]\nparams:\n  n: {type: int}\n  rate: 0.1\n  fast: false\n  tag: a\n" \
             "  metric: {type: word, choices: [ip, assert], default: ip}\n"                    \
             "  layers: [1]\n  acts: {type: words, choices: [relu, gelu], default: []}\n"      \
             "  file: {type: path, default: null}\n  limit: {type: int, default: null}\n"      \
             "state:\n  w: {count: \"${len(layers)}\", type: f32, shape: \"${layers[i]}\"}\n"

#define SETTINGS                                                                        \
    " --set n=-5000000000 --set fast=yes --set metric=assert --set tag=b --set file=x " \
    "--set layers=4,5,6"

COMPILER_SUITE(params);

Test(params, both_compilers_see_parameters_as_constants)
{
    char manifest[1024];
    snprintf(manifest, sizeof manifest, PARAMS "compile: {extra_options: %s}\n",
             nvrtc_option(HASTY));
    save_kernel(
        manifest,
        "#if RINGD_PARAM(n) != -5000000000 || !RINGD_PARAM(fast) || RINGD_GRID_BLOCKS != 6 || "
        "!RINGD_PARAM_IS(metric, assert) || RINGD_PARAM_LEN(layers) != 3\n#error\n#endif\n"
        "static_assert(RINGD_PARAM(rate) == 0.1 && !RINGD_PARAM_IS(metric, ip));\n"
        "static_assert(RINGD_PARAM_IS(tag, b) && !RINGD_PARAM_IS(tag, a));\n"
        "static_assert(RINGD_PARAM_AT(layers, 2) == 6 && RINGD_PARAM_AT(layers, 3) == 0);\n"
        "static_assert(RINGD_CHOICE(acts, gelu) == 1 && RINGD_PARAM_AT(acts, 0) == 0);\n"
        "static_assert(RINGD_PARAM_SET(file) && !RINGD_PARAM_SET(limit) && !RINGD_PARAM(limit));\n"
        "static_assert(RINGD_STATE_LEN(w1) == 5);\n"
        "#if !RINGD_GPU\n" PROBE "long long width(int i) { return RINGD_PARAM_AT(layers, i); }\n"
        "#endif\n" HANDLER("uint32_t i = in->v.len;\n"
                           "out->y = RINGD_STATE_N(ctx, w, i)[RINGD_PARAM_AT(layers, i) - 1];"));
    hurry_host_compiler();
    json_object *cpu = compile(CPU SETTINGS);
    long long (*width)(int) = image_symbol(cpu, "width");
    cr_expect_eq(width(1), 5);
    cr_expect_str_empty(text_of(cpu, "warnings"));
    need_nvrtc();
    cr_expect_str_empty(text_of(compile(SM_90 SETTINGS), "warnings"));
}

Test(params, a_misspelt_name_or_choice_does_not_compile)
{
    save_kernel(PARAMS, HANDLER("out->y = RINGD_PARAM_IS(metric, cosine);"));
    expect_error(CPU SETTINGS, "compile", "/k.cu:3:", "metric_IS_cosine");
    save("k.cu", "#if RINGD_PARAM(typo)\n#endif\n" HANDLER(""));
    expect_error(CPU SETTINGS, "compile", "/k.cu:1:", "");
}

Test(params, a_missing_handler_is_reported_in_the_manifest_that_names_it)
{
    save("base.yaml", MANIFEST);
    save_kernel("extends: base.yaml\n", "");
    expect_error(CPU, "compile", "base.yaml:4: the handler", "");
}

Test(params, a_built_in_goes_by_its_name_and_takes_another_id)
{
    json_object *result = finish_compiler(start_compiler("echo --describe --id again"));
    cr_expect_str_eq(text_of(json_object_object_get(result, "kernel"), "id"), "again");
}
