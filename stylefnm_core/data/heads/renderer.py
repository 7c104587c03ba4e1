"""Takes the picture: lights a head, draws its parts from back to front, and frames it."""

from functools import lru_cache

import cv2
import numpy as np

from stylefnm_core.data.heads import anatomy, features
from stylefnm_core.data.heads.anatomy import EYE_X, FACE, FACE_DEPTH
from stylefnm_core.data.heads.people import Person, rgb
from stylefnm_core.data.heads.plans import LIGHTS, Shot
from stylefnm_core.data.heads.surfaces import (
    COLUMNS,
    HALF_WIDTH,
    ROWS,
    TOP,
    Floats,
    Lamp,
    bump,
    floats,
    paint,
    ramp,
    rows,
    turn,
)
from stylefnm_core.faces.templates import PASSPORT, Image, Points, moved, similarity

MARGIN = 8  # round the passport crop, which then stays inside the picture under any shot's roll
SIZE = PASSPORT.width + 2 * MARGIN


def render(shot: Shot) -> tuple[Image, Points]:
    """The picture, and its eyes, nose tip and mouth corners (image-left first, hidden or not)."""
    random = shot.scenery()
    wild = shot.role == "wild"
    # Heads are symmetric: one that faces left is drawn facing right, and mirrored.
    mirrored = shot.yaw < 0
    direction = floats(LIGHTS[shot.light]) * floats([-1 if mirrored else 1, 1, 1])
    ambient, strength, tint = 0.56, 0.46, floats([1, 1, 1])
    if wild:
        direction += floats(random.uniform(-0.2, 0.2, 3))
        ambient, strength = random.uniform(0.42, 0.56), random.uniform(0.46, 0.66)
        tint += random.uniform(-1, 1) * floats([0.06, 0, -0.08])
    lamp = Lamp(direction / np.linalg.norm(direction), ambient, strength)

    canvas = _backdrop(random) if wild else np.ones((3, len(ROWS), len(COLUMNS)), np.float32)
    view = _View(_model(shot.traits), canvas, float(np.radians(abs(shot.yaw))), lamp)
    shirt = floats(random.uniform(0.1, 0.5) + random.uniform(0, 0.35, 3))
    frames = floats(random.uniform(0.04, 0.3, 3)) if shot.glasses else None
    view.draw(shirt if wild else rgb(58, 72, 102), shot.smile, frames)

    planes = canvas * (255 * tint[:, None, None])
    image = cv2.merge([cv2.convertScaleAbs(plane) for plane in planes])
    picture, points = _framed(image, view, shot)
    if mirrored:
        return np.asarray(cv2.flip(picture, 1)), points[[1, 0, 2, 4, 3]] * (-1, 1) + (SIZE - 1, 0)
    return picture, points


class _Model:
    """All that a person's shots have in common."""

    def __init__(self, person: Person) -> None:
        self.person = person
        self.build = anatomy.Build.of(person)
        self.head = anatomy.head(person, self.build)
        self.complexion = features.complexion(person, self.build, self.head)
        self.hair, self.strands, self.hair_cover = anatomy.hair(person, self.build)
        self.body = anatomy.body(person)

    def landmarks(self, smile: float) -> Floats:
        """The five points, in the head's frame."""
        x, y = features.mouth_corner(self.build, smile)
        points = ((-EYE_X, 0), (EYE_X, 0), (0, self.build.nose_tip), (-x, y), (x, y))
        return floats([(x, y, self._depth(x, y)) for x, y in points])

    def _depth(self, x: float, y: float) -> float:
        ring = round(y) - TOP - self.head.span.start
        return float(np.interp(x, self.head.x[ring, FACE], self.head.z[ring, FACE]))


_model = lru_cache(maxsize=2)(_Model)  # a person's shots come one after another


