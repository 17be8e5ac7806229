/* Looks for an author's variables in PTX, and in a shared object's table of symbols. */
#include "daemon/compiler/job.h"

#include <link.h>
#include <string.h>

/* Whether it is ringd's or the toolchain's, and carries nothing from one call to the next. */
static bool is_harmless(const char *name)
{
    static const char *const prefixes[] = {"_ZN2rd",     "_ZZN2rd",   "ringd_needs", "$str",
                                           "__const",    "__unnamed", "__cudart",    "__dso_handle",
                                           "completed.", "__sancov"};

    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (rd_starts_with(name, prefixes[i]))
            return true;
    return false;
}

static bool is_name_part(char c)
{
    return c == '_' || c == '$' || (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z');
}

static unsigned count_word(const char *text, const char *word)
{
    size_t len = strlen(word);
    unsigned count = 0;

    for (const char *at = text; (at = strstr(at, word)); at += len)
        count += (at == text || !is_name_part(at[-1])) && !is_name_part(at[len]);
    return count;
}

/*
 * `line` is as in ".visible .global .align 4 .b8 name[16] = {...};". NVRTC declares every constexpr
 * too, so only a name that something else refers to counts.
 */
static bool declares_variable(const char *ptx, char *line)
{
    bool global = false;

    for (const char *word; (word = strsep(&line, " \t[=;"));) {
        global |= strcmp(word, ".global") == 0;
        if (is_name_part(*word) && (*word < '0' || *word > '9'))
            return global && !is_harmless(word) && count_word(ptx, word) > 1;
    }
    return false;
}

bool rd_ptx_has_variables(struct rd_arena *arena, const char *ptx)
{
    char *rest = rd_format(arena, "%s", ptx);
    bool found = !*ptx;

    for (char *line; !found && (line = strsep(&rest, "\n"));)
        found = declares_variable(ptx, line);
    return found;
}

/* NULL unless all of those bytes are in the image. */
static const void *part_of(const struct rd_text *image, uint64_t offset, uint64_t bytes)
{
    return offset <= image->len && bytes <= image->len - offset ? image->data + offset : NULL;
}

/* The other sections that can be written are the loader's. */
static bool holds_variables(const char *section)
{
    return strcmp(section, ".data") == 0 || strcmp(section, ".bss") == 0 ||
           strcmp(section, ".tdata") == 0 || strcmp(section, ".tbss") == 0;
}

static const char *name_in(const struct rd_text *image, const ElfW(Shdr) * strings, uint32_t at)
{
    const char *name = part_of(image, strings->sh_offset + at, 1);

    return name ? name : "";
}

bool rd_shared_object_has_variables(const struct rd_text *image)
{
    const ElfW(Ehdr) *head = part_of(image, 0, sizeof *head);
    const ElfW(Shdr) *sections =
        head ? part_of(image, head->e_shoff, head->e_shnum * sizeof *sections) : NULL;
    const ElfW(Shdr) *table = NULL;

    for (unsigned i = 0; sections && i < head->e_shnum; i++)
        if (sections[i].sh_type == SHT_SYMTAB)
            table = &sections[i];

    const ElfW(Sym) *symbols = table ? part_of(image, table->sh_offset, table->sh_size) : NULL;

    if (!symbols || table->sh_link >= head->e_shnum || head->e_shstrndx >= head->e_shnum)
        return true;
    for (const ElfW(Sym) *s = symbols; s < symbols + table->sh_size / sizeof *s; s++)
        if (s->st_size && s->st_shndx < head->e_shnum &&
            holds_variables(
                name_in(image, &sections[head->e_shstrndx], sections[s->st_shndx].sh_name)) &&
            !is_harmless(name_in(image, &sections[table->sh_link], s->st_name)))
            return true;
    return false;
}
