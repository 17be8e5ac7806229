/* Access rules and NATS exports that match nothing are named. */
#include <sys/stat.h>

#include "tests/system/harness.h"

static const char *configured(const char *more)
{
    return text("kernels: [\"%s\", \"%s\"]\n%s\n", manifest("echo"), manifest("counter"), more);
}

/* All that --check prints of a valid configuration. */
static const char *check(const char *config)
{
    struct outcome outcome = run_ringd("--check", "--config", write_text("checked.yaml", config));

    cr_assert(outcome.status == 0, "%s", outcome.all);
    return outcome.all;
}

SYSTEM_TEST(unmatched_rules, the_start_the_check_and_the_doctor_name_a_misspelt_rule)
{
    const char *config = configured("access: {call: {countr: nobody}}");
    const char *finding = "access.call: 'countr' matches no kernel; did you mean 'counter'?";

    ASSERT_MENTIONS(check(config), finding);
    daemon_start_configured(config);
    ASSERT_MENTIONS(daemon_log(), finding);
    ASSERT_MENTIONS(run_ringctl("doctor").out, "access.call: 'countr' matches no kernel");
    ASSERT_MENTIONS(run_ringctl("doctor").out, "did you mean 'counter'?");
}

SYSTEM_TEST(unmatched_rules, a_reload_names_a_rule_that_matches_no_kernel_until_that_is_loaded)
{
    daemon_start_empty();
    write_text("ringd.yaml", "kernels: []\naccess: {call: {echo: nobody}}");
    ringctl("reload");
    ASSERT_MENTIONS(daemon_log(), "'echo' matches no kernel; correct it, or load that kernel");
    ASSERT_MENTIONS(run_ringctl("doctor").out, "'echo' matches no kernel");

    ringctl("load", manifest("echo"));
    cr_assert(!strstr(run_ringctl("doctor").out, "matches no"));
    cr_assert(!strstr(check(read_text(temp_path("ringd.yaml"))), "matches no"));
}

SYSTEM_TEST(unmatched_rules, every_kind_of_name_in_a_rule_that_matches_nothing_is_named)
{
    static const char *const cases[][2] = {
        {"access: {call: {'cuont*': nobody}}", "'cuont*' matches no kernel; did you mean 'count'"},
        {"access: {call: {add: nobody}}", "but a message; name its kernel, 'counter'"},
        {"access: {put_state: {echo: anyone}}", "'echo' matches no kernel that has state"},
        {"access: {publish: {'price.*': nobody}}\nevents: {local_topics: [prices.]}",
         "access.publish: 'price.*' matches no topic that is exported"},
        {"access: {call: {echo: {users: 1042}}}", "cannot reach the sockets; set socket_group"},
        {"access: {call: {echo: {certificates: shop}}}", "by tls, which nothing listens for"},
        {"access: {put_state: {counter: {transports: tcp}}}", "by tcp, who never have that right"},
        {"nats: {servers: ['nats://127.0.0.1:1'], name: a, kernels: [ecko]}",
         "nats.kernels: 'ecko' matches no kernel; did you mean 'echo'?"},
    };

    cr_assert(!mkdir(temp_path("run"), 0) && !chmod(temp_path("run"), 0755));
    for (size_t i = 0; i < COUNT(cases); i++)
        ASSERT_MENTIONS(check(configured(cases[i][0])), cases[i][1]);
}

SYSTEM_TEST(unmatched_rules, a_rules_topic_that_nearly_matches_a_subscription_is_named)
{
    const char *kernel = variant("echo", "messages: [{name: echo, subscribe: orders.new}]");

    ASSERT_MENTIONS(
        check(text("kernels: [\"%s\"]\naccess: {publish: {order.new: nobody}}", kernel)),
        "'order.new' matches no topic that a kernel subscribes to; did you mean "
        "'orders.new'?");
}

SYSTEM_TEST(unmatched_rules, rules_that_match_draw_no_warning)
{
    cr_assert_str_eq(
        check(configured("socket_group: anyone\n"
                         "listen: ['tcp://127.0.0.1:0']\n"
                         "access:\n"
                         "  call: {'*': nobody, 'co*': {users: 1042, transports: tcp}}\n"
                         "  put_state: {counter: {groups: 1042}}\n"
                         "  publish: {'prices.*': nobody, news: anyone}")),
        "ringd: the configuration is valid\n");
}
