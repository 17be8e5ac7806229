/* Where kernels come from: `ringctl load` over a restart, and the configuration over a reload. */
#include "tests/system/harness/saved.h"

#include <sys/stat.h>

static bool is_loaded(const char *kernel)
{
    return strstr(json_text(ringctl("list")), text("\"id\":\"%s\"", kernel));
}

static void configure(const char *const *kernels, const char *more)
{
    const char *list = "";

    for (; *kernels; kernels++)
        list = text("%s\"%s\", ", list, manifest(*kernels));
    write_text("ringd.yaml", text("kernels: [%s]\n%s", list, more));
}

/* A kernel whose reply takes something from each way in which files name other files. */
static void write_scattered_kernel(void)
{
    const uint32_t bias = 1000;

    ASSERT_EQ(mkdir(temp_path("src"), 0700), 0);
    ASSERT_EQ(mkdir(temp_path("src/app"), 0700), 0);
    ASSERT_EQ(mkdir(temp_path("src/real"), 0700), 0);
    ASSERT_EQ(symlink(temp_path("src/real"), temp_path("src/link")), 0);
    write_npy("src/bias.npy", "<u4", "1,", &bias, sizeof bias);
    write_text("src/types.yaml", "types: {total: {n: u32}}\n");
    write_text("src/real/tens.h", "#define TENS 20 /* \xff */\n");
    write_text("src/hundreds.h", "#define HUNDREDS 300\n");
    write_text("src/app/sum.cu",
               text("#include <ringd/kernel.h>\n#include \"tens.h\"\n#include \"%s\"\n"
                    "RINGD_HANDLER int sum(ringd_ctx *ctx, const sum_request *, sum_reply *out)\n"
                    "{ out->all.n = *RINGD_STATE(ctx, bias) + HUNDREDS + TENS + "
                    "RINGD_STATE_LEN(ones); return 0; }\n",
                    temp_path("src/hundreds.h")));
    write_text("src/base.yaml",
               text("id: base\nsource: %s\ninclude: types.yaml\ncompile: {include_dirs: [link]}\n"
                    "params: {ones: {type: int, default: 1}, bias: {type: path, default: null}}\n"
                    "state:\n  bias: {type: u32, shape: [1], file: \"${bias}\"}\n"
                    "  ones: {type: u8, shape: [\"${ones}\"]}\n"
                    "messages: [{name: sum, access: read, request: {}, reply: {all: total}}]\n",
                    temp_path("src/app/sum.cu")));
    write_text("src/app/sum.yaml", "id: unnamed\nextends: ../base.yaml\n");
}

static const char *settings_of(const char *kernel)
{
    json_object *description = ringctl("describe", kernel);

    json_object_object_del(description, "epochs");
    return json_text(description);
}

SYSTEM_TEST(reload, a_loaded_kernel_comes_back_whole_and_paused_though_its_files_are_gone)
{
    write_scattered_kernel();
    daemon_start_empty();
    ASSERT_EQ(chdir(temp_path("src")), 0);
    ringctl("load", "app/sum.yaml", "--id", "sum", "--set", "ones=4", "--set", "bias=bias.npy");
    const char *described = settings_of("sum");
    ringctl("pause", "sum");
    kill_without_saving();
    ASSERT_EQ(chdir("/"), 0);
    ASSERT_EQ(rename(temp_path("src"), temp_path("moved")), 0);

    ASSERT_EQ(check().status, 0);
    start_again();
    cr_assert_str_eq(text_at(kernel_status("sum"), "/state"), "paused");
    cr_assert_str_eq(text_at(kernel_status("sum"), "/manifest"), temp_path("src/app/sum.yaml"));
    cr_assert_str_eq(settings_of("sum"), described);
    ringctl("resume", "sum");
    ASSERT_JSON(ringctl("call", "sum", "{}"), "{'all': {'n': 1324}}");
}

SYSTEM_TEST(reload, an_unloaded_kernel_leaves_no_snapshot_and_does_not_come_back_after_a_restart)
{
    daemon_start_empty();
    ringctl("load", "counter");
    add(5);
    restart();
    cr_assert(is_loaded("counter") && exists(snapshot_path("counter", "")));

    ringctl("unload", "counter", "--discard-state");
    cr_assert(!exists(snapshot_path("counter", "")));
    restart();
    cr_assert(!is_loaded("counter"));
}

SYSTEM_TEST(reload, a_stored_kernel_that_does_not_load_keeps_its_state_and_stops_no_other)
{
    daemon_start("echo");
    ringctl("load", "counter");
    add(5);
    for (int round = 0; round < 2; round++) {
        ASSERT_EQ(daemon_stop(SIGTERM), 0);
        damage(temp_path("state/kernels/counter.kernel"));
        ASSERT_EQ(check().status, 1);
        start_again();
        ASSERT_MENTIONS(text_at(ringctl("status"), "/dormant/0/error"),
                        "counter.kernel is damaged");
        cr_assert(is_loaded("echo"));
        ASSERT_MENTIONS(ringctl_refused("unload", "counter"), "has_state");
        cr_assert(exists(snapshot_path("counter", "")));
        if (round == 0) {
            ringctl("load", "counter");
            ASSERT_EQ(add(0), 5);
        } else {
            ringctl("unload", "counter", "--discard-state");
        }
        ASSERT_JSON(json_at(ringctl("status"), "/dormant"), "[]");
    }
    cr_assert(!exists(snapshot_path("counter", "")));
}

