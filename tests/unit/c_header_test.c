/* The source code written for a schema. */
#include "proto/schema/c_header.h"

#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/random_schema.h"
#include "tests/unit/support.h"

static struct rd_schema *schema;
static char *text;
static size_t text_len;

static void release(void)
{
    rd_schema_free(schema);
    free(text);
    remove_scratch_dir();
}

TestSuite(c_header, .fini = release);

static bool compiles(const char *compiler, const char *language, const char *standard, char *file)
{
    const char *root = getenv("RINGD_SOURCE_DIR");
    char include[4096];
    const char *argv[] = {compiler,        "-x",    language,  standard,
                          "-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic",
                          "-Werror",       include, file,      NULL};
    int status;
    pid_t pid;

    snprintf(include, sizeof include, "-I%s/include", root ? root : RD_SOURCE_DIR);
    cr_assert_eq(posix_spawnp(&pid, compiler, NULL, NULL, (char **)argv, environ), 0);
    return waitpid(pid, &status, 0) == pid && status == 0;
}

Test(c_header, the_headers_of_many_kernels_compile_together_as_c_and_cxx)
{
    char path[128], kernel[16];
    FILE *out;

    snprintf(path, sizeof path, "%s/all.h", scratch_dir());
    out = fopen(path, "w");
    cr_assert_not_null(out);
    for (unsigned seed = 0; seed < 40; seed++) { /* all have an m0, and most an s0 */
        struct rd_schema *random = random_schema(seed);

        snprintf(kernel, sizeof kernel, "k%u", seed);
        rd_write_caller_header(out, random, kernel);
        rd_write_caller_header(out, random, kernel);
        rd_schema_free(random);
    }
    cr_assert_eq(fclose(out), 0);
    cr_expect(compiles("cc", "c", "-std=c11", path));
    cr_expect(compiles("c++", "c++", "-std=c++11", path));
}

Test(c_header, names_carry_the_kernels_id_once)
{
    FILE *out = open_memstream(&text, &text_len);

    schema = schema_of("type p; x: f16; message scale; a: p; message get; reply; y: f32[]");
    rd_write_caller_header(out, schema, "scale");
    fclose(out);
    expect_contains(text, "#define SCALE_KERNEL \"scale\"\n#define SCALE_SCHEMA UINT64_C(");
    expect_contains(text, "#define SCALE_TYPE 0");
    expect_contains(text, "#define SCALE_GET_TYPE 1");
    expect_contains(text, "    struct scale_p a;\n} scale_request;");
    expect_contains(text, "    ringd_span y; /* f32[] */\n} scale_get_reply;");
    cr_expect_null(strstr(text, "scale_get_request"));
}

Test(c_header, handlers_get_typed_spans_batches_and_state_types)
{
    FILE *out = open_memstream(&text, &text_len);
    struct rd_description kernel = {
        .messages[0].batch = true, .states[0].name = "rows", .state_count = 1};
    struct rd_error err;

    schema = schema_of("message m; s: string @4; v: double4[][2]");
    kernel.schema = schema;
    kernel.states[0].type = rd_schema_type(schema, "f16[8]", &err);
    rd_write_handler_types(out, &kernel, true);
    fclose(out);
    expect_contains(text, "#include <cuda_fp16.h>");
    expect_contains(text, "struct m_request {\n"
                          "    uint8_t ringd_padding_0[4];\n"
                          "    ringd_span_of<char> s;\n"
                          "    ringd_span_of<ringd_double4[2]> v;\n};");
    expect_contains(text, "struct m_reply {\n};");
    expect_contains(text, "typedef ringd_batch_of<m_request, m_reply> m_batch;");
    expect_contains(text, "typedef __half ringd_state_type_rows[8];");
}

Test(c_header, an_input_parameter_is_const)
{
    FILE *out = open_memstream(&text, &text_len);

    schema = schema_of("message m");
    rd_type_parameter(out, schema->messages[0].request, "in", true, false);
    fputs(", ", out);
    rd_type_parameter(out, schema->messages[0].reply, "out", false, true);
    fclose(out);
    cr_expect_str_eq(text, "const m_request *in, m_reply *__restrict__ out");
}
