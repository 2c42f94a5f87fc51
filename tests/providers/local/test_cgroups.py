from pathlib import Path

from capyard.providers.local.cgroups import ROOT, Hierarchy, parse, paths

HYBRID = """\
25 1 8:1 / / rw - ext4 /dev/sda1 rw
30 24 0:26 / /sys/fs/cgroup ro shared:9 - tmpfs tmpfs ro,mode=755
31 30 0:27 / /sys/fs/cgroup/unified rw shared:10 - cgroup2 cgroup2 rw,nsdelegate
32 30 0:28 / /sys/fs/cgroup/systemd rw shared:11 - cgroup cgroup rw,xattr,name=systemd
33 30 0:29 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
34 30 0:30 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
"""
V2 = "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate,memory_recursiveprot\n"


def test_on_v1_groups_are_made_below_the_callers_own():
    membership = "5:rdma:/\n4:memory:/docker/abc/job\n3:cpu,cpuacct:/\n1:name=systemd:/user.slice\n0::/user.slice\n"
    assert parse(HYBRID, membership) == [
        Hierarchy("memory", ROOT / "memory", ROOT / "memory/job"),
        Hierarchy("cpu,cpuacct", ROOT / "cpu,cpuacct", ROOT / "cpu,cpuacct"),
        Hierarchy("name=systemd", ROOT / "systemd", ROOT / "systemd/user.slice"),
        Hierarchy("", ROOT / "unified", ROOT / "unified/user.slice"),
    ]


def test_a_mount_that_does_not_reach_the_callers_group_is_left_out():
    assert parse(HYBRID, "4:memory:/elsewhere\n") == []


def test_on_v2_groups_are_made_at_the_root_which_alone_can_hand_controllers_down():
    assert parse(V2, "0::/user.slice/user-0.slice/session-4.scope\n") == [Hierarchy("", ROOT, ROOT)]


def test_machines_of_one_name_in_two_sites_get_different_groups():
    found = parse(V2, "0::/\n")
    assert paths(found, Path("/a/machines/m")) != paths(found, Path("/b/machines/m"))
