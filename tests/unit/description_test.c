/* A kernel's description, written as JSON and read back. */
#include "tests/unit/manifest_support.h"

MANIFEST_SUITE(description);

/* It has something of every kind. */
static const char manifest[] =
    "id: k\n"
    "source: k.cu\n"
    "params: {n: 4, rate: 0.5, sizes: [1, 2]}\n"
    "threads: [64, 2]\n"
    "queue: {priority: -3}\n"
    "compile: {arch: sm_90a, include_dirs: [.], extra_options: [-DN=1]}\n"
    "statuses: {7: no such row}\n"
    "types: {point: {x: {type: f32, default: 1.5}}}\n"
    "state:\n"
    "  rows: {type: f32, shape: [8, 2], saved_rows: 0, row_range: [0.5, 2]}\n"
    "  count: u64\n"
    "sends: {again: m, away: {to: other.m, fields: point, optional: true}}\n"
    "publishes: {news: k.news}\n"
    "messages:\n"
    "  - {name: m, access: read, request: {at: point}, reply: {y: u32}}\n"
    "  - {name: f, subscribe: a.b, reply: {y: u32}, forwards: {on: m}}\n";

static struct rd_description copy;
static struct rd_error why;

static json_object *written(void)
{
    static const char *const settings[] = {"n=5", NULL};

    load_options.settings = settings;
    load_manifest(manifest);
    return rd_description_to_json(&loaded->kernel);
}

static int try_reading(json_object *json)
{
    int status = rd_description_from_json(&copy, json, &why);

    rd_description_release(&copy);
    return status;
}

Test(description, a_description_survives_writing_and_reading)
{
    json_object *first = written(), *second;

    cr_assert_eq(rd_description_from_json(&copy, first, &why), 0, "%s", why.text);
    second = rd_description_to_json(&copy);
    cr_expect_str_eq(rd_json_text(second, false), rd_json_text(first, false));
    rd_description_release(&copy);
    json_object_put(first);
    json_object_put(second);
}

Test(description, reading_finds_what_routes_and_states_refer_to)
{
    json_object *json = written();

    cr_assert_eq(rd_description_from_json(&copy, json, &why), 0, "%s", why.text);
    cr_expect_eq(copy.routes[0].own, &copy.messages[0]);
    cr_expect_eq(copy.routes[0].type, copy.schema->messages[0].request);
    cr_expect_str_eq(copy.routes[1].type->name, "point");
    cr_expect_null(copy.routes[2].type);
    cr_expect_eq(copy.routes[3].from_index, 1);
    cr_expect_eq(copy.states[1].type->size, 8);
    rd_description_release(&copy);
    json_object_put(json);
}

static bool is_among(const char *key, const char *const *keys)
{
    while (*keys && strcmp(*keys, key) != 0)
        keys++;
    return *keys;
}

/* Takes away each key of each map in turn, or gives it a value of another type. */
static unsigned damage_each_key(json_object *root, bool remove)
{
    static const char *const maps[] = {"",
                                       "/queue",
                                       "/compile",
                                       "/statuses/0",
                                       "/messages/0",
                                       "/state/0",
                                       "/routes/1",
                                       "/types/point/fields/0",
                                       NULL};
    static const char *const optional[] = {
        "params_given_by",     "required",          "whole_folder",    "saved_rows",
        "row_range",           "default",           "read_only",       "workspace_bytes",
        "constants_bytes",     "constants_digest",  "model",           "model_digest",
        "small_request_bytes", "small_reply_bytes", "split_adding",    "triton",
        "max_batch",           "durability",        "declared_writes", NULL};
    unsigned count = 0;

    for (const char *const *pointer = maps; *pointer; pointer++) {
        json_object *original, *damaged, *map;

        cr_assert_eq(json_pointer_get(root, *pointer, &original), 0);
        json_object_object_foreach (original, key, value) {
            char named[64];

            if (remove ? is_among(key, optional) : strcmp(key, "default") == 0)
                continue;
            damaged = NULL;
            cr_assert(!json_object_deep_copy(root, &damaged, NULL) &&
                      !json_pointer_get(damaged, *pointer, &map));
            if (remove)
                json_object_object_del(map, key);
            else if (json_object_is_type(value, json_type_boolean))
                rd_json_set_u64(map, key, 1);
            else
                rd_json_set_bool(map, key, true);
            snprintf(named, sizeof named, " %s: %s", key, remove ? "missing" : "expected");
            cr_assert_neq(try_reading(damaged), 0, "%s/%s is not checked", *pointer, key);
            expect_contains(why.text, named);
            json_object_put(damaged);
            count++;
        }
    }
    json_object_put(root);
    return count;
}

Test(description, each_missing_required_key_is_named)
{
    cr_expect_gt(damage_each_key(written(), true), 60);
}

Test(description, each_key_of_the_wrong_type_is_named)
{
    cr_expect_gt(damage_each_key(written(), false), 60);
}

Test(description, keys_that_the_first_release_lacked_are_optional)
{
    json_object *json = written(), *state;

    cr_assert_eq(json_pointer_get(json, "/state/0", &state), 0);
    json_object_object_del(json, "params_given_by");
    json_object_object_del(state, "required");
    json_object_object_del(state, "whole_folder");
    json_object_object_del(state, "row_range");
    cr_expect_eq(try_reading(json), 0, "%s", why.text);
    json_object_put(json);
}

Test(description, keys_of_a_later_release_are_ignored)
{
    json_object *json = written();

    rd_json_set_u64(json, "novelty", 1);
    cr_expect_eq(try_reading(json), 0, "%s", why.text);
    json_object_put(json);
}

Test(description, a_list_that_is_too_long_is_refused)
{
    json_object *json = written(), *shape;

    cr_assert_eq(json_pointer_get(json, "/state/0/shape", &shape), 0);
    while (rd_json_length(shape) <= RD_MAX_RANK)
        json_object_array_add(shape, json_object_new_int(1));
    cr_expect_eq(try_reading(json), RINGD_E_BAD_PAYLOAD);
    expect_contains(why.text, "state: item 0: shape: expected at most 8 items, not 9");
    json_object_put(json);
}

Test(description, a_manifest_cannot_set_a_derived_key)
{
    expect_bad_manifest(HEAD "    max_request_bytes: 8\n", "k.yaml:5", "unknown key");
}
