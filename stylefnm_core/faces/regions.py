"""What each of the seven critics looks at, as fractions of the passport template."""

# left, top, right, bottom. Left and right are the image's.
REGIONS = {
    "image": (0, 0, 1, 1),
    "face": (4 / 16, 5 / 16, 12 / 16, 15 / 16),
    "eyes": (7 / 32, 11 / 32, 25 / 32, 19 / 32),  # wide enough for spectacle frames
    "nose": (3 / 8, 15 / 32, 5 / 8, 23 / 32),
    "mouth": (5 / 16, 11 / 16, 11 / 16, 14 / 16),
    "left_ear": (1 / 8, 13 / 32, 5 / 16, 25 / 32),
    "right_ear": (11 / 16, 13 / 32, 7 / 8, 25 / 32),
}


def box(region: str, resolution: int) -> tuple[int, int, int, int]:
    left, top, right, bottom = (round(edge * resolution) for edge in REGIONS[region])
    return left, top, right, bottom
