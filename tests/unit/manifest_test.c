/* Manifests: the defaults that are resolved, and the file, line and cause of each mistake. */
#include <criterion/criterion.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/manifest/manifest.h"
#include "proto/json.h"
#include "tests/unit/support.h"

#define PROCESSORS 132
#define FOLDER "my \"caf\xc3\xa9\""

/* Four lines. What follows continues the message if it is indented, and the top level if not. */
#define HEAD "id: k\nsource: k.cu\nmessages:\n  - name: m\n"

static struct rd_manifest *manifest;
static json_object *description;
static struct rd_error err;

static void enter_folder(void)
{
    cr_assert(chdir(scratch_dir()) == 0 && mkdir(FOLDER, 0700) == 0 && chdir(FOLDER) == 0);
}

static void forget(void)
{
    rd_manifest_free(manifest);
    json_object_put(description);
}

static void leave_folder(void)
{
    forget();
    remove_scratch_dir();
}

TestSuite(manifest, .init = enter_folder, .fini = leave_folder);

static void save(const char *name, const char *text)
{
    FILE *file = fopen(name, "w");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static bool try_load(const char *text)
{
    forget();
    save("k.yaml", text);
    manifest =
        rd_manifest_load("k.yaml", &(struct rd_manifest_options){.processors = PROCESSORS}, &err);
    description = manifest ? rd_manifest_describe(manifest) : NULL;
    return manifest;
}

static void load(const char *text)
{
    cr_assert(try_load(text), "%s", err.text);
}

static void expect_value(const char *pointer, const char *json)
{
    json_object *value;
    cr_assert_eq(json_pointer_get(description, pointer, &value), 0, "no %s", pointer);
    cr_expect_str_eq(rd_json_text(value, false), json, "%s is %s, not %s", pointer,
                     rd_json_text(value, false), json);
}

static void expect_refusal(const char *text, const char *place, const char *cause)
{
    cr_assert_not(try_load(text), "accepted:\n%s", text);
    cr_expect_eq(err.status, RINGD_E_BAD_MANIFEST);
    cr_expect(strstr(err.text, place) && strstr(err.text, cause),
              "wanted \"%s\" and \"%s\", got \"%s\"", place, cause, err.text);
}

Test(manifest, three_keys_are_enough)
{
    load(HEAD "    request: {x: \"f32[]\"}\n    reply: {y: f64}\n");
    expect_value("/mode", "\"persistent\"");
    expect_value("/queue_capacity", "1024");
    expect_value("/max_input_bytes", "65792");
    expect_value("/max_run_ms", "1000");
    expect_value("/grid", "[16,1,1]");
    expect_value("/block", "[256,1,1]");
    expect_value("/messages/0/handler", "\"m\"");
    expect_value("/messages/0/scope", "\"block\"");
    expect_value("/messages/0/access", "\"read\"");
    expect_value("/messages/0/max_request_bytes", "65536");
    expect_value("/messages/0/max_reply_bytes", "8");
}

Test(manifest, keys_reach_the_description_however_they_were_typed)
{
    load("\xef\xbb\xbf" HEAD "    handler: h\r\n    scope: Grid\r\n    batch: 'True'\r\n"
         "mode: Event_Driven\r\nidle_ms: \"5\"\r\ngrid: [2, '3']\r\non_launch: warm\r\n"
         "queue: {priority: -128, profiling: yes}\r\n");
    expect_value("/mode", "\"event_driven\"");
    expect_value("/idle_ms", "5");
    expect_value("/grid", "[2,3,1]");
    expect_value("/on_launch", "\"warm\"");
    expect_value("/queue", "{\"priority\":-128,\"out_of_order\":false,\"profiling\":true}");
    expect_value("/messages/0/handler", "\"h\"");
    expect_value("/messages/0/scope", "\"grid\"");
    expect_value("/messages/0/batch", "true");
}

Test(manifest, a_grid_scope_message_takes_every_multiprocessor)
{
    load(HEAD "  - {name: n, scope: grid}\n");
    expect_value("/grid", "[132,1,1]");
}

Test(manifest, threads_choose_the_scope_the_tile_and_the_grid)
{
    load(HEAD "threads: 1000\n");
    expect_value("/messages/0/scope", "\"grid\"");
    expect_value("/grid", "[4,1,1]");
    load(HEAD "threads: [33, 16]\n");
    expect_value("/block", "[16,16,1]");
    expect_value("/grid", "[3,1,1]");
    load(HEAD "threads: [512, 512, 512]\n");
    expect_value("/block", "[8,8,8]");
    expect_value("/grid", "[132,1,1]");
}

Test(manifest, impossible_dimensions_are_refused)
{
    expect_refusal(HEAD "block: 0\n", "k.yaml:5: block:", "from 1 to 1024");
    expect_refusal(HEAD "block: [64, 32]\n", "k.yaml:5: block:", "64 x 32 x 1 is more than 1024");
    expect_refusal(HEAD "block: [1, 1, 65]\n", "k.yaml:5: block:", "at most 64");
    expect_refusal(HEAD "grid: [1, 1, 1, 1]\n", "k.yaml:5: grid:", "1 to 3 dimensions");
    expect_refusal(HEAD "grid: []\n", "k.yaml:5: grid:", "1 to 3 dimensions");
    expect_refusal(HEAD "threads: [2e9, 2e9, 2e9]\n", "k.yaml:5: threads:", "more than");
    expect_refusal(HEAD "scope: warp\nblock: 48\n", "k.yaml:6: block:", "multiple of 32");
}

Test(manifest, bad_names_are_refused)
{
    expect_refusal("id: ringd\nsource: k\nmessages: [name: m]", "k.yaml:1: id:", "reserved");
    expect_refusal("id: My-Kernel\nsource: k\nmessages: [name: m]", "k.yaml:1: id:", "lower-case");
    expect_refusal(HEAD "  - name: 2m\n", "k.yaml:5: name:", "digit");
    expect_refusal(HEAD "  - name: m\n", "k.yaml:5:", "twice");
    expect_refusal(HEAD "  - name: delete\n", "k.yaml:5: name:", "handler:");
    expect_refusal(HEAD "    handler: a(b)\n", "k.yaml:5: handler:", "a(b)");
    expect_refusal(HEAD "on_launch: 1\n", "k.yaml:5: on_launch:", "digit");
}

Test(manifest, an_unknown_key_gets_the_nearest_in_every_section)
{
    expect_refusal(HEAD "max_run_m: 1\n", "k.yaml:5:", "'max_run_ms'");
    expect_refusal(HEAD "    acess: read\n", "k.yaml:5:", "'access'");
    expect_refusal(HEAD "    request:\n      x: {type: u8, ofset: 1}\n", "k.yaml:6:", "'offset'");
    expect_refusal(HEAD "compile:\n  fastmath: true\n", "k.yaml:6:", "'fast_math'");
    expect_refusal(HEAD "state:\n  s: {type: u8, shpe: 1}\n", "k.yaml:6:", "'shape'");
}

Test(manifest, a_kernel_needs_messages)
{
    expect_refusal("id: k\nsource: k.cu\n", "k.yaml:1:", "'messages' is required");
    expect_refusal("id: k\nsource: k.cu\nmessages: []", "k.yaml:3:", "1 to 256");
    expect_refusal("id: k\nsource: k.cu\nmessages:\n  name: m", "k.yaml:3:", "- name:");
}

Test(manifest, a_key_that_could_do_nothing_is_refused_with_the_reason)
{
    load(HEAD "messaging: atomic_queue\ndomain: general\n");
    expect_refusal(HEAD "messaging: nccl\n", "k.yaml:5:", "several GPUs");
    expect_refusal(HEAD "messaging: shared_memory\n", "k.yaml:5:", "cannot send");
    expect_refusal(HEAD "domain: actor_model\n", "k.yaml:5:", "only general");
    expect_refusal(HEAD "idle_ms: 5\n", "k.yaml:5:", "event_driven");
    expect_refusal(HEAD "    batch: true\nscope: thread\n", "k.yaml:5:", "block or grid");
    expect_refusal(HEAD "compile: {dynamic_parallelism: true}\n", "k.yaml:5:", "child grid");
    expect_refusal(HEAD "compile: {unified_memory: true}\n", "k.yaml:5:", "cannot be exported");
}

Test(manifest, a_mistake_in_a_type_gets_its_line)
{
    expect_refusal(HEAD "    request:\n      x: f33\n", "k.yaml:6:", "f33");
    expect_refusal(HEAD "    request:\n      x:\n", "k.yaml:6:", "expected a type");
    expect_refusal(HEAD "    request:\n      x: u32\n      y: {type: u8, offset: 2}\n",
                   "k.yaml:7:", "overlap");
    expect_refusal(HEAD "types:\n  node:\n    next: node\n", "k.yaml:7:", "node");
    expect_refusal(HEAD "    request:\n      x: {type: u8, default: 300}\n", "k.yaml:6:", "300");
    expect_refusal(HEAD "    reply:\n      x: u8[65537]\n", "k.yaml:5:", "max_output_bytes");
}

Test(manifest, a_default_is_read_as_its_fields_type)
{
    load(HEAD "    request:\n"
              "      a: {type: f32, default: '1.5'}\n"
              "      b: {type: string, default: 007}\n"
              "      c: {type: u64, default: 18446744073709551615}\n"
              "      d: {type: \"p[2]\", default: [{on: Yes, tag: no}, ['off', 1]]}\n"
              "types:\n  p: {on: bool, tag: string}\n");
    expect_value("/messages/0/request/fields/0/default", "1.5");
    expect_value("/messages/0/request/fields/1/default", "\"007\"");
    expect_value("/messages/0/request/fields/2/default", "18446744073709551615");
    expect_value("/messages/0/request/fields/3/default",
                 "[{\"on\":true,\"tag\":\"no\"},[false,\"1\"]]");
}

Test(manifest, a_file_reached_by_two_includes_is_read_once)
{
    save("point.yaml", "types:\n  point: {x: f32, y: f32}\n");
    save("other.yaml", HEAD "include: ./point.yaml\ntypes:\n  line: {a: point, b: point}\n");
    load(HEAD "    request: {l: line}\ninclude: [other.yaml, point.yaml]\n");
    expect_value("/messages/0/request/size", "16");
}

Test(manifest, a_bad_include_is_blamed_on_the_file_at_fault)
{
    expect_refusal(HEAD "include: a.yaml\n", "k.yaml:5: include:", "No such file");
    save("a.yaml", "\ninclude: k.yaml\n");
    expect_refusal(HEAD "include: a.yaml\n", "a.yaml:2: include:", "cycle");
    save("a.yaml", "typs: {}\n");
    expect_refusal(HEAD "include: a.yaml\n", "a.yaml:1:", "'types'");
    save("a.yaml", "types:\n  p: {x: u8}\n");
    expect_refusal(HEAD "include: a.yaml\ntypes:\n  p: {x: u8}\n", "k.yaml:7:", "a.yaml:2");
}

Test(manifest, state_is_measured_and_makes_messages_write)
{
    load(HEAD "  - {name: n, access: keyed}\nstate:\n  w: {type: f16, shape: [3, 5]}\n"
              "  s: {type: float4, shape: 2, per_key: 10, idle_ms: 7}\n  total: u64\n");
    expect_value("/messages/0/access", "\"write\"");
    expect_value("/state/0/bytes", "30");
    expect_value("/state/1", "{\"name\":\"s\",\"type\":\"float4\",\"per_key\":10,\"idle_ms\":7,"
                             "\"shape\":[2],\"bytes\":32,\"file\":null}");
    expect_value("/state/2/bytes", "8");
}

Test(manifest, impossible_state_is_refused)
{
    expect_refusal(HEAD "state:\n  s: {type: u8, per_key: 1}\n", "k.yaml:6: s:", "access: keyed");
    expect_refusal(HEAD "state:\n  s: {type: u8, idle_ms: 1}\n", "k.yaml:6:", "per_key");
    expect_refusal(HEAD "state:\n  s: bytes\n", "k.yaml:6: s:", "span");
    expect_refusal(HEAD "state:\n  s: nothing\n", "k.yaml:6: s:", "nothing");
    expect_refusal(HEAD "state:\n  s: {type: u8, shape: [4294967296, 4294967296]}\n",
                   "k.yaml:6: s:", "1 TiB");
    expect_refusal(HEAD "    access: keyed\nstate:\n  s: {type: u8, per_key: 1, file: s.npy}\n",
                   "k.yaml:7: file:", "starts zeroed");
}

Test(manifest, paths_start_at_the_manifest)
{
    load(HEAD "state:\n  w: {type: f32, file: my w.npy}\n");
    cr_expect_eq(manifest->states[0].file[0], '/');
    expect_contains(manifest->states[0].file, "/" FOLDER "/my w.npy");
}

Test(manifest, a_missing_file_gets_the_line_that_names_it)
{
    load(HEAD);
    cr_expect_eq(rd_manifest_check_files(manifest, &err), RINGD_E_BAD_MANIFEST);
    cr_expect(strstr(err.text, "k.yaml:2: source:") && strstr(err.text, "k.cu: No such file"));
    load(HEAD "compile: {include_dirs: k.yaml}\n");
    cr_expect_eq(rd_manifest_check_files(manifest, &err), RINGD_E_BAD_MANIFEST);
    cr_expect(strstr(err.text, "k.yaml:5: include_dirs:") && strstr(err.text, "not a folder"));
}

Test(manifest, a_key_overrides_its_preset)
{
    load(HEAD "compile: {fast_math: false, preset: ada}\n");
    expect_value("/compile/arch", "\"sm_89\"");
    expect_value("/compile/restrict_pointers", "true");
    expect_value("/compile/fast_math", "false");
}

Test(manifest, an_architecture_may_be_spelled_many_ways)
{
    load(HEAD "compile: {compute_capability: 8.6}\n");
    expect_value("/compile/arch", "\"sm_86\"");
    load(HEAD "compile: {compute_capability: 12}\n");
    expect_value("/compile/arch", "\"sm_120\"");
    load(HEAD "compile: {arch: SM_90a}\n");
    expect_value("/compile/arch", "\"sm_90a\"");
    load(HEAD "compile: {arch: compute_80}\n");
    expect_value("/compile/cubin", "false");
    expect_refusal(HEAD "compile: {arch: hopper}\n", "k.yaml:5: arch:", "sm_89");
    expect_refusal(HEAD "compile: {arch: 80, compute_capability: 9.0}\n", "k.yaml:5:", "give one");
}

Test(manifest, extra_options_may_not_undo_a_key)
{
    expect_refusal(HEAD "compile: {extra_options: [-I/opt]}\n", "k.yaml:5:", "include_dirs");
    expect_refusal(HEAD "compile: {extra_options: -arch=sm_80}\n", "k.yaml:5:", "`arch`");
    expect_refusal(HEAD "compile: {extra_options: -DA -DB}\n", "k.yaml:5:", "one whole option");
}
