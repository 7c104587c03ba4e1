"""From a protocol's name and a data set to the faces and trials that are scored."""

from collections.abc import Callable
from functools import partial

from stylefnm_core.evaluation.face_sets import FaceSet, open_faces
from stylefnm_core.evaluation.protocols import galleries, ijba, pair_lists, tables
from stylefnm_core.evaluation.protocols.protocol import Protocol
from stylefnm_core.evaluation.settings import Settings

# The layout that each one reads (None: any prepared set), its Multi-PIE setting, and its reader.
BENCHMARKS: dict[str, tuple[str | None, int, Callable[[FaceSet, Settings], Protocol]]] = {
    "multipie-1": ("multipie", 1, galleries.multipie_search),
    "multipie-2": ("multipie", 2, galleries.multipie_search),
    "ijba": ("ijba", 1, ijba.ijba_splits),
    "cfp-fp": ("cfp", 1, partial(pair_lists.cfp_pairs, "FP")),
    "cfp-ff": ("cfp", 1, partial(pair_lists.cfp_pairs, "FF")),
    "lfw": ("lfw", 1, pair_lists.lfw_pairs),
    "london": ("london", 1, galleries.london_search),
    "prepared": (None, 1, galleries.prepared_search),
}
TABLES = {"pairs": tables.own_pairs, "gallery": tables.own_gallery}


def read_protocol(settings: Settings) -> tuple[FaceSet, Protocol]:
    if settings.protocol in TABLES:
        return TABLES[settings.protocol](settings.data, settings)
    layout, setting, read = BENCHMARKS[settings.protocol]
    data = open_faces(settings.data, layout, setting)
    return data, read(data, settings)