class _View:
    """A model on a canvas, turned to the right by `yaw` radians, with its face in the middle."""

    def __init__(self, model: _Model, canvas: Floats, yaw: float, lamp: Lamp) -> None:
        self.model, self.canvas, self.yaw, self.lamp = model, canvas, yaw, lamp
        self.shift = -0.9 * FACE_DEPTH * float(np.sin(yaw))

    def project(self, points: Floats) -> Floats:
        """The canvas column, canvas row and depth of points in the head's frame."""
        return points @ turn(self.yaw).T + floats([self.shift + HALF_WIDTH, -TOP, 0])

    def draw(self, shirt: Floats, smile: float, frames: Floats | None) -> None:
        self._far_hair()
        self._body(shirt)
        if self.yaw < 0.4:  # further round, the head hides it
            self._ear(side=1)
        ears_behind = self.yaw < 0.1
        if ears_behind:
            self._ear(side=-1)
        self._head(smile)
        if not ears_behind:
            self._ear(side=-1)
        if frames is not None:
            self._glasses(frames)
        self._near_hair()

    def _head(self, smile: float) -> None:
        model = self.model
        skin = features.with_mouth(model.complexion, model.person, model.build, model.head, smile)
        diffuse, highlight = model.head.lit(self.yaw, self.lamp)
        sight = model.head.seen(self.yaw, self.shift)
        planes = np.stack([sight.of(plane) for plane in skin * diffuse + 0.1 * highlight])
        paint(self.canvas[:, *sight.box], planes, sight.cover)

    def _far_hair(self) -> None:
        sight = self.model.hair.seen(self.yaw, self.shift, inside=True)
        cover = sight.cover * sight.of(self.model.hair_cover)
        paint(self.canvas[:, *sight.box], self.model.person.hair_colour * 0.45, cover)

    def _near_hair(self) -> None:
        model = self.model
        diffuse, highlight = model.hair.lit(self.yaw, self.lamp)
        sight = model.hair.seen(self.yaw, self.shift)
        planes = model.person.hair_colour[:, None, None] * sight.of(diffuse * model.strands)
        planes += sight.of(0.2 * highlight)
        paint(self.canvas[:, *sight.box], planes, sight.cover * sight.of(model.hair_cover))

    def _body(self, shirt: Floats) -> None:
        body, chin = self.model.body, self.model.build.chin
        y = ROWS[body.span]
        under_jaw = ramp(chin - 10 - y + 0.7 * body.z, 14) * ramp(body.z + 8, 24)
        below_collar = y - 54 - 0.7 * body.z.clip(-4) + 0.012 * body.x**2
        diffuse, _ = body.lit(self.yaw, self.lamp)
        sight = body.seen(self.yaw, self.shift)
        skin = self.model.person.skin_colour[:, None, None]
        planes = skin * sight.of(0.92 - 0.24 * under_jaw)
        paint(planes, shirt, ramp(sight.of(below_collar), 1.5))
        paint(self.canvas[:, *sight.box], planes * sight.of(diffuse), sight.cover)

    def _ear(self, side: int) -> None:
        """A dish that points backwards and a little outwards. The near one is `side` -1."""
        person, build = self.model.person, self.model.build
        size = 1 + 0.18 * person.ear_size
        root = floats([side * (build.half_width - 2), 11, build.ear_depth + 3])
        ends = self.project(np.stack([root, root + size * floats([side * 7.5, 0, -13])]))[:, 0]
        start, reach = float(ends[0]) - HALF_WIDTH, float(ends[1] - ends[0])
        half_width = float(np.hypot(reach / 2, 2.4))
        span = rows(-6, 28)
        columns = slice(*np.searchsorted(COLUMNS, [start - 22, start + 14]))
        down = (ROWS[span] - 11) / (12 * size)
        across = (COLUMNS[columns] - start - reach * (0.5 - 0.16 * down)) / half_width
        radius = np.hypot(across * (1 + 0.15 * down), down)
        hollow = bump(np.hypot(across + 0.25 * np.sign(reach), 1.5 * (down - 0.1)), 0, 0.42)
        shade = 1 - 0.36 * hollow - 0.2 * bump(radius, 0.66, 0.13) * ramp(0.4 - down, 0.5)
        shade -= 0.16 * bump(radius, 1, 0.14)
        facing = floats([0.6 * side, 0, 0.8]) @ turn(self.yaw).T @ self.lamp.direction
        light = self.lamp.ambient + self.lamp.strength * max(0, 0.55 * float(facing) + 0.3)
        colour = (person.skin_colour * rgb(255, 240, 238) * light)[:, None, None] * shade
        paint(self.canvas[:, span, columns], colour, ramp((1 - radius) * half_width, 0.8))

    def _glasses(self, colour: Floats) -> None:
        build = self.model.build
        around = np.linspace(0, 2 * np.pi, 25)
        x, y = (np.sign(wave) * np.abs(wave) ** 0.7 for wave in (np.cos(around), np.sin(around)))
        x = EYE_X + 0.6 + 12.4 * x
        rim = np.stack([x, 1 + 8.4 * y, FACE_DEPTH + 4 - 0.006 * x**2], 1)
        bridge = [(-4, -1, FACE_DEPTH + 4), (0, -2, FACE_DEPTH + 4), (4, -1, FACE_DEPTH + 4)]
        side = -build.half_width
        arm = [(-29, -2, FACE_DEPTH - 1), (side + 2, -2, 30), (side, -1, build.ear_depth)]
        lines = [rim, rim * (-1, 1, 1), floats(bridge), floats(arm)]
        if self.yaw < 0.25:  # further round, the far arm is behind the head
            lines.append(np.multiply(arm[:2], (-1, 1, 1)))
        mask = np.zeros(self.canvas.shape[1:], np.uint8)
        sixteenths = [(self.project(line)[:, :2] * 16).astype(np.int32) for line in lines]
        cv2.polylines(mask, sixteenths, False, 255, 1, cv2.LINE_AA, shift=4)
        span = rows(-12, 14)
        paint(self.canvas[:, span], colour, floats(mask[span]) / 255)


