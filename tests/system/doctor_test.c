/* ringctl doctor, on directories and daemons that the tests spoil, and on a mock GPU. */
#include <sys/stat.h>

#include "tests/system/harness.h"

#define NOBODY 65534

/* Runs it through `prelude`, which is shell that ends where a command may follow. */
static json_object *doctor_after(const char *prelude)
{
    struct outcome outcome =
        run_program(LIST("sh", "-c", text("%s \"$0\" doctor --json --state-dir \"$1\"", prelude),
                         build_path("bin/ringctl"), temp_path("state")));
    json_object *report = json_keep(json_tokener_parse(outcome.out));

    cr_assert(report, "%s", outcome.all);
    ASSERT_EQ(outcome.status, int_at(report, "/problems") > 0);
    return report;
}

/* `words` may be in the message or the remedy, which all but an "ok" must have. */
static void assert_finds(json_object *report, const char *check, const char *verdict,
                         const char *words)
{
    json_object *findings = json_at(report, "/findings");

    for (size_t i = 0; i < json_object_array_length(findings); i++) {
        json_object *finding = json_object_array_get_idx(findings, i);
        const char *remedy =
            strcmp(text_at(finding, "/verdict"), "ok") ? text_at(finding, "/remedy") : "";

        if (!strcmp(text_at(finding, "/check"), check) &&
            !strcmp(text_at(finding, "/verdict"), verdict) &&
            (strstr(text_at(finding, "/message"), words) || strstr(remedy, words)))
            return;
    }
    cr_assert_fail("no %s of %s with \"%s\" in %s", verdict, check, words, json_text(report));
}

SYSTEM_TEST(doctor, the_doctor_says_how_to_start_a_daemon_and_makes_no_directory)
{
    assert_finds(doctor_after(""), "daemon", "warning", "systemctl start ringd");
    cr_assert(access(runtime_path(""), F_OK) != 0, "it made the runtime directory");
}

SYSTEM_TEST(doctor, the_doctor_finds_no_problem_with_a_healthy_daemon)
{
    daemon_start_empty();
    struct outcome plain = run_ringctl("doctor");

    cr_assert(plain.status == 0, "%s", plain.all);
    ASSERT_MENTIONS(plain.out, "ok       health         ready\n");
    ASSERT_MENTIONS(plain.out, text("ok       state_dir      %s", temp_path("state")));
    ASSERT_MENTIONS(plain.out, "\n0 problems, ");
}

SYSTEM_TEST(doctor, the_doctor_tells_that_a_daemon_has_died)
{
    daemon_start_empty();
    daemon_stop(SIGKILL);
    assert_finds(doctor_after(""), "daemon", "problem", "it has died");
}

SYSTEM_TEST(doctor, the_doctor_finds_directories_in_which_every_user_may_write)
{
    const char *runtime = temp_path("run"), *state = temp_path("state");

    cr_assert(!mkdir(runtime, 0) && !chmod(runtime, 0777) && !mkdir(state, 0) &&
              !chmod(state, 0777));
    json_object *report = doctor_after("");

    assert_finds(report, "runtime_dir", "problem", text("chmod o-w %s", runtime));
    assert_finds(report, "state_dir", "problem", text("chmod o-w %s", state));
}

SYSTEM_TEST(doctor, the_doctor_finds_directories_that_are_closed_to_their_user)
{
    const char *runtime = temp_path("run"), *state = temp_path("state");
    json_object *report;

    cr_assert(!mkdir(runtime, 0) && !mkdir(state, 0));
    cr_assert(!chmod(runtime, 0050) && !chmod(state, 0500));
    if (geteuid() != 0) {
        report = doctor_after("");
    } else {
        /* Root is an ordinary user once it has given up its right to enter everywhere. */
        cr_assert(!chown(runtime, NOBODY, NOBODY));
        report = doctor_after("setpriv --bounding-set -dac_override,-dac_read_search");
        assert_finds(report, "runtime_dir", "problem", "usermod -aG");
    }
    assert_finds(report, "runtime_dir", "problem", "may not enter");
    assert_finds(report, "state_dir", "problem", "chmod u+rwx");
    cr_assert(!chmod(runtime, 0700) && !chmod(state, 0700));
}

SYSTEM_TEST(doctor, the_doctor_says_to_give_back_a_state_directory_in_which_root_left_files)
{
    const char *state = temp_path("state");

    if (geteuid() != 0)
        skip_test("needs root, to leave a file in another user's directory");
    ASSERT_EQ(mkdir(state, 0700), 0);
    write_text("state/left_by_sudo", "");
    cr_assert(!chown(state, NOBODY, NOBODY));
    assert_finds(doctor_after(""), "state_dir", "problem", "chown -R 65534");
}

