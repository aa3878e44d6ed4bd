import os

import pytest

from lect.files import atomic_write


def test_a_link_is_followed_and_permissions_stay(tmp_path):
    real, link = tmp_path / ("x" * 255), tmp_path / "link"
    real.touch(0o640)
    link.symlink_to(real)
    with atomic_write(link) as draft:
        draft.path.write_text("new")
        assert real.read_text() == ""
    assert link.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o640)


@pytest.mark.parametrize("make", [lambda p: p.write_text("new"), lambda p: os.makedirs(p / "a")])
def test_a_failure_leaves_only_the_earlier_file(tmp_path, make):
    def write():
        with atomic_write(tmp_path / "file") as draft:
            make(draft.path)
            raise KeyboardInterrupt

    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
