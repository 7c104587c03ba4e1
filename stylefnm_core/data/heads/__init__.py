"""Rendered 3D heads: made-up people, so that the whole project runs without anyone's photos."""

from stylefnm_core.data.heads.people import Person
from stylefnm_core.data.heads.plans import Cast, Shot, shots, test_shots
from stylefnm_core.data.heads.renderer import render

__all__ = ["Cast", "Person", "Shot", "render", "shots", "test_shots"]
