"""List, show and promote the models in MLflow's registry."""

import argparse
import json
import time
from typing import Any

from jobs.shell import lasting_folder, print_table, run

SCORES = ("validation/auc_normalized", "validation/rank1_normalized", "validation/expert_cosine")


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser("stylefnm models", description=__doc__)
    actions = command.add_subparsers(dest="action", required=True)
    listing = actions.add_parser("list", help="every version, with its aliases and scores")
    listing.add_argument("name", nargs="?", help="only this model's")
    model = "NAME/VERSION or NAME@ALIAS, with or without models:/; NAME alone is its newest"
    actions.add_parser("show", help="all that is known of one").add_argument("model", help=model)
    promote = actions.add_parser("promote", help="point an alias at one")
    promote.add_argument("model", help=model)
    promote.add_argument("--alias", default="champion", help="(champion)")
    return command


def _made(version: Any) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(version.creation_timestamp / 1000))


def main(argv: list[str] | None = None) -> None:
    given = parser().parse_args(argv)
    from cluster.registry import Registry

    registry = Registry(str(lasting_folder()), "This command")
    if given.action == "list":
        tags = ("steps", *SCORES)
        rows = [
            [
                f"{v.name}/{v.version}",
                " ".join(aliases),
                _made(v),
                *(v.tags.get(t, "") for t in tags),
            ]
            for v, aliases in registry.versions(given.name)
        ]
        header = ["model", "aliases", "made", *(tag.rpartition("/")[2] for tag in tags)]
        print_table([header, *rows] if rows else [["No model is registered yet."]])
        return
    version = registry.version(f"models:/{given.model.removeprefix('models:/')}", or_newest=True)
    address = f"models:/{version.name}/{version.version}"
    if given.action == "promote":
        former = registry.promote(version, given.alias)
        was = f" It was version {former}." if former else ""
        print(f"models:/{version.name}@{given.alias} is now {address}.{was}")
        return
    facts = {"model": address, "aliases": " ".join(version.aliases), "made": _made(version)}
    facts |= {"run": version.run_id, **dict(sorted(version.tags.items()))}
    config = json.loads(facts.pop("config", "{}"))
    facts |= {f"config/{name}": json.dumps(value) for name, value in config.items()}
    print_table([[name, str(value)] for name, value in facts.items()])


if __name__ == "__main__":
    run(main)
