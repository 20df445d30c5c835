# shellcheck shell=bash
# Debian systems in folders under build/trees, for building and testing on targets other than this machine.
# They are made from this machine's own Debian mirror, and kept between runs.
# shellcheck source=common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# debian_sources SUITE: prints this machine's Debian apt sources, with SUITE in place of its own release.
debian_sources() {
    local own uri release
    # shellcheck source=/dev/null
    own=$(source /etc/os-release && echo "${VERSION_CODENAME:-}")
    # shellcheck disable=SC2016 # apt expands these
    apt-get indextargets --format '$(REPO_URI) $(CODENAME)' \
        'Origin: Debian' 'Component: main' 'Identifier: Packages' | sort -u |
        while read -r uri release; do
            case $release in
            "$own" | "$own"-updates | "$own"-security) echo "deb $uri $1${release#"$own"} main" ;;
            esac
        done
}

# provide_tree NAME SUITE ARCHITECTURES: sets $tree to build/trees/NAME, makes a minimal system there unless an earlier
# run has, and copies the source to its /isoport. The first of the comma-separated ARCHITECTURES is the tree's own.
provide_tree() {
    local suite=$2 architectures=$3 sources
    tree=$root/build/trees/$1
    if [ "$(id -u)" -ne 0 ]; then
        echo "$0 mounts file systems and installs packages in $tree. Run it as root." >&2
        exit 1
    fi
    install_packages mmdebstrap debian-archive-keyring rsync mount util-linux

    if [ ! -d "$tree" ]; then
        [ -n "$(debian_sources "$suite")" ] || apt-get -qq update >&2 || true
        sources=$(debian_sources "$suite")
        if [ -z "$sources" ]; then
            echo "Cannot make $tree: apt has no Debian source on this machine. Run $0 on Debian." >&2
            exit 1
        fi
        echo "Making a Debian $suite tree for $architectures in $tree" >&2
        # A tree gets its name only when it is complete, so a run that is interrupted leaves no broken one.
        rm -rf --one-file-system "$tree.partial"
        mkdir -p "$tree.partial"
        quietly in_namespaces mmdebstrap --mode=root --variant=apt --include=mount --architectures="$architectures" \
            --skip=check/qemu --dpkgopt=force-unsafe-io \
            --aptopt="$(apt-config dump Acquire::http Acquire::https) Acquire::Languages none" \
            "$suite" "$tree.partial" - <<<"$sources"
        # No package may start its service in the tree.
        printf '#!/bin/sh\nexit 101\n' >"$tree.partial/usr/sbin/policy-rc.d"
        chmod +x "$tree.partial/usr/sbin/policy-rc.d"
        mv "$tree.partial" "$tree"
    fi

    cp --dereference --remove-destination /etc/hosts /etc/resolv.conf "$tree/etc"
    # The tree has its own copy, because its autotools would overwrite what this machine's have generated.
    # A file that has changed gets the present time, so that make notices it.
    rsync --recursive --links --perms --checksum --delete-after --exclude=/.git --exclude=/build \
        --filter='dir-merge,- .gitignore' "$root/" "$tree/isoport"
}

# in_namespaces COMMAND...: runs the command in mount and PID namespaces of its own. Whatever it mounts or starts is gone
# when it ends, or when the calling shell does.
in_namespaces() {
    setpriv --pdeathsig KILL unshare --mount --propagation private --pid --kill-child --mount-proc "$@"
}

# in_tree COMMAND...: runs the command in the /isoport of $tree. Of this environment it keeps only proxies and the
# settings of the tests.
in_tree() {
    local name kept=()
    for name in http_proxy https_proxy no_proxy ISOPORT_TRANSPORT ISOPORT_TEST_SLOWDOWN PYTEST_ADDOPTS; do
        [ -z "${!name:-}" ] || kept+=("$name=${!name}")
    done
    # Tests make user namespaces, which the kernel refuses after chroot but allows after pivot_root.
    # The shell stays as PID 1, to reap orphans.
    # shellcheck disable=SC2016 # the inner shell expands these
    in_namespaces env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8 "${kept[@]}" bash -ec '
        mount --bind "$0" "$0"
        cd "$0"
        mount -t proc proc proc
        mount --rbind /dev dev
        mount --rbind /sys sys
        mount -t tmpfs -o mode=755 tmpfs run
        find tmp -mindepth 1 -delete
        pivot_root . mnt
        hash -r
        umount --lazy /mnt
        cd /isoport
        "$@"
        exit' "$tree" "$@"
}
