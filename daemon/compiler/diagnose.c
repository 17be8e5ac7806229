/* Turns a compiler's log into what an author needs: the cause first, at their own file and line. */
#include "daemon/compiler/job.h"

#include <regex.h>
#include <stdlib.h>
#include <string.h>

#define MAX_LOG_BYTES 8192

#define CUDA_NAMES                                                                           \
    "threadIdx|blockIdx|blockDim|gridDim|warpSize|atomic[A-Z][A-Za-z_]*|clock64|dim3|half2|" \
    "(make_)?u?(char|short|int|long|longlong)[1-4]|asm|__[a-z][a-z0-9_]*|"                   \
    "cooperative_groups|cuda|cub|nvcuda"
#define CUDA_HEADERS                                                                               \
    "(cooperative_groups|cuda|curand|cub/|thrust/|mma\\.|math_constants|vector_types)[A-Za-z0-9_/" \
    ".]*"
#define NOT_FOR_CPU                                                                         \
    "is raw CUDA, which the CPU engine cannot run; use what kernel.h offers, put it under " \
    "#if RINGD_GPU, or run on the CUDA engine\n"

static const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return *line ? line + 1 : line;
}

/* On success, `parts` holds the match and its first groups. */
static bool matches(const char *pattern, const char *line, regmatch_t parts[3])
{
    regex_t regex;
    if (regcomp(&regex, pattern, REG_EXTENDED))
        abort();
    char *text = rd_must(strndup(line, strcspn(line, "\n")));
    bool found = regexec(&regex, text, 3, parts, 0) == 0;
    free(text);
    regfree(&regex);
    return found;
}

static bool is_noise(const char *line)
{
    regmatch_t parts[3];
    return matches("^$|^ptxas info|^ptxas +\\. |^ +[0-9]+ bytes stack frame|^Remark: The warnings|"
                   "detected in the compilation of|^[Cc]ompilation terminated|^collect2: |"
                   "^(In file included| +) from (\\./)?(ringd_|daemon/(dispatch|abi)/)|"
                   "^[0-9]+ (warning|error).* generated",
                   line, parts);
}

char *rd_tidy_log(struct rd_arena *arena, const char *log)
{
    struct rd_text text;
    FILE *out = rd_text_open(&text);
    for (const char *line = log; *line; line = next_line(line)) {
        regmatch_t parts[3];
        int len = (int)strcspn(line, "\n"), done = 0;
        if (is_noise(line))
            continue;
        if (ftell(out) > MAX_LOG_BYTES) {
            fputs("\n(and more)", out);
            break;
        }
        if (ftell(out))
            fputc('\n', out);
        /* NVRTC writes file(7), and editors jump to file:7. */
        if (matches("\\(([0-9]+)\\): ([a-z]+ )?(error|warning|note|remark)", line, parts)) {
            fprintf(out, "%.*s:%lu", parts[0].rm_so, line,
                    strtoul(line + parts[1].rm_so, NULL, 10));
            done = parts[1].rm_eo + 1;
        }
        fprintf(out, "%.*s", len - done < 1024 ? len - done : 1024, line + done);
    }
    fclose(out);
    return rd_arena_keep(arena, text.data);
}

/* The first line that reads "file:line: error", or NULL. Sets the length of that place. */
static const char *find_error(const char *log, int *place_len)
{
    for (const char *line = log; *line; line = next_line(line)) {
        regmatch_t parts[3];
        if (*line != ' ' && matches("(:[0-9]+)(:[0-9]+)?: ([a-z]+ )?error", line, parts)) {
            *place_len = parts[1].rm_eo;
            return line;
        }
    }
    return NULL;
}

static bool is_at(const char *error, const struct rd_yaml *node)
{
    return rd_starts_with(error, rd_format(node->arena, "%s:%u:", node->file, node->line));
}

