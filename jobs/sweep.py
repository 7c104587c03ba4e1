"""Search config fields with Ray Tune. A judge's score on validation people ranks the trials."""

import argparse
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from jobs import flags
from jobs.configuring import configured, preset_name
from jobs.shell import lasting, lasting_folder, print_table, run, stages
from stylefnm_core.errors import Halted, UserError

if TYPE_CHECKING:
    from cluster.sweep_job import Outcome


def summarize(outcome: "Outcome", objective: str) -> None:
    from stylefnm_core.sweeps.report import ranking

    print(f"\n{outcome.method}\n")
    print_table(ranking(outcome.trials, objective))
    lines = dict(zip(("Results", "Report", "Config"), outcome.files, strict=False))
    if "Config" in lines:
        lines["Model"] = outcome.trials[0].run.model
    print()
    for name, value in {
        **lines,
        "MLflow": outcome.tracking,
        "Registry": outcome.registered,
    }.items():
        if value:
            print(f"{name + ':':10}{value}")
    if failed := sum(trial.is_due for trial in outcome.trials):
        raise Halted(f"{failed} of the trials failed. The same command tries them again.")
    if "Config" not in lines:
        raise Halted("No trial finished, so there is no winner. The report gives each one's cause.")


def main(argv: list[str] | None = None) -> None:
    usage = "%(prog)s SPACE.yaml [--out DIR] [--parallel N] [--FIELD X ...]"
    parser = argparse.ArgumentParser("stylefnm sweep", usage, __doc__, allow_abbrev=False)
    add = parser.add_argument
    add("space", help="such as tune_spaces/demo_grid.yaml, which needs no data")
    add("--out", metavar="DIR", help="the sweep's folder (default: runs/SPACE)")
    add("--parallel", type=int, metavar="N", help="trials at once (default: as many as fit)")
    flags.add_field_flags(parser)
    arguments, given = flags.parse(parser, sys.argv[1:] if argv is None else argv)
    if arguments.parallel is not None and arguments.parallel < 1:
        raise UserError("--parallel starts at 1.")
    from stylefnm_core.config.space import read_space

    space = read_space(arguments.space)
    for field in given.keys() & space.varied:
        raise UserError(f"{arguments.space} varies '{field}'. Drop --{field}, or edit the file.")
    space = replace(space, shared=space.shared | given)
    changes = {name: value for name, value in space.shared.items() if name != "preset"}
    out = lasting(arguments.out or f"runs/{arguments.space.rpartition('/')[2].rsplit('.', 1)[0]}")
    base = configured(preset_name(space.shared.get("preset"), changes), changes, out)
    from cluster.sweep_job import sweep_job

    with stages() as progress:
        outcome = sweep_job(space, base, out, str(lasting_folder()), arguments.parallel, progress)
    summarize(outcome, space.objective)


if __name__ == "__main__":
    run(main)