def _backdrop(random: np.random.Generator) -> Floats:
    """Soft patches of colour, like a room out of focus."""
    patches = random.uniform(0.3, 0.8) + random.uniform(-0.1, 0.1, (3, 1, 1))
    patches = patches + random.uniform(-0.14, 0.14, (4, 4)) + random.uniform(0, 0.1, (3, 4, 4))
    down, across = (
        bump(np.linspace(0, 3, len(axis), dtype=np.float32)[:, None], floats(range(4)), 0.7)
        for axis in (ROWS, COLUMNS)
    )
    return (down / down.sum(1)[:, None]) @ floats(patches) @ (across.T / across.sum(1))


def _framed(image: cv2.typing.MatLike, view: _View, shot: Shot) -> tuple[Image, Points]:
    """Pitch the head, centre it as alignment would, and roll it, in one resampling."""

    # A small pitch moves each pixel down in proportion to its depth, for which a dome stands in.
    def dropped(column: Floats, row: Floats) -> Floats:
        across = column - HALF_WIDTH - view.shift
        nearness = bump(across, 0, 42) * bump(row + TOP, 12, 60)
        return nearness * float(1.1 * FACE_DEPTH * np.radians(shot.pitch))

    points = view.project(view.model.landmarks(shot.smile))[:, :2]
    points[:, 1] += dropped(*points.T)
    roll = cv2.getRotationMatrix2D(((SIZE - 1) / 2, (SIZE - 1) / 2), shot.roll, 1)
    placing = similarity(points, moved(np.add(PASSPORT.points, MARGIN), np.asarray(roll)))

    pixel = np.arange(SIZE, dtype=np.float32)
    column, row = (
        x * pixel + (y * pixel + shift)[:, None]
        for x, y, shift in floats(cv2.invertAffineTransform(placing))
    )
    row -= dropped(column, row)
    picture = cv2.remap(image, column, row, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    return np.asarray(picture), moved(points, placing)
