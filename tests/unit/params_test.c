/* A manifest's parameters, what they expand to, counted and growable states, and `extends`. */
#include <sys/stat.h>

#include "tests/unit/manifest_support.h"

/* The arguments of `--set`, for the loads that follow in this block. */
#define SET(...) (load_options.settings = (const char *const[]){__VA_ARGS__, NULL})

#define TYPED                                                           \
    HEAD "params:\n"                                                    \
         "  dim: {type: int, min: 1, max: 64, default: 8}\n"            \
         "  metric: {type: word, choices: [ip, cosine], default: ip}\n" \
         "  rate: {type: float, min: 0, max: 1, default: 0.5}\n"        \
         "  layers: {type: ints, min: 1, default: [2, 3, 4]}\n"         \
         "  weights: {type: path, default: null}\n"                     \
         "  label: plain\n"

/* What follows TYPED is on this line. */
#define AFTER "k.yaml:12:"

MANIFEST_SUITE(params);

Test(params, a_parameters_type_is_inferred_from_its_default)
{
    load_manifest(HEAD "params: {a: 3, b: 2.0, c: True, d: ip, e: [1, 2], f: [x, y]}\n");
    expect_described("/params",
                     "{\"a\":3,\"b\":2.0,\"c\":true,\"d\":\"ip\",\"e\":[1,2],\"f\":[\"x\",\"y\"]}");
}

Test(params, settings_are_taken_as_people_type_them_and_the_last_wins)
{
    SET("dim=2", "dim=1e1", "metric=Cosine", "rate=.25", "layers=[5, 6 ]");
    load_manifest(TYPED);
    expect_described("/params", "{\"dim\":10,\"metric\":\"cosine\",\"rate\":0.25,\"layers\":[5,6],"
                                "\"weights\":null,\"label\":\"plain\"}");
}

