/* Runs ringd-compile on files in a folder of the test's own. */
#include "tests/compiler/harness.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/paths.h"

/* Every test meets a path with a space and an accent. */
static char folder[] = "/tmp/ringd compil\xc3\xa9 XXXXXX";
static json_object *results;

void enter_folder(void)
{
    char program[PATH_MAX];
    struct rd_error err;
    cr_assert_eq(rd_installed_path(program, RD_COMPILE_PROGRAM, &err), 0, "%s", err.text);
    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
    setenv("COMPILE", program, 1);
    setenv("FOLDER", folder, 1);
    setenv("SOURCE", source_dir(), 1);
    setenv("RINGD_CACHE_DIR", "cache", 1);
    results = json_object_new_array();
}

void leave_folder(void)
{
    json_object_put(results);
    shell("rm -rf \"$FOLDER\"");
}

const char *source_dir(void)
{
    const char *chosen = getenv("RINGD_SOURCE_DIR");
    return chosen ? chosen : RD_SOURCE_DIR;
}

void use_lasting_cache(void)
{
    char libexec[PATH_MAX], cache[PATH_MAX];
    struct rd_error err;
    cr_assert_eq(rd_installed_path(libexec, "libexec", &err), 0, "%s", err.text);
    cr_assert_eq(rd_path_join(cache, libexec, "../compiler-tests-cache", &err), 0);
    setenv("RINGD_CACHE_DIR", cache, 1);
}

/* No NVRTC knows this GPU, so the answer comes without a compilation. */
static const char *ask_for_nvrtc(void)
{
    return text_of(finish_compiler(start_compiler("echo --target cuda --capability 10")),
                   "message");
}

void need_nvrtc(void)
{
    if (strstr(ask_for_nvrtc(), "libnvrtc.so"))
        cr_skip_test("no NVRTC");
}

const char *nvrtc_option(enum effort effort)
{
    static const char *const options[] = {[FULL] = "-UNOTHING",
                                          [HASTY] = "--Ofast-compile=max",
                                          [SYNTAX_ONLY] = "--fdevice-syntax-only"};
    return options[strstr(ask_for_nvrtc(), "NVRTC 12.") ? FULL : effort];
}

void use_host_compiler(const char *script)
{
    char path[8192];
    save("bin/test-cxx", script);
    cr_assert_eq(chmod("bin/test-cxx", 0700), 0);
    snprintf(path, sizeof path, "%s/bin:%s", folder, getenv("PATH"));
    setenv("PATH", path, 1);
    setenv("CXX", "test-cxx", 1);
}

void hurry_host_compiler(void)
{
    const char *real = getenv("CXX");
    setenv("REAL_CXX", real && *real ? real : "c++", 1);
    use_host_compiler("#!/bin/sh\nexec $REAL_CXX \"$@\" -O0");
}

void save(const char *name, const char *text)
{
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s", (int)strcspn(name, "/"), name);
    if (strchr(name, '/'))
        mkdir(parent, 0700);
    FILE *file = fopen(name, "w");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0, "cannot write %s", name);
}

void save_kernel(const char *manifest, const char *source)
{
    save("k.yaml", manifest);
    save("k.cu", source);
}

void save_with_options(const char *options, enum effort effort, const char *source)
{
    char manifest[512], extra[64] = "";
    if (effort != FULL)
        snprintf(extra, sizeof extra, "extra_options: %s, ", nvrtc_option(effort));
    snprintf(manifest, sizeof manifest, MANIFEST "compile: {%s%s}\n", extra, options);
    save_kernel(manifest, source);
}

void shell(const char *command)
{
    int outcome = system(command); /* NOLINT(cert-env33-c): the tests wrote the command */
    cr_assert_eq(outcome, 0, "failed: %s", command);
}

FILE *start_compiler(const char *arguments)
{
    char command[2 * PATH_MAX];
    snprintf(command, sizeof command, "exec \"$COMPILE\" %s", arguments);
    FILE *compiler = popen(command, "r"); /* NOLINT(cert-env33-c): as above */
    cr_assert_not_null(compiler);
    return compiler;
}

json_object *finish_compiler(FILE *compiler)
{
    json_object *result = json_object_from_fd(fileno(compiler));
    int outcome = pclose(compiler);
    cr_assert_not_null(result, "ringd-compile printed no JSON");
    json_object_array_add(results, result);
    cr_assert(WIFEXITED(outcome));
    cr_assert_eq(WEXITSTATUS(outcome), *text_of(result, "error") != '\0');
    return result;
}

static json_object *try_compile(const char *arguments)
{
    char words[PATH_MAX];
    snprintf(words, sizeof words, "k.yaml %s", arguments);
    return finish_compiler(start_compiler(words));
}

json_object *compile(const char *arguments)
{
    json_object *result = try_compile(arguments);
    cr_assert_str_empty(text_of(result, "error"), "%s", text_of(result, "message"));
    return result;
}

const char *expect_error(const char *arguments, const char *error, const char *place,
                         const char *cause)
{
    json_object *result = try_compile(arguments);
    const char *message = text_of(result, "message");
    cr_expect(strcmp(text_of(result, "error"), error) == 0 && strstr(message, place) &&
                  strstr(message, cause),
              "wanted %s with \"%s\" and \"%s\", got %s: %s", error, place, cause,
              text_of(result, "error"), message);
    return message;
}

const char *text_of(json_object *result, const char *key)
{
    return rd_json_string(result, key, "");
}

unsigned count_in_image(json_object *result, const char *text)
{
    static char bytes[16 << 20];
    unsigned count = 0;
    FILE *file = fopen(text_of(result, "image"), "r");
    cr_assert_not_null(file);
    size_t len = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    for (char *at = bytes; (at = memmem(at, len - (size_t)(at - bytes), text, strlen(text))); at++)
        count++;
    return count;
}

bool image_holds(json_object *result, const char *text)
{
    return count_in_image(result, text);
}

void *image_symbol(json_object *result, const char *name)
{
    void *image = dlopen(text_of(result, "image"), RTLD_NOW);
    cr_assert_not_null(image, "%s", dlerror());
    void *symbol = dlsym(image, name);
    cr_assert_not_null(symbol, "the image has no %s", name);
    return symbol;
}
