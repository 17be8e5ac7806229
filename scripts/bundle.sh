#!/usr/bin/env bash
# Usage: bundle.sh TREE BUNDLE
# Copies a build tree's programs and Python package, and the libraries that they load, into a
# directory that can be moved to another machine. That machine brings glibc (no older than this
# one's), g++ with its libraries, python3 with NumPy and pytest, and for the CUDA engine NVIDIA's
# driver and toolkit. Without pynng and msgpack, the test of the protocol's page is skipped.
set -euo pipefail

tree=$1 bundle=$2
from_the_host='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|anl|util|stdc\+\+|gcc_s|cuda|nv.*))\.so'

elf_files() {
    local file
    find "$bundle" -type f -print0 | while IFS= read -rd '' file; do
        ! cmp -s -n 4 "$file" <(printf '\177ELF') || printf '%s\0' "$file"
    done
}

rm -rf "$bundle"
mkdir -p "$bundle"
cp -a "$tree"/{bin,include,lib,libexec,python,share} "$bundle"
for data in /usr/share/datasets/fashion-mnist/t10k-*.gz; do
    [[ ! -f $data ]] || install -D -m 644 "$data" "$bundle/${data#/usr/}"
done

elf_files | xargs -0 ldd | sed -n 's/^\t\(.*\) => \(\/.*\) (0x.*/\1 \2/p' | sort -u |
    while read -r name path; do
        [[ $name =~ $from_the_host || -e $bundle/lib/$name ]] || cp "$path" "$bundle/lib/$name"
    done

elf_files | while IFS= read -rd '' file; do
    to_lib=$(realpath --relative-to "$(dirname "$file")" "$bundle/lib")
    patchelf --set-rpath "\$ORIGIN/$to_lib:/usr/local/cuda/lib64" "$file"
done

cat <<END
Staged $bundle ($(du -sh "$bundle" | cut -f1)). On the other machine, beside a copy of this checkout:
  scripts/run-tests.sh ${bundle##*/} unit_tests compiler_tests system_tests python_tests
  ${bundle##*/}/bin/ringd-bench
END