Test(params, a_bad_setting_is_reported_with_its_option)
{
    static const char *const cases[][3] = {
        {"dim=65", "--set dim:", "from 1 to 64, not 65"},
        {"dim=", "--set dim:", "whole number"},
        {"dim=${processors}", "--set dim:", "whole number"},
        {"metric=l2", "--set metric:", "ip or cosine, not 'l2'"},
        {"rate=1.5", "--set rate:", "at most 1"},
        {"rate=nan", "--set rate:", "finite"},
        {"layers=4,0", "--set layers:", "at least 1, not 0"},
        {"layers=4,,2", "--set layers:", "whole number"},
        {"metrc=ip", "--set metrc:", "did you mean 'metric'?"},
        {"zzzzzz=1", "--set zzzzzz:", "has dim, metric, rate"},
        {"dim", "--set dim:", "NAME=VALUE"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SET(cases[i][0]);
        expect_bad_manifest(TYPED, cases[i][1], cases[i][2]);
    }
}

Test(params, a_missing_value_says_how_to_give_it)
{
    expect_bad_manifest(HEAD "params:\n  dim: {type: int}\n", "k.yaml:6: dim:", "--set dim=");
}

Test(params, a_bad_declaration_gets_its_line)
{
    expect_bad_manifest(TYPED "  n: {type: int, max: 4, default: 5}\n", AFTER " n:", "not 5");
    expect_bad_manifest(TYPED "  n: {type: int, choices: [a]}\n", AFTER, "only a word");
    expect_bad_manifest(TYPED "  n: {type: word, min: 1}\n", AFTER, "only a number");
    expect_bad_manifest(TYPED "  n: {type: word, choices: [a, A]}\n", AFTER, "twice");
    expect_bad_manifest(TYPED "  n: {type: int, defalt: 1}\n", AFTER, "'default'");
    expect_bad_manifest(TYPED "  n:\n", AFTER, "a default or a type");
    expect_bad_manifest(TYPED "  processors: 1\n", AFTER, "choose another");
}

Test(params, text_that_could_become_code_is_refused)
{
    expect_bad_manifest(TYPED "  a b: 1\n", AFTER, "lower-case letters");
    expect_bad_manifest(TYPED "  n: {type: word, choices: [\"a()\"]}\n", AFTER, "a word of");
    expect_bad_manifest(TYPED "compile: {extra_options: [\"-DW=${weights}\"]}\n", AFTER,
                        "a path can only go");
    SET("label=a\"); int x; (\"");
    expect_bad_manifest(TYPED, "--set label:", "a word of");
}

Test(params, parameters_may_use_each_other_in_any_order)
{
    load_manifest(HEAD "params: {a: \"${b * 2}\", b: \"${processors + 1}\"}\n");
    expect_described("/params", "{\"a\":266,\"b\":133}");
}

Test(params, a_cycle_among_parameters_is_refused)
{
    expect_bad_manifest(HEAD "params:\n  a: ${b}\n  b: ${a}\n", "k.yaml:7: b:", "a cycle");
}

Test(params, an_expression_may_stand_in_any_value)
{
    save_file("shared.yaml", "types:\n  row: {x: \"f32[${dim}]\"}\n");
    load_manifest(TYPED
                  "grid: ${layers}\nqueue: {profiling: \"${dim > 4}\"}\ninclude: shared.yaml\n"
                  "compile: {extra_options: \"-D${metric}=${rate}+$${dim}\"}\n");
    expect_described("/grid", "[2,3,4]");
    expect_described("/queue/profiling", "true");
    expect_described("/types/row/size", "32");
    expect_described("/compile/extra_options", "[\"-Dip=0.5+${dim}\"]");
}

Test(params, a_bad_expression_gets_its_line_and_its_text)
{
    expect_bad_manifest(TYPED "grid: ${dim / 0}\n", AFTER " grid: in '${dim / 0}':", "by zero");
    expect_bad_manifest(TYPED "grid: ${dim\n", AFTER, "expected '}' at the end");
    expect_bad_manifest(TYPED "grid: ${dim - 8}\n", AFTER, "from 1 to 65535, not 0");
    expect_bad_manifest(TYPED "on_launch: a${layers}\n", AFTER, "is a list");
}

Test(params, a_value_that_mentions_a_null_is_left_out)
{
    load_manifest(TYPED "  n: {type: int, default: null}\ngrid: [\"${n}\"]\n"
                        "compile: {extra_options: [\"-DN=${n}\", -DM]}\n"
                        "state:\n  w: {type: f32, file: \"${weights}/w.npy\"}\n");
    expect_described("/grid", "[16,1,1]");
    expect_described("/compile/extra_options", "[\"-DM\"]");
    expect_described("/state/0/file", "null");
}

Test(params, a_counted_state_is_copied_with_its_index)
{
    SET("weights=/w");
    load_manifest(TYPED "state:\n  w:\n    count: ${len(layers) - 1}\n    type: f32\n"
                        "    shape: [\"${layers[i + 1]}\", \"${layers[i]}\"]\n"
                        "    file: ${weights}/${i}.npy\n  none: {count: 0, type: u8}\n");
    cr_expect_eq(loaded->kernel.state_count, 2);
    expect_described("/state/0/shape", "[3,2]");
    expect_described("/state/1/shape", "[4,3]");
    expect_described("/state/1/name", "\"w1\"");
    cr_expect_str_eq(loaded->kernel.states[1].file, "/w/1.npy");
}

#define COLUMNS                                                                       \
    HEAD "    request: {\"${names}_min\": u8, \"${len(names) ? 'some' : ''}\": u8}\n" \
         "params: {names: {type: words, max_items: 2, default: []}}\n"                \
         "state: {\"${names}\": {type: u8, shape: \"${i + 1}\"}}\n"

Test(params, a_key_with_a_list_is_repeated_for_each_item)
{
    SET("names=x,y");
    load_manifest(COLUMNS);
    expect_described("/messages/0/request/fields/1/name", "\"y_min\"");
    expect_described("/messages/0/request/fields/2/name", "\"some\"");
    expect_described("/state/1/name", "\"y\"");
    expect_described("/state/1/shape", "[2]");
}

Test(params, a_key_that_is_empty_or_has_an_empty_list_is_left_out)
{
    load_manifest(COLUMNS);
    expect_described("/messages/0/request/fields", "[]");
    cr_expect_eq(loaded->kernel.state_count, 0);
}

Test(params, a_list_may_not_repeat_a_key_or_pass_its_max_items)
{
    SET("names=x,x");
    expect_bad_manifest(COLUMNS, "k.yaml:5:", "x_min");
    SET("names=x,y,z");
    expect_bad_manifest(COLUMNS, "", "at most 2 items");
}

Test(params, an_impossible_count_is_refused)
{
    load_manifest(HEAD "state:\n  w: {count: 32, type: u8}\n");
    expect_bad_manifest(HEAD "state:\n  w: {count: 32, type: u8}\n  x: u8\n",
                        "k.yaml:5:", "at most 32 states");
    expect_bad_manifest(HEAD "state:\n  w: {count: -1, type: u8}\n", "k.yaml:6: count:", "0 to 32");
    expect_bad_manifest(HEAD "state:\n  w: {count: 2, type: u8}\n  w1: u8\n",
                        "k.yaml:7: w1:", "line 6");
    expect_bad_manifest(HEAD "    access: keyed\nstate:\n  w: {count: 2, type: u8, per_key: 1}\n",
                        "k.yaml:7: count:", "per-key");
}

#define GROWABLE \
    HEAD "    access: keyed\nstate:\n  rows: {type: f32, shape: [9, 2], length: used}\n"

Test(params, a_length_is_described)
{
    load_manifest(GROWABLE "  used: u64\n");
    expect_described("/state/0/length", "\"used\"");
    expect_described("/state/1/length", "null");
}

Test(params, a_length_must_name_one_plain_u64)
{
    expect_bad_manifest(GROWABLE "  use: u64\n", "k.yaml:7: length:", "did you mean 'use'?");
    expect_bad_manifest(GROWABLE "  used: u32\n", "k.yaml:7: length:", "must be a u64");
    expect_bad_manifest(GROWABLE "  used: {type: u64, shape: 1}\n", "k.yaml:7:", "no `shape`");
    expect_bad_manifest(GROWABLE "  used: {type: u64, per_key: 1}\n", "k.yaml:7:", "`per_key`");
}

Test(params, only_arrays_with_the_same_room_grow_together)
{
    expect_bad_manifest(GROWABLE "  used: u64\n  b: {type: u8, length: used}\n",
                        "k.yaml:9:", "needs a `shape`");
    expect_bad_manifest(GROWABLE "  used: u64\n  b: {type: u8, shape: 8, length: used}\n",
                        "k.yaml:9:", "9 rows, not 8");
    expect_bad_manifest(GROWABLE
                        "  used: u64\n  b: {type: u8, shape: 9, length: used, per_key: 1}\n",
                        "k.yaml:9:", "per-key");
}

Test(params, a_manifest_replaces_its_bases_keys_and_values)
{
    save_file("base.yaml", TYPED "block: ${dim}\nqueue: {profiling: true}\non_launch: warm\n");
    save_file("middle.yaml", "extends: base.yaml\nparams: {dim: 2, metric: cosine}\n");
    SET("extra=5");
    load_manifest("extends: middle.yaml\nid: mine\nqueue: {priority: 1}\non_launch: null\n"
                  "params: {dim: \"${2 * extra}\", extra: {type: int}}\n");
    expect_described("/id", "\"mine\"");
    expect_described("/block", "[10,1,1]");
    expect_described("/params/metric", "\"cosine\"");
    expect_described("/queue/profiling", "false");
    expect_described("/on_launch", "null");
}

Test(params, a_relative_path_starts_at_the_file_or_directory_that_gave_it)
{
    cr_assert_eq(mkdir("sub", 0700), 0);
    save_file("sub/base.yaml", HEAD "params: {a: {type: path, default: a}, b: {type: path}, "
                                    "c: {type: path}}\n");
    SET("c=x/c");
    load_manifest("extends: sub/base.yaml\nparams: {b: b}\n");
    expect_contains(loaded->source, FOLDER "/sub/k.cu");
    expect_contains(loaded->params[0].items->text, FOLDER "/sub/a");
    expect_contains(loaded->params[1].items->text, FOLDER "/b");
    expect_contains(loaded->params[2].items->text, FOLDER "/x/c");
}

Test(params, an_empty_setting_makes_an_optional_parameter_null_again)
{
    save_file("base.yaml", TYPED);
    SET("weights=");
    load_manifest("extends: base.yaml\nparams: {weights: w}\n");
    expect_described("/params/weights", "null");
}

Test(params, a_bad_extends_is_reported_in_the_file_at_fault)
{
    expect_bad_manifest("extends: base.yaml\n", "k.yaml:1: extends:", "No such file");
    save_file("base.yaml", "\nextends: ./k.yaml\n");
    expect_bad_manifest("extends: base.yaml\n", "base.yaml:2: extends:", "a cycle");
    save_file("base.yaml", TYPED);
    expect_bad_manifest("extends: base.yaml\nparams:\n  dims: 3\n", "k.yaml:3: dims:", "'dim'");
    expect_bad_manifest("extends: base.yaml\nparams:\n  dim: 99\n", "k.yaml:3: dim:", "not 99");
}

Test(params, a_built_in_is_extended_by_its_name)
{
    load_manifest("extends: echo\n");
    expect_contains(loaded->source, "/echo.cu");
}

Test(params, an_unknown_built_in_is_refused_with_the_list_of_them)
{
    expect_bad_manifest("extends: ecko\n", "k.yaml:1: extends: 'ecko' is neither", "echo, ");
}

Test(params, a_name_without_its_extension_is_pointed_to_the_file)
{
    save_file("base.yaml", HEAD);
    expect_bad_manifest("extends: base\n", "k.yaml:1: extends:", "did you mean 'base.yaml'?");
}

Test(params, an_id_from_the_command_line_replaces_the_manifests)
{
    load_options.id = "faces";
    load_manifest(HEAD);
    expect_described("/id", "\"faces\"");
}

Test(params, an_id_from_the_command_line_is_checked_like_the_manifests)
{
    load_options.id = "a\"b";
    expect_bad_manifest(HEAD, "--id: ", "lower-case");
}
