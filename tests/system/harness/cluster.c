/* NATS servers and their daemons, for one test. */
#include "tests/system/harness/cluster.h"

/* Debian has it where only root's PATH looks. */
static const char *server_program(void)
{
    if (access("/usr/sbin/nats-server", X_OK) == 0)
        return "/usr/sbin/nats-server";
    if (run_program(LIST("sh", "-c", "command -v nats-server")).status)
        skip_test("needs nats-server, which ./dev test installs");
    return "nats-server";
}

struct nats_server nats_start(const char *config)
{
    static unsigned count;
    const char *name = text("nats%u.conf", count++), *log = temp_path("nats.log"), *ports_path;
    struct nats_server server = {0};
    json_object *ports;

    config = text("host: 127.0.0.1\n%s%s\n", strstr(config, "port: ") ? "" : "port: -1\n", config);
    server.pid = spawn(
        LIST(server_program(), "-c", write_text(name, config), "--ports_file_dir", temp_path("")),
        log, log);
    ports_path = temp_path(text("nats-server_%d.ports", server.pid));
    EVENTUALLY(strchr(read_text(ports_path), '}') || has_ended(server.pid), "no ports file");
    cr_assert(!has_ended(server.pid), "nats-server did not start: %s", read_text(log));

    ports = json_parse(read_text(ports_path));
    server.address = strrchr(text_at(ports, "/nats/0"), '/') + 1;
    server.url = text("nats://%s", server.address);
    if (json_object_object_get(ports, "cluster"))
        server.route = text_at(ports, "/cluster/0");
    return server;
}

struct nats_server nats_start_clustered(const struct nats_server *seed)
{
    return nats_start(text("cluster {name: test, listen: \"127.0.0.1:-1\", routes: [%s]}",
                           seed ? text("\"%s\"", seed->route) : ""));
}

void nats_kill(struct nats_server server)
{
    kill(server.pid, SIGKILL);
    reap(server.pid);
}

const char *nats_config(const char *const *kernels, const char *url, const char *name,
                        const char *keys)
{
    const char *list = "";

    for (; *kernels; kernels++)
        list = text("%s\"%s\", ", list, manifest(*kernels));
    return text("kernels: [%s]\nnats: {servers: \"%s\", name: %s, %s}\n", list, url, name, keys);
}

pid_t member_start(const char *name, const char *config)
{
    const char *log = temp_path("ringd.log");

    return spawn(LIST(build_path("bin/ringd"), "--backend", backend(), "--config",
                      write_text(text("%s.yaml", name), config), "--runtime-dir", temp_path(name),
                      "--state-dir", temp_path(text("%s-state", name))),
                 log, log);
}

ringd_conn *await_connection(const char *url, const ringd_connect_options *options)
{
    ringd_conn *conn;

    EVENTUALLY(ringd_connect(url, options, &conn) == RINGD_OK || usleep(20000), "%s",
               ringd_last_error());
    return conn;
}

natsConnection *nats_client_of(struct nats_server server)
{
    struct rd_nats_address address = {0};
    struct rd_nats_dialing dialing = {&address, address.servers, &(struct rd_nats_files){0}, "test",
                                      .timeout_ms = PATIENCE_US / 1000};
    natsConnection *connection = NULL;
    struct rd_error err;

    cr_assert(!rd_nats_parse(&address, server.url, &err) &&
                  !rd_nats_connect(&dialing, &connection, &err),
              "%s", err.text);
    return connection;
}

ringd_queue *open_on(ringd_conn *conn, const char *kernel)
{
    ringd_queue *queue;

    ASSERT_OK(ringd_open(conn, kernel, NULL, &queue));
    cr_assert_str_eq(ringd_transport(queue), "nats");
    ringd_disconnect(conn);
    return queue;
}
