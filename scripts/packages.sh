# shellcheck shell=bash disable=SC2154 # common.sh and provide.sh set the folders' names
# Sourced by provide.sh: the ways to install Debian packages and wheels, with and without root.

lists_updated=false

# Sets `as_root` to the words that run a command as root. Fails where there are none.
find_root() {
    if [[ ! -v root_works ]]; then
        root_works=true
        as_root=(sudo env)
        if ((EUID == 0)); then
            as_root=(env)
        elif ! have sudo || ! { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
            root_works=false
        fi
    fi
    $root_works
}

# Runs a command, and shows its output only if it fails.
quietly() {
    "$@" >"$scratch/output.log" 2>&1 || {
        tail -n 20 "$scratch/output.log" >&2
        return 1
    }
}

# update_lists APT_GET...: one unreachable source need not stop the others from serving, so a failure is not final.
update_lists() {
    $lists_updated || quietly "$@" update || true
    lists_updated=true
}

install_packages() {
    (($#)) || return 0
    have apt-get || die "this machine has no apt-get: install its equivalents of these Debian packages: $*"
    local advice="could not install them. As root, run: apt-get update && apt-get install $*"
    if find_root; then
        say "installing with apt-get: $*"
        local apt=("${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
        update_lists "${apt[@]}"
        quietly "${apt[@]}" install --yes --no-install-recommends "$@" || die "$advice"
    else
        say "installing into .tools/packages, without root: $*"
        download_packages "$@" || die "$advice"
        unpack_packages
    fi
    use_tools
}

is_on_system() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

# Downloads the packages, and those they depend on that the system lacks, into $scratch/debs.
download_packages() {
    mkdir -p "$tools"/apt/{lists,cache/archives}/partial "$scratch/debs"
    # An empty status makes apt list every dependency. The system's hooks need root, so they are dropped.
    printf '#clear %s;\n' APT::Update::{Pre-Invoke,Post-Invoke,Post-Invoke-Success} >"$tools/apt/apt.conf"
    local apt=(apt-get -c "$tools/apt/apt.conf" -o Dir::State::Lists="$tools/apt/lists" -o Dir::Cache="$tools/apt/cache"
        -o Dir::State::Status=/dev/null -o Debug::NoLocking=true)
    update_lists "${apt[@]}"
    quietly "${apt[@]}" install --simulate --no-install-recommends "$@" || return

    # These find their parts by relative paths, so all parts must lie here, even those that the system has too.
    local whole='^(libfmt|libbenchmark|zlib1g)'
    [[ " $* " != *' g++ '* ]] || whole+='|^(cpp|gcc|g\+\+|libgcc-[0-9]+-dev|libstdc\+\+-[0-9]+-dev)'
    local action name wanted=()
    while read -r action name _; do
        if [[ $action == Inst ]] && { [[ $name =~ $whole ]] || ! is_on_system "$name"; }; then
            wanted+=("$name")
        fi
    done <"$scratch/output.log"
    (cd "$scratch/debs" && quietly "${apt[@]}" download "$@" "${wanted[@]}")
}

# Works on a copy, so that an interruption leaves nothing half unpacked.
unpack_packages() {
    local root=$scratch/root deb
    if [[ -d $unpacked ]]; then
        cp -a "$unpacked" "$root"
    else
        mkdir -p "$root/usr/lib"
        ln -s usr/lib "$root/lib"
    fi
    for deb in "$scratch"/debs/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" | tar --extract --keep-directory-symlink --directory "$root"
        rm "$deb"
    done
    repair_links "$root"
    # These linker scripts name static libraries by absolute path. The linker searches for a bare name.
    find "$root/usr/lib" -maxdepth 2 -type f -name 'lib[cm].so' -exec sed -i -E 's|/[^ ]*/([^ /]+\.a)|\1|g' {} +
    [[ ! -e $root/usr/bin/g++ ]] || wrap_compilers
    publish "$root" "$unpacked"
}

# Points each broken link under the folder at the unpacked file it means, or else at the system's.
repair_links() {
    local root link target
    root=$(realpath "$1")
    while IFS= read -r -d '' link; do
        target=$(readlink "$link")
        [[ $target == /* ]] || target=$(realpath --canonicalize-missing --no-symlinks "${link%/*}/$target")
        target=${target#"$root"}
        if [[ -e $root$target ]]; then
            ln -sfnr "$root$target" "$link"
        elif [[ -e $target ]]; then
            ln -sfn "$target" "$link"
        fi
    done < <(find "$root/usr" -xtype l -print0)
}

# An unpacked GCC finds its own parts, but not the C library's headers beside it.
wrap_compilers() {
    mkdir -p "$tools/compilers"
    local name
    for name in gcc:gcc cc:gcc g++:g++ c++:g++; do
        cat >"$tools/compilers/${name%:*}" <<END
#!/bin/sh
usr=\${0%/*}/../packages/usr
exec "\$usr/bin/${name#*:}" -idirafter "\$usr/include/$(uname -m)-linux-gnu" -idirafter "\$usr/include" "\$@"
END
        chmod +x "$tools/compilers/${name%:*}"
    done
}

# install_wheels FOLDER REQUIREMENT...
install_wheels() {
    local folder=$1 pip=(python3 -m pip)
    shift
    "${pip[@]}" --version &>/dev/null || install_packages python3-pip
    if ! "${pip[@]}" --version &>/dev/null; then
        # The python3 on PATH is not the one that the package serves.
        pip=(env PYTHONPATH="$unpacked/usr/lib/python3/dist-packages:/usr/lib/python3/dist-packages" "${pip[@]}")
    fi
    if [[ ! -e /etc/ssl/certs/ca-certificates.crt && -d $unpacked/usr/share/ca-certificates ]]; then
        cat "$unpacked"/usr/share/ca-certificates/*/*.crt >"$scratch/certificates.pem"
        pip=(env PIP_CERT="${PIP_CERT:-$scratch/certificates.pem}" "${pip[@]}")
    fi
    rm -rf "$folder"
    quietly "${pip[@]}" install --no-deps --only-binary :all: --target "$folder" "$@" ||
        die "could not download the wheels. Check the network and pip's settings with: python3 -m pip download $*"
}

# publish FOLDER DESTINATION: the destination appears whole or not at all.
publish() {
    mkdir -p "$tools"
    rm -rf "$2.new"
    mv "$1" "$2.new"
    rm -rf "$2"
    mv "$2.new" "$2"
    use_tools
}
