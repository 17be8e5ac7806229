/* A manifest's `compile` section: presets, the architecture, and what cannot be honoured. */
#include "daemon/manifest/internal.h"

#include <stdlib.h>
#include <string.h>

/* Options that would undo a key, escape the cache's key, or yield no image that can be loaded. */
static const struct {
    const char *spellings[8];
    const char *instead;
} reserved_options[] = {
    {{"-arch", "--gpu-architecture"}, "use `arch`"},
    {{"-I", "--include-path"}, "use `include_dirs`"},
    {{"-include", "--pre-include"}, "use #include"},
    {{"-maxrregcount", "--maxrregcount"}, "use `max_registers`"},
    {{"-dc", "--device-c", "-rdc", "--relocatable-device-code", "-dlto", "--dlink-time-opt"},
     "a kernel is one whole program, and nothing links it"},
};

static int read_arch(const struct rd_yaml *node, struct rd_compile_options *o, struct rd_error *err)
{
    const char *text;
    if (rd_yaml_string(node, &text, err))
        return err->status;
    if (!rd_arch_parse(text, &o->arch))
        return rd_yaml_fail(node, err, "expected one like sm_89 or 8.9, not '%.80s'", text);
    o->cubin = !o->arch.ptx;
    return 0;
}

static int read_include_dirs(struct rd_compile_options *o, struct rd_error *err)
{
    size_t count = rd_yaml_length(o->given.include_dirs);
    o->include_dirs = calloc(count + 1, sizeof *o->include_dirs);
    if (!o->include_dirs)
        abort();
    for (size_t i = 0; i < count; o->include_dir_count = ++i)
        if (rd_yaml_path(rd_yaml_item(o->given.include_dirs, i), &o->include_dirs[i], err))
            return err->status;
    return 0;
}

static int check_extra_option(const struct rd_yaml *node, struct rd_error *err)
{
    const char *option;
    if (rd_yaml_string(node, &option, err))
        return err->status;
    if (option[0] != '-' || strlen(option) < 2 || strstr(option, " -") ||
        strcmp(option, "-D") == 0 || strcmp(option, "-U") == 0)
        return rd_yaml_fail(
            node, err, "'%.80s' is not one whole option; list them as in [-DN=4, --fmad=false]",
            option);
    for (size_t i = 0; i < sizeof reserved_options / sizeof *reserved_options; i++)
        for (const char *const *name = reserved_options[i].spellings; *name; name++)
            if (strncmp(option, *name, strlen(*name)) == 0)
                return rd_yaml_fail(node, err, "%.80s is not allowed here; %s", option,
                                    reserved_options[i].instead);
    return 0;
}

static int refuse_unsupported(const struct rd_compile_options *o, struct rd_error *err)
{
    if (o->dynamic_parallelism)
        return rd_yaml_fail(rd_yaml_get(o->node, "dynamic_parallelism"), err,
                            "not supported: a resident kernel cannot wait for a child grid, so "
                            "children would outlive their message and escape `access`; use "
                            "`scope: grid`");
    if (o->unified_memory)
        return rd_yaml_fail(rd_yaml_get(o->node, "unified_memory"), err,
                            "not supported: managed memory cannot be exported, so it would not "
                            "outlive an engine; use `state`");
    return 0;
}

int rd_read_compile(struct rd_compile_options *o, struct rd_error *err)
{
    if (rd_yaml_read(o->node, rd_compile_keys, o, err))
        return err->status;
    o->cubin = o->position_independent = true;
    o->fast_math = o->restrict_pointers = o->preset >= RD_PRESET_PERFORMANCE;
    if (o->preset == RD_PRESET_ADA)
        o->arch.capability = 89;
    if (o->given.arch && o->given.compute_capability)
        return rd_yaml_fail(o->given.compute_capability, err, "means the same as `arch`; give one");
    const struct rd_yaml *arch = o->given.arch ? o->given.arch : o->given.compute_capability;
    if (arch && read_arch(arch, o, err))
        return err->status;

    /* Once more, now over the defaults that the preset and the architecture chose. */
    if (rd_yaml_read(o->node, rd_compile_keys, o, err) || refuse_unsupported(o, err))
        return err->status;
    for (size_t i = 0; i < rd_yaml_length(o->given.extra_options); i++)
        if (check_extra_option(rd_yaml_item(o->given.extra_options, i), err))
            return err->status;
    return read_include_dirs(o, err);
}

const struct rd_yaml *rd_compile_key(const struct rd_manifest *m, const char *key)
{
    const struct rd_yaml *node = rd_yaml_get(m->compile.node, key);
    if (!node && strcmp(key, "arch") == 0)
        node = m->compile.given.compute_capability;
    return node ? node : m->compile.node ? m->compile.node : m->files[0];
}

int rd_manifest_check_compute_mode(const struct rd_manifest *m, const char *mode,
                                   struct rd_error *err)
{
    const char *wanted = rd_compute_modes[m->compile.compute_mode];
    if (!m->compile.compute_mode || strcmp(wanted, mode) == 0)
        return 0;
    rd_yaml_fail(rd_compile_key(m, "compute_mode"), err,
                 "needs %s, and the device's is %s; ringd never sets it, but `nvidia-smi -c` does",
                 wanted, mode);
    return err->status = RINGD_E_UNSUPPORTED;
}
