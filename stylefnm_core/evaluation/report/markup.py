"""HTML in which all text is escaped, unless it was built here."""

import html
from collections.abc import Iterable, Sequence


class Html(str):
    pass


type Content = str | Iterable[Content] | None


def joined(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(html.escape(content))
    return Html("".join(map(joined, content or ())))


def tag(name: str, *content: Content, **attributes: object) -> Html:
    """In an attribute's name, `_` stands for `-`, and a last one is dropped: `class_`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    end = "" if name in ("img", "meta") else f"{joined(content)}</{name}>"
    return Html(f"<{name}{written}>{end}")


def note(*content: Content) -> Html:
    return tag("p", content, class_="note")


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[Content]]) -> Html:
    """Each row's first cell is its heading."""
    head = tag("tr", (tag("th", cell, scope="col") for cell in header))
    body = (
        tag("tr", tag("th", first, scope="row"), (tag("td", cell) for cell in rest))
        for first, *rest in rows
    )
    whole = tag("table", tag("caption", caption), tag("thead", head), tag("tbody", body))
    return tag("div", whole, class_="scrolls")


def folded(summary: str, *content: Content) -> Html:
    return tag("details", tag("summary", summary), content)
