/* States that are filled from files or by puts, and what a later load, reload or start does. */
#include "tests/system/harness/saved.h"

#define WEIGHTS(keys)                                                              \
    "params: {file: {type: path, default: null}, note: {type: int, default: 1}}\n" \
    "state:\n  weights: {type: f32, shape: [3, 4], file: \"${file}\"" keys "}\n"   \
    "  session: {type: u64, shape: [3], per_key: 8}"

static const char *write_weights(const char *name, float first)
{
    const float values[12] = {first};

    return write_npy(name, "<f4", "3, 4", values, sizeof values);
}

/* The store, with its weights from w.npy. */
static const char *configured(void)
{
    return write_text("configured.yaml", text("id: store\nextends: %s\nparams: {file: w.npy}\n",
                                              variant("store", WEIGHTS(""))));
}

static void load_file(const char *name)
{
    ringctl("load", variant("store", WEIGHTS("")), "--set", text("file=%s", temp_path(name)));
}

static void start_configured(void)
{
    write_weights("w.npy", 1);
    daemon_start(configured());
}

static void start_stored(void)
{
    write_weights("w.npy", 1);
    daemon_start_empty();
    load_file("w.npy");
}

static int64_t first_weight(void)
{
    return (int64_t)json_object_get_double(json_at(ringctl("call", "store", "[0]"), "/values/0"));
}

static void write_by_handler(int value)
{
    ringctl("call", "store", "--type", "fill", text("[0, %d]", value));
}

static int64_t visit(void)
{
    return int_at(ringctl("call", "store", "--type", "visit", "--key", "1", "[false]"), "/visits");
}

static const char *described(const char *key)
{
    return json_text(json_at(ringctl("describe", "store"), text("/state/0/%s", key)));
}

static void assert_offers_both(const char *refusal)
{
    ASSERT_MENTIONS(refusal, "state 'weights'");
    ASSERT_MENTIONS(refusal, "--keep-state");
    ASSERT_MENTIONS(refusal, "--take-files");
}

/* ---- Files that change ---- */

SYSTEM_TEST(state_files, a_load_takes_a_changed_or_another_file_and_keeps_the_other_states)
{
    start_stored();
    visit();
    write_weights("w.npy", 2);
    load_file("w.npy");
    ASSERT_EQ(first_weight(), 2);
    write_weights("other.npy", 3);
    load_file("other.npy");
    kill_engine();
    ASSERT_EQ(first_weight(), 3);
    ASSERT_EQ(visit(), 2);
}

SYSTEM_TEST(state_files, a_configured_kernel_takes_a_changed_file_at_a_reload_and_a_restart)
{
    start_configured();
    visit();
    write_weights("w.npy", 2);
    ringctl("reload");
    kill_engine();
    ASSERT_EQ(first_weight(), 2);
    write_weights("w.npy", 3);
    restart();
    ASSERT_EQ(first_weight(), 3);
    ASSERT_EQ(visit(), 2);
}

SYSTEM_TEST(state_files, a_stored_kernel_takes_a_changed_file_at_a_reload_and_a_restart)
{
    start_stored();
    write_weights("w.npy", 2);
    ringctl("reload");
    ASSERT_EQ(first_weight(), 2);
    write_weights("w.npy", 3);
    restart();
    ASSERT_EQ(first_weight(), 3);
}

SYSTEM_TEST(state_files, what_a_load_took_from_a_file_outlasts_a_crash_and_the_files_removal)
{
    start_stored();
    write_weights("w.npy", 2);
    load_file("w.npy");
    kill_without_saving();
    ASSERT_EQ(unlink(temp_path("w.npy")), 0);
    start_again();
    ringctl("reload");
    ASSERT_EQ(first_weight(), 2);
}

SYSTEM_TEST(state_files, a_file_of_the_wrong_shape_fails_a_reload_and_changes_nothing)
{
    start_stored();
    write_npy("w.npy", "<f4", "0,", "", 0);
    ASSERT_MENTIONS(ringctl_refused("reload"), "w.npy");
    ASSERT_EQ(first_weight(), 1);
}

