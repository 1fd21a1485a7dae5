import sys

import pytest

from skssm._utils import memory
from skssm._utils.memory import check_memory, chunks

refuses = pytest.mark.skipif(sys.platform == "win32", reason="Windows refuses itself")


@refuses
def test_work_beyond_the_machine_is_refused():
    check_memory(1e8, "This", "Ask for less.")
    with pytest.raises(ValueError, match=r"This needs about 1,000,000.0 GB.*for less"):
        check_memory(1e15, "This", "Ask for less.")


@refuses
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "200000000"}),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "200000000"}),
        ("5:cpu:/\n4:memory:/pod", {"memory/memory.limit_in_bytes": "200000000"}),
    ],
    ids=["container", "batch job", "version 1"],
)
def test_a_control_group_lowers_the_limit(membership, files, tmp_path, monkeypatch):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    check_memory(1e8, "This", "")
    with pytest.raises(ValueError, match=r"container or job may use 0\.2 GB"):
        check_memory(3e8, "This", "")


@refuses
@pytest.mark.parametrize("name", ["RLIMIT_DATA", "RLIMIT_AS"])
def test_the_process_may_have_a_lower_limit(name, monkeypatch):
    import resource

    def getrlimit(kind):
        soft = 200_000_000 if kind == getattr(resource, name) else unlimited
        return soft, unlimited

    unlimited = resource.RLIM_INFINITY
    monkeypatch.setattr(resource, "getrlimit", getrlimit)
    check_memory(1e8, "This", "")
    with pytest.raises(ValueError, match=r"ulimit is 0\.2 GB"):
        check_memory(3e8, "This", "")


def test_chunks_cover_the_range_once():
    assert chunks(2, 9, 3) == [slice(2, 5), slice(5, 8), slice(8, 9)]
