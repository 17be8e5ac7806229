# shellcheck shell=bash
# Sourced by ./dev: installs what a command lacks, on Debian 12 or 13 or Ubuntu 24.04.

: "${root:?the checkout}"

installed() {
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
}

apt_get() {
    local as_root=()
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "there is no sudo; as root, run: apt-get $*"
        as_root=(sudo)
    fi
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=120 "$@" >&2
}

# One unreachable source fails an update that still refreshes the others.
refresh_package_lists() {
    [[ ${lists_refreshed:-} ]] || apt_get update || true
    lists_refreshed=1
}

# The version of a package that apt would install; nothing if it has none.
candidate() {
    LC_ALL=C apt-cache policy "$1" | sed -n 's/^ *Candidate: \([0-9].*\)/\1/p'
}

# Each argument is a package, or names with | between, of which the first on offer is installed.
need_packages() {
    local wanted names name missing=()
    command -v apt-get >/dev/null || return 0 # elsewhere, CMake names what is missing
    for wanted; do
        IFS='|' read -ra names <<<"$wanted"
        for name in "${names[@]}"; do
            ! installed "$name" || continue 2
        done
        refresh_package_lists
        for name in "${names[@]}"; do
            [[ ! $(candidate "$name") ]] || break
        done
        missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]}"
    apt_get install -y --no-install-recommends "${missing[@]}"
}

# Whether PREFIX holds an NNG that cmake/NNG.cmake accepts.
has_nng() {
    local header=$1/include/nng/nng.h
    grep -qs '^#define NNG_MAJOR_VERSION 1$' "$header" &&
        grep -q '^#define NNG_MINOR_VERSION 1[01]$' "$header"
}

