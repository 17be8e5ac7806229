/* The YAML reader: what it tolerates, what it refuses, and how it says so. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "daemon/yaml/yaml.h"

struct settings {
    const char *name;
    uint32_t queue_capacity;
    int32_t priority;
    bool fast;
    int mode;
    const struct rd_yaml *rest;
};

static const char *const modes[] = {"persistent", "event_driven", NULL};

#define KEY(key, kind) .name = #key, .type = RD_KEY_##kind, .offset = offsetof(struct settings, key)
static const struct rd_key keys[] = {
    {KEY(name, STRING), .required = true},
    {KEY(queue_capacity, U32), .min = 1, .max = 65536},
    {KEY(priority, I32), .min = -128, .max = 127},
    {KEY(fast, BOOL)},
    {KEY(mode, CHOICE), .choices = modes},
    {KEY(rest, NODE)},
    {0},
};

static struct rd_yaml *tree;
static struct settings settings;
static struct rd_error err;

static void release(void)
{
    rd_yaml_free(tree);
}

TestSuite(yaml, .fini = release);

static int read_bytes(const void *text, size_t size)
{
    release();
    settings = (struct settings){.queue_capacity = 7};
    tree = rd_yaml_parse("a.yaml", text, size, &err);
    return tree ? rd_yaml_read(tree, keys, &settings, &err) : err.status;
}

static void accept_text(const char *text)
{
    cr_assert_eq(read_bytes(text, strlen(text)), 0, "%s", err.text);
}

static void expect_refusal(const char *text, const char *start)
{
    cr_assert_eq(read_bytes(text, strlen(text)), RINGD_E_INVALID, "accepted: %.200s", text);
    cr_expect(strncmp(err.text, start, strlen(start)) == 0, "wanted \"%s\", got \"%s\"", start,
              err.text);
}

Test(yaml, a_table_fills_a_struct)
{
    accept_text("name: a b\nqueue_capacity: 12\npriority: -3\nfast: true\nmode: event_driven\n"
                "rest:\n  - x\n  - y\n");
    cr_expect_str_eq(settings.name, "a b");
    cr_expect(settings.queue_capacity == 12 && settings.priority == -3);
    cr_expect(settings.fast && settings.mode == 1);
    cr_expect_eq(settings.rest->line, 6);
    cr_expect_eq(rd_yaml_item(settings.rest, 1)->line, 8);
}

Test(yaml, a_null_leaves_the_default_but_a_quoted_one_is_text)
{
    accept_text("name: 'null'\nqueue_capacity:\n");
    cr_expect_str_eq(settings.name, "null");
    cr_expect_eq(settings.queue_capacity, 7);
}

Test(yaml, a_file_saved_on_windows_reads_like_a_clean_one)
{
    accept_text("\xef\xbb\xbfname: a\r\nqueue_capacity: \"64\"\r\nfast: 'Yes'\r\n"
                "mode: Event-Driven\r\n");
    cr_expect_str_eq(settings.name, "a");
    cr_expect(settings.queue_capacity == 64 && settings.fast && settings.mode == 1);
}

Test(yaml, utf16_is_read)
{
    static const char text[] = "\xff\xfen\0a\0m\0e\0:\0 \0\xe9\0\r\0\n\0";
    cr_assert_eq(read_bytes(text, sizeof text - 1), 0, "%s", err.text);
    cr_expect_str_eq(settings.name, "\xc3\xa9");
}

Test(yaml, a_whole_number_may_be_spelled_many_ways)
{
    static const char *const spellings[] = {"1000",   "01000", "+1000", "1_000",
                                            "1000.0", "1e3",   "0x3e8", "0o1750"};
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        char text[64];
        snprintf(text, sizeof text, "name: a\nqueue_capacity: %s", spellings[i]);
        accept_text(text);
        cr_expect_eq(settings.queue_capacity, 1000, "%s", spellings[i]);
    }
}

Test(yaml, a_wrong_value_gets_its_line_its_key_and_what_was_expected)
{
    expect_refusal("name: a\nqueue_capacity: 0",
                   "a.yaml:2: queue_capacity: must be from 1 to 65536");
    expect_refusal("priority: 1e30", "a.yaml:1: priority: must be from -128 to 127");
    expect_refusal("priority: 1.5", "a.yaml:1: priority: expected a whole number, not '1.5'");
    expect_refusal("priority: nan", "a.yaml:1: priority: expected a whole number");
    expect_refusal("priority: 1.000", "a.yaml:1: priority: expected a whole number");
    expect_refusal("fast: maybe", "a.yaml:1: fast: expected true or false, not 'maybe'");
    expect_refusal("mode: lazy", "a.yaml:1: mode: expected persistent or event_driven, not 'lazy'");
    expect_refusal("name: [a]", "a.yaml:1: name: expected text, not a list");
    expect_refusal("- name", "a.yaml:1: expected a map");
}

Test(yaml, an_unknown_key_gets_a_suggestion_or_else_the_list_of_keys)
{
    expect_refusal("name: a\nqueue_capacty: 1",
                   "a.yaml:2: queue_capacty: unknown key; did you mean 'queue_capacity'?");
    expect_refusal("zzzzzz: 1", "a.yaml:1: zzzzzz: unknown key; expected name, queue_capacity,");
}

Test(yaml, a_required_key_is_named)
{
    expect_refusal("", "a.yaml:1: 'name' is required");
    expect_refusal("name:\n", "a.yaml:1: 'name' is required");
}

Test(yaml, a_key_given_twice_gets_both_lines)
{
    expect_refusal("name: a\nfast: no\nname: b",
                   "a.yaml:3: name: given twice; the first is on line 1");
}

Test(yaml, brackets_in_flow_style_are_told_to_be_quoted)
{
    expect_refusal("\nrest: {type: f32[]}", "a.yaml:2: inside { } or [ ], a value with brackets");
    expect_refusal("rest: {a: b, x: f32[4], c: d}", "a.yaml:1: inside { } or [ ], a value with");
}

Test(yaml, an_expression_that_breaks_the_syntax_is_told_to_be_quoted)
{
    static const char *const texts[] = {"a: 1\nb: [\"${x}\", ${y}]\n", "a: 1\nb: ${x ? 1 : 2}\n"};
    for (size_t i = 0; i < 2; i++) {
        struct rd_error refusal;
        cr_assert_null(rd_yaml_parse("t.yaml", texts[i], strlen(texts[i]), &refusal));
        cr_expect(strstr(refusal.text, "t.yaml:2:") && strstr(refusal.text, "put quotes around"),
                  "%s", refusal.text);
    }
}

Test(yaml, broken_text_gets_its_line)
{
    expect_refusal("name: a\nrest:\n\tx: 1", "a.yaml:3: found character that cannot start any "
                                             "token; indent with spaces");
    expect_refusal("name:\xc2\xa0x\nfast: no\n", "a.yaml:1: a no-break space");
    expect_refusal("name:\xc2\xa0x\n\n# so\nfast: no\n", "a.yaml:1: a no-break space");
    expect_refusal("fast: no\nname:\xc2\xa0x\n\n# so\nrest: 1\n", "a.yaml:2: a no-break space");
    expect_refusal("name: a\n# caf\xe9\n", "a.yaml:2: ");
    expect_refusal("name: a\nrest: {x: 1\n", "a.yaml:3: did not find expected");
    expect_refusal("name: \"a\\0b\"", "a.yaml:1: text may not hold a NUL");
}

Test(yaml, a_second_document_is_refused_unless_it_is_empty)
{
    accept_text("---\nname: a\n---\n");
    expect_refusal("name: a\n---\nname: b\n", "a.yaml:3: a second document");
}

Test(yaml, aliases_and_merges_are_followed)
{
    accept_text("rest: &base {name: &n base, priority: 5}\n<<: *base\npriority: 6\n");
    cr_expect_str_eq(settings.name, "base");
    cr_expect_eq(settings.priority, 6);
}

Test(yaml, an_alias_cannot_hold_itself)
{
    expect_refusal("rest: &loop [*loop]", "a.yaml:1: *loop: no complete &loop");
}

Test(yaml, aliases_cannot_expand_without_bound)
{
    char text[2048] = "[&a0 x";
    for (int i = 1; i < 28; i++)
        snprintf(text + strlen(text), 40, ", &a%d [*a%d, *a%d]", i, i - 1, i - 1);
    expect_refusal(text, "a.yaml:1: aliases expand to more than");
}

Test(yaml, depth_is_bounded)
{
    static char text[100000];
    memset(text, '[', sizeof text - 1);
    expect_refusal(text, "a.yaml:1: nested more than 32 levels");
}

Test(yaml, an_endless_file_is_refused)
{
    cr_expect_null(rd_yaml_load("/dev/zero", &err));
    cr_expect_str_eq(err.text, "/dev/zero: larger than the limit of 1 MiB");
}
