/*
 * Our layout, the host compiler's (as C and as C++) and NVRTC's agree on random schemas. The
 * generated headers assert every size and offset, so a schema that compiles is one that agrees.
 */
#include <stdlib.h>

#include "proto/schema/c_header.h"
#include "tests/compiler/harness.h"
#include "tests/unit/random_schema.h"

#define SCHEMAS 200

COMPILER_SUITE(layout);

/* One compilation takes them all, each in a namespace. */
static void save_handler_types(void)
{
    save_with_options("", SYNTAX_ONLY, "");
    FILE *out = fopen("k.cu", "w");
    cr_assert_not_null(out);
    fputs("#include <cuda_fp16.h>\n" HANDLER(""), out);
    for (unsigned seed = 1; seed <= SCHEMAS; seed++) {
        struct rd_schema *schema = random_schema(seed);
        fprintf(out, "#undef RINGD_TYPES_H\nnamespace seed_%u {\n", seed);
        rd_write_handler_types(out, &(struct rd_description){.schema = schema}, false);
        /* This fails if the header was skipped. */
        fprintf(out, "}\nstatic_assert(sizeof(seed_%u::m0_request));\n", seed);
        rd_schema_free(schema);
    }
    fclose(out);
}

Test(layout, the_host_compiler_agrees_on_a_handlers_structs)
{
    hurry_host_compiler();
    save_handler_types();
    compile(CPU);
}

Test(layout, nvrtc_agrees_on_a_handlers_structs)
{
    need_nvrtc();
    save_handler_types();
    compile(SM_90);
}

Test(layout, c_and_cxx_agree_on_a_callers_structs)
{
    FILE *out = fopen("caller.h", "w");
    cr_assert_not_null(out);
    for (unsigned seed = 1; seed <= SCHEMAS; seed++) {
        struct rd_schema *schema = random_schema(seed);
        char kernel[32];
        snprintf(kernel, sizeof kernel, "seed_%u", seed);
        rd_write_caller_header(out, schema, kernel);
        rd_schema_free(schema);
    }
    fclose(out);
    shell("for as in 'c -std=c11' 'c++ -std=c++17'; do ${CXX:-c++} -x $as -Wall -Wextra -Wpedantic "
          "-Werror -fsyntax-only -I\"$SOURCE/include\" caller.h || exit; done");
}

static void write_fields(FILE *out, const struct rd_type *type)
{
    fputc('{', out);
    for (const struct rd_field *f = type->fields; f < type->fields + type->count; f++)
        fprintf(out, "%s: {type: '%s', offset: %u, default: %s}, ", f->name, f->type->name,
                f->offset, rd_json_text(f->default_value, false));
    fputs("}\n", out);
}

static void save_manifest(const struct rd_schema *schema)
{
    FILE *out = fopen("k.yaml", "w");
    cr_assert_not_null(out);
    fputs("id: k\nsource: k.cu\nmax_input_bytes: 16e6\nmax_output_bytes: 16e6\ntypes:\n", out);
    for (unsigned i = 0; i < schema->struct_count; i++) {
        fprintf(out, "  %s: ", schema->structs[i]->name);
        write_fields(out, schema->structs[i]);
    }
    fputs("messages:\n", out);
    for (unsigned i = 0; i < schema->message_count; i++) {
        fprintf(out, "  - name: %s\n    request: ", schema->messages[i].name);
        write_fields(out, schema->messages[i].request);
        fputs("    reply: ", out);
        write_fields(out, schema->messages[i].reply);
    }
    fclose(out);
}

Test(layout, a_manifest_gives_back_the_schema_that_it_was_written_from)
{
    for (unsigned seed = 1; seed <= SCHEMAS / 4; seed++) {
        struct rd_schema *schema = random_schema(seed);
        save_manifest(schema);
        json_object *kernel = json_object_object_get(compile("--describe"), "kernel");
        cr_expect_eq(rd_json_u64(kernel, "schema", 0), schema->hash, "seed %u", seed);
        rd_schema_free(schema);
    }
}

Test(layout, the_header_for_callers_has_the_manifests_structs)
{
    save("k.yaml", MANIFEST);
    save("caller.c", "#include \"k.h\"\nstatic_assert(sizeof(k_m_request) == 12, \"\");\n");
    shell("\"$COMPILE\" k.yaml --header >k.h && ${CXX:-c++} -x c -fsyntax-only "
          "-I\"$SOURCE/include\" caller.c");
}
