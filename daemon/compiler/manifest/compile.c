/* A manifest's `compile` section: presets, the architecture, and what cannot be honoured. */
#include "daemon/compiler/manifest/internal.h"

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

static int read_arch(struct rd_manifest *m, const struct rd_yaml *node, struct rd_error *err)
{
    const char *text;
    if (rd_yaml_string(node, &text, err))
        return err->status;
    if (!rd_arch_parse(text, &m->arch))
        return rd_yaml_fail(node, err, "expected one like sm_89 or 8.9, not '%.80s'", text);
    m->kernel.compile.cubin = !m->arch.ptx;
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

static int refuse_unsupported(const struct rd_manifest *m, struct rd_error *err)
{
    const struct rd_compile_options *o = &m->kernel.compile;
    if (o->dynamic_parallelism)
        return rd_yaml_fail(rd_compile_key(m, "dynamic_parallelism"), err,
                            "not supported: a resident kernel cannot wait for a child grid, so "
                            "children would outlive their message and escape `access`; use "
                            "`scope: grid`");
    if (o->unified_memory)
        return rd_yaml_fail(rd_compile_key(m, "unified_memory"), err,
                            "not supported: managed memory cannot be exported, so it would not "
                            "outlive an engine; use `state`");
    return 0;
}

static int read_lists(struct rd_manifest *m, const struct rd_yaml *node, struct rd_error *err)
{
    struct rd_compile_options *o = &m->kernel.compile;
    const struct rd_yaml *options = rd_yaml_get(node, "extra_options");
    const struct rd_yaml *dirs = rd_yaml_get(node, "include_dirs");
    o->extra_options = rd_must(calloc(rd_yaml_length(options) + 1, sizeof *o->extra_options));
    o->include_dirs = rd_must(calloc(rd_yaml_length(dirs) + 1, sizeof *o->include_dirs));
    for (size_t i = 0; i < rd_yaml_length(options); i++) {
        if (check_extra_option(rd_yaml_item(options, i), err))
            return err->status;
        o->extra_options[i] = rd_yaml_item(options, i)->text;
    }
    for (size_t i = 0; i < rd_yaml_length(dirs); i++)
        if (rd_yaml_path(rd_yaml_item(dirs, i), &o->include_dirs[i], err))
            return err->status;
    return 0;
}

int rd_read_compile(struct rd_manifest *m, struct rd_error *err)
{
    struct rd_compile_options *o = &m->kernel.compile;
    const struct rd_yaml *node = rd_manifest_key(m, "compile"), *arch = rd_yaml_given(node, "arch");
    const struct rd_yaml *capability = rd_yaml_given(node, "compute_capability");
    if (rd_yaml_read(node, rd_compile_keys, o, err))
        return err->status;
    o->cubin = o->position_independent = true;
    o->fast_math = o->restrict_pointers = o->preset >= RD_PRESET_PERFORMANCE;
    if (o->preset == RD_PRESET_ADA)
        m->arch.capability = 89;
    if (arch && capability)
        return rd_yaml_fail(capability, err, "means the same as `arch`; give one");
    if ((arch || capability) && read_arch(m, arch ? arch : capability, err))
        return err->status;
    uint32_t number = m->arch.capability;
    if (number) {
        o->arch = rd_format(m->documents[0]->arena, "sm_%u%.1s", number, &m->arch.variant);
        o->compute_capability =
            rd_format(m->documents[0]->arena, "%u.%u", number / 10, number % 10);
    }

    /* Once more, now over the defaults that the preset and the architecture chose. */
    if (rd_yaml_read(node, rd_compile_keys, o, err) || refuse_unsupported(m, err))
        return err->status;
    return read_lists(m, node, err);
}

const struct rd_yaml *rd_compile_key(const struct rd_manifest *m, const char *key)
{
    const struct rd_yaml *section = rd_manifest_key(m, "compile"),
                         *node = rd_yaml_get(section, key);
    if (!node && strcmp(key, "arch") == 0)
        node = rd_yaml_given(section, "compute_capability");
    return node ? node : section ? section : m->files[0];
}

int rd_manifest_check_compute_mode(const struct rd_manifest *m, const char *mode,
                                   struct rd_error *err)
{
    const char *wanted = rd_compute_mode_names[m->kernel.compile.compute_mode];
    if (!m->kernel.compile.compute_mode || strcmp(wanted, mode) == 0)
        return 0;
    rd_yaml_fail(rd_compile_key(m, "compute_mode"), err,
                 "needs %s, and the device's is %s; ringd never sets it, but `nvidia-smi -c` does",
                 wanted, mode);
    return err->status = RINGD_E_UNSUPPORTED;
}
