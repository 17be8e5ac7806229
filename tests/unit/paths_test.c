/* Where things are. Each test is a process of its own, so it may change its environment. */
#include "proto/base/paths.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/support.h"

static char path[PATH_MAX];
static struct rd_runtime_dirs dirs;
static struct rd_error err;

TestSuite(paths, .fini = remove_scratch_dir);

Test(paths, the_daemon_prefers_its_option_to_the_variable)
{
    setenv("RINGD_RUNTIME_DIR", "/from/variable", 1);
    cr_expect(!rd_daemon_runtime_dir(path, "/from/option", &err) && !strcmp(path, "/from/option"));
    cr_expect(!rd_daemon_runtime_dir(path, NULL, &err) && !strcmp(path, "/from/variable"));
}

Test(paths, a_client_given_the_variable_looks_nowhere_else)
{
    setenv("RINGD_RUNTIME_DIR", "/from/variable", 1);
    cr_assert_eq(rd_client_runtime_dirs(&dirs, &err), RINGD_OK);
    cr_expect_eq(dirs.count, 1);
    cr_expect_str_eq(dirs.dir[0], "/from/variable");
}

Test(paths, a_client_looks_first_where_its_users_daemon_is_and_last_in_run)
{
    setenv("RINGD_RUNTIME_DIR", "", 1);
    setenv("XDG_RUNTIME_DIR", "/xdg/", 1);
    cr_assert_eq(rd_daemon_runtime_dir(path, NULL, &err), RINGD_OK);
    cr_expect_str_eq(path, geteuid() == 0 ? "/run/ringd" : "/xdg/ringd");
    cr_assert_eq(rd_client_runtime_dirs(&dirs, &err), RINGD_OK);
    cr_expect_str_eq(dirs.dir[0], path);
    cr_expect_str_eq(dirs.dir[dirs.count - 1], "/run/ringd");
}

Test(paths, a_socket_has_an_address_and_a_url)
{
    struct rd_socket_path socket;

    cr_assert_eq(rd_socket_path(&socket, "/a b", RD_CALL_SOCKET, &err), RINGD_OK);
    cr_expect_str_eq(socket.address.sun_path, "/a b/public/ringd.sock");
    cr_expect_str_eq(socket.url, "ipc:///a b/public/ringd.sock");
}

Test(paths, a_socket_path_that_is_too_long_names_the_limit)
{
    struct rd_socket_path socket;

    memset(path, 'd', 105);
    cr_expect_eq(rd_socket_path(&socket, path, "s", &err), RINGD_OK);
    cr_expect_eq(rd_socket_path(&socket, path, "ss", &err), RINGD_E_INVALID);
    expect_contains(err.text, "108 bytes, where the limit is 107");
}

Test(paths, the_cache_follows_the_variable_then_the_configuration_then_xdg_then_home)
{
    static const char *const expected[] = {"own", "configured", "xdg/ringd", "home/.cache/ringd"};
    char own[PATH_MAX], configured[PATH_MAX], xdg[PATH_MAX], home[PATH_MAX];

    rd_path_join(own, scratch_dir(), "own", &err);
    rd_path_join(configured, scratch_dir(), "configured", &err);
    rd_path_join(xdg, scratch_dir(), "xdg", &err);
    rd_path_join(home, scratch_dir(), "home", &err);
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        struct stat info;

        setenv("RINGD_CACHE_DIR", i < 1 ? own : "", 1);
        setenv("XDG_CACHE_HOME", i < 3 ? xdg : "relative", 1);
        setenv("HOME", home, 1);
        cr_assert_eq(rd_cache_dir(path, i < 2 ? configured : NULL, &err), RINGD_OK, "%s", err.text);
        cr_expect_str_eq(path + strlen(scratch_dir()) + 1, expected[i]);
        cr_expect(stat(path, &info) == 0 && (info.st_mode & 0777) == 0700);
    }
}

Test(paths, parts_are_found_beside_the_running_program)
{
    cr_expect_eq(rd_installed_path(path, "bin/unit_tests", &err), RINGD_OK, "%s", err.text);
    cr_expect_eq(rd_installed_path(path, "bin/absent", &err), RINGD_E_UNSUPPORTED);
    expect_contains(err.text, "/bin/absent is missing");
}
