/* Builds a tree from libyaml's events, within bounds that a hostile file cannot escape. */
#include "daemon/yaml/yaml.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <yaml.h>

#include "proto/base/must.h"

#define MAX_EXPANDED_BYTES (16u << 20)
#define MAX_DEPTH 32u
#define MAX_KEYS 4096u
#define MAX_ANCHORS 1024u

struct builder {
    yaml_parser_t parser;
    yaml_event_t event;
    const char *input;
    size_t input_size;
    const char *file;
    struct rd_yaml *root;
    size_t expanded_bytes;
    size_t anchor_count;
    struct {
        const char *name;
        const struct rd_yaml *node;
    } anchors[MAX_ANCHORS];
    struct rd_error *err;
};

static int refuse(struct builder *b, size_t line, const char *cause)
{
    return rd_fail(b->err, RINGD_E_INVALID, "%s:%zu: %s", b->file, line, cause);
}

static unsigned event_line(const struct builder *b)
{
    return (unsigned)b->event.start_mark.line + 1;
}

static char *copy_text(struct builder *b, const void *text)
{
    return rd_format(b->root->arena, "%s", (const char *)text);
}

static size_t line_at(const struct builder *b, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset; i++)
        line += b->input[i] == '\n';
    return line;
}

static int refuse_encoding(struct builder *b)
{
    size_t line = line_at(b, b->parser.problem_offset);
    return rd_fail(b->err, RINGD_E_INVALID, "%s:%zu: %s; save the file as UTF-8 text", b->file,
                   line, b->parser.problem);
}

static bool has_unquoted_expression(const struct builder *b, size_t line)
{
    bool quoted = false;
    for (size_t i = 0; i + 1 < b->input_size && line; i++) {
        line -= b->input[i] == '\n';
        if (line != 1)
            continue;
        quoted ^= b->input[i] == '"' || b->input[i] == '\'';
        if (!quoted && memcmp(b->input + i, "${", 2) == 0)
            return true;
    }
    return false;
}

/* `before` is the last event that was read without trouble. */
static int refuse_syntax(struct builder *b, const yaml_event_t *before)
{
    const yaml_parser_t *p = &b->parser;
    size_t line = p->problem_mark.line + 1;
    const char *problem = p->problem ? p->problem : "out of memory";

    if (before->type == YAML_SCALAR_EVENT && before->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        before->end_mark.index == p->problem_mark.index && strstr(problem, "expected ','") &&
        !p->stream_end_produced && p->tokens.head->type == YAML_FLOW_SEQUENCE_START_TOKEN)
        return rd_fail(b->err, RINGD_E_INVALID,
                       "%s:%zu: inside { } or [ ], a value with brackets must be quoted, as in "
                       "\"%s[]\"",
                       b->file, line, before->data.scalar.value);
    /* Text pasted from a web page has these, and nobody can see them. */
    const char *space = memmem(b->input, b->input_size, ":\xc2\xa0", 3);
    size_t space_line = space ? line_at(b, (size_t)(space - b->input)) : 0;
    bool is_scalar = strstr(problem, "<document start>"); /* as such a first key makes the file */
    if (space && (space_line == line || space_line + 1 == line || is_scalar ||
                  (p->context && space_line == p->context_mark.line + 1)))
        return refuse(b, space_line, "a no-break space follows the colon; type a plain one");
    if (strstr(problem, "cannot start any token") || strstr(problem, "tab character"))
        return rd_fail(b->err, RINGD_E_INVALID,
                       "%s:%zu: %s; indent with spaces, not tabs, and quote a value that starts "
                       "with punctuation",
                       b->file, line, problem);
    if (has_unquoted_expression(b, line))
        return rd_fail(b->err, RINGD_E_INVALID, "%s:%zu: %s; put quotes around a value with ${...}",
                       b->file, line, problem);
    if (p->context)
        return rd_fail(b->err, RINGD_E_INVALID, "%s:%zu: %s (%s from line %zu)", b->file, line,
                       problem, p->context, p->context_mark.line + 1);
    return refuse(b, line, problem);
}

