"""Redraw photos as passport-style PNGs. Exits with 1 if some inputs were skipped.

An output is a reconstruction, and not fit for an identity document or as evidence.
"""

import argparse
import sys
from typing import TYPE_CHECKING

from jobs.model_flag import add_model_flag, open_model
from jobs.shell import lasting, progress_bar, run

if TYPE_CHECKING:
    from stylefnm_core.inference.bulk import Report

WORTH_A_CLUSTER = 1000  # photos


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser(prog="stylefnm normalize", description=__doc__)
    add = command.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="photos, folders, zips, quoted patterns, CSV files or prepared sets; local or s3://",
    )
    add_model_flag(command)
    add("--out", required=True, metavar="DIR", help="the same command skips what is finished there")
    add("--sheet", action="store_true", help="also write before-after.png, of the first photos")
    faces = command.add_mutually_exclusive_group().add_argument
    faces("--all-faces", action="store_true", help="every face, not only the large, central one")
    faces(
        "--aligned",
        type=str.lower,
        choices=("arcface", "passport", "loose"),
        help="the photos are already such crops, so detect nothing",
    )
    add("--device", type=str.lower, default="cpu", help="cpu (the default) or cuda")
    add(
        "--ray",
        action=argparse.BooleanOptionalAction,
        help=f"use Ray Data (the default with RAY_ADDRESS for {WORTH_A_CLUSTER}+ photos on S3)",
    )
    return command


def summarize(report: "Report") -> None:
    from stylefnm_core.faces.reading import REASONS

    for label, status in report.failures:
        print(f"skipped {label!r}: {REASONS[status]}", file=sys.stderr)
    counts = [f"{report.statuses['ok']} normalized"]
    counts += [f"{report.earlier} already done"] if report.earlier else []
    counts += [
        f"{n} skipped as {status}" for status, n in report.statuses.items() if status != "ok"
    ]
    print(f"{', '.join(counts)}.\nResults: {report.results}")
    if report.sheet:
        print(f"Sheet:   {report.sheet}")


def main(argv: list[str] | None = None) -> None:
    command = parser()
    given = command.parse_intermixed_args(argv)
    if given.ray and given.device != "cpu":
        command.error("--ray runs on CPUs. Drop --ray or --device.")

    from stylefnm_core.inference.inputs import list_inputs

    inputs, model = list_inputs(given.inputs), open_model(given.model)

    import cv2

    from cluster.connection import cluster_address
    from cluster.mapping import LazyRay
    from stylefnm_core.inference.bulk import NormalizeOptions, normalize
    from stylefnm_core.storage import is_remote

    cv2.setNumThreads(1)  # each core has photos of its own
    options = NormalizeOptions(given.all_faces, given.aligned, given.sheet, given.device)
    # Other nodes would report this machine's files as missing.
    reachable = cluster_address() and all(is_remote(item.address) for item in inputs.items)
    with LazyRay() as ray, progress_bar("Normalizing") as show:

        def mapper_for(photos: int) -> LazyRay | None:
            pays = reachable and photos >= WORTH_A_CLUSTER and given.device == "cpu"
            if not photos or not (pays if given.ray is None else given.ray):
                return None
            ray.connect()
            return ray

        report = normalize(inputs, model, lasting(given.out), options, mapper_for, show)
    summarize(report)
    if report.failures:
        sys.exit(1)


if __name__ == "__main__":
    run(main)
