/*
 * The header of a .npy file: a magic string, a version, a length, then a Python dict such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
 */
#include "proto/npy/header.h"

#include <ctype.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/text.h"

#define MAGIC "\x93NUMPY"
#define MAGIC_BYTES 6
#define MAX_DICT_BYTES 65535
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

const struct rd_type *rd_npy_scalar_of(const char *code)
{
    char name[WORD_BYTES];

    if (strcmp(code, "b1") == 0)
        return rd_builtin_type("bool");
    if (strlen(code) != 2 || !isdigit((unsigned char)code[1]))
        return NULL;
    snprintf(name, sizeof name, "%c%d", code[0], 8 * (code[1] - '0'));
    return rd_builtin_type(name);
}

struct rd_npy_code rd_npy_code_of(const struct rd_type *scalar)
{
    struct rd_npy_code code;

    snprintf(code.text, sizeof code.text, "'%c%c%u'", scalar->size == 1 ? '|' : '<',
             scalar->name[0], scalar->size);
    return code;
}

/* Copies a list, up to the bracket that closes it, for records.c to parse. */
static int take_fields(const char **at, struct rd_npy_header *header, struct rd_error *err)
{
    char *out = header->fields = calloc(strlen(*at) + 1, 1);
    int depth = 0;

    if (!out)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    do {
        skip_spaces(at);
        if (!**at)
            return malformed(err);
        depth += (**at == '[') - (**at == ']');
        *out++ = *(*at)++;
    } while (depth);
    return RINGD_OK;
}

static int take_descr(const char **at, struct rd_npy_header *header, struct rd_error *err)
{
    char descr[WORD_BYTES];
    const char *code;

    skip_spaces(at);
    if (**at == '[' && !header->fields)
        return take_fields(at, header, err);
    if (!take_string(at, descr))
        return malformed(err);
    code = descr + (descr[0] && strchr("<>|=", descr[0]));
    if (code[0] == 'O')
        return REFUSE(err, "it holds pickled Python objects; save an array of numbers");
    header->big_endian = descr[0] == '>';
    header->scalar = rd_npy_scalar_of(code);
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

static int read_header(int fd, struct rd_npy_header *header, struct rd_error *err)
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

int rd_npy_open_regular(const char *path, uint64_t *bytes, struct rd_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not hold us up */
    struct stat info;

    if (fd < 0) {
        rd_fail_errno(err, "cannot open it");
        return err->status = RINGD_E_BAD_MANIFEST;
    }
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode)) {
        *bytes = (uint64_t)info.st_size;
        return fd;
    }
    close(fd);
    return REFUSE(err, "it is not a regular file");
}

int rd_npy_open_file(const char *path, struct rd_npy_header *header, struct rd_error *err)
{
    uint64_t bytes = 0;
    int fd = rd_npy_open_regular(path, &bytes, err);

    if (fd < 0)
        return fd;
    if (!read_header(fd, header, err)) {
        header->file_bytes = bytes;
        return fd;
    }
    close(fd);
    return err->status;
}

const char *rd_npy_tuple(char text[RD_NPY_TUPLE_BYTES], const uint64_t *numbers, unsigned count)
{
    text[0] = '\0';
    for (unsigned i = 0; i < count; i++)
        rd_join(text, RD_NPY_TUPLE_BYTES, ", ", "%" PRIu64, numbers[i]);
    return text;
}

int rd_npy_check_shape(const struct rd_npy_header *file, const uint64_t *shape, unsigned rank,
                       bool growable, struct rd_error *err)
{
    char found[RD_NPY_TUPLE_BYTES], wanted[RD_NPY_TUPLE_BYTES];
    bool fits = file->rank == rank;

    for (unsigned axis = 0; fits && axis < rank; axis++)
        fits =
            growable && axis == 0 ? file->shape[0] <= shape[0] : file->shape[axis] == shape[axis];
    if (fits)
        return RINGD_OK;
    return REFUSE(err, "its shape is [%s], but [%s%s] is wanted",
                  rd_npy_tuple(found, file->shape, file->rank), growable ? "at most " : "",
                  rd_npy_tuple(wanted, shape, rank));
}

int rd_npy_check_size(const struct rd_npy_header *file, uint32_t size, uint64_t *count,
                      struct rd_error *err)
{
    uint64_t bytes = size, present = file->file_bytes - file->data_at;

    for (unsigned axis = 0; axis < file->rank; axis++) {
        if (__builtin_mul_overflow(bytes, file->shape[axis], &bytes))
            return REFUSE(err, "its shape is larger than any file");
    }
    if (present < bytes)
        return REFUSE(err, "the file is cut short: it has %" PRIu64 " of %" PRIu64 " bytes of data",
                      present, bytes);
    if (present > bytes)
        return REFUSE(err, "%" PRIu64 " bytes follow its array; save one array to a file",
                      present - bytes);
    *count = bytes / size;
    return RINGD_OK;
}

int rd_npy_header_write(struct rd_buffer *out, const struct rd_npy_header *header,
                        struct rd_error *err)
{
    const size_t dict_at = MAGIC_BYTES + 4;
    char shape[RD_NPY_MAX_RANK * sizeof "18446744073709551615, "] = "", *dict, *to;
    size_t len;

    for (unsigned axis = 0; axis < header->rank; axis++)
        rd_join(shape, sizeof shape, ", ", "%" PRIu64, header->shape[axis]);
    if (asprintf(&dict, "{'descr': %s, 'fortran_order': False, 'shape': (%s%s), }",
                 header->fields ? header->fields : rd_npy_code_of(header->scalar).text, shape,
                 header->rank == 1 ? "," : "") < 0)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    len = rd_align_up(dict_at + strlen(dict) + 1, DATA_ALIGN);
    if ((to = rd_buffer_extend(out, len))) {
        memset(to, ' ', len);
        memcpy(to, MAGIC "\1", MAGIC_BYTES + 2); /* format 1.0 */
        memcpy(to + dict_at - 2, &(uint16_t){htole16((uint16_t)(len - dict_at))}, 2);
        mempcpy(to + dict_at, dict, strlen(dict));
        to[len - 1] = '\n';
    }
    free(dict);
    if (len - dict_at > MAX_DICT_BYTES)
        return rd_fail(err, RINGD_E_TOO_BIG, "its fields need a .npy header of over 64 KiB");
    return rd_buffer_check(out, err);
}
