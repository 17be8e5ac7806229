/*
 * A .safetensors file, read as if it were a folder of .npy files: `model.safetensors/bias0` or
 * `model.safetensors/bias0.npy` is its tensor `bias0`.
 *
 * A *name* finds the tensor that is called so. Failing that, it finds what PyTorch would call it:
 *
 *   - `weight_ih_l0` finds `lstm.weight_ih_l0`, if only one tensor's name ends so;
 *   - `weight1` finds the second of `0.weight`, `2.weight`, ... or of `fc1.weight`, `fc2.weight`,
 *     ..., if all that end in `.weight` differ only in that number. The file keeps no other order.
 */
#ifndef RD_SAFETENSORS_H
#define RD_SAFETENSORS_H

#include <limits.h>

#include "proto/npy/header.h"

#define RD_SAFETENSORS_SUFFIX ".safetensors"

struct rd_array_path {
    char file[PATH_MAX];
    char name[NAME_MAX + 1]; /* of a tensor in that file; empty if it is a .npy file */
};

/* The file that holds the array at `path`. */
struct rd_array_path rd_array_path(const char *path);

/* As rd_npy_open_file(), for a path that has a name. */
int rd_safetensors_open(const struct rd_array_path *path, struct rd_npy_header *header,
                        struct rd_error *err);

/*
 * Sets `unused` to a tensor that none of the `count` names finds, or makes it empty. It is empty
 * too if the file cannot be read or a name finds nothing, as opening that name will say.
 */
void rd_safetensors_find_unused(const char *file, const char *const *names, size_t count,
                                char unused[NAME_MAX + 1]);

#endif
