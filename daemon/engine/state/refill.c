/*
 * Keeping states up to date with the files that a manifest fills them from.
 *
 * A state's source (daemon/abi/sources.h) has the digest that its file had when it was last
 * read. A load, a reload and a start each compute that again. Where it has changed:
 *
 *   - a state that already holds what the file does only has its source brought up to date;
 *   - one that is *untouched*, which is to say as the old file left it, takes the new file;
 *   - any other is a *conflict*, which the load's flags decide, or else it is refused.
 *
 * Arrays that share a length are a *group*, with that length, and are only taken together. Files
 * are read into second copies while the kernel serves, and those are swapped in as a put's are.
 */
#include "daemon/engine/state/refill.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/refusal.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/state/lineage.h"
#include "daemon/engine/state/restore.h"
#include "daemon/engine/state/state_file.h"
#include "daemon/engine/state/transfer.h"
#include "daemon/storage/disk.h"
#include "proto/npy/safetensors.h"

/* Goes through the states whose bits are in a mask. */
#define EACH_STATE(i, mask)                      \
    for (uint32_t i = 0; i < RD_MAX_STATES; i++) \
        if ((mask) >> i & 1)

/* ---- Making states ---- */

static int fill_state(struct rd_engine *engine, const struct rd_kernel_plan *plan, uint32_t index,
                      struct rd_refill *refill, struct rd_lengths *lengths, struct rd_error *err)
{
    const struct rd_state_plan *state = &plan->states[index];
    void *to = refill->states.at[index];
    uint64_t digest = 0;

    if (!*state->file)
        rd_device_zero(engine->device, to, rd_state_bytes(state));
    else if (rd_read_state_file(engine, plan, state, to, lengths, &digest, err))
        return rd_error_prefix(err, "state %s: ", state->name);
    rd_note_source(&refill->sources, index, (struct rd_state_source){digest, digest, 0});
    return RINGD_OK;
}

static int make_states(struct rd_engine *engine, const struct rd_kernel_plan *plan, uint32_t mask,
                       struct rd_refill *refill, struct rd_error *err)
{
    struct rd_lengths lengths = {0};

    if (rd_create_states(engine->device, &engine->pack_room, plan, mask, &refill->states, err))
        return err->status;
    EACH_STATE (i, mask) {
        if (fill_state(engine, plan, i, refill, &lengths, err)) {
            rd_free_states(&refill->states);
            return err->status;
        }
    }
    EACH_STATE (i, mask)
        if (lengths.set_by[i])
            rd_device_write(engine->device, refill->states.at[i], &lengths.rows[i],
                            sizeof lengths.rows[i]);
    return RINGD_OK;
}

int rd_prepare_fresh(struct rd_engine *engine, const struct rd_kernel_plan *plan,
                     struct rd_refill *refill, struct rd_error *err)
{
    if (rd_check_folders(plan, err))
        return err->status;
    return make_states(engine, plan, (uint32_t)((1ull << plan->state_count) - 1), refill, err);
}

/* ---- What a state holds ---- */

struct contents {
    uint64_t digest;
    bool zeros;
};

/* If a handler writes meanwhile, the digest matches nothing, and so the state counts as touched. */
static struct contents read_contents(struct rd_engine *engine, const struct rd_states *states,
                                     const struct rd_kernel_plan *plan, uint32_t index)
{
    const struct rd_state_plan *state = &plan->states[index];
    uint64_t bytes = rd_bytes_of_rows(state, rd_rows_in(engine->device, states, state));
    struct contents contents = {RD_DIGEST_SEED, true};
    void *block = malloc(RD_DIGEST_BLOCK_BYTES);

    if (!block)
        rd_engine_fault("kernel %s: no memory to read its state", plan->id);
    for (uint64_t at = 0, len; (len = MIN(bytes - at, RD_DIGEST_BLOCK_BYTES)); at += len) {
        rd_device_read(engine->device, block, (char *)states->at[index] + at, len);
        contents.digest = rd_checksum(block, len, contents.digest);
        contents.zeros &= rd_is_zeros(block, len);
        rd_service_events(engine);
    }
    free(block);
    return contents;
}

void rd_infer_sources(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_kernel_plan *plan)
{
    struct rd_sources *sources = &kernel->lineage.sources;
    uint32_t mask = sources->unknown & ~sources->filled & (plan->required | plan->from_files);
    bool zeros = true;

    EACH_STATE (i, mask) {
        struct contents contents = read_contents(engine, &kernel->states, plan, i);

        sources->of[i] = (struct rd_state_source){0, contents.digest, rd_writes_of(kernel)};
        zeros &= contents.zeros || !(plan->required >> i & 1);
    }
    sources->filled |= mask;
    /* One array of zeros may be a bias, but a model that is all zeros never got its weights. */
    EACH_STATE (i, zeros ? mask & plan->required : 0)
        rd_note_source(sources, i, (struct rd_state_source){0});
}

