"""Rendered heads, which need no files: the source is the number of people."""

from stylefnm_core.data.layouts.listing import Entry, Listing, PrepareOptions
from stylefnm_core.errors import UserError


def list_heads(count: str, options: PrepareOptions) -> Listing:
    from stylefnm_core.data.heads import shots, test_shots

    if not count.isdecimal() or int(count) < 1:
        raise UserError(
            f"'{count}' is not a number of people. Give one, as in `prepare heads 400`."
        )
    people, seed = int(count), options.seed
    tested = people // 5 if options.test_people is None else options.test_people
    if tested > people:
        raise UserError(f"test_people is {tested}, of only {people} people. Give fewer.")

    entries = []
    for person in range(people):
        test = person >= people - tested
        taken = (
            test_shots(person, seed=seed) if test else shots(person, wild=options.photos, seed=seed)
        )
        entries += [
            Entry(
                shot.name,
                subject=f"heads/{seed}-{person}",
                role=shot.role,
                split="test" if test else None,
                yaw=shot.yaw,
                light=shot.light,
                attributes=dict(shot.attributes),
                shot=shot,
            )
            for shot in taken
        ]
    return Listing(entries, files=None)
