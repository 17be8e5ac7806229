/* Reads protobuf's text format, for which protobuf-c has no parser, as a tree like YAML's. */
#include "daemon/compiler/manifest/pbtxt.h"

#include <ctype.h>
#include <string.h>

#define MAX_DEPTH 16
#define MAX_FIELDS 256 /* of different names, in one message */

struct parser {
    const char *at, *end;
    struct rd_yaml here; /* a null with the file and the line */
    struct rd_error *err;
};

/* The next character that is neither space nor comment, or 0 at the end. */
static char peek(struct parser *p)
{
    for (bool in_comment = false; p->at < p->end; p->at++) {
        in_comment = *p->at == '#' || (in_comment && *p->at != '\n');
        if (!in_comment && !isspace((unsigned char)*p->at))
            return *p->at;
        p->here.line += *p->at == '\n';
    }
    return 0;
}

static bool take(struct parser *p, char wanted)
{
    bool found = peek(p) == wanted;

    p->at += found;
    return found;
}

static int expected(struct parser *p, const char *what)
{
    return rd_yaml_fail(&p->here, p->err, "expected %s", what);
}

/* A name or a number, or NULL. */
static char *read_word(struct parser *p)
{
    const char *start = peek(p) ? p->at : p->end;

    while (p->at < p->end && *p->at && (isalnum((unsigned char)*p->at) || strchr("_.+-", *p->at)))
        p->at++;
    return p->at > start ? rd_format(p->here.arena, "%.*s", (int)(p->at - start), start) : NULL;
}

/* Strings that follow each other are one. An escape other than of a quote stays as it is written.
 */
static int read_string(struct parser *p, struct rd_yaml *node)
{
    struct rd_buffer text = {0};
    char quote;

    while ((quote = peek(p)) == '"' || quote == '\'') {
        for (p->at++; p->at < p->end && *p->at != quote && *p->at != '\n'; p->at++) {
            p->at += *p->at == '\\' && p->at + 1 < p->end && p->at[1] && strchr("\"'\\", p->at[1]);
            rd_buffer_append(&text, p->at, 1);
        }
        if (p->at == p->end || *p->at++ != quote) {
            rd_buffer_free(&text);
            return expected(p, "the string to end on its line");
        }
    }
    rd_buffer_append(&text, "", 1);
    node->text = rd_arena_keep(node->arena, text.data);
    node->quoted = true;
    return rd_buffer_check(&text, p->err);
}

static int read_fields(struct parser *p, struct rd_yaml *message, char close, unsigned depth);

/* Appends the value to `list`. */
static int read_value(struct parser *p, struct rd_yaml *list, unsigned depth)
{
    char first = peek(p);
    struct rd_yaml *node = rd_yaml_like(&p->here);

    node->key = list->key;
    node->kind = RD_YAML_SCALAR;
    rd_yaml_append(list, node);
    if (take(p, '{') || take(p, '<'))
        return read_fields(p, node, first == '{' ? '}' : '>', depth + 1);
    if (first == '"' || first == '\'')
        return read_string(p, node);
    return (node->text = read_word(p)) ? 0 : expected(p, "a value");
}

static int read_field(struct parser *p, struct rd_yaml *message, unsigned depth)
{
    char *name = read_word(p);
    struct rd_yaml *list = name ? (struct rd_yaml *)rd_yaml_get(message, name) : NULL;

    if (!name)
        return expected(p, depth ? "a field's name, or its message's end" : "a field's name");
    if (!list) {
        if (message->count == MAX_FIELDS)
            return expected(p, "fewer fields");
        rd_yaml_append(message, list = rd_yaml_like(&p->here));
        list->kind = RD_YAML_LIST;
        list->key = name;
    }
    take(p, ':');
    if (!take(p, '['))
        return read_value(p, list, depth);
    for (bool first = true; !take(p, ']'); first = false) {
        if (!first && !take(p, ','))
            return expected(p, "',' or ']'");
        if (read_value(p, list, depth))
            return p->err->status;
    }
    return 0;
}

/* `close` is 0 for the file itself. */
static int read_fields(struct parser *p, struct rd_yaml *message, char close, unsigned depth)
{
    message->kind = RD_YAML_MAP;
    if (depth > MAX_DEPTH)
        return expected(p, "messages that nest less deeply");
    while (close ? !take(p, close) : peek(p) || p->at < p->end) {
        if (read_field(p, message, depth))
            return p->err->status;
        if (!take(p, ','))
            take(p, ';');
    }
    for (size_t i = 0; i < message->count; i++)
        if (message->items[i]->count == 1)
            message->items[i] = message->items[i]->items[0];
    return 0;
}

const struct rd_yaml *rd_pbtxt_parse(const struct rd_yaml *owner, const void *text, size_t size,
                                     struct rd_error *err)
{
    struct parser p = {text,
                       (const char *)text + size,
                       {.line = 1, .file = owner->file, .arena = owner->arena},
                       err};
    struct rd_yaml *root = rd_yaml_like(&p.here);

    return read_fields(&p, root, 0, 0) ? NULL : root;
}
