/* Manifests: the defaults that are resolved, and the file, line and cause of each mistake. */
#include "tests/unit/manifest_support.h"

MANIFEST_SUITE(manifest);

Test(manifest, id_source_and_messages_are_enough_and_the_rest_has_defaults)
{
    load_manifest(HEAD "    request: {x: \"f32[]\"}\n    reply: {y: f64}\n");
    expect_described("/mode", "\"persistent\"");
    expect_described("/queue_capacity", "1024");
    expect_described("/max_input_bytes", "65792");
    expect_described("/max_run_ms", "1000");
    expect_described("/grid", "[16,1,1]");
    expect_described("/block", "[256,1,1]");
    expect_described("/messages/0/handler", "\"m\"");
    expect_described("/messages/0/scope", "\"block\"");
    expect_described("/messages/0/access", "\"read\"");
    expect_described("/messages/0/max_request_bytes", "65536");
    expect_described("/messages/0/max_reply_bytes", "8");
}

Test(manifest, keys_reach_the_description_however_they_were_typed)
{
    load_manifest("\xef\xbb\xbf" HEAD "    handler: h\r\n    scope: Grid\r\n    batch: 'True'\r\n"
                  "mode: Event_Driven\r\nidle_ms: \"5\"\r\ngrid: [2, '3']\r\non_launch: warm\r\n"
                  "queue: {priority: -128, profiling: yes}\r\n");
    expect_described("/mode", "\"event_driven\"");
    expect_described("/idle_ms", "5");
    expect_described("/grid", "[2,3,1]");
    expect_described("/on_launch", "\"warm\"");
    expect_described("/queue", "{\"priority\":-128,\"out_of_order\":false,\"profiling\":true}");
    expect_described("/messages/0/handler", "\"h\"");
    expect_described("/messages/0/scope", "\"grid\"");
    expect_described("/messages/0/batch", "true");
}

Test(manifest, a_grid_scope_message_takes_every_multiprocessor)
{
    load_manifest(HEAD "  - {name: n, scope: grid}\n");
    expect_described("/grid", "[132,1,1]");
}

Test(manifest, threads_choose_the_scope_the_tile_and_the_grid)
{
    load_manifest(HEAD "threads: 1000\n");
    expect_described("/messages/0/scope", "\"grid\"");
    expect_described("/grid", "[4,1,1]");
    load_manifest(HEAD "threads: [33, 16]\n");
    expect_described("/block", "[16,16,1]");
    expect_described("/grid", "[3,1,1]");
    load_manifest(HEAD "threads: [512, 512, 512]\n");
    expect_described("/block", "[8,8,8]");
    expect_described("/grid", "[132,1,1]");
}

Test(manifest, dimensions_written_as_one_word_are_shown_the_list_form)
{
    expect_bad_manifest(HEAD "block: 16x16\n", "k.yaml:5: block:", "a list such as [16, 16]");
    expect_bad_manifest(HEAD "grid: (3, 4)\n", "k.yaml:5: grid:", "a list such as [16, 16]");
}

Test(manifest, impossible_dimensions_are_refused)
{
    expect_bad_manifest(HEAD "block: 0\n", "k.yaml:5: block:", "from 1 to 1024");
    expect_bad_manifest(HEAD "block: [64, 32]\n",
                        "k.yaml:5: block:", "64 x 32 x 1 is more than 1024");
    expect_bad_manifest(HEAD "block: [1, 1, 65]\n", "k.yaml:5: block:", "at most 64");
    expect_bad_manifest(HEAD "grid: [1, 1, 1, 1]\n", "k.yaml:5: grid:", "1 to 3 dimensions");
    expect_bad_manifest(HEAD "grid: []\n", "k.yaml:5: grid:", "1 to 3 dimensions");
    expect_bad_manifest(HEAD "threads: [2e9, 2e9, 2e9]\n", "k.yaml:5: threads:", "more than");
    expect_bad_manifest(HEAD "scope: warp\nblock: 48\n", "k.yaml:6: block:", "multiple of 32");
}

Test(manifest, bad_names_are_refused)
{
    expect_bad_manifest("id: ringd\nsource: k\nmessages: [name: m]", "k.yaml:1: id:", "reserved");
    expect_bad_manifest("id: My-Kernel\nsource: k\nmessages: [name: m]",
                        "k.yaml:1: id:", "lower-case");
    expect_bad_manifest(HEAD "  - name: 2m\n", "k.yaml:5: name:", "digit");
    expect_bad_manifest(HEAD "  - name: m\n", "k.yaml:5:", "twice");
    expect_bad_manifest(HEAD "  - name: delete\n", "k.yaml:5: name:", "handler:");
    expect_bad_manifest(HEAD "    handler: a(b)\n", "k.yaml:5: handler:", "a(b)");
    expect_bad_manifest(HEAD "on_launch: 1\n", "k.yaml:5: on_launch:", "digit");
}

