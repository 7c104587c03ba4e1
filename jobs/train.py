"""Train StyleFNM. With no arguments: the demo, which needs no face data or weights."""

import argparse
import sys
from typing import TYPE_CHECKING

from jobs import flags
from jobs.configuring import configured, preset_name
from jobs.shell import lasting, lasting_folder, run, stages
from stylefnm_core.config import PRESETS, Config

if TYPE_CHECKING:
    from cluster.training_job import Outcome


def configure(argv: list[str]) -> tuple[Config, str]:
    """Flags win over --config, which wins over the preset."""
    presets = " ".join(f"{name}: {make.__doc__}" for name, make in PRESETS.items())
    parser = argparse.ArgumentParser(
        "stylefnm train",
        "%(prog)s [PRESET] [--out DIR] [--FIELD X ...]",
        __doc__,
        allow_abbrev=False,
    )
    parser.add_argument("preset", nargs="?", help=f"{presets} With --wild, the default is small.")
    parser.add_argument("--out", metavar="DIR", help="the run's folder (default: runs/PRESET)")
    parser.add_argument("--config", metavar="FILE.yaml", help="any of the fields below")
    flags.add_field_flags(parser)
    arguments, given = flags.parse(parser, argv)
    from_file = {}
    if arguments.config:
        from stylefnm_core.config.yaml_file import read_overrides

        from_file = read_overrides(arguments.config)
    in_file = from_file.pop("preset", None)
    name = preset_name(arguments.preset or in_file, from_file | given)
    out = lasting(arguments.out or f"runs/{(name or 'fine-tuned').lower()}")
    config = configured(name, from_file | given, out)
    config.check()
    return config, out


def summarize(outcome: "Outcome", steps: int) -> None:
    if outcome.demo:
        from stylefnm_core.training.head_recognizers import JUDGE_YAW

        rank1 = outcome.demo["rank1"]
        print(
            f"\nRank-1 (%) on {outcome.demo['people']} unseen rendered heads, by a judge that was "
            f"in no loss and was trained on yaw within ±{JUDGE_YAW:g}°:"
        )
        print(f"{'yaw':>12}" + "".join(f"{f'±{yaw}°':>8}" for yaw in rank1["raw"]))
        for name, by_yaw in rank1.items():
            print(f"{name:>12}" + "".join(f"{score:8.1f}" for score in by_yaw.values()))
        print("This shows that the machinery works, not the quality on people.\n")
        print(f"Picture:  {outcome.run.before_after}")
    for name, score in outcome.scalars.items():
        if name.startswith("validation/") and not outcome.demo:
            print(f"{name}: {score:.3f}")
    if skipped := outcome.scalars.get("skipped_updates"):
        print(f"{skipped:.0f} updates were not finite, and were skipped.")
    if not outcome.scalars:
        print("This run has already reached its last step. Raise --steps to continue it.")
    print(f"Model:    {outcome.run.model}\nSamples:  {outcome.run.samples(steps)}")
    if outcome.tracking:
        print(f"MLflow:   {outcome.tracking}")
    if outcome.registered:
        print(f"Registry: {outcome.registered}")


def main(argv: list[str] | None = None) -> None:
    config, out = configure(sys.argv[1:] if argv is None else argv)
    from cluster.training_job import training_job

    with stages() as progress:
        outcome = training_job(config, out, str(lasting_folder()), progress)
    summarize(outcome, config.steps)


if __name__ == "__main__":
    run(main)
