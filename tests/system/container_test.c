/* A caller needs nothing of the daemon's machine but public/. */
#include <sched.h>
#include <sys/mount.h>

#include "tests/system/harness/users.h"

static const char *root, *public_dir, *mount_point;

static int try_namespaces(unsigned index)
{
    (void)index;
    return unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC) != 0 ||
           mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0;
}

static int call_from_inside(unsigned index)
{
    const ringd_connect_options options = {.size = sizeof options, .flags = RINGD_REQUIRE_LANE};
    const ringd_reply *reply;
    ringd_queue *queue;
    ringd_conn *conn;
    char payload[64];

    WORKER_CHECK(try_namespaces(index) == 0);
    WORKER_CHECK(mount(public_dir, mount_point, NULL, MS_BIND, NULL) == 0);
    WORKER_CHECK(mount(NULL, mount_point, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL) == 0);
    WORKER_CHECK(chroot(root) == 0 && chdir("/") == 0);
    WORKER_CHECK(setgid(ALICE) == 0 && setuid(ALICE) == 0);
    WORKER_CHECK(unsetenv("RINGD_RUNTIME_DIR") == 0);
    WORKER_CHECK(access("/run/ringd/admin.sock", F_OK) != 0 && access("/proc", F_OK) != 0);

    WORKER_CHECK(ringd_connect(NULL, &options, &conn) == RINGD_OK);
    WORKER_CHECK(ringd_open(conn, "counter", NULL, &queue) == RINGD_E_DENIED);
    WORKER_CHECK(ringd_open(conn, "echo", NULL, &queue) == RINGD_OK);
    echo_pack(payload, sizeof payload, 1);
    WORKER_CHECK(ringd_call(queue, NULL, payload, sizeof payload, &reply, PATIENCE_US) == RINGD_OK);
    WORKER_CHECK(echo_matches(reply, sizeof payload, 1));
    return 0;
}

SYSTEM_TEST(container, a_caller_that_sees_only_public_gets_a_lane_under_its_own_user)
{
    if (reap(start_worker(try_namespaces, 0)) != 0)
        skip_test("needs the right to make a mount namespace");
    require_root();
    daemon_start_configured(text("kernels: [\"%s\", \"%s\"]\n"
                                 "access: {call: {'*': nobody, echo: {users: %d}}}\n",
                                 manifest("echo"), manifest("counter"), ALICE));
    root = temp_path("root");
    public_dir = runtime_path("public");
    mount_point = text("%s/run/ringd/public", root);
    ASSERT_EQ(run_program(LIST("install", "-d", mount_point)).status, 0);
    run_workers(call_from_inside, 1);
}