Test(manifest, statuses_must_be_a_map_from_positive_numbers)
{
    expect_bad_manifest(HEAD "statuses: {0: fine}\n", "k.yaml:5: 0:", "must be from 1 to");
    expect_bad_manifest(HEAD "statuses: [full]\n", "k.yaml:5: statuses:", "expected");
}

Test(manifest, an_unknown_key_gets_a_suggestion_in_every_section)
{
    expect_bad_manifest(HEAD "max_run_m: 1\n", "k.yaml:5:", "'max_run_ms'");
    expect_bad_manifest(HEAD "    acess: read\n", "k.yaml:5:", "'access'");
    expect_bad_manifest(HEAD "    request:\n      x: {type: u8, ofset: 1}\n",
                        "k.yaml:6:", "'offset'");
    expect_bad_manifest(HEAD "compile:\n  fastmath: true\n", "k.yaml:6:", "'fast_math'");
    expect_bad_manifest(HEAD "state:\n  s: {type: u8, shpe: 1}\n", "k.yaml:6:", "'shape'");
}

Test(manifest, a_kernel_needs_messages)
{
    expect_bad_manifest("id: k\nsource: k.cu\n", "k.yaml:1:", "'messages' is required");
    expect_bad_manifest("id: k\nsource: k.cu\nmessages: []", "k.yaml:3:", "1 to 256");
    expect_bad_manifest("id: k\nsource: k.cu\nmessages:\n  name: m", "k.yaml:3:", "- name:");
}

Test(manifest, a_key_that_could_do_nothing_is_refused_with_the_reason)
{
    load_manifest(HEAD "messaging: atomic_queue\ndomain: general\n");
    expect_bad_manifest(HEAD "messaging: nccl\n", "k.yaml:5:", "several GPUs");
    expect_bad_manifest(HEAD "messaging: shared_memory\n", "k.yaml:5:", "sends no such thing");
    expect_bad_manifest(HEAD "idle_ms: 5\n", "k.yaml:5:", "event_driven");
    expect_bad_manifest(HEAD "    batch: true\nscope: thread\n", "k.yaml:5:", "block or grid");
    expect_bad_manifest(HEAD "compile: {dynamic_parallelism: true}\n", "k.yaml:5:", "child grid");
    expect_bad_manifest(HEAD "compile: {unified_memory: true}\n",
                        "k.yaml:5:", "cannot be exported");
}

Test(manifest, a_mistake_in_a_type_gets_its_line)
{
    expect_bad_manifest(HEAD "    request:\n      x: f33\n", "k.yaml:6:", "f33");
    expect_bad_manifest(HEAD "    request:\n      x:\n", "k.yaml:6:", "expected a type");
    expect_bad_manifest(HEAD "    request:\n      x: u32\n      y: {type: u8, offset: 2}\n",
                        "k.yaml:7:", "overlap");
    expect_bad_manifest(HEAD "types:\n  node:\n    next: node\n", "k.yaml:7:", "node");
    expect_bad_manifest(HEAD "    request:\n      x: {type: u8, default: 300}\n",
                        "k.yaml:6:", "300");
}

Test(manifest, a_reply_over_the_size_limit_names_the_key_to_raise)
{
    expect_bad_manifest(HEAD "    reply:\n      x: u8[65537]\n", "k.yaml:5:", "max_output_bytes");
}

Test(manifest, a_default_is_read_as_its_fields_type)
{
    load_manifest(HEAD "    request:\n"
                       "      a: {type: f32, default: '1.5'}\n"
                       "      b: {type: string, default: 007}\n"
                       "      c: {type: u64, default: 18446744073709551615}\n"
                       "      d: {type: \"p[2]\", default: [{on: Yes, tag: no}, ['off', 1]]}\n"
                       "types:\n  p: {on: bool, tag: string}\n");
    expect_described("/messages/0/request/fields/0/default", "1.5");
    expect_described("/messages/0/request/fields/1/default", "\"007\"");
    expect_described("/messages/0/request/fields/2/default", "18446744073709551615");
    expect_described("/messages/0/request/fields/3/default",
                     "[{\"on\":true,\"tag\":\"no\"},[false,\"1\"]]");
}

