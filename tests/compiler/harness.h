/* Runs ringd-compile on files in a folder of the test's own, which is the working directory. */
#ifndef RD_COMPILER_HARNESS_H
#define RD_COMPILER_HARNESS_H

#include <criterion/criterion.h>
#include <stdio.h>

#include "proto/base/json.h"

#define COMPILER_SUITE(name) TestSuite(name, .init = enter_folder, .fini = leave_folder)

/* Six lines; its handler is `m` in k.cu. */
#define MANIFEST                                                                         \
    "id: k\nsource: k.cu\nmessages:\n  - name: m\n    request: {x: f32, v: \"f32[]\"}\n" \
    "    reply: {y: f32, z: f32}\n"

/* The body starts on the third line. */
#define HANDLER(body)                                                                 \
    "#include <ringd/kernel.h>\n"                                                     \
    "RINGD_HANDLER int m(ringd_ctx *ctx, const m_request *in, m_reply *out) {\n" body \
    "\nreturn RINGD_OK; }\n"

#define CPU "--target cpu"
#define SM_90 "--target cuda --capability 90"

void enter_folder(void);
void leave_folder(void);

/* Takes a cache in the build tree, so that a second run compiles only what has changed. */
void use_lasting_cache(void);

/* Skips the test unless ringd-compile finds NVRTC. */
void need_nvrtc(void);

/*
 * Most of a compilation goes into optimising the dispatch loop. A test that does not look at
 * optimised code asks for less: this gives the NVRTC option for `extra_options`, or one that does
 * nothing if NVRTC is too old.
 */
enum effort {
    FULL,
    HASTY,       /* real code, barely optimised */
    SYNTAX_ONLY, /* errors and warnings, and an image without code */
};
const char *nvrtc_option(enum effort effort);

/* The same for the host's compiler, for the rest of the test: -O0. */
void hurry_host_compiler(void);

/* Makes a shell script the host's compiler. */
void use_host_compiler(const char *script);

const char *source_dir(void);

/* Makes the folder in `name`, if it has one. */
void save(const char *name, const char *text);

/* Saves k.yaml and k.cu. */
void save_kernel(const char *manifest, const char *source);

/* The same with MANIFEST, and `options` under its `compile`, on the seventh line. */
void save_with_options(const char *options, enum effort effort, const char *source);

/* Runs a shell command, in which $COMPILE is ringd-compile, and asserts that it succeeds. */
void shell(const char *command);

/* `arguments` are words for the shell. A result lives until the test ends. */
FILE *start_compiler(const char *arguments);
json_object *finish_compiler(FILE *compiler);

/* Compiles k.yaml. The first asserts success; the second, that error with both texts in it. */
json_object *compile(const char *arguments);
const char *expect_error(const char *arguments, const char *error, const char *place,
                         const char *cause);

const char *text_of(json_object *result, const char *key);
unsigned count_in_image(json_object *result, const char *text);
bool image_holds(json_object *result, const char *text);

/* What a CPU image exports under `name`; PROBE declares such a thing in a handler's source. */
#define PROBE "extern \"C\" __attribute__((visibility(\"default\"))) "
void *image_symbol(json_object *result, const char *name);

#endif
