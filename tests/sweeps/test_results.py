from types import SimpleNamespace

from cluster.tuning import Halving
from jobs import train
from stylefnm_core.config import override, preset
from stylefnm_core.config.space import Space
from stylefnm_core.sweeps.report import write_results
from stylefnm_core.sweeps.trials import ranked, trials_of


def trials(folder, *fates):
    space = Space({}, [(None, {"loss.pixel": 1.0 + n}) for n in range(len(fates))], "auc", None)
    made = trials_of(space, override(preset("demo"), {"steps": 40}), str(folder))
    for trial, (status, scores) in zip(made, fates, strict=True):
        trial.status, trial.scores = status, scores
    return made


def test_the_winner_is_the_best_at_its_end_and_its_file_is_its_config(tmp_path):
    made = trials(
        tmp_path,
        ("finished", {20: 95, 40: 70}),
        ("diverged", {20: 99}),
        ("finished", {20: 60, 40: 80}),
        ("failed", {}),
    )
    made[1].cause = "<script>"
    order = ranked(made)
    assert [made.index(trial) for trial in order] == [2, 0, 1, 3]
    _, page, winner = write_results(str(tmp_path), order, "auc_normalized", "")
    assert train.configure(["--config", winner])[0] == made[2].config
    html = (tmp_path / page).read_text()
    assert html.count("<circle") == 2 and "&lt;script&gt;" in html


def test_more_steps_reopen_only_finished_trials(tmp_path):
    for trial in trials(tmp_path, ("finished", {40: 1}), ("finished", {20: 1}), ("diverged", {})):
        trial.save()
    again = trials(tmp_path, *[("unfinished", {})] * 3)
    for trial in again:
        trial.load()
    assert [trial.is_due for trial in again] == [False, True, False]


def test_early_stopping_remembers_earlier_commands_and_spares_a_last_step(tmp_path):
    old, *due = trials(tmp_path, ("finished", {10: 80, 40: 90}), *[("unfinished", {})] * 2)
    scheduler = Halving(10, [old, *due], due)

    def decision(number, step, score):
        trial = SimpleNamespace(config={"number": number})
        return scheduler.on_trial_result(None, trial, {"step": step, "score": score})

    assert [decision(0, 5, 1), decision(0, 10, 70)] == ["CONTINUE", "STOP"]
    assert [decision(1, 10, 85), decision(1, 40, 1)] == ["CONTINUE", "CONTINUE"]
