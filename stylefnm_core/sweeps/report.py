"""How a sweep ends: a ranked table, a page with plots and samples, and the winner's config."""

import base64
from collections.abc import Iterator, Sequence

import yaml

from stylefnm_core import storage
from stylefnm_core.config import flatten
from stylefnm_core.evaluation.report.charts import dots
from stylefnm_core.evaluation.report.markup import Html, note, table, tag
from stylefnm_core.evaluation.report.style import STYLE
from stylefnm_core.sweeps.trials import Trial, shown

REPORT, RESULTS, WINNER = "report.html", "results.json", "winner.yaml"
PICTURED = 100  # trials; each grid is half a megabyte


def ranking(trials: Sequence[Trial], objective: str) -> list[list[str]]:
    """A header, and a row for each of the ranked trials."""
    rows = [["rank", objective, *trials[0].values, "step", "status", "trial"]]
    for rank, trial in enumerate(trials, 1):
        score = "" if trial.score is None else f"{trial.score:.2f}"
        name = f"{trial.name} ({trial.title})" if trial.named else trial.name
        place = str(rank) if trial.status == "finished" else "-"
        values = map(shown, trial.values.values())
        rows.append([place, score, *values, str(trial.step), trial.status, name])
    return rows


def _plots(trials: Sequence[Trial], objective: str) -> Iterator[Html]:
    finished = [trial for trial in trials if trial.status == "finished"]
    for field in trials[0].values:
        points = [(trial.values[field], trial.scores[trial.step]) for trial in finished]
        if len({shown(value) for value, _ in points}) > 1:
            yield dots(f"Score against {field}", points, field, f"{objective} (%)", shown)


def _samples(trial: Trial) -> Iterator[Html]:
    yield tag("h3", f"{trial.title}: {trial.status}", id=trial.name)
    yield note(trial.cause or (f"{trial.score:.2f} at step {trial.step}" if trial.scores else ""))
    if storage.is_file(picture := trial.run.samples(trial.step)):
        source = f"data:image/png;base64,{base64.b64encode(storage.read(picture)).decode()}"
        yield tag("img", src=source, alt="Validation faces", style="max-width: 100%")


def _page(trials: Sequence[Trial], objective: str, method: str) -> bytes:
    header, *rows = ranking(trials, objective)
    head = tag(
        "head", tag("meta", charset="utf-8"), tag("title", "Sweep"), tag("style", Html(STYLE))
    )
    body = [
        tag("h1", "Sweep"),
        note(method, " Each trial is one run, so small differences may be chance."),
        table("Trials", header, rows),
        tag("div", _plots(trials, objective), class_="charts"),
        tag("h2", "Samples"),
        map(_samples, trials[:PICTURED]),
    ]
    return f"<!doctype html>{tag('html', head, tag('body', body), lang='en')}".encode()


def write_results(out: str, trials: Sequence[Trial], objective: str, method: str) -> list[str]:
    """Of ranked trials. `method` says what was scored. Gives the files' addresses."""
    results = [
        {"trial": t.name, "title": t.title, "status": t.status, "score": t.score, "step": t.step}
        | {"values": t.values}
        for t in trials
    ]
    storage.write_json(storage.join(out, RESULTS), {"objective": objective, "trials": results})
    files = {REPORT: _page(trials, objective, method)}
    if trials[0].status == "finished":
        config = flatten(trials[0].config)
        files[WINNER] = yaml.safe_dump(config, sort_keys=False, default_flow_style=None).encode()
    for name, data in files.items():
        storage.write(storage.join(out, name), data)
    return [storage.join(out, name) for name in (RESULTS, *files)]
