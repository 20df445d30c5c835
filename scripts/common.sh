# shellcheck shell=bash
# Set-up that the scripts share.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
build_packages=(build-essential autoconf automake libtool pkg-config lowdown
    libevent-dev libmsgpack-dev libcjson-dev liblua5.4-dev libsqlite3-dev libsystemd-dev libncurses-dev libnats-dev)

# build_folder NAME: $ISOPORT_BUILD, or else build/NAME. A tree that is configured in place allows no other.
build_folder() {
    local usual=$root/build/$1
    [ ! -f "$root/config.status" ] || usual=$root
    realpath -m "${ISOPORT_BUILD:-$usual}"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    echo "$output" >&2
    exit 1
}

# install_packages PACKAGE...: installs those of the Debian packages that are missing.
install_packages() {
    # Elsewhere, configure names what is missing.
    command -v dpkg-query >/dev/null || return 0

    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0

    echo "Installing: ${missing[*]}" >&2
    if [ "$(id -u)" -ne 0 ]; then
        as_root=(sudo)
        if ! command -v sudo >/dev/null; then
            echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
            exit 1
        fi
    fi
    # One broken repository fails the update, and only the install can tell whether that matters.
    "${as_root[@]}" apt-get -qq update >&2 || true
    quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq install --no-install-recommends "${missing[@]}"
}

# provide_program PACKAGE PATH: puts that program of the package on the PATH. Installing the package would start
# a server, so it is only unpacked. Where the program has a package of its own name, as promtool has from Debian 13 on,
# that one is taken.
provide_program() {
    local folder=$root/build/tools package=$1
    PATH=$PATH:$folder:${2%/*}
    if command -v "${2##*/}" >/dev/null || ! command -v dpkg-deb >/dev/null; then
        return 0
    fi
    echo "Unpacking ${2##*/} into $folder" >&2
    mkdir -p "$folder"
    (
        scratch=$(mktemp -d)
        trap 'rm -rf "$scratch"' EXIT
        cd "$scratch"
        [ -z "$(apt-cache search --names-only "^${2##*/}\$")" ] || package=${2##*/}
        quietly apt-get -qq download "$package"
        dpkg-deb --fsys-tarfile "$package"_*.deb | tar -x ".$2"
        mv ".$2" "$folder"
    )
}

# provide_server PACKAGE PATH: as provide_program, and installs the libraries that the program needs.
provide_server() {
    command -v dpkg-query >/dev/null || return 0
    local dependencies
    mapfile -t dependencies < <(apt-cache depends "$1" | awk '$1 == "Depends:" && $2 ~ /^lib/ { print $2 }')
    install_packages "${dependencies[@]}"
    provide_program "$@"
}

# provide_mosquitto: puts Mosquitto's server on the PATH, and installs its client library.
provide_mosquitto() {
    install_packages libmosquitto-dev
    provide_server mosquitto /usr/sbin/mosquitto
}

# download_cloud_kernel: puts the package of Debian's kernel for virtual machines in the working directory.
download_cloud_kernel() {
    local package
    apt-get -qq update >&2 || true
    package=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" && !found++ { print $2 }')
    quietly apt-get -qq download "$package"
}

# prepare_source [PACKAGE...]: installs what a build needs and these packages, and generates configure.
prepare_source() {
    install_packages "${build_packages[@]}" "$@"
    [[ -x $root/configure && -f $root/Makefile.in ]] || quietly autoreconf --install "$root"
}

# prepare_tests [PACKAGE...]: as prepare_source, and provides all that the tests need.
prepare_tests() {
    prepare_source check lua5.4 python3 python3-msgpack python3-pytest python3-pytest-xdist python3-pytest-timeout \
        python3-eventlet python3-gevent python3-pip python3-setuptools python3-wheel bash-completion groff-base \
        man-db strace gdb systemd graphviz tmux openssl "$@"
    provide_program prometheus /usr/bin/promtool
    provide_program nats-server /usr/sbin/nats-server
}

# build_in FOLDER [CONFIGURE-ARGUMENT...]: configures and builds there. Without arguments, a folder keeps
# those that it was last configured with.
build_in() (
    echo "Building in $1" >&2
    mkdir -p "$1"
    cd "$1"
    shift
    before=$(./config.status --config 2>/dev/null || true)
    if [[ $# -eq 0 && -x config.status ]]; then
        quietly ./config.status --recheck # packages may have come since
    else
        quietly "$root/configure" "$@"
    fi
    # make does not notice new flags.
    [ "$(./config.status --config)" = "$before" ] || quietly make clean
    quietly make -s -j"$(nproc)"
)
