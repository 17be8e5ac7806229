/*
 * The header of a .npy file: a magic string, a version, a length, then a Python dict such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
 */
#include "proto/npy/header.h"

#include <ctype.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/text.h"

#define MAGIC "\x93NUMPY"
#define MAGIC_BYTES 6
#define MAX_DICT_BYTES 65535 /* only records, which we refuse, need more */
#define WORD_BYTES 32
#define DATA_ALIGN 64

#define REFUSE(err, ...) rd_fail(err, RINGD_E_BAD_MANIFEST, __VA_ARGS__)

int rd_npy_pread(int fd, void *out, size_t len, uint64_t offset, struct rd_error *err)
{
    for (size_t done = 0; done < len;) {
        ssize_t got = pread(fd, (char *)out + done, len - done, (off_t)(offset + done));

        if (got == 0)
            return REFUSE(err, "the file is cut short");
        if (got < 0 && errno != EINTR)
            return rd_fail_errno(err, "cannot read it");
        if (got > 0)
            done += (size_t)got;
    }
    return RINGD_OK;
}

static int malformed(struct rd_error *err)
{
    return REFUSE(err, "its header is malformed; write the file with numpy.save");
}

static void skip_spaces(const char **at)
{
    *at += strspn(*at, " \t\r\n");
}

static bool take(const char **at, const char *token)
{
    skip_spaces(at);
    return rd_skip_prefix(at, token);
}

static bool take_string(const char **at, char word[WORD_BYTES])
{
    const char *end;

    if (!take(at, "'") && !take(at, "\""))
        return false;
    end = strchr(*at, (*at)[-1]);
    if (!end)
        return false;
    rd_printable(word, WORD_BYTES, *at, (size_t)(end - *at));
    *at = end + 1;
    return true;
}

/* NumPy's "f4" is our f32, and so on. */
static const struct rd_type *scalar_of(const char *code)
{
    char name[WORD_BYTES];

    if (strcmp(code, "b1") == 0)
        return rd_builtin_type("bool");
    if (strlen(code) != 2 || !isdigit((unsigned char)code[1]))
        return NULL;
    snprintf(name, sizeof name, "%c%d", code[0], 8 * (code[1] - '0'));
    return rd_builtin_type(name);
}

static int take_descr(const char **at, struct rd_npy_header *header, struct rd_error *err)
{
    char descr[WORD_BYTES];
    const char *code;

    if (take(at, "["))
        return REFUSE(err, "it holds records; save each field as a plain array");
    if (!take_string(at, descr))
        return malformed(err);
    code = descr + (descr[0] && strchr("<>|=", descr[0]));
    if (code[0] == 'O')
        return REFUSE(err, "it holds pickled Python objects; save an array of numbers");
    header->big_endian = descr[0] == '>';
    header->scalar = scalar_of(code);
    if (!header->scalar)
        return REFUSE(err, "its dtype '%s' is not a bool, an integer or a float of up to 64 bits",
                      descr);
    return RINGD_OK;
}

static int take_order(const char **at, struct rd_npy_header *header, struct rd_error *err)
{
    header->fortran_order = take(at, "True");
    return header->fortran_order || take(at, "False") ? RINGD_OK : malformed(err);
}

static int take_shape(const char **at, struct rd_npy_header *header, struct rd_error *err)
{
    if (!take(at, "("))
        return malformed(err);
    for (header->rank = 0; !take(at, ")"); header->rank++) {
        char *end;

        if (header->rank == RD_NPY_MAX_RANK || !isdigit((unsigned char)**at))
            return malformed(err);
        header->shape[header->rank] = strtoull(*at, &end, 10);
        *at = end;
        take(at, "L"); /* as Python 2 wrote them */
        if (!take(at, ",") && **at != ')')
            return malformed(err);
    }
    return RINGD_OK;
}

static int parse_dict(const char *at, struct rd_npy_header *header, struct rd_error *err)
{
    static const struct {
        const char *name;
        int (*take)(const char **at, struct rd_npy_header *header, struct rd_error *err);
    } keys[] = {{"descr", take_descr}, {"fortran_order", take_order}, {"shape", take_shape}};
    const unsigned count = sizeof keys / sizeof *keys;
    unsigned seen = 0;

    if (!take(&at, "{"))
        return malformed(err);
    while (!take(&at, "}")) {
        char name[WORD_BYTES];
        unsigned key = 0;

        if (!take_string(&at, name) || !take(&at, ":"))
            return malformed(err);
        while (key < count && strcmp(keys[key].name, name) != 0)
            key++;
        if (key == count)
            return malformed(err);
        if (keys[key].take(&at, header, err))
            return err->status;
        seen |= 1u << key;
        if (!take(&at, ",") && *at != '}')
            return malformed(err);
    }
    skip_spaces(&at);
    return *at || seen != (1u << count) - 1 ? malformed(err) : RINGD_OK;
}

int rd_npy_header_read(int fd, struct rd_npy_header *header, struct rd_error *err)
{
    uint8_t start[MAGIC_BYTES + 2] = {0};
    size_t len_bytes;
    uint32_t len = 0;
    char *dict;
    int status = rd_npy_pread(fd, start, sizeof start, 0, err);

    if (status == RINGD_E_SYSTEM)
        return status;
    if (memcmp(start, "PK", 2) == 0)
        return REFUSE(err, "it is a zip archive, such as a .npz; save one array with numpy.save");
    if (memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        return REFUSE(err, "it is not a .npy file; write it with numpy.save");
    if (status)
        return status;
    if (start[MAGIC_BYTES] < 1 || start[MAGIC_BYTES] > 3)
        return REFUSE(err, "it is of .npy format %d, and only 1 to 3 are known",
                      start[MAGIC_BYTES]);
    len_bytes = start[MAGIC_BYTES] == 1 ? 2 : 4;
    if (rd_npy_pread(fd, &len, len_bytes, sizeof start, err))
        return err->status;
    len = le32toh(len);
    if (len > MAX_DICT_BYTES)
        return malformed(err);
    dict = calloc(len + 1, 1);
    if (!dict)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    *header = (struct rd_npy_header){.data_at = sizeof start + len_bytes + len};
    status = rd_npy_pread(fd, dict, len, sizeof start + len_bytes, err);
    if (!status)
        status = parse_dict(dict, header, err);
    free(dict);
    return status;
}

size_t rd_npy_header_write(char out[RD_NPY_HEADER_BYTES], const struct rd_npy_header *header)
{
    const struct rd_type *scalar = header->scalar;
    const size_t dict_at = MAGIC_BYTES + 4;
    char *at = out + dict_at;
    size_t len;

    at += sprintf(at, "{'descr': '%c%c%u', 'fortran_order': False, 'shape': (",
                  scalar->size == 1 ? '|' : '<', scalar->name[0], scalar->size);
    for (unsigned axis = 0; axis < header->rank; axis++)
        at += sprintf(at, "%s%" PRIu64, axis ? ", " : "", header->shape[axis]);
    at = stpcpy(at, header->rank == 1 ? ",), }" : "), }");

    len = rd_align_up((size_t)(at - out) + 1, DATA_ALIGN);
    memset(at, ' ', (size_t)(out + len - at));
    out[len - 1] = '\n';
    memcpy(out, MAGIC "\1", MAGIC_BYTES + 2); /* format 1.0 */
    memcpy(out + dict_at - 2, &(uint16_t){htole16((uint16_t)(len - dict_at))}, 2);
    return len;
}