SYSTEM_TEST(state_files, an_unchanged_file_never_undoes_a_write)
{
    start_configured();
    write_by_handler(7);
    ringctl("load", configured());
    ringctl("reload");
    restart();
    ASSERT_EQ(first_weight(), 7);
}

SYSTEM_TEST(state_files,
            a_changed_file_is_refused_over_a_write_and_keep_state_settles_that_for_good)
{
    start_configured();
    write_by_handler(7);
    write_weights("w.npy", 2);
    assert_offers_both(ringctl_refused("load", configured()));
    assert_offers_both(ringctl_refused("reload"));
    ringctl("load", configured(), "--keep-state");
    ringctl("reload");
    kill_without_saving();
    start_again();
    ASSERT_EQ(first_weight(), 7);
}

SYSTEM_TEST(state_files, a_changed_file_is_refused_over_a_put_until_take_files)
{
    start_configured();
    visit();
    ringctl("state", "put", "store", "weights", write_weights("put.npy", 7));
    write_weights("w.npy", 2);
    assert_offers_both(ringctl_refused("load", configured()));
    ASSERT_MENTIONS(ringctl_refused("load", configured(), "--take-files", "--keep-state"),
                    "only one");
    ASSERT_EQ(first_weight(), 7);
    ringctl("load", configured(), "--take-files");
    ASSERT_EQ(first_weight(), 2);
    ASSERT_EQ(visit(), 2);
}

SYSTEM_TEST(state_files, a_file_that_holds_what_was_put_is_no_conflict)
{
    start_configured();
    ringctl("state", "put", "store", "weights", write_weights("w.npy", 2));
    ringctl("reload");
    cr_assert_str_eq(described("digest"), described("file_digest"));
}

SYSTEM_TEST(state_files, a_file_that_conflicts_at_a_start_leaves_the_kernel_dormant_with_its_state)
{
    start_configured();
    int64_t epoch = status_of("store", "/epoch");
    write_by_handler(7);
    write_weights("w.npy", 2);
    restart();
    assert_offers_both(text_at(ringctl("status"), "/dormant/0/error"));
    ringctl("load", configured(), "--keep-state");
    ASSERT_JSON(json_at(ringctl("status"), "/dormant"), "[]");
    ASSERT_EQ(first_weight(), 7);
    ASSERT_EQ(status_of("store", "/epoch"), epoch);
}

SYSTEM_TEST(state_files, a_restart_does_not_undo_a_restore_to_older_contents)
{
    start_configured();
    ringctl("snapshot", "store");
    write_weights("w.npy", 2);
    ringctl("reload");
    ringctl("restore", "store");
    restart();
    ASSERT_EQ(first_weight(), 1);
}

SYSTEM_TEST(state_files, arrays_of_one_length_are_taken_from_their_files_together_or_not_at_all)
{
    const char *shelf = manifest("shelf"), *points = text("points=%s", temp_path("p.npy"));
    const float values[] = {1, 2, 3, 4};
    const uint64_t ids[] = {8, 9};

    write_npy("p.npy", "<f4", "1, 2", values, sizeof values / 2);
    daemon_start_empty();
    ringctl("load", shelf, "--set", points);
    write_npy("p.npy", "<f4", "2, 2", values, sizeof values);
    ringctl("reload");
    ASSERT_JSON(ringctl("call", "shelf", "[1]"), "{'used': 2, 'id': 0, 'x': 3, 'y': 4}");

    ringctl("state", "put", "shelf", "points", temp_path("p.npy"), "ids",
            write_npy("i.npy", "<u8", "2,", ids, sizeof ids));
    write_npy("p.npy", "<f4", "1, 2", values, sizeof values / 2);
    ASSERT_MENTIONS(ringctl_refused("reload"), "state 'ids'");
}

