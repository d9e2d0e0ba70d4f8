"""Limits read from a made-up /proc and /sys."""

import math
import os

import pytest

from tracejit.runtime.process import cgroups
from tracejit.runtime.settings import usable_cpus


def escaped(path):
    return str(path).replace(" ", r"\040")


def machine(folder, groups, mounts, files):
    """`mounts` are (root, folder's name, type, options)."""
    lines = [
        f"36 27 0:32 {root} {escaped(folder / name)} rw shared:9 - {kind} none {options}"
        for root, name, kind, options in mounts
    ]
    files = {"cgroup": groups, "mountinfo": "\n".join(["1 0 8:1 / / rw - ext4 /dev/a rw", *lines]), **files}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return folder


@pytest.mark.parametrize(
    ("own", "parent", "expected"),
    [
        ("150000 100000", "max 100000", 1.5),
        ("max 100000", "50000 100000", 0.5),
        ("800000 100000", "200000 50000", 4),
        ("max 100000", "max 100000", math.inf),
        ("", "1 0", math.inf),
    ],
)
def test_version_2_takes_the_least_quota_of_the_ancestors(tmp_path, own, parent, expected):
    files = {"a b/pod/job/cpu.max": own, "a b/pod/cpu.max": parent, "a b/other/cpu.max": "1 100"}
    process = machine(tmp_path, "0::/pod/job", [("/", "a b", "cgroup2", "rw")], files)
    assert cgroups.cpu_quota(process) == expected


@pytest.mark.parametrize(("root", "folder"), [("/", "cpu/docker/1"), ("/docker/1", "cpu"), ("/other", "cpu")])
@pytest.mark.parametrize(("quota", "expected"), [("250000", 2.5), ("-1", math.inf)])
def test_version_1_on_a_host_and_in_a_container(tmp_path, root, folder, quota, expected):
    mounts = [(root, "cpu", "cgroup", "rw,cpu,cpuacct"), ("/", "cpuset", "cgroup", "rw,cpuset")]
    files = {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}
    files["cpuset/cpu.max"] = "1 100"
    process = machine(tmp_path, "3:cpuset:/\n2:cpu,cpuacct:/docker/1\n0::/", mounts, files)
    assert cgroups.cpu_quota(process) == expected


def test_memory_limits(tmp_path):
    files = {"all/job/memory.max": "max", "all/memory.max": "4096"}
    assert cgroups.memory_limit(machine(tmp_path, "0::/job", [("/", "all", "cgroup2", "rw")], files)) == 4096
    for text, expected in [("8192", 8192), ("9223372036854771712", math.inf)]:
        mounts, files = [("/", "old", "cgroup", "rw,memory")], {"old/memory.limit_in_bytes": text}
        assert cgroups.memory_limit(machine(tmp_path, "4:memory:/", mounts, files)) == expected


def test_a_system_without_cgroups_has_no_limits(tmp_path):
    assert cgroups.cpu_quota(tmp_path) == cgroups.memory_limit(tmp_path) == math.inf


@pytest.mark.parametrize(("quota", "expected"), [(0.1, 1), (2.5, 3), (64, 8), (math.inf, 8)])
def test_usable_processors_obey_affinity_and_quota(monkeypatch, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: quota)
    assert usable_cpus() == expected
