/* Runs of ringd-compile, a few at a time and each with a time limit. The loop's thread only. */
#ifndef RD_BROKER_COMPILE_H
#define RD_BROKER_COMPILE_H

#include "daemon/abi/engine_protocol.h"
#include "daemon/broker/asker.h"
#include "daemon/broker/config.h"

struct rd_target {
    const char *name; /* "cuda" or "cpu" */
    struct rd_engine_hello hello;
};

/* `config` must outlive every run. */
int rd_compile_open(const struct rd_config *config, struct rd_error *err);
void rd_compile_set_limits(const struct rd_limits *limits);

/*
 * Answers with what ringd-compile printed. With no target the manifest is only described. `recipe`
 * is as in the `load` message, {"path", "id"?, "params"?, "directory"?}, and stays the caller's.
 * The broker's own may also have ringd-compile's "keep" and "unpack".
 */
void rd_compile(json_object *recipe, const struct rd_target *target, struct rd_asker *asker);

/* Ends every run, present and future, with RINGD_E_UNAVAILABLE. */
void rd_compile_close(void);

#endif
