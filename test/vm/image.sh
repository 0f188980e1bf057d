#!/bin/sh
# Builds the guest's kernel, initrd and disk into the folder $1, from the Debian sources that this machine's apt has.
set -eu
out=$1
root=$out/root

# shellcheck disable=SC2016 # apt expands these.
apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Origin: Debian' 'Identifier: Packages' | sort -u >"$out/sources.list"
if [ ! -s "$out/sources.list" ]; then
	echo "apt knows no source of Debian's packages; use a Debian machine, and run apt-get update" >&2
	exit 1
fi

mmdebstrap --mode=root --variant=apt --architectures=amd64 \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--include=linux-image-cloud-amd64,tiny-initramfs,systemd-sysv,udev,dbus,openssh-server,ca-certificates,curl,procps \
	'' "$root" "$out/sources.list"

echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
cat >"$root/etc/systemd/network/guest.network" <<END
[Match]
Type=ether

[Network]
Address=10.0.2.15/24
LinkLocalAddressing=no
END
chroot "$root" systemctl enable systemd-networkd
# A timer that fires in mid-test could sync the disk, and so hide a write that a power cut should lose.
chroot "$root" systemctl mask timers.target getty.target e2scrub_reap.service

version=$(ls "$root/lib/modules")
chroot "$root" mktirfs -o /boot/initrd -m no -M no --include-modules=virtio_pci,virtio_blk "$version"
mv "$root/boot/vmlinuz-$version" "$out/kernel"
install -m 644 "$root/boot/initrd" "$out/initrd"
mke2fs -q -t ext4 -d "$root" "$out/disk" 1536M
rm -rf --one-file-system "$root" "$out/sources.list"
