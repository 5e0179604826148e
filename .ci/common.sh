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
