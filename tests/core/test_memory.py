import pytest

from skscene._core import memory


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": "400000000"}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "400000000"}),
        ("3:cpu:/\n2:memory:/job", {"memory/job/memory.limit_in_bytes": "400000000"}),
        ("2:memory:/docker/hidden", {"memory/memory.limit_in_bytes": "400000000"}),
    ],
)
def test_cgroup_limit_bounds_default_memory_limit(membership, limits, tmp_path, monkeypatch):
    for name, text in {"membership": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.get_memory_limit_bytes(None) == 3e8