/* ---- Deciding ---- */

struct survey {
    struct rd_engine *engine;
    struct rd_kernel *kernel;
    const struct rd_kernel_plan *plan;
    uint32_t flags;
    const struct rd_states *states; /* in the plan's layout, */
    const struct rd_sources *had;   /* and their sources */
    uint64_t writes;                /* the kernel's, before any state was read */
    uint64_t files[RD_MAX_STATES];  /* their digests now */
    struct rd_sources *sources;     /* as they are to be */
    struct rd_engine_answer *answer;
};

static int read_files(struct survey *s, struct rd_error *err)
{
    struct rd_lengths lengths = {0};

    if (rd_check_folders(s->plan, err))
        return err->status;
    EACH_STATE (i, s->plan->from_files)
        if (rd_read_state_file(s->engine, s->plan, &s->plan->states[i], NULL, &lengths,
                               &s->files[i], err))
            return rd_error_prefix(err, "state %s: ", s->plan->states[i].name);
    return RINGD_OK;
}

static bool lacks_a_file(const struct rd_kernel_plan *plan)
{
    EACH_STATE (i, plan->from_files)
        if (access(rd_array_path(plan->states[i].file).file, F_OK) < 0)
            return true;
    return false;
}

static uint32_t find_changed(const struct survey *s)
{
    const struct rd_sources *sources = s->had;
    uint32_t changed = s->plan->required & ~sources->filled;

    if (s->flags & RD_LOAD_TAKE_FILES)
        return s->plan->from_files;
    if (s->flags & RD_LOAD_BY_ADMIN)
        changed |= sources->unknown;
    EACH_STATE (i, s->plan->from_files)
        if (s->files[i] != sources->of[i].file)
            changed |= 1u << i;
    return changed & s->plan->from_files;
}

/* The state, and the arrays that share its length. */
static uint32_t arrays_with(const struct rd_kernel_plan *plan, uint32_t index)
{
    const struct rd_state_plan *state = &plan->states[index];
    uint32_t mask = 1u << index;

    for (uint32_t i = 0; state->growable && i < plan->state_count; i++)
        if (plan->states[i].growable && plan->states[i].length == state->length)
            mask |= 1u << i;
    return mask;
}

static bool is_untouched(const struct survey *s, uint32_t index)
{
    const struct rd_sources *sources = s->had;
    const struct rd_state_source *source = &sources->of[index];
    struct contents contents;

    /* With no digest to go by, a hook's conversion of the old file would pass for a new file. */
    if (sources->unknown >> index & 1)
        return !s->writes && (!s->plan->has_hook || s->plan->required >> index & 1);
    if (source->digest == source->file && source->writes == s->writes)
        return true;
    contents = read_contents(s->engine, s->states, s->plan, index);
    return sources->filled >> index & 1 ? contents.digest == source->file : contents.zeros;
}

/* The first of these states that is not untouched, or NULL. */
static const struct rd_state_plan *find_touched(const struct survey *s, uint32_t mask)
{
    EACH_STATE (i, mask)
        if (!is_untouched(s, i))
            return &s->plan->states[i];
    return NULL;
}

static int refuse(const struct survey *s, const struct rd_state_plan *touched, const char *file)
{
    bool unknown = s->had->unknown >> (touched - s->plan->states) & 1;

    s->answer->conflict = true;
    return rd_fail(&s->answer->error, RINGD_E_HAS_STATE,
                   "state '%s' of '%s' %s, and filling it afresh would lose that; load with "
                   "--keep-state to keep it, or with --take-files to take the files. The new file "
                   "is %s",
                   touched->name, s->plan->id,
                   unknown ? "may have been written since it was filled"
                           : "has been changed by a handler, a put or a restore",
                   file);
}