/* Returns the variables that put it in the place of NVIDIA's libraries. */
static const char *build_mock(void)
{
    const char *script = "mkdir \"$0\" && cd \"$0\" && mkdir lib include && "
                         "touch include/cuda_fp16.h && cd lib && "
                         "c++ -shared -fPIC -o libnvrtc.so \"$1\" && "
                         "ln -s libnvrtc.so libcuda.so.1 && ln -s libnvrtc.so libnvidia-ml.so.1";
    struct outcome build = run_program(
        LIST("sh", "-c", script, temp_path("cuda"), source_path("tests/system/mocks/nvidia.cpp")));

    cr_assert(build.status == 0, "%s", build.all);
    return text("LD_LIBRARY_PATH=%s/lib RINGD_CUDA_DIR=%s", temp_path("cuda"), temp_path("cuda"));
}

SYSTEM_TEST(doctor, the_doctor_finds_what_is_wrong_with_a_gpu_its_driver_or_the_compilers)
{
    const char *mock = build_mock(), *stranger = text("MOCK_STRANGER=%d", getpid());
    const char *const cases[][4] = {
        {"", "nvrtc", "ok", "NVRTC 13.0 makes cubins for sm_90"},
        {"", "gpu_processes", "ok", "no other"},
        {"MOCK_INIT=100", "driver", "warning", "CUDA_VISIBLE_DEVICES"},
        {"MOCK_INIT=803", "driver", "problem", "reboot"},
        {"MOCK_INIT=999", "driver", "problem", "mock failure"},
        {"MOCK_DRIVER=11080", "driver", "problem", "for CUDA 11.8"},
        {"MOCK_DRIVER=12080", "nvrtc", "problem", "CUDA 12.8, and cannot load a cubin"},
        {"MOCK_NVRTC_MINOR=2", "nvrtc", "warning", "13.2 is newer than the driver's CUDA 13.0"},
        {"MOCK_NVRTC_MAJOR=11", "nvrtc", "problem", "older than CUDA 12.0"},
        {"MOCK_MAJOR=6", "nvrtc", "problem", "an older toolkit"},
        {"MOCK_MAJOR=12", "nvrtc", "ok", "makes PTX for sm_90"},
        {"RINGD_CUDA_DIR=/nowhere", "nvrtc", "problem", "no NVRTC"},
        {"MOCK_DISPLAY=1", "gpu", "warning", "Mock GPU drives a display"},
        {"MOCK_MODE=2", "compute_mode", "problem", "nvidia-smi -c DEFAULT"},
        {"", "mps", "ok", "no MPS"},
        {"MOCK_MPS=1", "mps", "warning", "nvidia-cuda-mps-control"},
        {"MOCK_MPS=1 MOCK_MODE=3", "mps", "problem", "only one of the two"},
        {stranger, "gpu_processes", "warning", text("pid %d (", getpid())},
        {text("%s MOCK_MODE=3", stranger), "gpu_processes", "problem", "to itself"},
        {"MOCK_NVML=9", "gpu_processes", "warning", "nvidia-smi"},
        {"CXX=/nowhere/c++", "host_compiler", "ok", "needs none"},
        {"CXX=/nowhere/c++ MOCK_INIT=100", "host_compiler", "problem", "install g++"},
    };

    for (size_t i = 0; i < COUNT(cases); i++)
        assert_finds(doctor_after(text("%s %s", mock, cases[i][0])), cases[i][1], cases[i][2],
                     cases[i][3]);
}

SYSTEM_TEST(doctor, the_doctor_says_how_to_make_missing_device_nodes)
{
    if (access("/dev/nvidiactl", F_OK) == 0)
        skip_test("needs a machine without NVIDIA's device nodes");
    assert_finds(doctor_after(text("%s MOCK_INIT=999", build_mock())), "device_nodes", "problem",
                 "nvidia-modprobe");
}

SYSTEM_TEST(doctor, the_doctor_warns_of_low_limits_on_open_files_and_locked_memory)
{
    json_object *report = doctor_after(text("ulimit -n 200; ulimit -S -l 0; %s", build_mock()));

    assert_finds(report, "open_files", "warning", "LimitNOFILE=");
    assert_finds(report, "locked_memory", "warning", "LimitMEMLOCK=");
}

SYSTEM_TEST(doctor, ringctl_needs_none_of_nvidias_libraries)
{
    const char *needed = run_program(LIST("ldd", build_path("bin/ringctl"))).out;

    ASSERT_MENTIONS(needed, "libc.so");
    cr_assert(!strstr(needed, "libcuda") && !strstr(needed, "libnv"), "%s", needed);
}
