# Shared by the scripts here, which source it from the root of the checkout.

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

# Installs Debian packages, unless all of them are there.
install_packages() {
    [ "$(dpkg-query -W -f '${Status}\n' "$@" 2>/dev/null | grep -c 'ok installed')" != $# ] || return 0
    local sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Makes a Python environment in the target folder, unless it is there, and installs packages from PyPI into it.
install_python() {
    local venv=$target/$1
    [ -x "$venv/bin/pip" ] || python3 -m venv "$venv" || { install_packages python3-venv && python3 -m venv "$venv"; }
    "$venv/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

# Makes a folder of packages from conda-forge, unless it is there.
install_conda() {
    [ ! -e "$1/.complete" ] || return 0
    command -v micromamba >/dev/null || { echo "${*: -1} comes from conda-forge: install micromamba" >&2; return 1; }
    micromamba create -y -q -p "$1" -c conda-forge "${@:2}"
    touch "$1/.complete"
}
