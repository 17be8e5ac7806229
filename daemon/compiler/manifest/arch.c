/* Reads the name of a GPU architecture. */
#include "daemon/compiler/manifest/manifest.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool skip_prefix(const char **text, const char *prefix)
{
    if (strncasecmp(*text, prefix, strlen(prefix)) != 0)
        return false;
    *text += strlen(prefix);
    return true;
}

bool rd_arch_parse(const char *text, struct rd_arch *arch)
{
    bool ptx = skip_prefix(&text, "compute_");
    if (!ptx && !skip_prefix(&text, "sm_"))
        skip_prefix(&text, "sm");

    char *end;
    unsigned long number = strtoul(text, &end, 10);
    if (!isdigit((unsigned char)*text) || number > 999)
        return false;
    if (end[0] == '.' && isdigit((unsigned char)end[1])) {
        number = number * 10 + (unsigned long)(end[1] - '0');
        end += 2;
    } else if (number < 30) {
        number *= 10;
    }
    *arch = (struct rd_arch){.capability = (uint32_t)number, .ptx = ptx};
    if (*end == 'a' || *end == 'f')
        arch->variant = *end++;
    return !*end && number >= 30 && number <= 999;
}
