"""Multi-PIE (Gross et al. 2010): the neutral recordings, in 13 poses and 20 lights."""

import re

from stylefnm_core.data.layouts.listing import (
    PHOTO,
    Entry,
    Listing,
    PrepareOptions,
    find_root,
    incomplete,
)

NAME = "Multi-PIE"
CAMERAS = {  # at each angle, for negative and positive yaw; the two overhead ones are left out
    0: ("05_1", "05_1"),
    15: ("14_0", "05_0"),
    30: ("13_0", "04_1"),
    45: ("08_0", "19_0"),
    60: ("09_0", "20_0"),
    75: ("12_0", "01_0"),
    90: ("11_0", "24_0"),
}
YAWS = {
    camera: yaw
    for angle, pair in CAMERAS.items()
    for camera, yaw in zip(pair, (-angle, angle), strict=True)
}
FRONTAL_FLASH = "07"
NEUTRAL = {
    1: {("01", "01")},
    2: {("01", "01"), ("02", "01"), ("03", "01"), ("04", "01"), ("04", "02")},
}
LAST_TRAINING_PERSON = {1: 150, 2: 200}

PATTERN = (
    r"session(?P<session>\d\d)/multiview/(?P<person>\d{3})/(?P<recording>\d\d)/"
    rf"(?P<camera>\d\d_\d)/\d{{3}}_\d\d_\d\d_\d{{3}}_(?P<light>\d\d){PHOTO}"
)


def list_multipie(address: str, options: PrepareOptions) -> Listing:
    files = find_root(
        address, PATTERN, NAME, "session01/multiview/001/01/05_1/001_01_01_051_07.png"
    )
    recordings = NEUTRAL[options.setting]
    photos = [
        photo
        for name in files.names()
        if (photo := re.fullmatch(PATTERN, name, re.IGNORECASE))
        and (photo["session"], photo["recording"]) in recordings
        and photo["camera"] in YAWS
    ]
    sessions = {session for session, _ in recordings} - {photo["session"] for photo in photos}
    if sessions:
        missing = [f"session{session}'s neutral recording" for session in sorted(sessions)]
        raise incomplete(files, f"{NAME} (setting {options.setting})", missing)

    entries = [
        Entry(
            photo.string,
            subject=f"multipie/{photo['person']}",
            role="normal"
            if (YAWS[photo["camera"]], photo["light"]) == (0, FRONTAL_FLASH)
            else "wild",
            split="test" if int(photo["person"]) > LAST_TRAINING_PERSON[options.setting] else None,
            yaw=YAWS[photo["camera"]],
            light=photo["light"],
            attributes={"session": photo["session"], "recording": photo["recording"]},
        )
        for photo in photos
    ]
    return Listing(entries, files)