/* For a state whose file has changed. Adds it to `taken` if the file is to fill it. */
static int decide(const struct survey *s, uint32_t index, uint32_t *taken)
{
    const struct rd_state_plan *state = &s->plan->states[index], *touched = NULL;
    uint32_t bit = 1u << index, arrays = arrays_with(s->plan, index);
    struct rd_state_source kept = {s->files[index], 0, s->writes};

    if (!(s->flags & RD_LOAD_TAKE_FILES))
        kept.digest = read_contents(s->engine, s->states, s->plan, index).digest;
    if (kept.digest == kept.file) {
        rd_note_source(s->sources, index, kept);
    } else if (s->flags & RD_LOAD_KEEP_STATE) {
        s->sources->of[index] = kept;
        s->sources->unknown &= ~bit;
    } else if (s->flags & RD_LOAD_TAKE_FILES || !(touched = find_touched(s, arrays))) {
        *taken |= arrays;
    } else if (s->sources->unknown & bit && !s->sources->of[index].file &&
               !(s->flags & RD_LOAD_BY_ADMIN)) {
        /* Nothing says that the file has changed, and what an earlier release stored must open. */
        s->sources->of[index] = kept;
        rd_fail(&s->answer->warning, RINGD_E_HAS_STATE,
                "state '%s' is as its snapshot has it, and not as %s does; load with --keep-state "
                "or --take-files to choose",
                state->name, state->file);
    } else {
        return refuse(s, touched, state->file);
    }
    return RINGD_OK;
}

/* Reads the files, holds the kernel, and fails if those states were written meanwhile. */
static int take(struct survey *s, uint32_t arrays, struct rd_refill *refill)
{
    const struct rd_state_plan *touched;
    uint32_t mask = arrays;
    const char *file = "";

    EACH_STATE (i, arrays) {
        if (s->plan->states[i].growable)
            mask |= 1u << s->plan->states[i].length;
        if (*s->plan->states[i].file)
            file = s->plan->states[i].file;
    }
    if (make_states(s->engine, s->plan, mask, refill, &s->answer->error))
        return s->answer->error.status;
    rd_end_transfer(s->engine, s->kernel);
    rd_hold_for_put(s->engine, s->kernel, s->plan, s->states, &refill->states, RD_HOLD_LOAD);
    if (s->flags & RD_LOAD_TAKE_FILES || s->writes == rd_writes_of(s->kernel))
        return RINGD_OK;
    s->writes = rd_writes_of(s->kernel);
    if (!(touched = find_touched(s, arrays)))
        return RINGD_OK;
    rd_free_states(&refill->states);
    return refuse(s, touched, file);
}

int rd_prepare_refill(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_kernel_plan *plan, uint32_t flags, struct rd_refill *refill,
                      struct rd_engine_answer *answer)
{
    struct survey s = {engine, kernel, plan, flags, .sources = &refill->sources, .answer = answer};
    bool optional =
        flags & RD_LOAD_STORED || (flags & RD_LOAD_FILES_MAY_LACK && lacks_a_file(plan));
    uint32_t changed = 0, taken = 0;

    s.states = refill->migration.pending ? &refill->migration.states : &kernel->states;
    s.had = refill->migration.pending ? &refill->migration.sources : &kernel->lineage.sources;
    if (!read_files(&s, optional ? &answer->warning : &answer->error))
        changed = find_changed(&s);
    else if (optional)
        rd_error_prefix(&answer->warning, "its state is kept, and no file is taken: ");
    if (changed)
        rd_end_restore(engine, kernel);
    refill->sources = *s.had;
    s.writes = rd_writes_of(kernel);
    EACH_STATE (i, changed & ~taken)
        if (decide(&s, i, &taken))
            break;
    return answer->error.status || !taken ? answer->error.status : take(&s, taken, refill);
}

/* ---- Swapping ---- */

bool rd_commit_refill(struct rd_kernel *kernel, struct rd_refill *refill)
{
    bool migrated = rd_commit_migration(kernel, &refill->migration);
    uint32_t taken = rd_put_states(kernel, &refill->states);
    bool changed = migrated || taken ||
                   memcmp(&kernel->lineage.sources, &refill->sources, sizeof refill->sources) != 0;

    EACH_STATE (i, taken)
        refill->sources.of[i].writes = rd_writes_of(kernel);
    kernel->lineage.sources = refill->sources;
    kernel->unsaved |= changed;
    return changed;
}

void rd_handle_refill(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_engine_command *command)
{
    struct rd_engine_answer answer = {.tag = command->tag};
    struct rd_refill refill = {0};

    if (!rd_is_held(kernel, RD_HOLD_FINAL) &&
        !rd_prepare_refill(engine, kernel, &kernel->code->plan, command->flags, &refill, &answer))
        answer.changed = rd_commit_refill(kernel, &refill);
    rd_answer_with_memory(kernel, &answer);
    rd_update_unfilled(engine, kernel);
    rd_release(engine, kernel, RD_HOLD_LOAD);
    rd_free_states(&refill.states);
}
