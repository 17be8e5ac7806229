/*
 * The daemon's configuration file. The build has the linker bring getaddrinfo() and fopen() here,
 * so that no host or file that the fuzzer makes up is looked for.
 */
#include "daemon/broker/config/config.h"

#include <errno.h>
#include <netdb.h>

#include "tests/fuzz/fuzz.h"

FILE *real_fopen(const char *path, const char *mode) __asm__("__real_fopen");
FILE *open_only_input(const char *path, const char *mode) __asm__("__wrap_fopen");
int find_no_host(void) __asm__("__wrap_getaddrinfo");
int find_no_folder(void) __asm__("__wrap_scandir");

static const char *input;

FILE *open_only_input(const char *path, const char *mode)
{
    errno = ENOENT;
    return input && strcmp(path, input) == 0 ? real_fopen(path, mode) : NULL;
}

int find_no_folder(void)
{
    errno = ENOENT;
    return -1;
}

int find_no_host(void)
{
    return EAI_NONAME;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct rd_config config;
    struct rd_error err;

    input = as_file(data, size);
    if (rd_config_load(&config, &(struct rd_flags){.config = input}, &err))
        require_explained(&err);
    rd_config_free(&config);
    return 0;
}
