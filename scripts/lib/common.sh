# shellcheck shell=bash
# What every script starts with. It moves to the top of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# A shell leaves the tilde of `make demo VENV=~/env` alone.
absolute() { realpath --canonicalize-missing --no-symlinks "${1/#\~\//$HOME/}"; }

VENV=$(absolute "${VENV:-.venv}")
PYTHON=${PYTHON:-python3}
PYTHON=${PYTHON/#\~\//$HOME/}
BUILD=$PWD/build
JOBS=$(env -u OMP_NUM_THREADS nproc)
SKIPPED=77
export VENV PYTHON

# make spends a third of a build on itself. A folder that is configured keeps its generator.
! command -v ninja >/dev/null || export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}

say() { printf '==> %s\n' "$*"; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

# Ends a part of the tests that cannot run on this machine. In CI, everything must run.
skip() {
    [[ ${CI:-} != true ]] || die "$*"
    say "skipped: $*"
    exit "$SKIPPED"
}

# quietly COMMAND... shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    printf '%s\n' "$output" >&2
    return 1
}

# exclusively LOCK COMMAND... keeps parts that run side by side from doing one thing together. The
# command does not inherit the lock, which a daemon that it starts would hold for ever. Where the
# file system has no locks, it just runs.
exclusively() {
    mkdir -p "$BUILD/locks"
    (
        flock 9 2>/dev/null || true
        ("${@:2}") 9>&-
    ) 9>"$BUILD/locks/$1"
}

compile() {
    quietly cmake -S . -B "$BUILD/$1" "${@:2}"
    quietly cmake --build "$BUILD/$1" --parallel "$JOBS"
}

# build_c NAME [CMAKE_FLAG...] builds everything in build/NAME.
build_c() { exclusively "build-$1" compile "$@"; }

# with_fixed_addresses COMMAND... Old sanitizers crash at random on kernels that randomise more
# address bits than they expect, so that is turned off where the system allows it.
with_fixed_addresses() {
    local fix=(setarch "$(uname -m)" --addr-no-randomize)
    "${fix[@]}" true 2>/dev/null || fix=()
    "${fix[@]}" "$@"
}

# Sources by pattern, found without git so that a copy of the tree will do.
list_sources() {
    find include src python tests bench examples -type f -name "$1" | sort
}

# shellcheck source=scripts/lib/system.sh
source scripts/lib/system.sh
# shellcheck source=scripts/lib/conda.sh
source scripts/lib/conda.sh
# shellcheck source=scripts/lib/uv.sh
source scripts/lib/uv.sh
# shellcheck source=scripts/lib/python.sh
source scripts/lib/python.sh
