/* The cache: when it is hit, each thing that makes it miss, and what it survives. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/compiler/harness.h"

COMPILER_SUITE(cache);

static bool is_cached(json_object *result)
{
    return rd_json_bool(result, "cached", false);
}

/* The value that the image was really built with. */
static int compiled_value(void)
{
    return *(const int *)image_symbol(compile(CPU), "value");
}

/* Where only hits and misses matter, a compiler that takes no time. */
static void use_quick_compiler(void)
{
    use_host_compiler(
        "#!/bin/sh\nif [ $1 = --version ]; then echo $VERSION; else echo x >kernel.so; fi");
    setenv("VERSION", "1", 1);
}

static void expect_one_miss(const char *why)
{
    cr_expect_not(is_cached(compile(CPU)), "hit after: %s", why);
    cr_expect(is_cached(compile(CPU)), "missed twice after: %s", why);
}

Test(cache, a_hit_reports_all_that_the_compilation_did)
{
    need_nvrtc();
    save_with_options("", HASTY, HANDLER("int unused;"));
    json_object *first = compile(SM_90), *second = compile(SM_90);
    cr_expect(!is_cached(first) && is_cached(second));
    cr_expect_str_not_empty(text_of(second, "warnings"));
    rd_json_set_bool(first, "cached", true);
    cr_expect(json_object_equal(first, second));
}

Test(cache, another_gpu_is_a_miss)
{
    need_nvrtc();
    save_with_options("", SYNTAX_ONLY, HANDLER(""));
    compile(SM_90);
    cr_expect_not(is_cached(compile("--target cuda --capability 80")));
}

Test(cache, an_edit_to_a_header_of_a_header_reaches_the_image)
{
    hurry_host_compiler();
    save_kernel(MANIFEST, "#include \"sub/a.h\"\n" HANDLER("") PROBE "const int value = V;");
    save("sub/a.h", "  #  include \"b.h\"\n");
    save("sub/b.h", "#define V 1\n");
    cr_expect_eq(compiled_value(), 1);
    save("sub/b.h", "#define V 2\n");
    cr_expect_eq(compiled_value(), 2);
}

Test(cache, whatever_could_change_the_image_is_a_miss)
{
    use_quick_compiler();
    save_kernel(MANIFEST, HANDLER(""));
    expect_one_miss("nothing");
    save("k.cu", "#include <a.h>\n#if __has_include(\"b.h\")\n#endif\n");
    expect_one_miss("the source");
    save("k.yaml", MANIFEST "block: 64\n");
    expect_one_miss("generated text");
    save("k.yaml", MANIFEST "compile: {extra_options: -DA}\n");
    expect_one_miss("an option");
    save("late/a.h", "#include \"a.h\"\n");
    save("early/other.h", "");
    save("k.yaml", MANIFEST "compile: {include_dirs: [early, late]}\n");
    expect_one_miss("include_dirs");
    save("early/a.h", "");
    expect_one_miss("a header that hides another");
    save("b.h", "");
    expect_one_miss("a header that is only asked about");
    setenv("VERSION", "2", 1);
    expect_one_miss("the compiler's version");
}

Test(cache, keys_that_only_the_daemon_reads_do_not_cause_a_miss)
{
    use_quick_compiler();
    save_kernel(MANIFEST, HANDLER(""));
    compile(CPU);
    save("k.yaml", MANIFEST "queue_capacity: 5\n");
    json_object *result = compile(CPU " --device 4");
    cr_expect(is_cached(result));
    cr_expect_eq(rd_json_u64(json_object_object_get(result, "kernel"), "queue_capacity", 0), 5);
}

Test(cache, another_value_of_a_parameter_is_a_miss_unless_it_is_a_path)
{
    use_quick_compiler();
    save_kernel(MANIFEST "params: {n: 1, x: 0.5, w: a, l: [1], p: {type: path, default: a}}\n", "");
    compile(CPU);
    cr_expect(is_cached(compile(CPU " --set n=1 --set p=b")));
    cr_expect_not(is_cached(compile(CPU " --set n=2")));
    cr_expect_not(is_cached(compile(CPU " --set x=0.5000000000000001")));
    cr_expect_not(is_cached(compile(CPU " --set w=b")));
    cr_expect_not(is_cached(compile(CPU " --set l=1,1")));
}

Test(cache, a_source_that_includes_a_macro_is_never_cached)
{
    use_quick_compiler();
    save_kernel(MANIFEST, "#define NAME \"a.h\"\n#include NAME\n");
    compile(CPU);
    cr_expect_not(is_cached(compile(CPU)));
}

Test(cache, an_image_is_not_cached_if_a_header_changed_during_its_compilation)
{
    use_quick_compiler();
    shell("echo '; [ $1 = --version ] || echo new >\"$FOLDER/a.h\"' >>bin/test-cxx");
    save_kernel(MANIFEST, "#include \"a.h\"\n");
    save("a.h", "old");
    compile(CPU);
    save("a.h", "old");
    cr_expect_not(is_cached(compile(CPU)));
}

Test(cache, a_damaged_cache_costs_one_compilation)
{
    static const char *const damages[] = {
        "echo y | tee cache/*.so >/dev/null", "rm cache/*.so", "truncate -s 0 cache/*.entry",
        "sed -i 's/\"registers\":0/\"registers\":9/' cache/*.entry"};
    use_quick_compiler();
    save_kernel(MANIFEST, HANDLER(""));
    compile(CPU);
    for (size_t i = 0; i < sizeof damages / sizeof *damages; i++) {
        shell(damages[i]);
        expect_one_miss(damages[i]);
    }
}

Test(cache, compilers_that_race_all_get_a_whole_image)
{
    FILE *compilers[16];
    use_quick_compiler();
    save_kernel(MANIFEST, HANDLER(""));
    for (int i = 0; i < 16; i++)
        compilers[i] = start_compiler("k.yaml " CPU);
    for (int i = 0; i < 16; i++)
        cr_expect(image_holds(finish_compiler(compilers[i]), "x\n"));
    shell("test $(ls cache | wc -l) = 2");
}

Test(cache, only_our_own_unused_files_are_dropped)
{
    use_quick_compiler();
    save_kernel(MANIFEST, HANDLER(""));
    compile(CPU);
    shell("touch -d '40 days ago' cache/* cache/notes.so");
    save("k.cu", "");
    compile(CPU);
    shell("test $(ls cache/*.entry | wc -l) = 1");
    cr_expect_eq(access("cache/notes.so", F_OK), 0);
}
