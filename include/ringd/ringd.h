/*
 * libringd: call the kernels of a ringd daemon.
 *
 * Functions that return int give RINGD_OK or a status from <ringd/status.h>; after a failure,
 * ringd_last_error() names the cause. Payloads are packed structs, as `ringctl header` declares
 * them. Waits are in microseconds: 0 never waits and RINGD_FOREVER never gives up.
 *
 * Handles do not cross fork(): in the child every call on one fails with RINGD_E_FORKED, except
 * closing it, which leaves the parent's alone.
 */
#ifndef RINGD_RINGD_H
#define RINGD_RINGD_H

#include <stddef.h>
#include <stdint.h>

#include <ringd/status.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RINGD_FOREVER ((int64_t)-1)

/* Starts a struct that begins with its size: `ringd_request r = RINGD_INIT(ringd_request);` */
/* clang-format off */
#ifdef __cplusplus
#define RINGD_INIT(type) [] { type fresh{}; fresh.size = sizeof fresh; return fresh; }()
#else
#define RINGD_INIT(type) {.size = sizeof(type)}
#endif
/* clang-format on */

/* A field of variable length: `len` elements, `offset` bytes from the start of the payload. */
typedef struct ringd_span {
    uint32_t offset;
    uint32_t len;
} ringd_span;

/* Any thread. The library's version, as "major.minor.patch". */
const char *ringd_version(void);

/* Any thread. A status's name on the wire ("too_big"); "ok" for 0, "handler" above it. */
const char *ringd_status_name(int status);

/* Any thread. What a status means, in general. */
const char *ringd_status_text(int status);

/* The cause of this thread's latest failure. Valid until its next call into the library. */
const char *ringd_last_error(void);

/* ---- Connections: any thread, several at once ---- */

typedef struct ringd_conn ringd_conn;

enum {
    RINGD_REQUIRE_LANE = 1 << 0, /* fail with RINGD_E_UNSUPPORTED rather than use a socket */
    RINGD_REQUIRE_GPU = 1 << 1,  /* fail with RINGD_E_UNSUPPORTED on the CPU engine */
};

/* Zero is the default for every field, now and for fields added later. */
typedef struct ringd_connect_options {
    uint32_t size;
    uint32_t flags;     /* RINGD_REQUIRE_* */
    int64_t timeout_us; /* for connecting, reconnecting, opening and describing; default 5 s */

    /* For an address that begins with tls+. Files are PEM, and are read at every reconnect. */
    const char *tls_ca;          /* the authorities that the server's certificate must come from */
    const char *tls_cert;        /* our own certificate, if the server asks for one */
    const char *tls_key;         /* its private key; default in tls_cert */
    const char *tls_server_name; /* what the server's certificate must name; default the host */

    const char *nats_credentials; /* for a NATS address: a user's .creds file */
} ringd_connect_options;

/*
 * `address` is one of:
 *   NULL                      the local daemon ($RINGD_RUNTIME_DIR, else the usual places)
 *   a directory               a daemon's runtime directory, or its public/ directory
 *   ipc://PATH, tcp://H:PORT  that socket; queues take no lane
 *   tls+tcp://H:PORT          the same over TLS, which needs tls_ca
 *   nats://H:PORT,H:PORT...   whichever daemon serves each kernel in that NATS cluster
 *   nats://H:PORT/NAME        the daemon of that name there; and both with tls+ in front
 * `options` may be NULL, and need not outlive the call.
 */
int ringd_connect(const char *address, const ringd_connect_options *options, ringd_conn **conn);

/* Queues opened on `conn` stay usable. NULL is allowed. */
void ringd_disconnect(ringd_conn *conn);

/* The daemon's engine, "cuda" or "cpu", when `conn` was made. Valid as long as `conn`. */
const char *ringd_engine(const ringd_conn *conn);

/* The loaded kernels, and one kernel's options, types and epochs, as JSON. free() the text. */
int ringd_list(ringd_conn *conn, char **json);
int ringd_describe(ringd_conn *conn, const char *kernel, char **json);

/*
 * ---- Administration: for root and the daemon's user, on a connection to a runtime directory.
 * Each waits however long the daemon takes. ----
 */

/*
 * Sends a message of the admin socket, such as "load", with a JSON request or NULL. *json is the
 * answer, or after a refusal {"message": all of its text}, or else NULL. free() it.
 */
int ringd_admin(ringd_conn *conn, const char *message, const char *request, char **json);

/*
 * As `ringctl state put` and `get`, with a .npy file for each name. A get that fails may leave its
 * files incomplete.
 */
int ringd_state_put(ringd_conn *conn, const char *kernel, const char *const *names,
                    const char *const *paths, size_t count);
int ringd_state_get(ringd_conn *conn, const char *kernel, const char *const *names,
                    const char *const *paths, size_t count);

