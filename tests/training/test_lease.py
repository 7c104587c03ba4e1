import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stylefnm_core.errors import Halted, UserError
from stylefnm_core.training import lease


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(lease, "BEAT", 0.05)


def test_of_drivers_that_start_together_exactly_one_stays(tmp_path):
    together, decided = threading.Barrier(4), threading.Barrier(4)

    def holds(_):
        together.wait()
        try:
            with lease.lease(str(tmp_path), print):
                decided.wait(30)
                return True
        except UserError as error:
            assert "in use by another run" in str(error)
            decided.wait(30)
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(holds, range(4))) == 1
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.parametrize("content", ['{"holds": true}', ""])
def test_a_silent_driver_is_taken_for_dead(tmp_path, monkeypatch, content):
    monkeypatch.setattr(lease, "SILENCE", 0.3)
    (dead := tmp_path / lease.FOLDER / f"{0:032}.json").parent.mkdir()
    dead.write_text(content)
    assert not lease.holds_other_files(str(tmp_path))
    (photo := dead.with_name("anna.jpg")).write_text("somebody's own")
    assert lease.holds_other_files(str(tmp_path))
    with lease.lease(str(tmp_path), print):
        assert photo.exists() and not dead.exists()


def test_a_driver_that_was_taken_for_dead_stops(tmp_path):
    lost = threading.Event()
    with pytest.raises(Halted, match="taken"), lease.lease(str(tmp_path), lost.set):
        (own,) = tmp_path.rglob("*.json")
        own.with_name(f"{0:032}.json").write_text("{}")
        while not lost.is_set():
            own.unlink(missing_ok=True)
            time.sleep(0.01)
        raise KeyboardInterrupt
