"""Processor descriptions and the default thread count."""

import os

import pytest

import lect
from lect_cpu import processor
from lect_cpu.processor import Processor, cgroup_quotas, default_threads


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        ("sse2", (16, 16, False)),
        ("avx2", (32, 16, True)),
        ("avx512", (64, 32, True)),
        ("neon", (16, 32, True)),
    ],
)
def test_named_levels(level, expected):
    named = Processor.named(level)
    assert (named.vector_bytes, named.vector_registers, named.has_fma) == expected
    assert {named} == {Processor.named(level)}


def test_an_unknown_level_lists_the_known_ones():
    with pytest.raises(lect.LectError, match=r"'mmx'.*sse2, avx2"):
        Processor.named("mmx")


def test_lect_cpu_switches_the_host_down_at_each_call(monkeypatch):
    host = Processor.host()
    lowest, foreign = ("sse2", "neon") if host.architecture == "x86_64" else ("neon", "sse2")
    monkeypatch.setenv("LECT_CPU", lowest)
    assert Processor.current().features == Processor.named(lowest).features
    assert Processor.current().l2_bytes == host.l2_bytes
    for level in (foreign, "fast"):
        monkeypatch.setenv("LECT_CPU", level)
        with pytest.raises(lect.LectError, match=f"LECT_CPU is '{level}'.*{lowest}"):
            Processor.current()
    monkeypatch.delenv("LECT_CPU")
    assert Processor.current() == host


def test_lect_num_threads_wins(monkeypatch):
    monkeypatch.setenv("LECT_NUM_THREADS", "37")
    assert default_threads() == 37


@pytest.mark.parametrize("setting", ["0", "-2", "1.5", "many"])
def test_a_bad_thread_count_is_an_error(monkeypatch, setting):
    monkeypatch.setenv("LECT_NUM_THREADS", setting)
    with pytest.raises(lect.LectError, match="LECT_NUM_THREADS"):
        default_threads()


@pytest.mark.parametrize(("quotas", "expected"), [([], 6), ([16.0], 6), ([4, 2.5], 2), ([0.3], 1)])
def test_threads_keep_within_affinity_and_quotas(monkeypatch, quotas, expected):
    monkeypatch.delenv("LECT_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(6)), raising=False)
    monkeypatch.setattr(processor, "cgroup_quotas", lambda: quotas)
    assert default_threads() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "150000 100000"}, [4, 1.5]),
        (
            "4:cpuset:/\n3:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_quotas(tmp_path / "membership", tmp_path)) == expected
