/* The daemon's flags and configuration file, and the addresses that they may name. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/broker/auth/acl.h"
#include "daemon/broker/base/address.h"
#include "daemon/broker/config/config.h"

static struct rd_config config;
static struct rd_acl acl = {.lock = PTHREAD_MUTEX_INITIALIZER};
static struct rd_error err;

static void free_config(void)
{
    rd_config_free(&config);
}

TestSuite(config, .fini = free_config);

static int load(const char *text, struct rd_flags flags)
{
    char path[] = "/tmp/ringd-config-XXXXXX";
    int fd = mkstemp(path), status;

    cr_assert(fd >= 0 && dprintf(fd, "%s", text) > 0 && close(fd) == 0);
    flags.config = path;
    status = rd_config_load(&config, &flags, &err);
    unlink(path);
    return status;
}

Test(config, flags_win_over_the_file)
{
    struct rd_flags flags = {
        .backend = "cpu",
        .runtime_dir = "/from/flag",
        .listen = {"tcp://127.0.0.1:2"},
        .listen_count = 1,
    };

    cr_assert_eq(load("{backend: cuda, runtime_dir: /from/file, listen: 'tcp://127.0.0.1:1', "
                      "kernels: []}",
                      flags),
                 0, "%s", err.text);
    cr_assert_eq(config.backend, RD_BACKEND_CPU);
    cr_assert_str_eq(config.runtime_dir, "/from/flag");
    cr_assert_eq(config.listen.len, sizeof "tcp://127.0.0.1:2");
    cr_assert_str_eq((char *)config.listen.data, "tcp://127.0.0.1:2");
}

Test(config, paths_start_at_the_file)
{
    cr_assert_eq(load("{kernels: [a.yaml], cache_dir: c}", (struct rd_flags){.state_dir = "/s"}),
                 0);
    cr_assert_str_eq((char *)config.kernels.data, "/tmp/a.yaml");
    cr_assert_str_eq(config.cache_dir, "/tmp/c");
}

Test(config, the_state_directory_holds_the_cache_if_nothing_else_does)
{
    cr_assert_eq(load("kernels: []", (struct rd_flags){.state_dir = "/s"}), 0);
    cr_assert_str_eq(config.cache_dir, "/s/cache");
}

Test(config, one_limit_changes_and_the_others_keep_their_defaults)
{
    cr_assert_eq(load("{kernels: [], limits: {lanes: 3}}", (struct rd_flags){0}), 0);
    cr_assert_eq(config.limits.lanes, 3);
    cr_assert_eq(config.limits.connections, 1024);
}

Test(config, a_bad_address_is_named_with_its_line)
{
    cr_assert_neq(load("listen:\n- tcp://127.0.0.1:1\n- tcp://0.0.0.0:1\n", (struct rd_flags){0}),
                  0);
    cr_assert(strstr(err.text, ":3: listen: tcp://0.0.0.0:1"), "%s", err.text);
}

static void assert_refused(const char *text, const char *cause)
{
    cr_assert_neq(load(text, (struct rd_flags){0}), 0, "%s", text);
    cr_assert(strstr(err.text, cause), "%s", err.text);
    rd_config_free(&config);
    config = (struct rd_config){0};
}

Test(config, an_address_that_could_not_be_bound_is_refused)
{
    assert_refused("{insecure: true, listen: 'tcp://203.0.113.77:1'}", "no interface");
    assert_refused("{listen: 'tcp://127.0.0.1:1', events: {listen: 'tcp://127.0.0.1:1'}}", "twice");
}

Test(config, a_rule_that_could_never_match_is_refused)
{
    assert_refused("access: {calls: {}}", "'call'");
    assert_refused("access: {call: {Echo: nobody}}", "a kernel's id");
    assert_refused("access: {call: {'*_v2': nobody}}", "a kernel's id");
    assert_refused("access: {publish: {'a..b': nobody}}", "a topic");
    assert_refused("access: {call: {echo: }}", "anyone, nobody");
    assert_refused("access: {call: {echo: [root]}}", "anyone, nobody");
    assert_refused("access: {call: {echo: {users: no-such-user}}}", "knows no 'no-such-user'");
    assert_refused("access: {call: {echo: {certificates: CN=a}}}", "common name");
}

Test(config, the_closest_rule_alone_decides)
{
    const struct rd_identity remote = {.transport = RD_VIA_TCP};

    cr_assert_eq(load("{kernels: [], access: {call: {'a*': anyone, 'ab*': nobody, abc: anyone, "
                      "b: {users: root, groups: 0}}}}",
                      (struct rd_flags){0}),
                 0, "%s", err.text);
    rd_acl_set(&acl, config.access, NULL);
    cr_assert_eq(rd_acl_check(&acl, &remote, RD_MAY_CALL, "a", &err), RINGD_OK);
    cr_assert_eq(rd_acl_check(&acl, &remote, RD_MAY_CALL, "abcd", &err), RINGD_E_DENIED);
    cr_assert_eq(rd_acl_check(&acl, &remote, RD_MAY_CALL, "abc", &err), RINGD_OK);
    cr_assert_eq(rd_acl_check(&acl, &remote, RD_MAY_CALL, "b", &err), RINGD_E_DENIED,
                 "it has no uid");
    cr_assert_eq(rd_acl_check(&acl, &remote, RD_MAY_CALL, "c", &err), RINGD_OK);
    cr_assert_eq(rd_acl_check(&acl, &remote, RD_MAY_PUT_STATE, "c", &err), RINGD_E_DENIED);
}

Test(address, only_loopback_is_open_without_insecure)
{
    static const char *const loopback[] = {"tcp://127.0.0.1:0", "tcp4://127.9.9.9:65535",
                                           "tcp://[::1]:80"};
    static const char *const beyond[] = {"tcp://0.0.0.0:1", "tcp://:1", "tcp://*:1", "tcp://[::]:1",
                                         "tcp://192.0.2.1:1"};

    for (size_t i = 0; i < sizeof loopback / sizeof *loopback; i++)
        cr_assert_eq(rd_address_check(loopback[i], false, &err), 0, "%s", err.text);
    for (size_t i = 0; i < sizeof beyond / sizeof *beyond; i++) {
        cr_assert_eq(rd_address_check(beyond[i], true, &err), 0, "%s", err.text);
        cr_assert_neq(rd_address_check(beyond[i], false, &err), 0, "%s", beyond[i]);
        cr_assert(strstr(err.text, "insecure"), "%s", err.text);
    }
}

Test(address, a_malformed_one_is_refused_even_if_insecure)
{
    static const char *const urls[] = {
        "",       "127.0.0.1:80",     "tcp://127.0.0.1",       "tcp://127.0.0.1:65536",
        "ipc://", "ws://127.0.0.1:1", "tcp://127.0.0.1:1/path"};

    for (size_t i = 0; i < sizeof urls / sizeof *urls; i++)
        cr_assert_eq(rd_address_check(urls[i], true, &err), RINGD_E_INVALID, "%s", urls[i]);
}
