# shellcheck shell=bash
# What comes from conda-forge. Each environment is made once, under build/.

# conda_environment NAME PACKAGE... makes build/NAME. It fails, and says why, if it cannot.
conda_environment() {
    local prefix=$BUILD/$1
    [[ ! -f $prefix/.complete ]] || return 0
    have micromamba || {
        echo "Missing: micromamba, which would install ${*:2} from conda-forge." >&2
        return 1
    }
    say "installing ${*:2} into $prefix"
    rm -rf "$prefix"
    quietly micromamba create --yes --no-pyc --prefix "$prefix" --override-channels \
        --channel conda-forge "${@:2}" && touch "$prefix/.complete"
}

try_conda() { exclusively conda conda_environment "$@"; }

# Sets SYSROOT to a tree that holds glibc 2.28 and its headers, unless the user has.
try_sysroot() {
    if [[ -z ${SYSROOT:-} ]]; then
        local machine
        machine=$(uname -m)
        try_conda sysroot "sysroot_linux-${machine#x86_}=2.28" || return
        SYSROOT=$BUILD/sysroot/$machine-conda-linux-gnu/sysroot
    fi
    SYSROOT=$(absolute "$SYSROOT")
    export SYSROOT
}

# Sets OLD_TORCH to an environment with Python 3.10 and torch 2.3, unless the user has.
try_old_torch() {
    if [[ -z ${OLD_TORCH:-} ]]; then
        try_conda torch-2.3 python=3.10 pip 'pytorch-cpu=2.3' 'numpy<2' || return
        OLD_TORCH=$BUILD/torch-2.3
    fi
    OLD_TORCH=$(absolute "$OLD_TORCH")
    export OLD_TORCH
}
