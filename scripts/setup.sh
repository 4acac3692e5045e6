# Sourced by the scripts beside it: installs what is missing, says so, and puts it on PATH.
# Usage: root=...; . setup.sh; need_python EXTRA; need_program NAME APT_PACKAGE BREW_FORMULA CONDA_PACKAGE

say() { echo "pomelo: $*" >&2; }
have() { command -v "$1" >/dev/null 2>&1; }
tools="$root/.tools"
PATH="$PATH:$tools/bin"

need_python() {
    stamp="$root/.venv/.installed-$1"
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        [ -x "$root/.venv/bin/python" ] || make_venv
        say "installing the Python packages into .venv"
        "$root/.venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root[$1]" >&2
        "$root/.venv/bin/python" -m compileall -q "$root/pomelo" >&2
        cp "$root/pyproject.toml" "$stamp"
    fi
}

# Installs the packages that FOLDER/package.json names into .tools/NAME. Usage: need_node_packages FOLDER NAME
need_node_packages() {
    cmp -s "$root/$1/package.json" "$tools/$2/.installed" && return
    say "installing the packages of $1 into .tools/$2 with npm"
    mkdir -p "$tools/$2"
    cp "$root/$1/package.json" "$tools/$2/package.json"
    npm install --prefix "$tools/$2" --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel error >&2
    cp "$root/$1/package.json" "$tools/$2/.installed"
}

need_browser() {
    need_program chromium-headless-shell chromium-headless-shell "" "" || need_program chromium chromium "" ""
}

make_venv() {
    for python in python3 python3.14 python3.13 python3.12 python3.11; do
        if have $python && $python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            say "creating .venv with $($python --version)"
            $python -m venv "$root/.venv" >&2 && return
            rm -rf "$root/.venv"
            say "Python cannot create a virtual environment; on Debian, install python3-venv"
            exit 1
        fi
    done
    say "Python 3.11 or newer was not found"
    exit 1
}

# Fails if no package manager could install it.
need_program() {
    have "$1" && return
    sudo=$([ "$(id -u)" = 0 ] || echo "sudo")
    if have apt-get && { [ -z "$sudo" ] || sudo -n true 2>/dev/null; }; then
        from_apt "$1" "$2"
    elif have brew && [ -n "$3" ]; then
        say "installing $3 with brew"
        brew install "$3" >&2
    elif have micromamba && [ -n "$4" ]; then
        say "installing $4 into .tools with micromamba"
        micromamba create --yes --quiet --prefix "$tools/$4" --override-channels --channel conda-forge "$4" >&2 &&
            add_to_path "$tools/$4/bin/$1" "$1"
    elif have apt-get && have sudo && [ -t 0 ]; then
        from_apt "$1" "$2"
    fi
    have "$1" || { say "$1 is missing and could not be installed"; false; }
}

# Debian's packages redis-server and prometheus are never installed: each starts a server, now and at every boot.
from_apt() {
    say "installing $1 with apt-get"
    $sudo apt-get update -qq >&2
    if [ "$1" = promtool ] && ! apt-cache show promtool >/dev/null 2>&1; then  # Debian 12 has it in prometheus
        mkdir -p "$tools/prometheus"
        (cd "$tools/prometheus" && apt-get download -qq prometheus && dpkg-deb -x ./*.deb . && rm ./*.deb) >&2 &&
            add_to_path "$tools/prometheus/usr/bin/promtool" promtool
        return
    fi
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2" >/dev/null || return
    # The same link as in the package redis-server: it is one program, which goes by the name it is called by.
    [ "$1" != redis-server ] || add_to_path /usr/bin/redis-check-rdb redis-server
}

add_to_path() {
    mkdir -p "$tools/bin" && ln -sf "$1" "$tools/bin/$2"
}
