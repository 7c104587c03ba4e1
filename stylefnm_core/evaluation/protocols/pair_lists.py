"""CFP and LFW: ten folds of pairs, half of them of one person."""

import re
from collections.abc import Iterable

from stylefnm_core.data.layouts import cfp, lfw
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.face_sets import FaceSet
from stylefnm_core.evaluation.protocols.protocol import Pairs, Protocol, verification
from stylefnm_core.evaluation.settings import Settings

NamedPair = tuple[str, str, bool]  # reference, probe, and whether they are of one person
LFW_PAIR = r"(\S+)\s+(\d+)\s+(?:(\S+)\s+)?(\d+)"


def cfp_pairs(views: str, data: FaceSet, settings: Settings) -> Protocol:
    """`views` is FF or FP. The second of a pair, which in FP is the profile, is the probe."""
    sides = (cfp.FRONTALS, cfp.PROFILES if views == "FP" else cfp.FRONTALS)
    references, probes = (cfp.pair_list(data.read_list(name), name) for name in sides)

    def read(fold: str, kind: str) -> Iterable[NamedPair]:
        name = cfp.PAIRS.format(views=views, fold=int(fold), kind=kind)
        numbers = re.findall(rb"(\d+)\s*,\s*(\d+)", data.read_list(name))
        if not numbers or not all(a in references and b in probes for a, b in numbers):
            raise UserError(f"{name} in {data} is not a list of CFP's pairs. Download CFP again.")
        return ((references[a], probes[b], kind == "same") for a, b in numbers)

    folds = {
        fold: [*read(fold, "same"), *read(fold, "diff")]
        for fold in settings.chosen_folds([*map(str, cfp.FOLDS)])
    }
    return _protocol(data, folds)


def lfw_pairs(data: FaceSet, settings: Settings) -> Protocol:
    text = data.read_list(lfw.PAIRS).decode("utf-8-sig", "replace")
    header, *lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    shape = re.fullmatch(r"([1-9]\d*)\s+([1-9]\d*)", header)
    pairs = [match for line in lines if (match := re.fullmatch(LFW_PAIR, line))]
    if not shape or not len(pairs) == len(lines) == 2 * int(shape[1]) * int(shape[2]):
        raise UserError(
            f"{lfw.PAIRS} of {data} is not LFW's list: that starts with the line '10 300', and "
            "has 6,000 pairs. Download it again."
        )
    sources = {face.source.rpartition(".")[0]: face.source for face in data.faces}

    def source(person: str, number: str) -> str:
        stem = f"{person}/{person}_{int(number):04d}"
        return sources.get(stem, f"{stem}.jpg")

    named = [(source(p[1], p[2]), source(p[3] or p[1], p[4]), p[3] is None) for p in pairs]
    size = 2 * int(shape[2])
    folds = {str(n + 1): named[n * size : (n + 1) * size] for n in range(int(shape[1]))}
    return _protocol(data, {fold: folds[fold] for fold in settings.chosen_folds([*folds])})


def _protocol(data: FaceSet, folds: dict[str, list[NamedPair]]) -> Protocol:
    by_source = {face.source: face for face in data.faces}
    used = sorted({name for pairs in folds.values() for pair in pairs for name in pair[:2]})
    if missing := [name for name in used if name not in by_source]:
        raise data.lacks(missing)
    number = {name: number for number, name in enumerate(used)}
    pairs = Pairs.of(
        (number[reference], number[probe], same, fold)
        for fold, named in enumerate(folds.values())
        for reference, probe, same in named
    )
    return verification([by_source[name] for name in used], pairs, [*folds])
