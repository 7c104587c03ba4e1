"""Build a balanced set of passport-style faces, which `train --normal` takes as it is."""

import argparse
import dataclasses
from typing import get_args

from jobs.shell import lasting, lasting_folder, run, stages
from stylefnm_core.passport.options import LIMITS, PassportOptions, flag


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser("stylefnm passport", description=__doc__, allow_abbrev=False)
    add = command.add_argument
    add(
        "method",
        type=str.lower,
        help="latent: edit a generator's faces; morph: mix frontals; select: pick the best photos",
    )
    add("source", help="for latent, a generator's .pkl, .pt or model folder; else a prepared set")
    add("--out", required=True, help="a new folder; the same command resumes an unfinished one")
    for option in dataclasses.fields(PassportOptions):
        kind = (get_args(option.type) or [option.type])[0]
        limits = [
            f"{name} {own[option.name]}" for name, own in LIMITS.items() if option.name in own
        ]
        default = ", ".join(limits) if option.default is None else str(option.default)
        only, about = option.metadata["only"], option.metadata["about"]
        add(
            flag(option.name),
            type=kind,
            default=option.default,
            metavar="X",
            help=f"{only and only + ': '}{about}{default and f' ({default})'}",
        )
    return command


def main(argv: list[str] | None = None) -> None:
    given = vars(parser().parse_args(argv))
    method, source, out = map(given.pop, ("method", "source", "out"))
    options = PassportOptions(**given)
    options.check(method)

    from cluster.mapping import LazyRay, LazyRayOnGpus
    from cluster.registry import local_bundle
    from stylefnm_core.passport.build import build_passport_set

    source = local_bundle(source, str(lasting_folder()))
    ray = LazyRayOnGpus() if method == "latent" else LazyRay()
    with ray as mapper, stages() as progress:
        report = build_passport_set(method, source, lasting(out), options, mapper, progress)
    print(report)


if __name__ == "__main__":
    run(main)