SYSTEM_TEST(state_files, a_states_digest_is_the_same_for_the_same_contents_however_they_came)
{
    start_stored();
    const char *first = described("digest");
    ringctl("state", "put", "store", "weights", write_weights("put.npy", 2));
    cr_assert_str_neq(described("digest"), first);
    cr_assert_str_eq(described("file_digest"), first);
    ringctl("state", "put", "store", "weights", temp_path("w.npy"));
    restart();
    cr_assert_str_eq(described("digest"), first);
    ASSERT_MENTIONS(run_ringctl("describe", "store").out, text("%.16s", first + 1));
}

SYSTEM_TEST(state_files,
            a_written_state_of_the_first_format_opens_whole_and_a_load_asks_what_to_keep)
{
    ASSERT_EQ(
        run_program(LIST("cp", "-r", source_path("tests/golden/v1"), temp_path("state"))).status,
        0);
    ASSERT_EQ(unlink(temp_path("state/kernels/scale.kernel")), 0); /* which would cost a compile */
    start_configured();
    ringctl("reload");
    restart();
    ASSERT_JSON(ringctl("call", "store", "[1]"), "{'values': [5, 5, 5, 5]}");
    assert_offers_both(ringctl_refused("load", configured()));
}

/* ---- Required states ---- */

static const char *required(void)
{
    return variant("store", WEIGHTS(", required: true"));
}

static void assert_unfilled(void)
{
    ASSERT_MENTIONS(ringctl_refused("call", "store", "[0]"), "unfilled");
}

SYSTEM_TEST(required_state,
            calls_are_refused_until_a_required_state_is_put_through_engines_and_restarts)
{
    daemon_start(required());
    assert_unfilled();
    kill_engine();
    assert_unfilled();
    restart();
    assert_unfilled();
    ringctl("state", "put", "store", "weights", write_weights("put.npy", 0));
    kill_engine();
    ASSERT_EQ(first_weight(), 0);
    restart();
    ASSERT_EQ(first_weight(), 0);
}

SYSTEM_TEST(required_state,
            a_reset_or_a_restore_that_empties_a_required_state_has_calls_refused_again)
{
    daemon_start(required());
    ringctl("snapshot", "store");
    ringctl("state", "put", "store", "weights", write_weights("put.npy", 2));
    ringctl("restore", "store");
    assert_unfilled();
    ringctl("restore", "store", "--from", "undo");
    ASSERT_EQ(first_weight(), 2);
    ringctl("load", required(), "--reset-state");
    assert_unfilled();
}

SYSTEM_TEST(required_state, a_load_that_names_a_file_fills_a_required_state)
{
    daemon_start(required());
    assert_unfilled();
    ringctl("load", required(), "--set", text("file=%s", write_weights("w.npy", 2)));
    ASSERT_EQ(first_weight(), 2);
}

/* ---- Parameters ---- */

SYSTEM_TEST(omitted_settings,
            a_load_that_omits_an_earlier_setting_is_refused_and_one_that_gives_it_is_not)
{
    const char *store = variant("store", WEIGHTS(""));

    daemon_start_empty();
    ringctl("load", store, "--set", "note=2");
    restart();
    ASSERT_MENTIONS(ringctl_refused("load", store), "`--set note=2` to keep it");
    ringctl("load", store, "--set", "note=1");
    ringctl("load", store);
}

SYSTEM_TEST(omitted_settings,
            a_manifest_that_drops_a_setting_is_refused_by_a_reload_a_check_and_a_start)
{
    const char *head = text("id: store\nextends: %s\n", variant("store", WEIGHTS("")));

    daemon_start(write_text("own.yaml", text("%sparams: {note: 2}\n", head)));
    write_text("own.yaml", head);
    ASSERT_MENTIONS(ringctl_refused("reload"), "'note' is left out");
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    ASSERT_MENTIONS(check().all, "'note' is left out");
    ASSERT_MENTIONS(run_ringd("--config", temp_path("ringd.yaml"), "--backend", backend()).all,
                    "'note' is left out");
}
