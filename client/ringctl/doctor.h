/* The parts of `ringctl doctor`. They only look: none makes a file or a CUDA context. */
#ifndef RD_DOCTOR_H
#define RD_DOCTOR_H

#include "client/ringctl/ringctl.h"

enum verdict {
    FINE,
    WARNING, /* ringd works, but less well than it could */
    PROBLEM, /* ringd does not work, or is not safe */
};

struct doctor_report {
    json_object *findings;
    unsigned counts[PROBLEM + 1]; /* of the findings, by verdict */
    json_object *daemon;          /* its `activity`; NULL if none answered on the admin socket */
    uint32_t driver;              /* 13000 for CUDA 13.0; 0 without one */
    uint32_t capability;          /* 90 for 9.0; 0 without a GPU to use */
};

/* Records what `check` has found. A remedy follows every verdict but FINE. */
void add_finding(struct doctor_report *report, const char *check, enum verdict verdict,
                 const char *format, ...) __attribute__((format(printf, 4, 5)));
void add_remedy(struct doctor_report *report, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#define CUDA_VERSION(number) (unsigned)((number) / 1000), (unsigned)((number) % 1000 / 10)

/* doctor_daemon.c. A NULL `state_dir` is the daemon's own, or else the package's. */
void check_daemon(struct doctor_report *report);
void check_state(struct doctor_report *report, const char *state_dir);

/* doctor_gpu.c */
void check_gpu(struct doctor_report *report);

#endif
