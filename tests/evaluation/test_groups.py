from dataclasses import replace

import numpy as np

from stylefnm_core.data.layouts.listing import Entry
from stylefnm_core.evaluation.extraction import MEASURES, Seen
from stylefnm_core.evaluation.groups import Frontals, by_attribute, by_condition
from stylefnm_core.evaluation.protocols.protocol import identification


def seen(count, **values):
    plain = {name: np.zeros(count) for name in MEASURES} | dict.fromkeys(
        ("colour", "evenness"), np.ones(count)
    )
    return Seen(plain | {name: np.array(own, float) for name, own in values.items()}, {})


def probes_by_group(protocol, grouping):
    return {
        name: [protocol.faces[n].source for n in np.intersect1d(templates, protocol.probes)]
        for name, templates in grouping.groups.items()
    }


def test_skin_tone_comes_from_well_lit_frontals_in_colour_and_never_from_probes():
    gallery = [Entry(f"{name} {n}", name) for n, name in enumerate("aaaabc")]
    protocol = identification(gallery, [Entry(name, name) for name in "abc"])
    photos = seen(
        9,
        skin_tone=[-20, 60, 60, 60, 50, 50, 60, -40, 50],
        yaw=[0, 40, 0, 0, 0, 50, 0, 0, 0],
        evenness=[1, 1, 0.5, 1, 1, 1, 1, 1, 1],
        colour=[1, 1, 1, 0, 1, 1, 1, 1, 1],
    )
    groupings, _ = by_attribute(protocol, Frontals.of(protocol, photos))
    expected = {"light": ["b"], "dark": ["a"], "unknown": ["c"]}
    assert probes_by_group(protocol, groupings["skin_tone"]) == expected


def test_attributes_become_groups():
    def attributes(n):
        return {"age": str(20 + n) if n else "NA", "note": f"shot {n}", "site": "one"}

    gallery = [
        Entry(f"g{n}", str(n), attributes={"gender": "Ff"[n % 2] if n else "M"}) for n in range(33)
    ]
    protocol = identification(
        gallery, [Entry(str(n), str(n), attributes=attributes(n)) for n in range(33)]
    )
    groupings, crowded = by_attribute(protocol, Frontals.of(protocol, seen(66)))
    sizes = {
        name: {group: len(own) for group, own in probes_by_group(protocol, grouping).items()}
        for name, grouping in groupings.items()
    }
    assert [*sizes] == ["skin_tone", "gender", "age"] and crowded == ["note"]
    assert sizes["gender"] == {"f": 32, "m": 1}
    assert sizes["age"] == {
        "21 to 28": 8,
        "29 to 36": 8,
        "37 to 44": 8,
        "45 to 52": 8,
        "unknown": 1,
    }


def test_yaw_is_measured_unless_its_labels_tell_the_probes_apart():
    gallery, probes = (
        [Entry("a", "a"), Entry("b", "b")],
        [Entry("c", "a", yaw=90), Entry("d", "b", yaw=-90)],
    )
    photos = seen(4, yaw=[0, 0, 50, -80])
    for last, source, groups in (
        (-90, "measured", ["±45°", "±75°"]),
        (-14, "labelled", ["±15°", "±90°"]),
    ):
        protocol = identification(gallery, [probes[0], replace(probes[1], yaw=last)])
        grouping = by_condition(protocol, photos)["yaw"]
        assert (grouping.source, [*grouping.groups]) == (source, groups)
