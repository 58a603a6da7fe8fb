# shellcheck shell=bash
# Python environments: making them, and installing muster into them.

# Debian's Python has neither ensurepip nor pip. Its pip can be unpacked and run without root.
install_debian_pip() {
    local folder=$BUILD/debian-pip
    local apt=(apt-get -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/cache")
    rm -rf "$folder"
    mkdir -p "$folder/lists/partial" "$folder/cache"
    (
        cd "$folder" || exit
        quietly "${apt[@]}" update
        quietly "${apt[@]}" download python3-pip-whl && dpkg-deb --extract ./*.deb .
    ) || return
    local wheels=("$folder"/usr/share/python-wheels/pip-*.whl)
    quietly "$1/bin/python" "${wheels[0]}/pip" install --no-index "${wheels[0]}" &&
        rm -rf "$folder"
}

check_python_version() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        die "$1 is $("$1" --version 2>&1), and muster needs 3.10 or later; give PYTHON=/path/to/python"
}

# need_environment PREFIX PYTHON makes a venv there unless it is an environment, and gives it pip.
need_environment() {
    if [[ -x $1/bin/python ]]; then
        check_python_version "$1/bin/python"
    else
        [[ ! -e $1 || -f $1/pyvenv.cfg || -z $(ls -A "$1") ]] ||
            die "$1 has no bin/python; give VENV an environment, or a new folder"
        check_python_version "$2"
        say "creating $1"
        "$2" -m venv --without-pip "$1"
    fi
    "$1/bin/python" -m pip --version &>/dev/null ||
        "$1/bin/python" -m ensurepip &>/dev/null ||
        { have apt-get && install_debian_pip "$1"; } ||
        die "$1 has no pip, and its Python has no ensurepip; install python3-venv"
}

# pip_install PREFIX ARG... holds a torch that is there at its version, so pip cannot replace it.
# uv is blind to the packages of a base environment, so it serves only where there is no torch.
pip_install() {
    local pin
    pin=$("$1/bin/python" - <<'PYTHON'
import importlib.metadata, importlib.util, re, sys

try:
    version = importlib.metadata.version("torch")
except importlib.metadata.PackageNotFoundError:
    if (spec := importlib.util.find_spec("torch")) and spec.origin:
        sys.exit(f"error: pip cannot see {spec.origin}, and would install another torch")
else:
    if [int(part) for part in re.findall(r"\d+", version)[:2]] < [2, 3]:
        sys.exit(f"error: {sys.prefix} has torch {version}, and muster needs 2.3 or later")
    print(f"torch=={version}")
PYTHON
    )
    # Most modules of torch and transformers are never imported. Python compiles the others once.
    local install=("$1/bin/python" -m pip install --disable-pip-version-check --no-compile "${@:2}")
    if [[ -n $pin ]]; then
        quietly "${install[@]}" "$pin"
    else
        # The download of torch may take minutes, so it is shown.
        try_uv_install "$@" || "${install[@]}"
    fi
}

hash_sources() {
    find CMakeLists.txt pyproject.toml cmake include src python -type f ! -name '*.pyc' -print0 |
        sort -z | xargs -0 sha256sum | sha256sum
}

# build_wheel leaves in build/wheel an sdist of these very sources, and a wheel made from that.
build_wheel() {
    local stamp=$BUILD/wheel/sources sources
    sources=$(hash_sources)
    [[ ! -f $stamp || $(<"$stamp") != "$sources" ]] || return 0
    rm -rf "$BUILD/wheel"
    pip_install "$VENV" "$(requirements_of build)"
    quietly "$VENV/bin/python" -m build --outdir "$BUILD/wheel" .
    echo "$sources" >"$stamp"
}

# requirements_of 'NAME|NAME...' prints those lines of the test extra.
requirements_of() { grep -oE "\"($1)[<=>][^\"]*\"" pyproject.toml | tr -d '"'; }

# The tests run against the very wheel that test-wheel examines, which spares a build.
install_wheel() {
    build_wheel
    local wheels=("$BUILD"/wheel/*.whl)
    # pip would keep what has the same version.
    quietly "$VENV/bin/python" -m pip uninstall --yes muster-runtime
    pip_install "$VENV" "${wheels[0]}[test]"
}

install_muster() {
    local system=(gcc libc6-dev) stamp=$VENV/.muster-$1 sources
    [[ -x $VENV/bin/python ]] || system+=(python3)
    need_packages "${system[@]}"
    need_environment "$VENV" "$PYTHON"
    sources=$(hash_sources)
    # A program newer than the stamp came from some other installation.
    if [[ -x $VENV/bin/muster && -f $stamp && ! $VENV/bin/muster -nt $stamp &&
        $(<"$stamp") == "$sources" ]]; then
        return
    fi
    say "installing muster into $VENV"
    if [[ $1 == test ]]; then
        install_wheel
    else
        pip_install "$VENV" ".[$1]"
    fi
    echo "$sources" >"$stamp"
    # The other extra still holds, if it was installed from the same sources.
    grep -lZF "$sources" "$VENV"/.muster-* | xargs -0 touch
}

# need_muster EXTRA installs muster with that extra, unless these very sources are installed.
need_muster() {
    exclusively venv install_muster "$1"
    # Or every process would compile torch's modules anew.
    unset PYTHONDONTWRITEBYTECODE
}

# make_layer FOLDER BASE makes a venv that sees BASE's packages behind its own, and so shares its
# torch. Installing into it leaves BASE untouched.
make_layer() {
    "$2/bin/python" -m venv --without-pip "$1"
    local packages
    packages=$("$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    "$2/bin/python" - >"$packages/base.pth" <<'PYTHON'
import sys

for folder in sys.path:
    if folder.endswith(("site-packages", "dist-packages")):
        print(f"import site; site.addsitedir({folder!r})")
PYTHON
}
