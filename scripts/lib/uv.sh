# shellcheck shell=bash
# uv installs torch several times sooner than pip. It reads none of pip's settings, so it is used
# only where it can be told all of them, and pip stays the way that always works.

# uv_variables PREFIX prints that pip's settings as uv's variables, or fails if one has no equal.
uv_variables() {
    "$1/bin/python" -m pip config list | "$1/bin/python" -c '
import ast, sys

EQUALS = {
    "cert": "SSL_CERT_FILE",
    "find-links": "UV_FIND_LINKS",
    "default-timeout": "UV_HTTP_TIMEOUT",
    "timeout": "UV_HTTP_TIMEOUT",
}
# pip lists the environment first, though that overrides the files.
for line in sorted(sys.stdin, key=lambda line: line.startswith(":env:")):
    key, _, value = line.partition("=")
    name, value = key.rpartition(".")[2], ast.literal_eval(value)
    if name in EQUALS and len(value.split()) == 1:
        print(f"{EQUALS[name]}={value}")
    elif name != "disable-pip-version-check":
        sys.exit(1)'
}

# try_uv_install PREFIX ARG...
try_uv_install() {
    local settings variables=() uv=$BUILD/uv/bin/uv
    settings=$(uv_variables "$1") || return
    [[ -z $settings ]] || mapfile -t variables <<<"$settings"
    [[ -x $uv ]] || "$1/bin/python" -m pip install --only-binary uv --target "$BUILD/uv" \
        'uv>=0.13,<0.14' &>/dev/null || return
    # The cache holds torch unpacked, which is too much for the quota of many a home.
    env UV_CACHE_DIR="${UV_CACHE_DIR:-$BUILD/uv-cache}" "${variables[@]}" \
        "$uv" pip install --system-certs --python "$1/bin/python" "${@:2}" && return
    say "uv failed, so pip is tried"
    return 1
}
