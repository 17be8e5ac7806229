/* ringctl's commands, and what they are given. Each returns its status, unless it calls die(). */
#ifndef RD_RINGCTL_H
#define RD_RINGCTL_H

#include "client/ringctl/output.h"

/* X(NAME, spelling, its value's placeholder or NULL, help) */
#define OPTIONS(X)                                                                                 \
    X(URL, "url", "ADDRESS", "another daemon: a runtime directory, or a URL as tcp://HOST:PORT")   \
    X(TLS_CA, "tls-ca", "FILE", "who may sign the server's certificate; or $RINGD_TLS_CA")         \
    X(TLS_CERT, "tls-cert", "FILE", "your certificate; or $RINGD_TLS_CERT")                        \
    X(TLS_KEY, "tls-key", "FILE", "its key, if in another file; or $RINGD_TLS_KEY")                \
    X(TLS_SERVER_NAME, "tls-server-name", "NAME", "if not the host; or $RINGD_TLS_SERVER_NAME")    \
    X(NATS_CREDENTIALS, "nats-credentials", "FILE", "a .creds file; or $RINGD_NATS_CREDENTIALS")   \
    X(EPOCH, "epoch", NULL, "also show the epoch of the kernel's state, and its count of writes")  \
    X(TYPE, "type", "NAME", "the message type; default the first")                                 \
    X(KEY, "key", "N", "which actor, for a keyed message")                                         \
    X(TIMEOUT, "timeout", "TIME", "how long to wait for a reply, as 2s, 5ms or 80us; default 10s") \
    X(PROFILE, "profile", NULL, "also show the time spent queued and running")                     \
    X(DURATION, "duration", "TIME", "how long to measure each of latency and rate; default 1s")    \
    X(ID, "id", "ID", "the kernel's id, instead of the manifest's")                                \
    X(SET, "set", "NAME=VALUE", "a parameter, with commas in a list; may be repeated")             \
    X(RESET_STATE, "reset-state", NULL, "discard the state of the kernel that this one replaces")  \
    X(KEEP_STATE, "keep-state", NULL, "keep a state although its file has changed")                \
    X(TAKE_FILES, "take-files", NULL, "fill each state that has a file, losing what was written")  \
    X(DISCARD_STATE, "discard-state", NULL, "give up the kernel's present state")                  \
    X(FROM, "from", "SNAPSHOT", "checkpoint (the default), latest, previous or undo")              \
    X(ARCH, "arch", "ARCH", "the GPU to compile for, as sm_90")                                    \
    X(CPU, "cpu", NULL, "compile for the CPU engine")                                              \
    X(INTERVAL, "interval", "TIME", "the time between views; default 1s")                          \
    X(VIEWS, "views", "N", "stop after so many; default 1 unless on a terminal")                   \
    X(STATE_DIR, "state-dir", "DIR", "the state directory to check; default the daemon's")         \
    X(EVENTS, "events", "URL", "an events listener or NATS server, to go straight to")             \
    X(EVENT_COUNT, "count", "N", "stop after so many events")                                      \
    X(RAW, "raw", NULL, "publish the bytes as they are, not JSON as MessagePack")                  \
    X(JSON, "json", NULL, "print the result, or the error, as one line of JSON")                   \
    X(HELP, "help", NULL, "print this help")

enum option_id {
#define X(NAME, spelling, placeholder, help) OPTION_##NAME,
    OPTIONS(X)
#undef X
    OPTION_COUNT
};

struct invocation {
    const char *command;
    const char **operand;  /* NULL if left out */
    const char **settings; /* each --set, then NULL */
    unsigned operand_count, setting_count;
    const char *option[OPTION_COUNT]; /* NULL if not given; "" if it takes no value */
};

/* admin.c */
int run_status(const struct invocation *args);
int run_load(const struct invocation *args);
int run_unload(const struct invocation *args);
int run_pause(const struct invocation *args);
int run_resume(const struct invocation *args);
int run_snapshot(const struct invocation *args);
int run_restore(const struct invocation *args);
int run_reload(const struct invocation *args);

/* top.c and doctor.c */
int run_top(const struct invocation *args);
int run_doctor(const struct invocation *args);

/* describe.c */
int run_list(const struct invocation *args);
int run_describe(const struct invocation *args);

/* call.c and bench.c */
int run_call(const struct invocation *args);
int run_bench(const struct invocation *args);

/* topics.c */
int run_sub(const struct invocation *args);
int run_publish(const struct invocation *args);

/* state.c */
bool state_operands_fit(const struct invocation *args);
int run_state(const struct invocation *args);

/* new.c and compile.c */
int run_new(const struct invocation *args);
int run_compile(const struct invocation *args);
int run_header(const struct invocation *args);

/*
 * Runs ringd-compile, filling in argv[0]. Gives what it printed, to free(), and its wait status;
 * or NULL if it cannot be run.
 */
char *compiler_output(const char **argv, int *how, struct rd_error *err);

#endif
