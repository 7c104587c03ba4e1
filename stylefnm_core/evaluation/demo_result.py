"""How the demo ends: unseen heads before and after, and a judge's rank-1 on them by yaw."""

import sys
from typing import Any

import numpy as np

from stylefnm_core.data.manifest import Manifest
from stylefnm_core.evaluation.held_out import HeldOut
from stylefnm_core.evaluation.protocols.protocol import person_name
from stylefnm_core.experts import Expert
from stylefnm_core.inference.redraw import redraw_rows
from stylefnm_core.models.bundle import Bundle, encoding_of

PICTURED_YAWS = (-90, -60, -30, 0, 30, 60, 90, -90, 60, 90)


def demo_result(bundle: Bundle, heads: Manifest, judge: Expert) -> tuple[dict[str, Any], bytes]:
    """Only probes are normalized; the gallery is each head's real passport shot."""
    faces = HeldOut.of(
        [heads], "test", people=sys.maxsize, probes_each=sys.maxsize, seen=bundle.lineage.people
    )
    outputs = redraw_rows(
        bundle.decoder, encoding_of(bundle.config, bundle.experts), faces.probe_rows
    )
    judged = faces.judged(judge, outputs)
    sizes = np.array([abs(round(face.yaw or 0)) for face in judged.protocol.faces])
    poses = {str(yaw): judged.of_group(judged.group(sizes == yaw))[0] for yaw in np.unique(sizes)}
    rank1 = {
        column: {yaw: figures[column]["rank1"] for yaw, figures in poses.items()}
        for column in ("raw", "normalized")
    }
    # The first people, not the best.
    place = {(person_name(face), round(face.yaw or 0)): n for n, face in enumerate(faces.probes)}
    people = sorted(map(person_name, faces.gallery))
    shown = [place[key] for key in zip(people, PICTURED_YAWS, strict=False)]
    result = {"people": len(faces.gallery), "count": len(faces.probes), "rank1": rank1}
    return result, faces.picture(outputs, shown)
