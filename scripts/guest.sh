# Sourced by the scripts that boot Debian 12 under QEMU's software emulation, after they have set
# `architecture` to Debian's name for it. Packages are only unpacked, under target/guests: installing a
# kernel would change how the host boots. A guest's cards lead only to each other.

home=$PWD/target/guests/$architecture
mkdir -p "$home"
work=$(mktemp -d "$home/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
scripts/packages binutils cpio xz-utils

# Runs one of apt's programs for an architecture, as if nothing were installed.
private_apt() {
    local program=$1 state=$work/apt-$2
    local options=(-o "APT::Architecture=$2" -o "APT::Architectures=$2" -o "Dir::State=$state"
        -o "Dir::State::status=/dev/null" -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)"
        -o Debug::NoLocking=1)
    if [[ ! -d $state ]]; then
        mkdir -p "$state"/{lists,archives}/partial
        apt-get "${options[@]}" update -qq >&2
    fi
    "$program" "${options[@]}" "${@:3}"
}

# unpack FOLDER ARCHITECTURE PACKAGE...: with all that they depend on.
unpack() {
    local package
    [[ ! -d $1 ]] || return 0
    private_apt apt-get "$2" install -qq --yes --download-only --no-install-recommends "${@:3}"
    for package in "$work/apt-$2"/archives/*.deb; do dpkg -x "$package" "$work/unpacked" && rm "$package"; done
    rm -rf "$work"/unpacked/usr/share/{doc,locale,man}
    mv "$work/unpacked" "$1"
}

# Lists a module after those that it needs. One that is built in has no file.
add_module() {
    local file needed copy=$work/kernel/modules/$1.ko
    file=$(find "$work/image" -name "${1//[-_]/[-_]}.ko*")
    [[ -n $file && ! -e $copy ]] || return 0
    xz --decompress --force --stdout "$file" >"$copy"
    for needed in $(tr '\0' '\n' <"$copy" | sed -n '/^depends=/{s///; s/,/ /g; p}'); do add_module "$needed"; done
    echo "$1.ko" >>"$work/kernel/modules/order"
}

# unpack_kernel 6.1|6.12 MODULE...
unpack_kernel() {
    local package module newest=linux-image-$1-$architecture
    [[ ! -d $home/$1 ]] || return 0
    [[ $1 != 6.1 ]] || newest=linux-image-$architecture
    package=$(private_apt apt-cache "$architecture" depends "$newest" | grep -o "linux-image-$1\..*") ||
        { echo "apt offers no Linux $1; this script needs Debian 12" >&2 && exit 1; }
    (cd "$work" && private_apt apt-get "$architecture" download -qq "$package")
    dpkg -x "$work"/linux-image-*.deb "$work/image"
    mkdir -p "$work/kernel/modules"
    mv "$work"/image/boot/vmlinuz-* "$work/kernel/vmlinuz"
    for module in "${@:2}"; do add_module "$module"; done
    rm -r "$work/image" "$work"/linux-image-*.deb
    mv "$work/kernel" "$home/$1"
}

# unpack_guest QEMU-PACKAGE PACKAGE...: the emulator, and the guest's own programs.
unpack_guest() {
    unpack "$home/qemu" amd64 "$1"
    unpack "$home/root" "$architecture" busybox-static dash iproute2 util-linux libgcc-s1 "${@:2}"
}

# The programs whose paths end in this pattern, from cargo's messages in $work/built.
built() { sed -n "s|.*\"executable\":\"\([^\"]*/$1\)\".*|\1|p" "$work/built"; }

# add_program FILE PATH-IN-THE-GUEST
add_program() { install -D --strip --strip-program "${strip:-strip}" "$1" "$work/files/$2"; }

# boot KERNEL SCRIPT QEMU OPTION...: runs the script there as root, and fails if that does.
boot() {
    local folder libraries=$home/qemu/lib/x86_64-linux-gnu
    local own=$work/$1
    mkdir -p "$own/files"
    cp "$2" "$own/files/tests"
    cat >"$own/files/init" <<'END'
#!/bin/sh
export PATH=/usr/bin:/usr/sbin:/bin:/sbin:/busybox
busybox mkdir -p /busybox /proc /sys /dev /tmp /run /var
/bin/busybox --install -s /busybox
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t tmpfs tmp /tmp
ln -s /run /var/run
while read -r module; do insmod "/modules/$module"; done </modules/order
uname -srm
sh -e /tests
echo "The guest's status is $?"
poweroff -f
END
    chmod -R a+rX "$work/files" "$own/files"
    chmod +x "$own/files/init"
    for folder in "$home/root" "$home/$1" "$work/files" "$own/files"; do
        (cd "$folder" && find . ! -name vmlinuz | cpio --quiet --create --format newc --owner 0:0)
    done >"$own/initrd"
    # `mitigations=off` would be faster, but it relaxes the BPF verifier.
    QEMU_MODULE_DIR=$home/qemu/usr/lib/x86_64-linux-gnu/qemu timeout --foreground 1h \
        "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries:$home/qemu/usr/lib/x86_64-linux-gnu" \
        "$home/qemu/usr/bin/$3" "${@:4}" -accel tcg -L "$home/qemu/usr/share/qemu" -L "$home/qemu/usr/share/seabios" \
        -nodefaults -display none -serial stdio -no-reboot -kernel "$home/$1/vmlinuz" -initrd "$own/initrd" \
        -append "console=$console quiet panic=-1 cryptomgr.notests" </dev/null 2>&1 |
        grep --text --line-buffered -v 'is not connected to host network' | tee "$own/log"
    # QEMU's own status says nothing of the tests.
    grep --text --quiet "^The guest's status is 0" "$own/log" ||
        { echo "The tests failed on Linux $1" >&2 && return 1; }
}
