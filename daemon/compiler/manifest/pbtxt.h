/* Protobuf's text format, in which Triton's config.pbtxt is written, read without a schema. */
#ifndef RD_PBTXT_H
#define RD_PBTXT_H

#include "daemon/yaml/yaml.h"

/*
 * A message becomes a map, and a field that is repeated, in either notation, a list. The nodes have
 * the file and the arena of `owner`. NULL after a failure, which gives the line.
 */
const struct rd_yaml *rd_pbtxt_parse(const struct rd_yaml *owner, const void *text, size_t size,
                                     struct rd_error *err);

#endif
