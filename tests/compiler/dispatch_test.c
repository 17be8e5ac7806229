/* The dispatch loop's headers, which are compiled only around a kernel. */
#include "tests/compiler/harness.h"

COMPILER_SUITE(dispatch);

/* The host's compiler runs among the loop's sources and the kernel's generated headers. */
Test(dispatch, each_header_compiles_alone_for_a_kernel_with_keys_an_inbox_and_routes)
{
    use_host_compiler("#!/bin/sh\n"
                      "case $* in *main.cu*)\n"
                      "    for header in $(find daemon/dispatch -name '*.h'); do\n"
                      "        c++ -std=c++17 -fsyntax-only -w -I. -x c++ $header || exit 1\n"
                      "        echo $header >>\"$FOLDER/checked\"\n"
                      "    done\n"
                      "esac\n"
                      "exec c++ \"$@\" -O0\n");
    shell("echo \"extends: $SOURCE/tests/system/kernels/relay.yaml\" >k.yaml");
    compile(CPU);
    shell("test $(wc -l <checked) = $(find \"$SOURCE/daemon/dispatch\" -name '*.h' | wc -l)");
}