Test(manifest, a_file_reached_by_two_includes_is_read_once)
{
    save_file("point.yaml", "types:\n  point: {x: f32, y: f32}\n");
    save_file("other.yaml", HEAD "include: ./point.yaml\ntypes:\n  line: {a: point, b: point}\n");
    load_manifest(HEAD "    request: {l: line}\ninclude: [other.yaml, point.yaml]\n");
    expect_described("/messages/0/request/size", "16");
}

Test(manifest, a_bad_include_is_reported_in_the_file_at_fault)
{
    expect_bad_manifest(HEAD "include: a.yaml\n", "k.yaml:5: include:", "No such file");
    save_file("a.yaml", "\ninclude: k.yaml\n");
    expect_bad_manifest(HEAD "include: a.yaml\n", "a.yaml:2: include:", "cycle");
    save_file("a.yaml", "typs: {}\n");
    expect_bad_manifest(HEAD "include: a.yaml\n", "a.yaml:1:", "'types'");
    save_file("a.yaml", "types:\n  p: {x: u8}\n");
    expect_bad_manifest(HEAD "include: a.yaml\ntypes:\n  p: {x: u8}\n", "k.yaml:7:", "a.yaml:2");
}

Test(manifest, state_is_measured_and_makes_messages_write)
{
    load_manifest(HEAD "  - {name: n, access: keyed}\nstate:\n  w: {type: f16, shape: [3, 5]}\n"
                       "  s: {type: float4, shape: 2, per_key: 10, idle_ms: 7}\n  total: u64\n");
    expect_described("/messages/0/access", "\"write\"");
    expect_described("/state/0/bytes", "30");
    expect_described("/state/1",
                     "{\"name\":\"s\",\"type\":\"float4\",\"length\":null,\"required\":false,"
                     "\"whole_folder\":false,\"declared_writes\":false,\"per_key\":10,"
                     "\"idle_ms\":7,\"shape\":[2],\"bytes\":32,\"file\":null}");
    expect_described("/state/2/bytes", "8");
}

Test(manifest, impossible_state_is_refused)
{
    expect_bad_manifest(HEAD "state:\n  s: {type: u8, per_key: 1}\n",
                        "k.yaml:6: s:", "access: keyed");
    expect_bad_manifest(HEAD "state:\n  s: {type: u8, idle_ms: 1}\n", "k.yaml:6:", "per_key");
    expect_bad_manifest(HEAD "state:\n  s: bytes\n", "k.yaml:6: s:", "span");
    expect_bad_manifest(HEAD "state:\n  s: nothing\n", "k.yaml:6: s:", "nothing");
    expect_bad_manifest(HEAD "state:\n  s: {type: u8, shape: [4294967296, 4294967296]}\n",
                        "k.yaml:6: s:", "1 TiB");
    expect_bad_manifest(HEAD
                        "    access: keyed\nstate:\n  s: {type: u8, per_key: 1, file: s.npy}\n",
                        "k.yaml:7: file:", "starts zeroed");
}

Test(manifest, paths_start_at_the_manifest)
{
    load_manifest(HEAD "state:\n  w: {type: f32, file: my w.npy}\n");
    cr_expect_eq(loaded->kernel.states[0].file[0], '/');
    expect_contains(loaded->kernel.states[0].file, "/" FOLDER "/my w.npy");
}

Test(manifest, a_missing_file_gets_the_line_that_names_it)
{
    load_manifest(HEAD);
    cr_expect_eq(rd_manifest_check_files(loaded, &load_error), RINGD_E_BAD_MANIFEST);
    cr_expect(strstr(load_error.text, "k.yaml:2: source:") &&
              strstr(load_error.text, "k.cu: No such file"));
}

Test(manifest, an_include_dir_that_is_a_file_gets_the_line_that_names_it)
{
    load_manifest(HEAD "compile: {include_dirs: k.yaml}\n");
    cr_expect_eq(rd_manifest_check_files(loaded, &load_error), RINGD_E_BAD_MANIFEST);
    cr_expect(strstr(load_error.text, "k.yaml:5: include_dirs:") &&
              strstr(load_error.text, "not a folder"));
}

Test(manifest, a_key_overrides_its_preset)
{
    load_manifest(HEAD "compile: {fast_math: false, preset: ada}\n");
    expect_described("/compile/arch", "\"sm_89\"");
    expect_described("/compile/restrict_pointers", "true");
    expect_described("/compile/fast_math", "false");
}