/* ---- Queues: one thread at a time for each ---- */

typedef struct ringd_queue ringd_queue;

/* With neither flag of a pair, the kernel's manifest decides. */
enum {
    RINGD_QUEUE_OUT_OF_ORDER = 1 << 0, /* on a lane, replies come as they finish */
    RINGD_QUEUE_IN_ORDER = 1 << 1,
    RINGD_QUEUE_PROFILING = 1 << 2, /* replies carry queue_ns and run_ns */
    RINGD_QUEUE_NO_PROFILING = 1 << 3,
    RINGD_QUEUE_PRIORITY = 1 << 4, /* `priority` replaces the manifest's */
    /* After a failure, every request is answered RINGD_E_CANCELLED until ringd_resume(). */
    RINGD_QUEUE_STOP_ON_ERROR = 1 << 5,
};

#define RINGD_NO_SPIN ((int64_t)-2)

/* Zero is the default for every field, now and for fields added later. */
typedef struct ringd_queue_options {
    uint32_t size;
    uint32_t flags;    /* RINGD_QUEUE_* */
    uint32_t capacity; /* requests outstanding; default, and at most, the manifest's */
    int32_t priority;  /* -128 to 127, higher first; needs RINGD_QUEUE_PRIORITY */
    int64_t spin_us;   /* a wait on a lane spins this long, then sleeps; default 200;
                          or RINGD_NO_SPIN, or RINGD_FOREVER */
    uint64_t schema;   /* the layout you were built for; another is RINGD_E_SCHEMA. If you fill in
                          defaults, give the description's strict_schema, which covers them too */
} ringd_queue_options;

/*
 * Opens a queue to one kernel: on a lane if the daemon is local, else on its socket.
 *
 * When that ends, requests in flight fail, and the next request makes the queue connect again.
 * Requests then wait in the queue, for the connection's timeout_us at most, and leave as you wait
 * or poll. One that may have run is never sent again.
 */
int ringd_open(ringd_conn *conn, const char *kernel, const ringd_queue_options *options,
               ringd_queue **queue);

/* Requests still outstanding may or may not run. NULL is allowed. */
void ringd_close(ringd_queue *queue);

/* What carries the queue: "lane", "socket" or "nats". Reconnecting can change it. */
const char *ringd_transport(const ringd_queue *queue);

/*
 * Why a queue of a local connection has no lane; NULL if it has one, or none was tried. The text
 * lasts as long as a reply.
 */
const char *ringd_fallback_reason(const ringd_queue *queue);

/* The index of a message type, or RINGD_E_UNKNOWN_TYPE. */
int ringd_type(const ringd_queue *queue, const char *name);

/* Zero is the default for every field, and NULL stands for all defaults. */
typedef struct ringd_request {
    uint32_t size;
    uint32_t type;       /* from ringd_type(); default the first */
    uint64_t id;         /* yours; the reply carries it back */
    uint64_t key;        /* which actor, for keyed messages */
    uint64_t timeout_us; /* not started by then: RINGD_E_EXPIRED; default no limit */
} ringd_request;

/*
 * The library owns a reply and may add fields to it. It and its data are valid until the queue's
 * next ringd_poll() or ringd_call(), or a ringd_reserve() that is allowed to wait.
 */
typedef struct ringd_reply {
    int32_t status; /* RINGD_OK, one of ringd's (negative) or the handler's own (positive) */
    uint32_t type;
    uint64_t id;
    const void *data; /* the packed reply, aligned to 16; NULL unless status is RINGD_OK */
    size_t len;
    const char *error; /* the cause; NULL if status is RINGD_OK */
    uint64_t queue_ns; /* when profiling: from submission to the handler's start */
    uint64_t run_ns;   /* when profiling: in the handler */

    /* If the kernel has state and the handler ran; else 0. */
    uint64_t epoch;  /* changes whenever the state has gone back; ringd_describe() tells how far */
    uint64_t writes; /* how many write and keyed messages the state holds */
} ringd_reply;

/*
 * Sends one request and waits for its reply. Returns the reply's status, or why there is no
 * reply, and then sets *reply to NULL. After RINGD_E_TIMEOUT the outcome is unknown, but the
 * request does not start any more, and the queue stays usable. Replies to requests submitted
 * earlier are kept for ringd_poll().
 */
int ringd_call(ringd_queue *queue, const ringd_request *request, const void *data, size_t len,
               const ringd_reply **reply, int64_t wait_us);

/*
 * Gives room for a request of up to `len` bytes, aligned to 16, to be written in place. It is
 * yours until ringd_submit(); another ringd_reserve() or a ringd_call() takes it back. A full
 * queue waits for replies, keeping them for ringd_poll(), and then fails with RINGD_E_FULL.
 */
int ringd_reserve(ringd_queue *queue, size_t len, void **data, int64_t wait_us);

