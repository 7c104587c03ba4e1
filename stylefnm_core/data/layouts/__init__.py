"""How each kind of data set is laid out. A layout lists photos and labels, and decodes nothing."""

from collections.abc import Callable
from dataclasses import asdict

from stylefnm_core.data.layouts.cfp import list_cfp
from stylefnm_core.data.layouts.folder import list_folder
from stylefnm_core.data.layouts.heads import list_heads
from stylefnm_core.data.layouts.ijba import list_ijba
from stylefnm_core.data.layouts.lfw import list_lfw
from stylefnm_core.data.layouts.listing import Listing, PrepareOptions
from stylefnm_core.data.layouts.london import list_london
from stylefnm_core.data.layouts.multipie import list_multipie
from stylefnm_core.data.layouts.table import list_table
from stylefnm_core.errors import UserError, unknown

# Each layout's reader, and the options that are not for every layout.
LAYOUTS: dict[str, tuple[Callable[[str, PrepareOptions], Listing], set[str]]] = {
    "folder": (list_folder, {"role", "aligned"}),
    "csv": (list_table, {"role", "aligned", "refine_boxes"}),
    "london": (list_london, set()),
    "cfp": (list_cfp, set()),
    "lfw": (list_lfw, set()),
    "ijba": (list_ijba, set()),
    "multipie": (list_multipie, {"setting"}),
    "heads": (list_heads, {"photos", "test_people"}),
}


def list_photos(layout: str, source: str, options: PrepareOptions) -> Listing:
    if layout not in LAYOUTS:
        raise unknown("layout", layout, LAYOUTS)
    for option, default in asdict(PrepareOptions()).items():
        takers = [name for name, (_, own) in LAYOUTS.items() if option in own]
        if takers and layout not in takers and getattr(options, option) != default:
            raise UserError(
                f"The option {option} is for the layout {' or '.join(takers)}, not {layout}. "
                "Leave it out."
            )
    return LAYOUTS[layout][0](source, options)
