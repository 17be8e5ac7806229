/* Switching the test's effective user. */
#include "tests/system/harness/users.h"

#include <grp.h>
#include <sys/stat.h>

void require_root(void)
{
    if (geteuid() != 0 || setgroups(0, NULL) != 0 || seteuid(ALICE) != 0)
        skip_test("needs root, to call as other users");
    become_root();
    ASSERT_EQ(chmod(temp_path(""), 0755), 0);
    setenv("RINGD_SOCKET_GROUP", "anyone", 1);
}

void become(uid_t user, gid_t extra_group)
{
    ASSERT_EQ(setgroups(extra_group != NO_GROUP, &extra_group), 0);
    ASSERT_EQ(setegid(user), 0);
    ASSERT_EQ(seteuid(user), 0);
}

void become_root(void)
{
    ASSERT_EQ(seteuid(0), 0);
    ASSERT_EQ(setegid(0), 0);
    ASSERT_EQ(setgroups(0, NULL), 0);
}

nng_socket wire_dial_as(uid_t user, gid_t extra_group)
{
    const char *url = text("ipc://%s", runtime_path("public/ringd.sock"));

    become(user, extra_group);
    nng_socket socket = wire_dial(url);
    become_root();
    return socket;
}

int open_lane_as(uid_t user, gid_t extra_group, const char *kernel, ringd_queue **queue)
{
    const ringd_connect_options options = {.size = sizeof options, .flags = RINGD_REQUIRE_LANE};
    ringd_conn *conn;

    become(user, extra_group);
    ASSERT_OK(ringd_connect(NULL, &options, &conn));
    int status = ringd_open(conn, kernel, NULL, queue);
    become_root();
    ringd_disconnect(conn);
    return status;
}
