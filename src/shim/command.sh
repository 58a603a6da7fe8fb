# shellcheck shell=sh disable=SC2154
# A command that muster stands in for. It writes muster_program and muster_command above this text.
# A link would not do: once muster had moved, PATH would pass over it, to the real command.

if [ ! -x "$muster_program" ] && ! muster_program=$(command -v muster); then
    printf '%s %s\n' "error: muster stands in for ${0##*/} here, but has been moved or removed;" \
        'put it on PATH, or start a shell without the shim' >&2
    exit 127
fi
exec "$muster_program" "$muster_command" "$@"
