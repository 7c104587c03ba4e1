"""An evaluation from end to end: read the protocol, run the networks, work out every figure."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from stylefnm_core.errors import UserError
from stylefnm_core.evaluation import curves, groups, papers, verdict
from stylefnm_core.evaluation.cache import Cache
from stylefnm_core.evaluation.columns import COLUMNS, Features, Outcome, score
from stylefnm_core.evaluation.extraction import STATUSES, Seen, see_outputs, see_photos
from stylefnm_core.evaluation.face_sets import FaceSet, open_faces
from stylefnm_core.evaluation.figures import SHARED_FMR, Bootstrap
from stylefnm_core.evaluation.groups import Frontals, Grouping
from stylefnm_core.evaluation.networks import Model, load_judges
from stylefnm_core.evaluation.protocols import TABLES, read_protocol
from stylefnm_core.evaluation.protocols.galleries import frontal_first
from stylefnm_core.evaluation.protocols.protocol import Protocol, number_people
from stylefnm_core.evaluation.protocols.tables import copied_probes
from stylefnm_core.evaluation.quality import KERNEL_FACES, Sample, skin_tone_shift
from stylefnm_core.evaluation.settings import PROTOCOLS, Settings
from stylefnm_core.evaluation.threads import in_threads
from stylefnm_core.experts import Expert
from stylefnm_core.faces.reading import REASONS
from stylefnm_core.mapping import Mapper

Result = dict[str, Any]


@dataclass(frozen=True)
class Inputs:
    """Everything that a user can get wrong, checked before any work is done."""

    settings: Settings
    data: FaceSet
    protocol: Protocol
    judges: dict[str, Expert]
    model: Model | None
    passports: FaceSet | None
    added_baseline: bool = False  # the last judge is the model's expert, which nobody asked for

    @classmethod
    def of(cls, settings: Settings, device: str = "cpu", bundle: str | None = None) -> "Inputs":
        """`bundle` is the model's folder, where `settings.model` is an address in a registry."""
        model = Model.open(bundle or settings.model, device) if settings.model else None
        judges = load_judges(settings.judges, device)
        asked = {judge.key for judge in judges.values()}
        added = [it for it in (model.own_judges if model else ()) if it.key not in asked]
        judges |= {f"its {it.name}" if it.name in judges else it.name: it for it in added}
        data, protocol = read_protocol(settings)
        passports = open_faces(settings.passports, None) if settings.passports else None
        if passports and not any(face.role == "normal" for face in passports.faces):
            raise UserError(
                f"{settings.passports} has no normal photos. Give --passports a set from "
                "`stylefnm prepare folder PHOTOS --role normal`."
            )
        return cls(
            settings,
            data,
            protocol,
            judges,
            model,
            passports,
            bool(model and model.experts[0] in added),
        )


@dataclass(frozen=True)
class Evaluation:
    inputs: Inputs
    result: Result  # what metrics.json holds
    outcomes: dict[str, dict[str, Outcome]]  # by judge and column
    photos: Seen
    frontals: Frontals
    cache: str


def evaluate(
    inputs: Inputs,
    mapper: Mapper = in_threads,
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None,
) -> Evaluation:
    settings, protocol, model = inputs.settings, inputs.protocol, inputs.model
    cache = Cache(settings.cache or inputs.data.cache_folder(), mapper, progress)
    judges = [*inputs.judges.values()]
    probes = protocol.templates.members(protocol.probes)
    drawn = np.arange(len(protocol.faces)) if settings.normalize == "both" else probes
    photos, keys = see_photos(inputs.data, protocol.faces, judges, cache, model, drawn)
    failures = _failures(protocol, photos)
    if not photos.readable.any():
        first = failures[0]
        raise UserError(
            f"No photo of {inputs.data} can be read. {first['source']}: {first['message']}"
        )
    frontals = Frontals.of(protocol, photos)
    attributes, crowded = groups.by_attribute(protocol, frontals)
    conditions = groups.by_condition(protocol, photos)

    outputs, samples = None, {}
    if model:
        outputs = see_outputs(
            model, inputs.data, protocol.faces, photos, keys, drawn, judges, cache
        )
        probes = probes[photos.readable[probes]]
        samples = {
            "inputs": Sample(photos, probes, protocol.people[probes]),
            "outputs": Sample(outputs, probes, protocol.people[probes]),
            "real": _passports(inputs, cache)
            or Sample(photos, frontals.best, protocol.people[frontals.best]),
        }

    outcomes, scores = {}, {}
    progress("Scoring", 0, len(judges))
    for name, judge in inputs.judges.items():
        normalized = outputs.features[judge.key] if outputs else None
        features = Features(photos.features[judge.key], normalized, photos.measures["yaw"])
        outcomes[name] = score(
            protocol,
            features,
            both_sides=settings.normalize == "both",
            weight=settings.weight,
            yaw=settings.yaw,
        )
        bootstrap = Bootstrap(protocol, outcomes[name])
        scores[name] = {"sha256": judge.sha256, **_figures(bootstrap, conditions, attributes)}
        scores[name]["kernel_distance"] = {
            kind: sample.distance(samples["real"], judge)
            for kind, sample in samples.items()
            if kind != "real"
        }
        progress("Scoring", len(scores), len(judges))

    result = _header(inputs, failures, next(iter(scores.values()))) | {
        "resamples": len(bootstrap.counts) - 1,
        "skin_tone_shift": outputs
        and skin_tone_shift(protocol, outputs, frontals, attributes, bootstrap),
        "quality": {kind: sample.quality() for kind, sample in samples.items()} or None,
        "attributes_left_out": crowded,
        "judges": scores,
        "papers": papers.published(settings.protocol),
    }
    result["warnings"] = [*verdict.leak_warnings(result), *_caveats(inputs, photos, keys)]
    result["verdict"] = verdict.verdicts(result)
    result["failures"] = failures
    return Evaluation(inputs, result, outcomes, photos, frontals, cache.folder)