static int advance(struct builder *b)
{
    yaml_event_t before = b->event;
    int status = 0;
    if (!yaml_parser_parse(&b->parser, &b->event))
        status =
            b->parser.error == YAML_READER_ERROR ? refuse_encoding(b) : refuse_syntax(b, &before);
    yaml_event_delete(&before);
    return status;
}

/* Aliases share nodes, so count what a reader of the tree will walk, not what is allocated. */
static int charge_alias(struct builder *b, const struct rd_yaml *node, unsigned depth)
{
    b->expanded_bytes +=
        sizeof *node + (node->text ? strlen(node->text) : 0) + (node->key ? strlen(node->key) : 0);
    if (b->expanded_bytes > MAX_EXPANDED_BYTES || depth > MAX_DEPTH)
        return refuse(b, event_line(b), "aliases expand to more than 16 MiB or 32 levels");
    for (size_t i = 0; i < node->count; i++)
        if (charge_alias(b, node->items[i], depth + 1))
            return b->err->status;
    return 0;
}

static int read_alias(struct builder *b, struct rd_yaml *node, unsigned depth)
{
    const char *name = (const char *)b->event.data.alias.anchor;
    for (size_t i = b->anchor_count; i-- > 0;) {
        if (strcmp(b->anchors[i].name, name) != 0)
            continue;
        struct rd_yaml place = *node;
        *node = *b->anchors[i].node;
        node->key = place.key;
        node->line = place.line;
        return charge_alias(b, node, depth);
    }
    return rd_fail(b->err, RINGD_E_INVALID, "%s:%u: *%s: no complete &%s comes before it", b->file,
                   event_line(b), name, name);
}

static int read_scalar(struct builder *b, struct rd_yaml *node)
{
    const char *text = (const char *)b->event.data.scalar.value;
    if (strlen(text) != b->event.data.scalar.length)
        return refuse(b, event_line(b), "text may not hold a NUL");
    node->text = copy_text(b, text);
    node->quoted = b->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    bool null = !*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
    node->kind = null && !node->quoted ? RD_YAML_NULL : RD_YAML_SCALAR;
    return 0;
}

static struct rd_yaml *new_node(struct builder *b, char *key)
{
    return rd_yaml_like(&(struct rd_yaml){
        .file = b->file, .line = event_line(b), .key = key, .arena = b->root->arena});
}

static int read_node(struct builder *b, struct rd_yaml *node, unsigned depth);

static int read_list(struct builder *b, struct rd_yaml *list, unsigned depth)
{
    list->kind = RD_YAML_LIST;
    while (advance(b) == 0) {
        if (b->event.type == YAML_SEQUENCE_END_EVENT)
            return 0;
        struct rd_yaml *item = new_node(b, list->key);
        if (read_node(b, item, depth + 1))
            break;
        rd_yaml_append(list, item);
    }
    return b->err->status;
}

static int add_value(struct builder *b, struct rd_yaml *map, struct rd_yaml *value)
{
    if (map->count == MAX_KEYS)
        return refuse(b, value->line, "a map may have at most 4096 keys");
    rd_yaml_append(map, value);
    return 0;
}

/* YAML's `<<: *defaults` gives a map the keys that it does not set itself. */
static int merge(struct builder *b, struct rd_yaml *map, const struct rd_yaml *sources)
{
    for (size_t i = 0; i < rd_yaml_length(sources); i++) {
        const struct rd_yaml *source = rd_yaml_item(sources, i);
        if (rd_yaml_expect(source, RD_YAML_MAP, b->err))
            return b->err->status;
        for (size_t k = 0; k < source->count; k++)
            if (!rd_yaml_get(map, source->items[k]->key) && add_value(b, map, source->items[k]))
                return b->err->status;
    }
    return 0;
}

