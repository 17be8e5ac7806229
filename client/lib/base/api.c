/* The calls that need no handle, and what the others have in common. */
#include "client/lib/base/api.h"

#include <stdint.h>
#include <string.h>

/* Far above any struct that we will ever declare, so a size beyond it was never set. */
#define MAX_STRUCT_BYTES 4096

unsigned rd_fork_generation;

static _Thread_local struct rd_error last_error;

static void count_fork(void)
{
    rd_fork_generation++;
}

/* Comparing a counter costs a message nothing, where getpid() would be a system call. */
__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

struct rd_error *rd_last_error(void)
{
    return &last_error;
}

int rd_fail_plainly(int status)
{
    return rd_fail_without_text(&last_error, status);
}

int rd_read_sized(void *ours, size_t size, const void *theirs, const char *type_name)
{
    const unsigned char *bytes = theirs;
    uint32_t their_size;

    memset(ours, 0, size);
    if (!theirs)
        return RINGD_OK;

    memcpy(&their_size, theirs, sizeof their_size);
    if (their_size < sizeof their_size || their_size > MAX_STRUCT_BYTES)
        return rd_fail(&last_error, RINGD_E_INVALID, "%s has size %u; start it with RINGD_INIT(%s)",
                       type_name, their_size, type_name);
    for (size_t at = size; at < their_size; at++)
        if (bytes[at])
            return rd_fail(&last_error, RINGD_E_INVALID,
                           "%s sets a field at byte %zu, which libringd %s does not know",
                           type_name, at, RINGD_VERSION);
    memcpy(ours, theirs, their_size < size ? their_size : size);
    return RINGD_OK;
}

const char *ringd_version(void)
{
    return RINGD_VERSION;
}

const char *ringd_status_name(int status)
{
    return rd_status_name(status);
}

const char *ringd_status_text(int status)
{
    return rd_status_text(status);
}

const char *ringd_last_error(void)
{
    return last_error.text[0] ? last_error.text : rd_status_text(last_error.status);
}