def _figures(
    bootstrap: Bootstrap, conditions: dict[str, Grouping], attributes: dict[str, Grouping]
) -> Result:
    protocol, outcomes = bootstrap.protocol, bootstrap.outcomes
    return bootstrap.overall() | {
        "chosen": {
            column: [
                asdict(blend)
                | {"scale": asdict(scale)}
                | ({"threshold": _exact(cut)} if "accuracy" in protocol.figures else {})
                for blend, scale, cut in zip(own.blends, own.scales, own.thresholds, strict=True)
            ]
            for column, own in outcomes.items()
        },
        "shared_threshold": {"fmr": 100 * SHARED_FMR}
        | {column: _exact(value) for column, value in bootstrap.thresholds.items()},
        "conditions": {name: groups.compare(own, bootstrap) for name, own in conditions.items()},
        "fairness": {name: groups.compare(own, bootstrap) for name, own in attributes.items()},
        "roc": {column: curves.roc(protocol, outcome) for column, outcome in outcomes.items()},
        "cmc": {column: curves.cmc(protocol, outcome) for column, outcome in outcomes.items()},
    }


def _exact(threshold: float) -> float | None:
    """Rounded, it would accept other pairs."""
    return None if np.isnan(threshold) else threshold


def _header(inputs: Inputs, failures: Sequence[Result], first_judge: Result) -> Result:
    settings, protocol, model = inputs.settings, inputs.protocol, inputs.model
    own = model and model.recognizer
    subjects = sorted({face.subject for face in protocol.faces if face.subject})
    return {
        "protocol": settings.protocol,
        "title": PROTOCOLS[settings.protocol][0],
        "verdict": [],
        "warnings": [],
        "judges_trained_against": [
            name for name, judge in inputs.judges.items() if model and model.trained_against(judge)
        ],
        "own_result": next(
            (name for name, judge in inputs.judges.items() if own and judge.key == own.key), None
        ),
        "baseline": next(reversed(inputs.judges)) if inputs.added_baseline else None,
        "people_trained_on": model.trained_on(subjects) if model else [],
        "data": settings.data,
        "model": model and {"address": settings.model, "sha256": model.sha256},
        "normalize": model and settings.normalize,
        "passports": settings.passports,
        "count": protocol.count,
        "unit": "probes" if protocol.pairs_are_sampled else "pairs",
        "people": int(protocol.people.max()) + 1,
        "photos": len({face.source for face in protocol.faces}),
        "failed": len(failures),
        "folds": [*protocol.folds],
        "figures": [*first_judge["raw"]],
        **{column: first_judge.get(column) for column in COLUMNS},
    }


def _caveats(inputs: Inputs, photos: Seen, keys: Sequence[bytes]) -> list[str]:
    protocol, readable = inputs.protocol, photos.readable
    lines = [*protocol.notes]
    if inputs.settings.protocol in TABLES and (
        copies := [face for face in copied_probes(protocol, keys) if readable[face]]
    ):
        lines.append(
            f"{len(copies):,} of the probes, such as {protocol.faces[copies[0]].source}, are the "
            "very photo that they are compared with, which flatters raw. Leave them out."
        )
    if inputs.model and not any(face.subject for face in protocol.faces):
        lines.append("No subject is named, so it is unchecked whether the model trained on them.")
    if inputs.model and not inputs.model.detector:
        lines.append("The detector is missing, so no output was searched for a face or its yaw.")
    return lines


def _failures(protocol: Protocol, photos: Seen) -> list[Result]:
    failures = {}
    for face in np.flatnonzero(~photos.found).tolist():
        source, status = protocol.faces[face].source, STATUSES[int(photos.measures["status"][face])]
        failures[source] = {"source": source, "status": status, "message": REASONS[status]}
    return [failures[source] for source in sorted(failures)]


def _passports(inputs: Inputs, cache: Cache) -> Sample | None:
    if not inputs.passports:
        return None
    normals = (face for face in inputs.passports.faces if face.role == "normal")
    faces = sorted(normals, key=frontal_first)[:KERNEL_FACES]
    # Their features stay with them, and not beside a data set that others may read.
    cache = replace(cache, folder=inputs.settings.cache or inputs.passports.cache_folder())
    seen = see_photos(inputs.passports, faces, [*inputs.judges.values()], cache)[0]
    # Anybody who is in both sets keeps their number.
    scored = dict(
        zip((f.subject for f in inputs.protocol.faces), inputs.protocol.people, strict=True)
    )
    others = -1 - number_people(faces)
    people = np.array(
        [scored.get(f.subject, n) if f.subject else n for f, n in zip(faces, others, strict=True)]
    )
    return Sample(seen, np.flatnonzero(seen.found), people[seen.found])