/*
 * Sends the first `len` reserved bytes. Never blocks. If it succeeds, ringd_poll() gives exactly
 * one reply for the request, whatever becomes of the daemon.
 */
int ringd_submit(ringd_queue *queue, const ringd_request *request, size_t len);

/*
 * Gives the next reply and returns RINGD_OK, whatever the reply's own status. Returns
 * RINGD_E_AGAIN if none came in time, and at once if no request is outstanding.
 */
int ringd_poll(ringd_queue *queue, const ringd_reply **reply, int64_t wait_us);

/* Requests submitted whose replies ringd_poll() has not given yet. */
size_t ringd_outstanding(const ringd_queue *queue);

/* Requests submitted after this start, and are answered, only after all those before it. */
int ringd_barrier(ringd_queue *queue);

/* With RINGD_QUEUE_STOP_ON_ERROR: requests submitted after this run despite earlier failures. */
int ringd_resume(ringd_queue *queue);

/*
 * A descriptor for your event loop, or a status. When it is readable, call ringd_poll() with no
 * wait until RINGD_E_AGAIN. It stays the same until ringd_close(); never read or close it.
 */
int ringd_fd(ringd_queue *queue);

/* ---- Subscriptions: one thread at a time for each ---- */

typedef struct ringd_subscription ringd_subscription;

/* Zero is the default for every field, now and for fields added later. */
typedef struct ringd_subscribe_options {
    uint32_t size;
    uint32_t flags;      /* none yet */
    const char *address; /* an events listener's URL, or a NATS one; default the connection's */
    const ringd_connect_options *connect; /* the options for `address`, if `conn` is NULL */
} ringd_subscribe_options;

/*
 * Subscribes to the topics that start with any of `count` prefixes; "" is every topic. Each event
 * published after this returns is on its way. The subscription outlasts `conn`, which may be NULL
 * if the options give an address, and goes on after a restart of the daemon.
 */
int ringd_subscribe(ringd_conn *conn, const char *const *prefixes, size_t count,
                    const ringd_subscribe_options *options, ringd_subscription **subscription);

/* NULL is allowed. */
void ringd_unsubscribe(ringd_subscription *subscription);

enum {
    RINGD_EVENT_RAW = 1 << 0,       /* else the data is one MessagePack value */
    RINGD_EVENT_RESTARTED = 1 << 1, /* a new epoch; the end of the old one may have been missed */
};

/*
 * The library owns an event and may add fields to it. It, its topic and its data are valid until
 * the subscription's next ringd_next_event().
 */
typedef struct ringd_event {
    const char *topic;
    const void *data; /* aligned to 16 */
    size_t len;
    uint64_t seq;   /* counts the topic's events, from 1 */
    uint64_t epoch; /* changes whenever that count starts again */
    uint64_t lost;  /* events of this topic and epoch missed since the last that you were given */
    uint32_t flags; /* RINGD_EVENT_* */
} ringd_event;

/* Gives the next event, or RINGD_E_AGAIN if none came in time, as while the daemon is away. */
int ringd_next_event(ringd_subscription *subscription, const ringd_event **event, int64_t wait_us);

/* RINGD_OK, or RINGD_E_UNAVAILABLE while the daemon is away. Waiting for events updates it. */
int ringd_subscription_status(ringd_subscription *subscription);

/*
 * A descriptor for your event loop, or a status. When it is readable, call ringd_next_event() with
 * no wait until RINGD_E_AGAIN. It stays the same until ringd_unsubscribe(); never read or close it.
 */
int ringd_subscription_fd(ringd_subscription *subscription);

/* ---- Publishers: one thread at a time for each ---- */

typedef struct ringd_publisher ringd_publisher;

/* It outlasts `conn`, and connects again when it has to. */
int ringd_publisher_open(ringd_conn *conn, ringd_publisher **publisher);

/* Events that it still holds are discarded. NULL is allowed. */
void ringd_publisher_close(ringd_publisher *publisher);

enum {
    RINGD_PUBLISH_MSGPACK = 1 << 0, /* the data is one MessagePack value; default raw */
    RINGD_PUBLISH_MORE = 1 << 1,    /* it may be held, to go in one batch with those that follow */
};

/*
 * Copies an event and, unless it is held, does what ringd_publisher_flush() does. An event with a
 * bad topic or bad data is refused at once, and those that are held stay so.
 */
int ringd_publish(ringd_publisher *publisher, const char *topic, const void *data, size_t len,
                  uint32_t flags);

/*
 * Sends the events that are held, and waits until the daemon has numbered them, or the NATS server
 * has them, for at most the connection's timeout_us. The daemon also waits for durable kernels that
 * subscribe. Returns the first failure among them. None is ever sent again.
 */
int ringd_publisher_flush(ringd_publisher *publisher);

#ifdef __cplusplus
}
#endif

#endif
