"""Settings in a YAML file, which may nest their names or dot them."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import yaml

from stylefnm_core import storage
from stylefnm_core.config.overrides import FIELDS, SECTIONS, spelling, unknown_field
from stylefnm_core.errors import UserError

MAX_FILE_BYTES = 1 << 20


class Setting(NamedTuple):
    """It holds a node, which keeps values as typed and shows repeated keys. Loading would not."""

    name: str
    node: yaml.Node
    file: str

    def mistake(self, cause: object) -> UserError:
        return UserError(f"{self.file}, line {self.node.start_mark.line + 1}: {cause}")

    def value(self) -> Any:
        if isinstance(self.node, yaml.ScalarNode):
            return self.node.value
        if not all(isinstance(item, yaml.ScalarNode) for item in self.node.value):
            raise self.mistake(f"'{self.name}' takes a value or a flat list of values.")
        return [item.value for item in self.node.value]

    def items(self) -> list["Setting"]:
        """A list's members. One value counts as a list of one."""
        listed = self.node.value if isinstance(self.node, yaml.SequenceNode) else [self.node]
        return [self._replace(node=node) for node in listed]

    def members(self) -> Iterator["Setting"]:
        """A mapping's entries, named as typed."""
        if self.node.value and not isinstance(self.node, yaml.MappingNode):
            raise self.mistake("expected lines such as `name: value`.")
        for key, node in self.node.value:
            node.start_mark = key.start_mark
            yield Setting(key.value if isinstance(key, yaml.ScalarNode) else "?", node, self.file)

    def fields(self, others: Collection[str] = (), prefix: str = "") -> dict[str, "Setting"]:
        """A mapping's config fields and `others`, by their dotted names."""
        found: dict[str, Setting] = {}
        for member in self.members():
            name = prefix + spelling(member.name)
            if name in SECTIONS:
                inner = member.fields(prefix=f"{name}.")
            elif name in FIELDS or name in others:
                inner = {name: member._replace(name=name)}
            else:
                raise member.mistake(unknown_field(name, *SECTIONS, *others))
            for repeated in inner.keys() & found.keys():
                raise inner[repeated].mistake(f"'{repeated}' is set twice. Keep one.")
            found |= inner
        return found


def read_settings(address: str, others: Collection[str]) -> dict[str, Setting]:
    if not storage.is_file(address):
        raise UserError(f"The config file {address} does not exist. Check the path.")
    with storage.open_file(address) as file:
        if file.size() > MAX_FILE_BYTES:
            raise UserError(f"{address} is over 1 MB, so it is not a config file. Check the path.")
        content = file.read()
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{address} is not valid YAML. Correct this: {error}") from None
    return {} if root is None else Setting("", root, address).fields(others)


def read_overrides(address: str) -> dict[str, Any]:
    return {name: each.value() for name, each in read_settings(address, ["preset"]).items()}
