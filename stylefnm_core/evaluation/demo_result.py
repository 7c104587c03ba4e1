"""How the demo ends: unseen heads before and after, and a judge's rank-1 on them by yaw."""

import sys
from typing import Any

import numpy as np

from stylefnm_core.data.manifest import Manifest
from stylefnm_core.evaluation.held_out import HeldOut, person
from stylefnm_core.experts import Expert
from stylefnm_core.inference.redraw import embed_outputs, embed_rows, redraw
from stylefnm_core.models.bundle import Bundle

PICTURED_YAWS = (-90, -60, -30, 0, 30, 60, 90, -90, 60, 90)


def demo_result(bundle: Bundle, heads: Manifest, judge: Expert) -> tuple[dict[str, Any], bytes]:
    """Only probes are normalized; the gallery is each head's real passport shot."""
    faces = HeldOut.of([heads], "test", people=sys.maxsize, probes_each=sys.maxsize)
    outputs = redraw(bundle.decoder, embed_rows(bundle.experts, faces.probes))
    hits = {
        "raw": faces.matched(judge, embed_rows([judge], faces.probes)),
        "normalized": faces.matched(judge, embed_outputs([judge], outputs)),
    }
    yaws = np.array([round(row["yaw"]) for row in faces.probes])
    rank1 = {
        name: {str(yaw): 100 * float(hit[abs(yaws) == yaw].mean()) for yaw in np.unique(abs(yaws))}
        for name, hit in hits.items()
    }
    # The first people, not the best.
    place = {(person(row), yaws[index]): index for index, row in enumerate(faces.probes)}
    shown = [place[key] for key in zip(sorted(faces.gallery), PICTURED_YAWS, strict=False)]
    result = {"people": len(faces.gallery), "count": len(faces.probes), "rank1": rank1}
    return result, faces.picture(outputs, shown)
