# Runs inside the new root, with no network. Turns the unpacked essential packages into an installed system.
set -eu
export DEBIAN_FRONTEND=noninteractive LC_ALL=C

printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d # Start no service now.
chmod +x /usr/sbin/policy-rc.d
cat >/etc/dpkg/dpkg.cfg.d/capyard <<'END'
force-unsafe-io
path-exclude /usr/share/doc/*
path-include /usr/share/doc/*/copyright
path-exclude /usr/share/locale/*
END

# dpkg knows of no package yet, and the first ones need each other.
touch /var/lib/dpkg/status
ln -s mawk /usr/bin/awk
cd /packages/essential
dpkg --force-depends --install base-passwd.deb
dpkg --force-depends --install base-files.deb dpkg.deb libc6.deb perl-base.deb
rm /usr/bin/awk
dpkg --force-depends --install mawk.deb debconf.deb
dpkg --force-depends --skip-same-version --unpack ./*.deb
dpkg --force-depends --configure --pending
apt-get install --yes --no-install-recommends -o Dpkg::Use-Pty=0 /packages/other/*.deb

cd /
rm -rf /packages /usr/sbin/policy-rc.d /etc/ssh/ssh_host_* /var/lib/dbus/machine-id
: >/etc/machine-id

# The layers of the container images that are made of Debian's files. busybox itself has been put in place.
layer() {
    target=/layers/$1
    shift
    for file in "$@" $(ldd "$@" 2>/dev/null | grep -o '/[^ ]* (0x' | cut -d ' ' -f 1 | sort -u); do
        install -D "$file" "$target$file"
    done
}

layer libc /usr/bin/true # Position-independent Go programs need the loader, though ldd calls them static.

layer iptables /usr/sbin/xtables-nft-multi /usr/sbin/conntrack /usr/sbin/nft /usr/lib/*/xtables/*.so
for name in iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore; do
    ln -s xtables-nft-multi "/layers/iptables/usr/sbin/$name"
done

for name in $(/layers/busybox/bin/busybox --list | grep -vx busybox); do
    ln -s busybox "/layers/busybox/bin/$name"
done
install -d -m 1777 /layers/busybox/tmp
install -d /layers/busybox/etc
echo root:x:0:0::/:/bin/sh >/layers/busybox/etc/passwd
echo root:x:0: >/layers/busybox/etc/group
