/*
 * The cache's key: a hash of the compiler, its options, and every source.
 *
 * NVRTC does not tell which files it read, so we follow #include lines ourselves. Taking every
 * branch of every #if, and every folder that has the name, can only add files. Headers of the
 * system and the toolkit count as part of their compiler's version.
 */
#include "daemon/compiler/cache.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define XXH_INLINE_ALL /* so that nothing more is needed at run time */
#include <xxhash.h>

struct hasher {
    const struct rd_job *job;
    struct rd_arena *arena; /* its own, as a job makes its key several times */
    XXH3_state_t *state;
    struct rd_strings seen;
    struct rd_strings *found; /* or NULL */
    bool complete;
};

static void to_hex(XXH128_hash_t hash, char hex[33])
{
    snprintf(hex, 33, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

void rd_hash_bytes(const void *data, size_t len, char hex[33])
{
    to_hex(XXH3_128bits(data, len), hex);
}

static void add_bytes(struct hasher *h, const char *data, size_t len)
{
    XXH3_128bits_update(h->state, &len, sizeof len);
    XXH3_128bits_update(h->state, data, len);
}

/* Without a stored kernel's root, so that it has the key that it was first loaded with. */
static void add_string(struct hasher *h, const char *text)
{
    if (h->job->root)
        text = rd_without(h->arena, text, h->job->root);
    add_bytes(h, text, strlen(text));
}

static void add_includes(struct hasher *h, const char *text, const char *folder);

static void add_header(struct hasher *h, const char *folder, const char *name)
{
    const char *path = name[0] == '/' ? name : rd_format(h->arena, "%s/%s", folder, name);
    char *real_folder = rd_arena_keep(h->arena, realpath(rd_folder_of(h->arena, path), NULL));
    if (!real_folder)
        return;
    /* A link's own includes start from where the link is, so only the folder is resolved. */
    char *file = rd_format(h->arena, "%s%s", real_folder, strrchr(path, '/'));
    struct rd_text text;
    if (h->found && access(file, F_OK) == 0)
        rd_strings_add(h->found, "%s", path);
    if (rd_strings_has(&h->seen, file)) {
        add_string(h, file);
    } else if (rd_read_file(h->arena, file, &text)) {
        rd_strings_add(&h->seen, "%s", file);
        add_string(h, file);
        add_string(h, text.data);
        add_bytes(h, text.data + strlen(text.data), text.len - strlen(text.data)); /* past a NUL */
        add_includes(h, text.data, real_folder);
    }
}

/* Whether the "include" at `word` is a directive or part of __has_include. */
static bool is_directive(const char *text, const char *word)
{
    if (word - text >= 6 && rd_starts_with(word - 6, "__has_"))
        return true;
    while (word > text && strchr(" \t", word[-1]))
        word--;
    if (word == text || *--word != '#')
        return false;
    while (word > text && strchr(" \t", word[-1]))
        word--;
    /* It may also follow a comment, or a byte order mark. */
    return word == text || strchr("\n\r\xbf", word[-1]) ||
           (word - text >= 2 && rd_starts_with(word - 2, "*/"));
}

static void add_includes(struct hasher *h, const char *text, const char *folder)
{
    for (const char *at = text; (at = strstr(at, "include"));) {
        bool directive = is_directive(text, at);
        at += strlen(rd_starts_with(at, "include_next") ? "include_next" : "include");
        if (!directive)
            continue;
        at += strspn(at, " \t(");
        if (*at != '"' && *at != '<') {
            h->complete = false;
            continue;
        }
        char *name =
            rd_format(h->arena, "%.*s", (int)strcspn(at + 1, *at == '"' ? "\"\n" : ">\n"), at + 1);
        if (folder)
            add_header(h, folder, name);
        for (size_t i = 0; i < h->job->search_dirs.count; i++)
            add_header(h, h->job->search_dirs.items[i], name);
    }
}

struct rd_cache_key rd_cache_key(const struct rd_job *job, struct rd_strings *headers)
{
    struct rd_arena arena = {0};
    XXH3_state_t state;
    struct hasher h = {
        job, &arena, &state, .seen.arena = &arena, .found = headers, .complete = true};
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(h.state);
    add_string(&h, RINGD_VERSION);
    add_string(&h, job->version);
    add_string(&h, job->arch);
    for (size_t i = 0; i < job->options.count; i++)
        add_string(&h, job->options.items[i]);
    for (size_t i = 0; i < job->names.count; i++) {
        add_string(&h, job->names.items[i]);
        add_string(&h, job->texts.items[i]);
    }
    add_includes(&h, job->texts.items[RD_GENERATED_SOURCE], NULL);

    struct rd_cache_key key = {.complete = h.complete};
    to_hex(XXH3_128bits_digest(h.state), key.hex);
    rd_arena_free(&arena);
    return key;
}
