"""Changing a config by dotted name, from flags, a YAML file or a stored index."""

import dataclasses
from collections.abc import Iterator, Mapping
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from stylefnm_core.config.fields import Config
from stylefnm_core.errors import UserError, unknown


def _walk(section: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field, Any]]:
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            yield from _walk(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field, value


FIELDS = {name: field for name, field, _ in _walk(Config())}
SECTIONS = {name.partition(".")[0] for name in FIELDS if "." in name}


def flatten(config: Config) -> dict[str, Any]:
    """Every value by its dotted name, in JSON's types. `override` is the inverse."""
    return {
        name: list(value) if isinstance(value, tuple) else value for name, _, value in _walk(config)
    }


def fixed(config: Config) -> dict[str, Any]:
    """The values that make a run what it is: it resumes only where all of them agree."""
    return {k: v for k, v in flatten(config).items() if not FIELDS[k].metadata["free"]}


def spelling(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def unknown_field(name: str, *others: str) -> UserError:
    """A field's name without its section is nearer to it than any other spelling."""
    for known in FIELDS:
        if known.endswith(f".{name}"):
            return UserError(f"Unknown field '{name}'. Did you mean '{known}'?")
    return unknown("field", name, {*FIELDS, *others})


def override(config: Config, changes: Mapping[str, Any]) -> Config:
    for typed, value in changes.items():
        name = spelling(typed)
        if name not in FIELDS:
            raise unknown_field(name)
        config = _replace(config, name, _parse(name, FIELDS[name].type, value))
    return config


def _replace(section: Any, name: str, value: Any) -> Any:
    first, _, rest = name.partition(".")
    inner = _replace(getattr(section, first), rest, value) if rest else value
    return dataclasses.replace(section, **{first: inner})


def _parse(name: str, kind: Any, value: Any) -> Any:
    options = get_args(kind)
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        if options[0] is int and [str(item).strip().lower() for item in items] == ["none"]:
            return ()
        if options[0] is not str:  # a path may hold a comma; a number or a choice cannot
            items = [word for item in items for word in str(item).replace(",", " ").split()]
        return tuple(_parse(name, options[0], item) for item in items)
    if isinstance(value, list | tuple):
        raise UserError(f"'{name}' takes one value, not the list {value}.")
    text = str(value).strip()
    if NoneType in options:
        absent = text.lower() in ("", "none", "null", "~")
        return None if absent else _parse(name, options[0], value)
    if get_origin(kind) is Literal:
        if spelling(text) not in options:
            raise unknown(f"{name} value", text, options)
        return spelling(text)
    if kind is not str:
        return _number(name, kind, text)
    if not text:
        raise UserError(f"'{name}' has an empty value. Give one, or leave the field out.")
    return text


def _number(name: str, kind: type, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise UserError(
            f"'{name}' must be a number, not '{text}'. Write it like 1000, 0.5 or 1e-3."
        ) from None
    least, below = FIELDS[name].metadata["range"]
    if not least <= number < below or (kind is int and not number.is_integer()):
        whole = "whole" if kind is int else "finite"
        limit = f" and below {below}" if below < float("inf") else ""
        raise UserError(f"'{name}' must be a {whole} number, at least {least}{limit}, not {text}.")
    return kind(number)
