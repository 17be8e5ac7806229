/* Everything that the daemon counts, in Prometheus's text format. The loop's thread only. */
#ifndef RD_METRICS_H
#define RD_METRICS_H

/* As of the last samples. To free(); NULL without memory. */
char *rd_metrics_text(void);

#endif
