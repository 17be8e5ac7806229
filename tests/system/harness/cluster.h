/* NATS servers on loopback, and daemons beside the test's own that join them. */
#ifndef RD_TEST_CLUSTER_H
#define RD_TEST_CLUSTER_H

#include "proto/nats/nats.h"
#include "tests/system/harness.h"

struct nats_server {
    pid_t pid;
    const char *address; /* HOST:PORT */
    const char *url;
    const char *route; /* for other servers, if it is in a cluster */
};

/* Starts a server with these lines of configuration; on a free port unless they have `port`. */
struct nats_server nats_start(const char *config);

/* Starts one of a cluster: the first if `seed` is NULL. */
struct nats_server nats_start_clustered(const struct nats_server *seed);

void nats_kill(struct nats_server server);

/* A daemon's configuration: these kernels, and a nats section with further `keys`. */
const char *nats_config(const char *const *kernels, const char *url, const char *name,
                        const char *keys);

/* Starts a daemon whose runtime directory is temp_path(name). */
pid_t member_start(const char *name, const char *config);

/* Waits until a daemon answers at `url`. `options` may be NULL. */
ringd_conn *await_connection(const char *url, const ringd_connect_options *options);

/* Opens a queue, which must go through NATS, and lets go of the connection. */
ringd_queue *open_on(ringd_conn *conn, const char *kernel);

/* A plain nats.c connection, for the test to destroy. */
natsConnection *nats_client_of(struct nats_server server);

#endif