/* An error at a line of the manifest is in the generated call of a handler. */
static void explain_handler(FILE *out, const struct rd_manifest *m, const char *error)
{
    for (unsigned i = 0; i < m->kernel.message_count; i++) {
        const struct rd_yaml *key = rd_handler_key(m, i);
        if (!is_at(error, key))
            continue;
        fprintf(out,
                "%s:%u: the handler of message '%s' is missing or has another type; %s must "
                "define ",
                key->file, key->line, m->kernel.messages[i].name,
                rd_manifest_key(m, "source")->text);
        rd_write_signature(out, m, i, m->kernel.messages[i].handler, false);
        fputc('\n', out);
    }
    const struct rd_yaml *hook = rd_yaml_get(m->files[0], "on_launch");
    if (hook && is_at(error, hook))
        fprintf(out,
                "%s:%u: the hook is missing or has another type; %s must define "
                "RINGD_HANDLER void %s(ringd_ctx *ctx)\n",
                hook->file, hook->line, rd_manifest_key(m, "source")->text, m->kernel.on_launch);
}

static void explain_cuda_name(FILE *out, const char *error, int place_len)
{
    const char *cause = error + place_len;
    regmatch_t parts[3];
    if (matches("not (been )?declared|undeclared|not name a type|unknown type|in '?asm|"
                "not a namespace",
                cause, parts) &&
        matches("'(" CUDA_NAMES ")'", cause, parts))
        fprintf(out, "%.*s: '%.*s' " NOT_FOR_CPU, place_len, error, parts[1].rm_eo - parts[1].rm_so,
                cause + parts[1].rm_so);
}

/* The linker writes "[ld: ]FILE:LINE[:(SECTION)]: undefined reference to `NAME'". */
static bool explain_undefined(FILE *out, const char *log)
{
    for (const char *line = log; *line; line = next_line(line)) {
        regmatch_t parts[3];
        if (!matches("([^:]+:[0-9]+)(:\\([^)]*\\))?: undefined reference to `", line, parts))
            continue;
        const char *place = line + parts[1].rm_so, *name = line + parts[0].rm_eo;
        place += *place == ' ';
        fprintf(out,
                "%.*s: '%.*s' is declared, but the CPU engine has no definition of it; define it, "
                "or put its use under #if RINGD_GPU\n",
                (int)(line + parts[1].rm_eo - place), place, (int)strcspn(name, "'\n"), name);
        return true;
    }
    return false;
}

/* The host compiler either lacks such a header, or finds the toolkit's and fails deep inside it. */
static bool explain_cuda_header(FILE *out, const struct rd_job *job, const char *log)
{
    const char *file = job->manifest->source, *line = job->texts.items[RD_GENERATED_SOURCE];
    for (unsigned number = 1; *(line = next_line(line)); number++) {
        regmatch_t parts[3];
        if (line[strspn(line, " \t")] == '#' &&
            matches("include *[<\"](" CUDA_HEADERS ")", line, parts) &&
            (strstr(log, rd_format(job->arena, "%s:%u:", file, number)) ||
             strstr(log, rd_format(job->arena, "%s:%u,", file, number)))) {
            fprintf(out, "%s:%u: '%.*s' " NOT_FOR_CPU, file, number,
                    parts[1].rm_eo - parts[1].rm_so, line + parts[1].rm_so);
            return true;
        }
    }
    return false;
}

char *rd_explain_failure(const struct rd_job *job, const char *log)
{
    char *tidy = rd_tidy_log(job->arena, log);
    struct rd_text text;
    FILE *out = rd_text_open(&text);
    /* Only the first error is explained: the later ones may follow from it. */
    int place_len;
    const char *error = find_error(tidy, &place_len);
    if (error)
        explain_handler(out, job->manifest, error);
    if (error && !job->toolchain->is_gpu && !explain_cuda_header(out, job, tidy))
        explain_cuda_name(out, error, place_len);
    if (!error && !explain_undefined(out, tidy))
        fprintf(out, "%s does not compile:\n", job->manifest->source);
    if (strstr(tidy, "uses too much shared data"))
        fputs(
            "the dispatch loop's buffers and `__shared__` variables must fit in 48 KiB together on "
            "this GPU; lower max_batch, or keep those variables in shared_memory_bytes\n",
            out);
    fputs(tidy, out);
    fclose(out);
    return rd_arena_keep(job->arena, text.data);
}
