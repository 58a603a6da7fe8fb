# shellcheck shell=bash
# The real DeepSpeed, in an environment of its own that shares VENV's torch and muster.

DEEPSPEED_VENV=$BUILD/bench-env

need_deepspeed() {
    # It compiles its CPU Adam at first use.
    need_packages g++
    need_muster test
    [[ -f $DEEPSPEED_VENV/base && $(<"$DEEPSPEED_VENV/base") == "$VENV" ]] ||
        rm -rf "$DEEPSPEED_VENV"
    make_layer "$DEEPSPEED_VENV" "$VENV"
    echo "$VENV" >"$DEEPSPEED_VENV/base"
    say "installing DeepSpeed into $DEEPSPEED_VENV"
    DS_ACCELERATOR=cpu pip_install "$DEEPSPEED_VENV" deepspeed==0.19.6 ninja setuptools
}
