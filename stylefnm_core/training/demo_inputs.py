"""Making what the `demo:` names stand for: rendered heads, and two recognizers of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from stylefnm_core import storage
from stylefnm_core.config import Config
from stylefnm_core.config.presets import DEMO_EXPERT, DEMO_HEADS, DEMO_JUDGE
from stylefnm_core.data.prepare import PrepareOptions, prepare
from stylefnm_core.mapping import Mapper
from stylefnm_core.training.head_recognizers import train_head_recognizer

PEOPLE, TEST_PEOPLE, PHOTOS_EACH = 1300, 100, 2
ROLES: dict[str, Literal["expert", "judge"]] = {DEMO_EXPERT: "expert", DEMO_JUDGE: "judge"}


def demo_names(config: Config) -> set[str]:
    named = {*config.wild, *config.normal, *config.target, *config.experts, config.judge}
    return {DEMO_HEADS, *ROLES} & named


def _train(job: tuple[str, str]) -> None:
    name, address = job
    storage.write(address, train_head_recognizer(ROLES[name], seed=0))


def with_demo_inputs(
    config: Config, folder: str, mapper: Mapper, progress: Callable[[str, int, int], None]
) -> Config:
    """The config with real addresses in `folder`. What is there already is kept."""
    made = {name: storage.join(folder, f"{role}.onnx") for name, role in ROLES.items()}
    names = demo_names(config)
    jobs = [(name, at) for name, at in made.items() if name in names and not storage.is_file(at)]
    if jobs:
        progress("Training recognizers", 0, len(jobs))
    for done, _ in enumerate(mapper(_train, jobs), 1):
        progress("Training recognizers", done, len(jobs))
    made[DEMO_HEADS] = storage.join(folder, "heads")
    if DEMO_HEADS in names:
        options = PrepareOptions(photos=PHOTOS_EACH, test_people=TEST_PEOPLE)
        show = lambda done, total: progress("Rendering heads", done, total)  # noqa: E731
        prepare("heads", str(PEOPLE), made[DEMO_HEADS], options, mapper, show)

    def real(specs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(made.get(spec, spec) for spec in specs)

    return replace(
        config,
        wild=real(config.wild),
        normal=real(config.normal),
        target=real(config.target),
        experts=real(config.experts),
        judge=made.get(config.judge or "", config.judge),
    )
