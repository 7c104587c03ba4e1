import stat
from pathlib import Path

import numpy as np
import pytest

from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.cache import Cache, key, private_folder
from stylefnm_core.mapping import in_process


def fill(folder, numbers, stop_at=None):
    """Gives the numbers that had to be worked out."""
    worked = []

    def work(tables, items):
        if stop_at in items:
            raise KeyboardInterrupt
        worked.extend(items)
        return {"powers": np.float32([[n, n * n] for n in items])}

    cache = Cache(str(folder), in_process, lambda *_: None)
    values = cache.fill("", {"powers": 2}, [*map(key, numbers)], numbers, work)
    assert values["powers"].tolist() == [[n, n * n] for n in numbers]
    return worked


def test_each_key_is_worked_out_once(tmp_path):
    assert fill(tmp_path, [3, 1, 3, 2]) == [3, 1, 2]
    assert fill(tmp_path, [4, 2, 2, 1]) == [4]
    assert fill(tmp_path, []) == []


def test_a_stopped_run_keeps_its_work(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fill(tmp_path, range(100), stop_at=50)
    assert fill(tmp_path, range(100)) == [*range(48, 100)]


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-9], lambda d: d.replace(b"\0\0\xc8\x41", b"\0\0\0\0")]
)
def test_a_damaged_part_is_worked_out_again(tmp_path, damage):
    fill(tmp_path, [5, 6])
    (part,) = tmp_path.rglob("*.parquet")
    part.write_bytes(damage(part.read_bytes()))
    assert fill(tmp_path, [5, 6]) == [5, 6]


def test_the_default_cache_is_private_and_an_unusable_one_is_refused(tmp_path):
    assert stat.S_IMODE(Path(private_folder()).stat().st_mode) == 0o700
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Give another --cache"):
        fill(tmp_path / "file", [1])
