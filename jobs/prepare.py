"""Detect, align and shard a data set's faces, ready to train on."""

import argparse

from jobs.shell import lasting, progress_bar, run


def parser() -> argparse.ArgumentParser:
    # An option that is left out takes PrepareOptions' default, which is too slow to import here.
    command = argparse.ArgumentParser(
        prog="stylefnm prepare", description=__doc__, argument_default=argparse.SUPPRESS
    )
    add = command.add_argument
    add("layout", help="folder, csv, london, cfp, lfw, ijba, multipie or heads")
    add("source", help="a folder, zip or CSV file, local or s3://; for heads, how many people")
    add("--out", required=True, help="a new folder; the same command resumes an unfinished one")
    add("--validation", type=float, help="share of the non-test people to hold out (0.1)")
    add("--seed", type=int, help="of the validation people, the row order and the heads (0)")
    add("--shard-rows", type=int, help="most rows in a shard (256)")
    add("--role", help="folder, csv: wild or normal, for photos that state no role (wild)")
    add("--aligned", help="folder, csv: the photos are already arcface, passport or loose crops")
    add("--refine-boxes", action="store_true", help="csv: detect landmarks inside the given boxes")
    add("--setting", type=int, help="multipie: 1 or 2 (1)")
    add("--photos", type=int, help="heads: wild photos of each person (8)")
    add("--test-people", type=int, help="heads: how many of the people are for testing (a fifth)")
    return command


def main(argv: list[str] | None = None) -> None:
    options = vars(parser().parse_args(argv))
    layout, source, out = map(options.pop, ("layout", "source", "out"))

    from cluster.mapping import LazyRay
    from stylefnm_core.data.prepare import PrepareOptions, prepare

    with LazyRay() as mapper, progress_bar("Preparing") as show:
        summary = prepare(layout, source, lasting(out), PrepareOptions(**options), mapper, show)
    print(summary)


if __name__ == "__main__":
    run(main)