static int read_map(struct builder *b, struct rd_yaml *map, unsigned depth)
{
    const struct rd_yaml *merged = NULL;
    map->kind = RD_YAML_MAP;
    while (advance(b) == 0) {
        if (b->event.type == YAML_MAPPING_END_EVENT)
            return merge(b, map, merged);
        if (b->event.type != YAML_SCALAR_EVENT)
            return refuse(b, event_line(b), "a key must be plain text");
        struct rd_yaml key = {0};
        if (read_scalar(b, &key))
            break;
        struct rd_yaml *value = new_node(b, key.text);
        bool merges = strcmp(key.text, "<<") == 0;
        const struct rd_yaml *first = merges ? merged : rd_yaml_get(map, key.text);
        if (first)
            return rd_yaml_fail(value, b->err, "given twice; the first is on line %u", first->line);
        if (advance(b) || read_node(b, value, depth + 1))
            break;
        if (merges)
            merged = value;
        else if (add_value(b, map, value))
            break;
    }
    return b->err->status;
}

/* Reads the node that starts at the current event. */
static int read_node(struct builder *b, struct rd_yaml *node, unsigned depth)
{
    if (depth > MAX_DEPTH)
        return refuse(b, event_line(b), "nested more than 32 levels deep");
    yaml_event_type_t type = b->event.type;
    if (type == YAML_ALIAS_EVENT)
        return read_alias(b, node, depth);

    const void *anchor = type == YAML_SCALAR_EVENT           ? b->event.data.scalar.anchor
                         : type == YAML_SEQUENCE_START_EVENT ? b->event.data.sequence_start.anchor
                                                             : b->event.data.mapping_start.anchor;
    const char *name = anchor ? copy_text(b, anchor) : NULL;
    int status = type == YAML_SCALAR_EVENT           ? read_scalar(b, node)
                 : type == YAML_SEQUENCE_START_EVENT ? read_list(b, node, depth)
                                                     : read_map(b, node, depth);
    if (status || !name)
        return status;
    if (b->anchor_count == MAX_ANCHORS)
        return refuse(b, node->line, "a file may have at most 1024 anchors");
    b->anchors[b->anchor_count].name = name;
    b->anchors[b->anchor_count++].node = node;
    return 0;
}

/* Empty documents, as a stray `---` leaves, do not count. */
static int read_stream(struct builder *b)
{
    struct rd_yaml *root = b->root;
    *root = (struct rd_yaml){.file = b->file, .line = 1, .arena = root->arena};
    while (advance(b) == 0) {
        if (b->event.type == YAML_STREAM_END_EVENT)
            return 0;
        if (b->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        if (advance(b))
            break;
        struct rd_yaml *node = new_node(b, NULL);
        if (read_node(b, node, 0))
            break;
        if (node->kind == RD_YAML_NULL)
            continue;
        if (root->kind != RD_YAML_NULL)
            return refuse(b, node->line, "a second document starts here; a file holds one");
        *root = *node;
    }
    return b->err->status;
}

struct rd_yaml *rd_yaml_parse(const char *path, const void *text, size_t size, struct rd_error *err)
{
    if (size > RD_YAML_MAX_BYTES) {
        rd_fail(err, RINGD_E_INVALID, "%s: larger than the limit of 1 MiB", path);
        return NULL;
    }
    struct builder b = {.input = text, .input_size = size, .root = rd_yaml_new(), .err = err};
    if (!yaml_parser_initialize(&b.parser))
        abort();
    b.file = copy_text(&b, path);
    yaml_parser_set_input_string(&b.parser, text, size);
    int status = read_stream(&b);
    yaml_event_delete(&b.event);
    yaml_parser_delete(&b.parser);
    if (status == 0)
        return b.root;
    rd_yaml_free(b.root);
    return NULL;
}

struct rd_yaml *rd_yaml_load(const char *path, struct rd_error *err)
{
    char *text = rd_must(malloc(RD_YAML_MAX_BYTES + 1));
    /* Opening a FIFO that nobody writes to must not hang; reading a pipe must wait for it. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t got = fd < 0 ? -1 : fcntl(fd, F_SETFL, 0);
    size_t size = 0;
    while (got >= 0 && (got = read(fd, text + size, RD_YAML_MAX_BYTES + 1 - size)) > 0)
        size += (size_t)got;

    struct rd_yaml *root = NULL;
    if (got < 0)
        rd_fail(err, RINGD_E_INVALID, "%s: %s", path, strerror(errno));
    else
        root = rd_yaml_parse(path, text, size, err);
    if (fd >= 0)
        close(fd);
    free(text);
    return root;
}