# Keeps only NNG, the mbedTLS that it loads, and their licences. The rest of a conda prefix includes
# a libstdc++ and a libgcc, which would shadow the system's in every program that finds NNG there.
fetch_conda_nng() {
    local conda=$1 scratch=$root/.deps/conda name unpacked
    say "Installing NNG 1.11 from conda-forge in .deps/nng"
    rm -rf "$scratch" "$root/.deps/nng"
    "$conda" create --yes --quiet --prefix "$scratch" --override-channels --channel conda-forge \
        nng=1.11 >&2
    mkdir -p "$scratch/nng/include" "$scratch/nng/lib"
    cp -R "$scratch/include/nng" "$scratch/nng/include"
    cp -P "$scratch"/lib/lib{nng,mbed*}.so* "$scratch/nng/lib"
    for name in nng mbedtls; do
        unpacked=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",*$/\1/p' \
            "$scratch/conda-meta/$name"-*.json)
        mkdir -p "$scratch/nng/share/licenses/$name"
        cp "$unpacked"/info/licenses/* "$scratch/nng/share/licenses/$name"
    done
    mv "$scratch/nng" "$root/.deps/nng"
    rm -rf "$scratch"
}

need_nng() {
    local prefixes prefix conda
    IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}"
    for prefix in "${prefixes[@]}" "$root/.deps/nng" /usr/local /usr; do
        ! has_nng "$prefix" || return 0
    done

    if command -v apt-get >/dev/null; then
        refresh_package_lists
        if [[ $(candidate libnng-dev) == 1.1[01][.-]* ]]; then
            say "Installing libnng-dev"
            apt_get install -y --no-install-recommends libnng-dev
            return
        fi
    fi

    # A shell's `micromamba` or `conda` is often a function, with the program off the PATH.
    for conda in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
        if command -v "$conda" >/dev/null; then
            fetch_conda_nng "$conda"
            return
        fi
    done
    die "ringd needs NNG 1.10 or 1.11, and this system offers neither. Do one of these, and rerun:
  - install micromamba, mamba or conda, through which ./dev gets conda-forge's NNG 1.11
    (https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html)
  - build NNG 1.11 (https://github.com/nanomsg/nng) with -DBUILD_SHARED_LIBS=ON, and install it
    in /usr/local or in a directory on CMAKE_PREFIX_PATH"
}

# g++ is also needed at run time: the CPU engine's handlers are compiled with it.
need_build_tools() {
    need_packages gcc g++ cmake ninja-build 'pkgconf|pkg-config' libuv1-dev libyaml-dev \
        libjson-c-dev 'libmsgpack-c-dev|libmsgpack-dev' libxxhash-dev libsystemd-dev zlib1g-dev \
        libnats-dev libgnutls28-dev libmicrohttpd-dev libnghttp2-dev libprotobuf-c-dev \
        protobuf-c-compiler python3-dev lowdown
    need_nng
}

need_package_tools() {
    command -v dpkg-deb >/dev/null || die "packages need Debian or Ubuntu; use cmake --install"
    need_packages dpkg-dev binutils patchelf xz-utils
}

# Debian 12 has promtool only in the server's package, which would start a service if it were
# installed. So that is just unpacked.
need_promtool() {
    local scratch=$root/.deps/prometheus
    [[ ! -x $root/.deps/promtool && ! -x /usr/bin/promtool ]] || return 0
    command -v apt-get >/dev/null || return 0
    refresh_package_lists
    if [[ $(candidate promtool) ]]; then
        need_packages promtool
        return
    fi
    say "Unpacking promtool in .deps"
    rm -rf "$scratch"
    mkdir -p "$scratch"
    (cd "$scratch" && apt-get -qq download prometheus >&2)
    dpkg-deb --extract "$scratch"/prometheus_*.deb "$scratch"
    mv "$scratch/usr/bin/promtool" "$root/.deps"
    rm -rf "$scratch"
}

need_test_tools() {
    need_promtool
    command -v curl >/dev/null || need_packages curl
    command -v node >/dev/null || need_packages nodejs
    need_packages libcriterion-dev openssl nats-server git dataset-fashion-mnist
}

need_fuzz_tools() {
    need_packages clang libclang-rt-dev
}

need_python_tools() {
    local venv=$root/.deps/python wanted=$root/scripts/requirements.txt
    ! cmp -s "$wanted" "$venv/requirements.txt" || return 0
    need_packages python3-venv
    say "Installing the Python tools in .deps/python"
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile \
        --requirement "$wanted" >&2
    cp "$wanted" "$venv"
}

# The oldest NVRTC that ringd supports and the newest, each with its headers, and the disassembler.
need_cuda_toolkits() {
    local into=$root/.deps/cuda
    local wanted=(nvidia-cuda-{nvrtc,runtime}-cu12'==12.0.*'
        nvidia-cuda-{nvrtc,runtime,nvdisasm}'==13.5.*')
    [[ $(cat "$into/versions" 2>/dev/null) != "${wanted[*]}" ]] || return 0
    need_python_tools
    say "Installing NVRTC 12.0 and 13.5 in .deps/cuda"
    rm -rf "$into"
    "$root/.deps/python/bin/pip" install --quiet --disable-pip-version-check --no-deps \
        --target "$into" "${wanted[@]}" >&2
    mv "$into/nvidia/cuda_nvrtc" "$into/oldest"
    cp -R "$into/nvidia/cuda_runtime/include" "$into/oldest"
    mv "$into/nvidia/cu13" "$into/newest"
    echo "${wanted[*]}" >"$into/versions"
}

# Apart from the other Python tools, which every test run installs.
need_plot_tools() {
    local venv=$root/.deps/plots
    ! "$venv/bin/python" -c 'import matplotlib' 2>/dev/null || return 0
    need_packages python3-venv
    say "Installing matplotlib in .deps/plots"
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check 'matplotlib>=3.8,<4' >&2
}

# The package has a whole server. It needs a python3 that has a shared libpython.
need_exporters() {
    local folder=$root/.deps/exporters
    [[ ! -d $folder/transformers ]] || return 0
    say "Installing PyTorch and its exporters in .deps/exporters"
    "$root/.deps/python/bin/pip" install --quiet --disable-pip-version-check --target "$folder" \
        torch onnxscript transformers >&2
}

need_triton() {
    local venv=$root/.deps/triton
    ! compgen -G "$venv/lib/*/site-packages/pytriton" >/dev/null || return 0
    say "Installing Triton in .deps/triton"
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check 'nvidia-pytriton==0.7.*' >&2
}

# LLVM 14 is the reference: scripts/lint.sh prefers it, as other versions format and warn otherwise.
need_lint_tools() {
    need_packages git shellcheck 'clang-format-14|clang-format' 'clang-tidy-14|clang-tidy'
    need_python_tools
}
