/* The rules for names. */
#include "proto/base/names.h"

#include <stdio.h>
#include <string.h>

#include "proto/base/text.h"

static const char keywords[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t"
    " char8_t class co_await co_return co_yield compl concept const const_cast consteval constexpr"
    " constinit continue decltype default delete do double dynamic_cast else enum explicit export"
    " extern false float for friend goto if inline int long mutable namespace new noexcept not"
    " not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires"
    " restrict return short signed sizeof static static_assert static_cast struct switch template"
    " this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned"
    " using virtual void volatile wchar_t while xor xor_eq ";

/* Macros that any C program may have, and the types that generated code refers to. */
static const char taken[] =
    " NULL errno linux unix stdin stdout stderr size_t int8_t int16_t int32_t int64_t uint8_t"
    " uint16_t uint32_t uint64_t float2 float3 float4 double2 double3 double4 ";

static bool is_capital(char c)
{
    return c >= 'A' && c <= 'Z';
}

static bool is_word(const char *name, size_t len, bool capitals)
{
    for (size_t i = 0; i < len; i++) {
        char c = name[i];

        if (!(c >= 'a' && c <= 'z') && c != '_' && !(i > 0 && c >= '0' && c <= '9') &&
            !(capitals && is_capital(c)))
            return false;
    }
    return len > 0;
}

static bool is_listed(const char *list, const char *name)
{
    char word[RD_IDENTIFIER_MAX + 3];

    snprintf(word, sizeof word, " %s ", name);
    return strstr(list, word) != NULL;
}

static bool has_reserved_prefix(const char *name)
{
    return (name[0] == '_' && (name[1] == '_' || is_capital(name[1]))) ||
           strncmp(name, "ringd_", 6) == 0 || strncmp(name, "RINGD_", 6) == 0;
}

bool rd_name_is_valid(const char *name, size_t len, size_t max)
{
    return len <= max && is_word(name, len, false);
}

void rd_id_from_name(char id[RD_KERNEL_NAME_MAX + 1], const char *name, size_t len)
{
    snprintf(id, RD_KERNEL_NAME_MAX + 1, "%s%.*s", *name >= '0' && *name <= '9' ? "_" : "",
             (int)len, name);
    for (char *c = id; *c; c++) {
        if (is_capital(*c))
            *c += 'a' - 'A';
        else if (!is_word(c, 1, false) && (*c < '0' || *c > '9'))
            *c = '_';
    }
}

void rd_id_of_file(char id[RD_KERNEL_NAME_MAX + 1], const char *path)
{
    const char *name = basename(path), *dot = strrchr(name, '.');

    rd_id_from_name(id, name, dot ? (size_t)(dot - name) : strlen(name));
}

bool rd_is_model_name(const char *path)
{
    const char *dot = strrchr(path, '.');

    return dot && strcasecmp(dot, ".onnx") == 0;
}

int rd_identifier_check(const char *name, const char *what, struct rd_error *err)
{
    size_t len = strlen(name);
    char shown[RD_IDENTIFIER_MAX + 1];

    if (len > RD_IDENTIFIER_MAX || !is_word(name, len, true))
        return rd_fail(err, RINGD_E_BAD_MANIFEST,
                       "%s '%s': a name is up to %d letters, digits and underscores, and starts "
                       "with no digit",
                       what, rd_printable(shown, sizeof shown, name, len), RD_IDENTIFIER_MAX);
    if (is_listed(keywords, name))
        return rd_fail(err, RINGD_E_BAD_MANIFEST,
                       "%s '%s': that is a keyword of C or C++; choose another name", what, name);
    if (is_listed(taken, name) || has_reserved_prefix(name))
        return rd_fail(err, RINGD_E_BAD_MANIFEST,
                       "%s '%s': that name is reserved by C, CUDA or ringd; choose another", what,
                       name);
    return RINGD_OK;
}