Test(manifest, an_architecture_may_be_spelled_many_ways)
{
    load_manifest(HEAD "compile: {compute_capability: 8.6}\n");
    expect_described("/compile/arch", "\"sm_86\"");
    load_manifest(HEAD "compile: {compute_capability: 12}\n");
    expect_described("/compile/arch", "\"sm_120\"");
    load_manifest(HEAD "compile: {arch: SM_90a}\n");
    expect_described("/compile/arch", "\"sm_90a\"");
    load_manifest(HEAD "compile: {arch: compute_80}\n");
    expect_described("/compile/cubin", "false");
}

Test(manifest, an_unknown_architecture_is_refused_with_an_example)
{
    expect_bad_manifest(HEAD "compile: {arch: hopper}\n", "k.yaml:5: arch:", "sm_89");
}

Test(manifest, arch_and_compute_capability_cannot_both_be_given)
{
    expect_bad_manifest(HEAD "compile: {arch: 80, compute_capability: 9.0}\n",
                        "k.yaml:5:", "give one");
}

Test(manifest, extra_options_may_not_undo_a_key)
{
    expect_bad_manifest(HEAD "compile: {extra_options: [-I/opt]}\n", "k.yaml:5:", "include_dirs");
    expect_bad_manifest(HEAD "compile: {extra_options: -arch=sm_80}\n", "k.yaml:5:", "`arch`");
    expect_bad_manifest(HEAD "compile: {extra_options: -DA -DB}\n",
                        "k.yaml:5:", "one whole option");
}

Test(manifest, routes_are_described_and_give_their_own_targets_an_inbox)
{
    load_manifest(HEAD "    request: {a: u8}\n"
                       "    forwards: {on: {to: other.n, fields: {b: u8}, optional: true}}\n"
                       "sends: {again: m}\npublishes: {tick: clock.tick}\n");
    expect_described("/messages/0/inbox", "true");
    expect_described("/routes/0/kernel", "\"k\"");
    expect_described("/routes/1/topic", "\"clock.tick\"");
    expect_described("/routes/2/from", "\"m\"");
    expect_described("/routes/2/type", "\"on_message\"");
    expect_described("/types/on_message/size", "1");
}

Test(manifest, a_bad_route_is_refused_at_its_line)
{
    expect_bad_manifest(HEAD "sends: {r: other}\n", "k.yaml:5:", "KERNEL.MESSAGE");
    expect_bad_manifest(HEAD "sends: {r: a.b.c}\n", "k.yaml:5:", "KERNEL.MESSAGE");
    expect_bad_manifest(HEAD "sends: {R: m}\n", "k.yaml:5:", "lower-case");
    expect_bad_manifest(HEAD "sends: [m]\n", "k.yaml:5:", "expected");
    expect_bad_manifest(HEAD "sends: {r: {fields: {a: u8}}}\n", "k.yaml:5:", "'to' is required");
    expect_bad_manifest(HEAD "sends: {r: {to: m, fields: {a: u8}}}\n",
                        "k.yaml:5:", "leave this out");
    expect_bad_manifest(HEAD "sends: {r: {to: a.b, fields: u8}}\n",
                        "k.yaml:5:", "name of a struct");
    expect_bad_manifest(HEAD "sends: {r: {to: a.b, fields: [u8]}}\n", "k.yaml:5:", "expected");
    expect_bad_manifest(HEAD "sends: {r: m}\npublishes: {r: t}\n", "k.yaml:6:", "line 5");
    expect_bad_manifest(HEAD "publishes: {r: ringd.x}\n", "k.yaml:5:", "ringd.");
    expect_bad_manifest(HEAD "publishes: {r: {topic: t, fields: {a: 'u8[99999]'}}}\n",
                        "k.yaml:5:", "max_output_bytes");
    expect_bad_manifest(HEAD "    subscribe: 'a.'\n", "k.yaml:5:", "whole name");
    expect_bad_manifest(HEAD "    forwards: {r: n}\n  - {name: n, reply: {a: u8}}\n",
                        "k.yaml:5:", "same reply fields");
    expect_bad_manifest(HEAD "    batch: true\nsends: {r: m}\nmessaging: shared_memory\n",
                        "k.yaml:7:", "use atomic_queue");
    expect_bad_manifest(HEAD "messaging: p2p\n", "k.yaml:5:", "p2p needs several GPUs");
}
