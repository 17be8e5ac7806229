/* Who gets at the daemon through its directories, and which directories it refuses. */
#include <sys/stat.h>

#include "tests/system/harness/users.h"

static void require_root_without_grant(void)
{
    require_root();
    unsetenv("RINGD_SOCKET_GROUP");
}

/* Whether calls, lanes and events are all open to the user, or all closed. */
static void assert_reach(uid_t user, gid_t group, bool reaches)
{
    const char *const *sockets = LIST("ringd.sock", "attach.sock", "events.sock");
    ringd_conn *conn;

    note("user %u in group %u", user, group);
    become(user, group);
    int status = ringd_connect(NULL, NULL, &conn);
    const char *error = text("%s", ringd_last_error());
    unsigned open = 0;

    for (; *sockets; sockets++)
        open += eaccess(runtime_path(text("public/%s", *sockets)), W_OK) == 0;
    become_root();
    ringd_disconnect(conn);
    ASSERT_STATUS(status, reaches ? RINGD_OK : RINGD_E_DENIED);
    ASSERT_EQ(open, reaches ? 3 : 0);
    if (!reaches)
        ASSERT_MENTIONS(error, "--socket-group GROUP");
}

static const char *make_directory(const char *name, mode_t mode, uid_t owner)
{
    const char *path = temp_path(name);

    cr_assert(!mkdir(path, 0) && !chmod(path, mode) && !chown(path, owner, (gid_t)-1), "%s", path);
    return path;
}

SYSTEM_TEST(directories, a_daemon_run_by_root_refuses_other_users_and_says_how_to_let_them_in)
{
    require_root_without_grant();
    daemon_start_unconfigured();
    assert_reach(ALICE, NO_GROUP, false);
    assert_reach(0, NO_GROUP, true);
}

SYSTEM_TEST(directories, socket_group_lets_in_its_members_for_as_long_as_it_is_set)
{
    require_root_without_grant();
    make_directory("run", 0700, 0);
    daemon_start_flagged("kernels: []", LIST("--socket-group", text("%d", STAFF)));
    assert_reach(ALICE, STAFF, true);
    assert_reach(BOB, NO_GROUP, false);
    ASSERT_EQ(daemon_stop(SIGTERM), 0);

    daemon_start_configured("kernels: []\nsocket_group: anyone");
    assert_reach(BOB, NO_GROUP, true);
    ASSERT_EQ(daemon_stop(SIGTERM), 0);

    daemon_start_empty();
    assert_reach(ALICE, STAFF, false);
}

SYSTEM_TEST(directories, a_runtime_directory_that_is_open_to_one_group_lets_that_group_in)
{
    require_root_without_grant();
    ASSERT_EQ(chown(make_directory("run", 0750, 0), 0, STAFF), 0);
    daemon_start_empty();
    assert_reach(ALICE, STAFF, true);
    assert_reach(BOB, NO_GROUP, false);
}

static void assert_start_refused(const char *words)
{
    const char *config = write_text("ringd.yaml", text("kernels: [\"%s\"]", manifest("echo")));
    struct outcome outcome = run_ringd("--config", config);

    ASSERT_EQ(outcome.status, 1);
    ASSERT_MENTIONS(outcome.err, words);
}

SYSTEM_TEST(directories, an_unknown_socket_group_stops_the_start)
{
    setenv("RINGD_SOCKET_GROUP", "no-such-group", 1);
    assert_start_refused("RINGD_SOCKET_GROUP: this machine knows no 'no-such-group'");
}

static const char *const kinds[][2] = {
    {"run", "runtime directory"}, {"state", "state directory"}, {"cache", "compile cache"}};

SYSTEM_TEST(directories, a_directory_in_which_every_user_may_write_is_refused_by_name)
{
    setenv("RINGD_CACHE_DIR", temp_path("cache"), 1);
    for (size_t i = 0; i < COUNT(kinds); i++)
        make_directory(kinds[i][0], 0777, geteuid());
    for (size_t i = 0; i < COUNT(kinds); i++) {
        const char *path = temp_path(kinds[i][0]);

        assert_start_refused(text("every user may write in the %s %s", kinds[i][1], path));
        ASSERT_EQ(chmod(path, 0700), 0);
    }
}

SYSTEM_TEST(directories, a_directory_that_another_user_owns_is_refused_by_name)
{
    require_root();
    setenv("RINGD_CACHE_DIR", temp_path("cache"), 1);
    for (size_t i = 0; i < COUNT(kinds); i++)
        make_directory(kinds[i][0], 0755, ALICE);
    for (size_t i = 0; i < COUNT(kinds); i++) {
        const char *path = temp_path(kinds[i][0]);

        assert_start_refused(text("the %s %s belongs to uid %d", kinds[i][1], path, ALICE));
        ASSERT_EQ(chown(path, 0, 0), 0);
    }
}

SYSTEM_TEST(directories, a_directory_in_which_a_shared_group_may_write_is_refused)
{
    require_root();
    ASSERT_EQ(chown(make_directory("state", 0770, 0), 0, STAFF), 0);
    assert_start_refused(text("chmod g-w %s", temp_path("state")));
}

SYSTEM_TEST(directories, a_directory_that_every_user_could_replace_is_refused_even_behind_a_link)
{
    make_directory("open", 0777, geteuid());
    make_directory("open/state", 0700, geteuid());
    ASSERT_EQ(symlink("open/state", temp_path("state")), 0);
    assert_start_refused(text("chmod o-w %s`", temp_path("open")));

    ASSERT_EQ(chmod(temp_path("open"), 01777), 0);
    daemon_start_empty();
}

SYSTEM_TEST(directories, a_link_that_another_user_left_in_a_public_place_is_not_followed)
{
    const char *link = temp_path("tmp/run");

    require_root();
    make_directory("tmp", 01777, 0);
    cr_assert(!symlink(make_directory("roots", 0700, 0), link) && !lchown(link, ALICE, ALICE));
    setenv("RINGD_RUNTIME_DIR", link, 1);
    assert_start_refused(text("%s belongs to uid %d", link, ALICE));
    ASSERT_EQ(rmdir(temp_path("roots")), 0); /* so nothing was made in it */
}

static void assert_clients_refuse(const char *dir, const char *words)
{
    ringd_conn *conn;

    for (unsigned named = 0; named < 2; named++) {
        ASSERT_STATUS(ringd_connect(named ? dir : NULL, NULL, &conn), RINGD_E_DENIED);
        ASSERT_MENTIONS(ringd_last_error(), words);
    }
    ASSERT_MENTIONS(ringctl_refused("status"), words);
    ASSERT_MENTIONS(ringctl_refused("doctor"), words);
}

SYSTEM_TEST(directories, clients_refuse_a_directory_in_which_every_user_may_write)
{
    daemon_start_empty();
    ASSERT_EQ(chmod(runtime_path("public"), 0777), 0);
    assert_clients_refuse(temp_path("run"), "every user may write in");
}

SYSTEM_TEST(directories, clients_trust_another_users_directory_only_if_not_everyone_could_make_it)
{
    require_root();
    daemon_start_empty();
    ASSERT_EQ(chown(temp_path("run"), ALICE, ALICE), 0);
    ringctl("status");
    ASSERT_EQ(chmod(temp_path(""), 01777), 0);
    assert_clients_refuse(temp_path("run"), text("belongs to uid %d", ALICE));
}
