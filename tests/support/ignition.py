"""Specs that use all that Ignition can do, and a way to read the result."""

from urllib.parse import unquote_to_bytes

SUM = "0" * 128
ADDITIONAL = f"""\
ignition:
  config:
    append: [{{source: "https://example.com/more.ign", verification: {{hash: {{function: sha512, sum: "{SUM}"}}}}}}]
  timeouts: {{http_total: 0, http_response_headers: 20}}
  security: {{tls: {{certificate_authorities: [{{source: "data:,ca"}}]}}}}
systemd:
  units:
    - name: kubeadm.service
      dropins: [{{name: 10-flatcar.conf, contents: "[Unit]\\nAfter=containerd.service\\n"}}]
    - {{name: update-engine.service, mask: yes}}
    - {{name: sshd.socket, enabled: false}}
networkd:
  units: [{{name: 00-eth0.network, contents: "[Match]\\nName=eth0\\n", dropins: [{{name: a.conf}}]}}]
passwd:
  users: [{{name: core, uid: 0x1f4, groups: [wheel, 100], no_create_home: true, password_hash: ""}}]
  groups: [{{name: ops, gid: 2000, system: true}}]
storage:
  disks:
    - device: /dev/sdc
      wipe_table: true
      partitions:
        - {{label: a, number: 1, size: 1.5GiB, start: 2MB, type_guid: raid_partition}}
        - {{label: b, size: 0}}
  raid: [{{name: md, level: 1, devices: [/dev/sdc1, /dev/sdd1], spares: 1, options: [--verbose]}}]
  filesystems: [{{name: data, mount: {{device: /dev/md/md, format: xfs, label: DATA, options: [-f]}}}}]
  files:
    - {{path: /opt/a, mode: 0755, user: {{id: 0}}, group: {{name: ops}}, contents: &text {{inline: "é & 100% #\\n"}}}}
    - {{path: /opt/b, contents: *text, filesystem: data, mode: 420, overwrite: false}}
    - {{path: /opt/c, mode: 0o600, contents: {{inline: !!binary /wD+}}}}
    - {{path: /opt/d, mode: 0, append: true}}
    - {{path: /opt/e, mode: 0644, contents: {{remote: {{url: "https://example.com/e.gz", compression: gzip}}}}}}
  directories: [{{path: /opt/dir, mode: 0700}}]
  links: [{{path: /etc/localtime, target: /usr/share/zoneinfo/UTC, overwrite: true}}]
update: {{group: Stable, server: "https://example.com/v1/update/"}}
locksmith: {{reboot_strategy: off, window_start: Thu 04:00, window_length: 1h}}
docker: {{flags: [--debug, --tls]}}
"""
RICH = {
    "format": "ignition",
    "ignition": {"containerLinuxConfig": {"additionalConfig": ADDITIONAL, "strict": True}},
    "verbosity": 3,
    "preKubeadmCommands": ["echo 'a: b' # {{ c }}", "cat <<EOF\n  two\nEOF"],
    "postKubeadmCommands": ["echo post"],
    "ntp": {"enabled": True, "servers": ["a.example.com", "b.example.com"]},
    "files": [
        {"path": "/a", "owner": "ops:ops", "permissions": "0600", "content": "a: b\n  c"},
        {"path": "/b", "owner": ":ops", "permissions": "0644", "encoding": "base64", "content": "/wD+"},
        {"path": "/c", "owner": "ops", "permissions": "0400"},
    ],
    "users": [
        {"name": "ops", "gecos": "Ops", "homeDir": "/ops", "shell": "/bin/sh", "primaryGroup": "ops", "passwd": "$6$x"}
        | {"groups": "adm, docker", "sudo": "ALL=(ALL) NOPASSWD:ALL", "lockPassword": False},
        {"name": "guest", "lockPassword": False, "sshAuthorizedKeys": ["ssh-ed25519 AAAA guest"]},
    ],
    "diskSetup": {
        "partitions": [{"device": "/dev/sdb", "layout": True, "tableType": "gpt", "overwrite": True}],
        "filesystems": [
            {"device": "/dev/sdb1", "filesystem": "ext4", "label": "etcd", "overwrite": False, "extraOpts": ["-F"]}
        ],
    },
    "mounts": [["etcd", "/var/lib/etcd", "noatime", "nodev"]],
}


def with_additional(text, strict=False):
    return {"format": "ignition", "ignition": {"containerLinuxConfig": {"additionalConfig": text, "strict": strict}}}


def content_of(file):
    return unquote_to_bytes(file["contents"]["source"].removeprefix("data:,"))


def files_of(config):
    return {file["path"]: file for file in config["storage"]["files"]}


def units_of(config):
    return {unit["name"]: unit["contents"] for unit in config["systemd"]["units"] if "contents" in unit}
