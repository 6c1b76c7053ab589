"""What a supervisor offers."""

import os

import pytest

from squall.cluster.host.capacity import capacity
from squall.cluster.settings.keys import ClusterSettings, parse

CPU, MEMORY = "cpu.pcore.percent", "memory.mb"
WHOLE = {
    CPU: 100 * len(os.sched_getaffinity(0)),
    MEMORY: os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20,
}
LIMITED = {CPU: 50, MEMORY: 64}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (None, {}, WHOLE),
        ("0::/a", {"a/cpu.max": "max 100000", "a/memory.max": "max"}, WHOLE),
        ("0::/", {"cpu.max": "50000 100000", "memory.max": 64 << 20}, LIMITED),
        (  # The tightest limit on the way up counts, and not that of a group beside it.
            "0::/a/b",
            {"a/b/cpu.max": "90000 100000", "a/cpu.max": "25000 50000", "a/b/memory.max": 64 << 20}
            | {"a/memory.max": 128 << 20, "a/c/memory.max": 1},
            LIMITED,
        ),
        (  # Version 1, in a container that sees its own group as the topmost.
            "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/",
            {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}
            | {"memory/memory.limit_in_bytes": 64 << 20},
            LIMITED,
        ),
        (
            "4:memory:/\n3:cpu:/",
            {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}
            | {"memory/memory.limit_in_bytes": 9223372036854771712},
            WHOLE,
        ),
    ],
)
def test_capacity_is_the_hosts_or_its_control_groups(tmp_path, groups, files, expected):
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (paths | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert capacity(ClusterSettings(), tmp_path) == expected


def test_the_settings_come_first(tmp_path):
    conf = {"supervisor.cpu.capacity": 1e6, "supervisor.resources.map": {"gpu.count": 2}}
    assert capacity(parse(ClusterSettings, conf), tmp_path) == WHOLE | {CPU: 1e6, "gpu.count": 2}
