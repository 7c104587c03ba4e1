"""Time a fast path and its plain baseline in turns. Networks have random weights."""

import argparse
import importlib
import json
import sys
import tempfile

NAMES = ("ops", "synthesis", "step", "input", "normalize")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("name", choices=NAMES)
    add("--json", action="store_true", help="one line of JSON for each measurement")
    add("--device", choices=("cpu", "cuda"), help="(a GPU if there is one)")
    add("--preset", choices=("paper", "small"), default="paper", help="the networks (paper)")
    add("--batch", type=int, nargs="+", metavar="N", help="(each benchmark has its own)")
    add("--rounds", type=int, metavar="N", help="timed turns of each variant (likewise)")
    given = parser.parse_args(argv)
    if min([*(given.batch or ()), 1 if given.rounds is None else given.rounds]) < 1:
        parser.error("--batch and --rounds start at 1")

    import torch

    from benchmarks.timing import Setting, describe, measure

    if given.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU; use --device cpu")
    device = torch.device(given.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    print(
        f"torch {torch.__version__}, {device}, {torch.get_num_threads()} threads", file=sys.stderr
    )
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(given.preset, device, given.batch, folder)
        for case in importlib.import_module(f"benchmarks.{given.name}").cases(setting):
            rows = measure(case, device, given.rounds)
            print("\n".join(map(json.dumps, rows)) if given.json else describe(rows), flush=True)


if __name__ == "__main__":
    from jobs.shell import run

    run(main)
