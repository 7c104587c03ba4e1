"""Score recognizers on a benchmark or your own photos, raw and through a model."""

import argparse

from jobs.shell import lasting, lasting_folder, run, stages
from stylefnm_core.evaluation.settings import PROTOCOLS, Settings


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser(
        prog="stylefnm evaluate", description=__doc__, argument_default=argparse.SUPPRESS
    )
    add = command.add_argument
    add("protocol", type=str.lower, help=", ".join(PROTOCOLS))
    add("--data", required=True, help="as downloaded, or prepared; for pairs and gallery, a CSV")
    add(
        "--judge",
        required=True,
        action="extend",
        nargs="+",
        help="one or more: sface, mobilefacenet, vggface2, lightcnn29, lightcnn29v2, or a file",
    )
    add("--out", required=True, metavar="DIR", help="for metrics.json and report.html")
    add(
        "--model",
        help="a bundle, its run's folder, models:/NAME@ALIAS or models:/NAME/VERSION; without "
        "one, only raw photos are scored",
    )
    add("--normalize", type=str.lower, help="the side that is normalized: probe or both (probe)")
    add("--folds", help="cfp, lfw, ijba, pairs: only these, such as 8-10 or 1,3 (all)")
    add(
        "--people",
        type=str.lower,
        help="london, multipie, prepared: test, validation, train or all (test)",
    )
    add("--weight", type=float, help="of normalized features in a fusion (chosen on other folds)")
    add("--yaw", type=float, help="beyond which the fourth column fuses (chosen on other folds)")
    add("--passports", metavar="DIR", help="prepared passport photos, to compare outputs with")
    add("--no-faces", dest="faces", action="store_false", help="leave pictures out of the report")
    add(
        "--cache", metavar="DIR", help="of features (beside a prepared set, else ~/.cache/stylefnm)"
    )
    add(
        "--backend",
        choices=("auto", "local", "ray"),
        default="auto",
        help="auto sends only large sets to Ray Data",
    )
    return command


def main(argv: list[str] | None = None) -> None:
    options = vars(parser().parse_args(argv))
    out, backend = options.pop("out"), options.pop("backend")
    settings = Settings(judges=tuple(options.pop("judge")), **options)

    from cluster.evaluation_job import evaluation_job
    from stylefnm_core.evaluation.report.terminal import show

    with stages() as progress:
        finished = evaluation_job(settings, lasting(out), str(lasting_folder()), backend, progress)
    show(finished.evaluation.result)
    print(f"\nReport:   {finished.out.report}\nMetrics:  {finished.out.metrics}")
    print(f"Features: {finished.evaluation.cache} (a cache; safe to delete)")
    if finished.tracking:
        print(f"MLflow:   {finished.tracking}")


if __name__ == "__main__":
    run(main)
