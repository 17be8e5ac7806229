/* Ending the engine's process over a fault, with RD_ENGINE_EXIT_FAULT. */
#ifndef RD_ENGINE_FATAL_H
#define RD_ENGINE_FATAL_H

/* Any thread, and safe in a signal's handler. */
_Noreturn void rd_engine_die(void);

/* Logs why, and dies. */
_Noreturn void rd_engine_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Has a death run this program again with these arguments, until called with NULL. */
void rd_exec_on_fault(char *const *arguments);

#endif
