"""Every config field as a command-line flag."""

import argparse
from typing import Any, Literal, get_args, get_origin

from stylefnm_core.config.overrides import FIELDS, spelling, unknown_field
from stylefnm_core.errors import UserError


def add_field_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("config fields (the preset sets the defaults)")
    for name, field in FIELDS.items():
        several = get_origin(field.type) is tuple
        choices = "|".join(get_args(field.type)) if get_origin(field.type) is Literal else "X"
        group.add_argument(
            "--" + name.replace("_", "-"),
            dest=name,
            action="extend" if several else "store",
            nargs="+" if several else None,
            default=argparse.SUPPRESS,
            metavar=choices,
            help=field.metadata["about"],
        )


def parse(parser: argparse.ArgumentParser, argv: list[str]) -> tuple[Any, dict[str, Any]]:
    """The command's own arguments, and the fields that were given."""

    def respelt(word: str) -> str:
        flag, equals, value = word.partition("=")
        return spelling(flag).replace("_", "-") + equals + value if word.startswith("--") else word

    arguments, strays = parser.parse_known_args([*map(respelt, argv)])
    for stray in strays:
        if stray.startswith("--"):
            raise unknown_field(spelling(stray[2:].partition("=")[0]), *vars(arguments))
    if strays:
        raise UserError(f"'{strays[0]}' belongs to no flag. See `{parser.prog} --help`.")
    return arguments, {name: value for name, value in vars(arguments).items() if name in FIELDS}