SYSTEM_TEST(reload, a_stored_kernel_of_the_first_format_still_opens)
{
    struct outcome checked = run_ringd("--check", "--state-dir", source_path("tests/golden/v1"));

    cr_assert(checked.status == 0, "%s", checked.all);
}

SYSTEM_TEST(reload, sighup_loads_and_unloads_what_the_file_lists_and_discards_no_state)
{
    daemon_start("counter", "store");
    int64_t epoch = status_of("counter", "/epoch");
    add(5);
    ringctl("load", manifest("scale"));

    configure(LIST("echo", "store"), "");
    ASSERT_EQ(kill(daemon_pid(), SIGHUP), 0);
    EVENTUALLY(strstr(daemon_log(), "ringd: reloaded"), "it never reloaded");
    cr_assert(is_loaded("echo") && is_loaded("scale") && !is_loaded("counter"));
    cr_assert(!strstr(daemon_log(), "replaced store"));
    ringctl("load", manifest("store"));
    ASSERT_MENTIONS(daemon_log(), "replaced store"); /* so it would have said so */

    configure(LIST("counter"), "");
    ringctl("reload");
    ASSERT_EQ(add(0), 5);
    ASSERT_EQ(status_of("counter", "/epoch"), epoch);
}

SYSTEM_TEST(reload, a_reload_of_a_bad_configuration_changes_nothing)
{
    const struct {
        const char *kernel, *more, *cause;
    } cases[] = {
        {"counter", "limtis: {}\n", "ringd.yaml:3"},
        {temp_path("absent.yaml"), "", "absent.yaml"},
        {"echo", "", "both have the id"},
        {variant("store", "id: counter"), "", "--reset-state"},
    };

    daemon_start("counter");
    add(5);
    for (size_t i = 0; i < COUNT(cases); i++) {
        configure(LIST("echo", cases[i].kernel), text("limits: {lanes: 0}\n%s", cases[i].more));
        ASSERT_MENTIONS(ringctl_refused("reload"), cases[i].cause);
        cr_assert(!is_loaded("echo"));
    }
    ringd_close(open_queue(LANE, "counter"));
    ASSERT_EQ(add(0), 5);
}

SYSTEM_TEST(reload, settings_apply_at_once_or_are_named_as_needing_a_restart)
{
    daemon_start("counter");
    add(5);
    configure(LIST("counter"), "snapshots: {interval_ms: 5}\ncache_dir: elsewhere\n"
                               "limits: {message_bytes: 1048576}\n");
    ASSERT_JSON(ringctl("reload"), "{'needs_restart': ['limits.message_bytes', 'cache_dir']}");
    ASSERT_MENTIONS(daemon_log(), "cache_dir has changed, and needs a restart");
    EVENTUALLY(exists(snapshot_path("counter", "latest")), "the interval did not change");
}

SYSTEM_TEST(reload, ringctl_load_wins_until_it_loads_what_the_configuration_lists)
{
    const char *other = variant("counter", "queue_capacity: 8");

    daemon_start("counter");
    ringctl("load", other);
    ringctl("reload");
    cr_assert_str_eq(text_at(kernel_status("counter"), "/manifest"), other);
    restart();
    cr_assert_str_eq(text_at(kernel_status("counter"), "/manifest"), other);

    ringctl("load", manifest("counter"));
    configure(LIST(NULL), "");
    ringctl("reload");
    cr_assert(!is_loaded("counter"));
}

static const char *counter_adding(int by)
{
    return variant("counter",
                   text("messages:\n"
                        "  - {name: add, access: keyed, reply: {value: i64},\n"
                        "     request: {by: {type: i64, default: %d}}}\n"
                        "  - {name: get, access: keyed, request: {}, reply: {value: i64}}",
                        by));
}

SYSTEM_TEST(reload, a_load_that_changes_a_fields_default_makes_callers_attach_again)
{
    daemon_start(counter_adding(1));
    ringd_queue *queue = open_queue(LANE, "counter");
    ringctl("load", counter_adding(1));
    ASSERT_EQ(status_of("counter", "/lanes"), 1);
    ringctl("load", counter_adding(2));
    ASSERT_EQ(status_of("counter", "/lanes"), 0);
    ringd_close(queue);
}

SYSTEM_TEST(reload, a_load_warns_of_a_header_that_it_cannot_store)
{
    write_text("named.h", "#include <ringd/kernel.h>\n");
    write_text("named.cu", "#define HEADER \"named.h\"\n#include HEADER\n"
                           "RINGD_HANDLER int go(ringd_ctx *, const go_request *, go_reply *)\n"
                           "{ return 0; }\n");
    daemon_start_empty();
    json_object *loaded = ringctl(
        "load", write_text("named.yaml", "id: named\nsource: named.cu\nmessages: [{name: go}]\n"));

    ASSERT_MENTIONS(text_at(loaded, "/warnings"), "a header that a macro names is not stored");
    cr_assert_str_empty(text_at(ringctl("load", manifest("echo")), "/warnings"));
}
