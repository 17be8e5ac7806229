/* ringd: the command line, and the settings of the process. The main thread. */
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "daemon/broker/base/log.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/config/config.h"
#include "daemon/broker/manage/backup.h"
#include "proto/base/packet.h"

#define EXIT_USAGE 2
#define CARRY_ON (-1)

/* What to do. Those but the first are also their options' values. */
enum action {
    SERVE,
    CHECK = 'k',
    BACKUP = 'B',
    RESTORE = 'R',
};

static const char usage[] =
    "Usage: ringd [OPTION]...\n"
    "Keeps functions running on the GPU, and lets any process call them.\n"
    "\n"
    "  --config FILE      read this YAML configuration; flags win over it\n"
    "  --backend NAME     auto (the default), cuda or cpu\n"
    "  --listen URL       also take calls on [tls+]tcp://HOST:PORT or ipc://PATH, or with\n"
    "                     http[s] or grpc[s] in place of tcp; repeatable\n"
    "  --events URL       also export every topic's events on such an address; repeatable\n"
    "  --insecure         allow plain TCP on addresses other than loopback\n"
    "  --runtime-dir DIR  put the sockets here, rather than in $RINGD_RUNTIME_DIR or the default\n"
    "  --socket-group G   let this group's members call too, or every local user with `anyone`\n"
    "  --state-dir DIR    keep snapshots and loaded kernels here, rather than in the default\n"
    "  --check            check the configuration, addresses, manifests and stored state, and "
    "exit\n"
    "  --backup DIR       copy all state and stored kernels, as of one moment, to a new "
    "directory,\n"
    "                     and exit; the daemon may be running\n"
    "  --restore DIR      fill an empty state directory from such a backup, and exit\n"
    "  --help             print this and exit\n"
    "  --version          print the version and exit\n";

static const struct option options[] = {
    {"config", required_argument, NULL, 'c'},
    {"backend", required_argument, NULL, 'b'},
    {"listen", required_argument, NULL, 'l'},
    {"events", required_argument, NULL, 'e'},
    {"insecure", no_argument, NULL, 'i'},
    {"runtime-dir", required_argument, NULL, 'r'},
    {"socket-group", required_argument, NULL, 'g'},
    {"state-dir", required_argument, NULL, 's'},
    {"check", no_argument, NULL, CHECK},
    {"backup", required_argument, NULL, BACKUP},
    {"restore", required_argument, NULL, RESTORE},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {0},
};

/* Returns CARRY_ON, or the status to exit with. */
static int read_flags(int argc, char **argv, struct rd_flags *flags, enum action *action,
                      const char **backup)
{
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'c':
            flags->config = optarg;
            break;
        case 'b':
            flags->backend = optarg;
            break;
        case 'l':
            if (flags->listen_count == RD_MAX_LISTENERS) {
                rd_log("--listen: at most %d addresses; a file can list more", RD_MAX_LISTENERS);
                return EXIT_USAGE;
            }
            flags->listen[flags->listen_count++] = optarg;
            break;
        case 'e':
            if (flags->events_count == RD_MAX_LISTENERS) {
                rd_log("--events: at most %d addresses; a file can list more", RD_MAX_LISTENERS);
                return EXIT_USAGE;
            }
            flags->events[flags->events_count++] = optarg;
            break;
        case 'i':
            flags->insecure = true;
            break;
        case 'r':
            flags->runtime_dir = optarg;
            break;
        case 'g':
            flags->socket_group = optarg;
            break;
        case 's':
            flags->state_dir = optarg;
            break;
        case CHECK:
        case BACKUP:
        case RESTORE:
            if (*action != SERVE) {
                rd_log("give only one of --check, --backup and --restore");
                return EXIT_USAGE;
            }
            *action = (enum action)option;
            *backup = optarg;
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        case 'v':
            puts("ringd " RINGD_VERSION);
            return EXIT_SUCCESS;
        default:
            rd_log("--help lists the options");
            return EXIT_USAGE;
        }
    }
    if (optind == argc)
        return CARRY_ON;
    rd_log("unexpected argument '%s'; --help lists the options", argv[optind]);
    return EXIT_USAGE;
}

static void prepare_process(void)
{
    struct rlimit files;

    /* A lane takes two descriptors here, and more in the engine, which inherits the limit. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    rd_fds_make_room();
    /* Whatever others may use is opened to them by name, so the admin socket never is. */
    umask(077);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    /* Left alone, glibc raises these after one huge message, and then keeps tens of megabytes. */
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 2 << 20);
}

int main(int argc, char **argv)
{
    struct rd_flags flags = {0};
    struct rd_config config;
    struct rd_broker *broker = NULL;
    struct rd_error err;
    enum action action = SERVE;
    const char *backup = NULL;
    int status = read_flags(argc, argv, &flags, &action, &backup);

    if (status != CARRY_ON)
        return status;
    prepare_process();
    if (rd_config_load(&config, &flags, &err) ||
        (!backup && !(broker = rd_broker_new(&flags, &config, &err)))) {
        rd_log_error("%s", err.text);
        status = EXIT_FAILURE;
    } else if (backup) {
        status = !(action == BACKUP ? rd_run_backup : rd_run_restore)(&config, backup);
    } else {
        status = rd_broker_run(broker, action == CHECK);
    }
    rd_config_free(&config);
    return status;
}
