import subprocess
import sys

import pytest

from jobs.train import configure
from stylefnm_core.config import PRESETS, Config, flatten, override, preset
from stylefnm_core.config.yaml_file import read_overrides
from stylefnm_core.errors import UserError

CLEAN = "steps: 1000\nwild: [a b, c]\nadam:\n  rate: 0.001\ndecoder:\n  widths: [8, 8, 4, 4]\n"


def from_file(tmp_path, content):
    (tmp_path / "c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return override(preset("small"), read_overrides(str(tmp_path / "c.yaml")))


@pytest.mark.parametrize("name", PRESETS)
def test_a_flattened_config_comes_back_the_same(name):
    assert override(Config(), flatten(preset(name))) == preset(name)


def test_the_paper_preset_has_the_papers_values():
    paper = preset("paper")
    assert (paper.loss.identity, paper.loss.pixel, paper.loss.symmetry) == (10, 0.1, 1)
    assert (paper.adam.rate, paper.adam.beta1, paper.adam.beta2, paper.adam.eps) == (
        1e-3,
        0,
        0.99,
        1e-8,
    )
    assert (paper.experts, len(paper.critics.regions), paper.loss.critics) == (
        ("vggface2",),
        7,
        "sum",
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "# mine\n---\n\n" + CLEAN.replace("steps", "Steps").replace("0.001", "1e-3  # slow"),
        "steps: 1_000\nwild:\n- a b\n- c\nADAM.RATE: '0.001'\ndecoder.widths: 8, 8, 4, 4\nloss:\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    config = from_file(tmp_path, content)
    assert (config.steps, config.wild, config.adam.rate) == (1000, ("a b", "c"), 0.001)
    assert config.decoder.widths == (8, 8, 4, 4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "loss:\n  identty: 1",
            "line 2: Unknown field 'loss.identty'. Did you mean 'loss.identity'",
        ),
        ("steps: 1\nsteps: 2", "line 2: 'steps' is set twice"),
        ("steps: 1,000", "'steps' must be a number"),
        ("steps: 1.5", "whole number"),
        ("adam.rate: nan", "finite number"),
        ("zero: 3", "below 3"),
        ("loss.form: hinge", "Known: logistic, wasserstein"),
        ("steps: [1, 2]", "one value"),
        ("- steps", "name: value"),
        ("steps: [", "not valid YAML"),
        ("steps: !!python/object/apply:os.getpid []", "one value"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        from_file(tmp_path, content)


def test_flags_win_over_the_file_and_the_file_over_the_preset(tmp_path):
    (tmp_path / "c.yaml").write_text("preset: paper\nseed: 1\nsteps: 7\nnormal: n")
    flags = "--seed=2 --wild a b --wild c:2 --loss.path_length 3 --Log-Every 4"
    config, out = configure(["--config", str(tmp_path / "c.yaml"), *flags.split()])
    assert (config.seed, config.steps, config.wild) == (2, 7, ("a", "b", "c:2"))
    assert (config.loss.path_length, config.log_every, config.loss.identity) == (3, 4, 10)
    assert out.endswith("runs/paper")


def test_the_default_preset_is_the_demo_unless_faces_are_given():
    assert configure([])[0] == preset("demo")
    assert configure(["--wild", "a", "--normal", "b"])[0].experts == ("sface",)


def test_help_and_mistakes_do_not_wait_for_torch():
    code = "import sys, jobs.train; jobs.train.configure([]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
