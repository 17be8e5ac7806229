/*
 * YAML files as trees that remember their lines, and tables that read a mapping into a struct.
 *
 * Every failure is RINGD_E_INVALID, and reads "file:line: key: cause". Files are taken as people
 * save them: CRLF, a BOM, UTF-16, quoted numbers and booleans, choices in any case. Size, depth
 * and the expansion of aliases are bounded, and a key given twice is refused.
 */
#ifndef RD_YAML_H
#define RD_YAML_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/yaml/arena.h"
#include "proto/base/keys.h"

#define RD_YAML_MAX_BYTES (1u << 20) /* of one file */

enum rd_yaml_kind {
    RD_YAML_NULL, /* nothing, `~` or `null`; an empty file too */
    RD_YAML_SCALAR,
    RD_YAML_LIST,
    RD_YAML_MAP,
};

struct rd_yaml {
    enum rd_yaml_kind kind;
    unsigned line;    /* of its key, if it has one; from 1, or 0 for an argument */
    const char *file; /* as given to rd_yaml_load */
    char *key;        /* what a map holds it under; a list's items have the list's; may be NULL */
    char *text;       /* a scalar's or a null's spelling, else NULL */
    bool quoted;
    size_t count; /* of a list's items or a map's values, in the file's order */
    struct rd_yaml **items;
    struct rd_arena *arena; /* its tree's, for whatever is to live as long */
};

/* Reads the one document of a file, or returns NULL. Its nodes and strings live until the free. */
struct rd_yaml *rd_yaml_load(const char *path, struct rd_error *err);
struct rd_yaml *rd_yaml_parse(const char *path, const void *text, size_t size,
                              struct rd_error *err);
struct rd_yaml *rd_yaml_new(void); /* an empty one */
void rd_yaml_free(struct rd_yaml *root);

/* A copy of `node` without its items. Only a node that began empty may be appended to. */
struct rd_yaml *rd_yaml_like(const struct rd_yaml *node);
void rd_yaml_append(struct rd_yaml *parent, struct rd_yaml *item);

/* A scalar from the command line: errors name `option`, and a path starts at the working folder. */
struct rd_yaml *rd_yaml_argument(struct rd_arena *arena, const char *option, const char *key,
                                 const char *text);

/* The value of `key`, or NULL if there is none or `map` is NULL or no map. */
const struct rd_yaml *rd_yaml_get(const struct rd_yaml *map, const char *key);

/* The same, and NULL for a null too. */
const struct rd_yaml *rd_yaml_given(const struct rd_yaml *map, const char *key);

/* Fails with "file:line: key: " and the cause. */
int rd_yaml_fail(const struct rd_yaml *node, struct rd_error *err, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Puts "file:line: key: " in front of an error that something else has filled. */
int rd_yaml_locate(const struct rd_yaml *node, struct rd_error *err);

/* Checks that `node` is a list or a map, as `kind` says. A null or NULL passes as an empty one. */
int rd_yaml_expect(const struct rd_yaml *node, enum rd_yaml_kind kind, struct rd_error *err);

/* For "one or a list of them": a list's items, none for NULL or a null, else the node itself. */
size_t rd_yaml_length(const struct rd_yaml *node);
const struct rd_yaml *rd_yaml_item(const struct rd_yaml *node, size_t index);

int rd_yaml_bool(const struct rd_yaml *node, bool *out, struct rd_error *err);
int rd_yaml_string(const struct rd_yaml *node, const char **out, struct rd_error *err);

/* Decimal (leading zeros too), 0x or 0o, with `_` between digits; 1e3 and 4.0 are whole too. */
int rd_yaml_integer(const struct rd_yaml *node, int64_t min, int64_t max, int64_t *out,
                    struct rd_error *err);

/* The index in `choices`, which ends with NULL. Case is ignored, and `-` stands for `_`. */
int rd_yaml_choice(const struct rd_yaml *node, const char *const *choices, int *out,
                   struct rd_error *err);

/* A scalar as an absolute path: a relative one starts at the node's file. */
int rd_yaml_path(const struct rd_yaml *node, const char **out, struct rd_error *err);

/* From now on, a path that is written as absolute starts at `root`, which must last. */
void rd_yaml_set_root(const char *root);

/*
 * Reads a map into the struct at `out`. A member whose key is absent or null keeps its value, so
 * fill in defaults first. An unknown key is refused, with a similar one as a hint. A NULL
 * `map` changes nothing.
 */
int rd_yaml_read(const struct rd_yaml *map, const struct rd_key *keys, void *out,
                 struct rd_error *err);

#endif
