from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stylefnm_core.errors import UserError
from stylefnm_core.passport.choosing import Rules, Shortage
from stylefnm_core.passport.scoring import SCORES

GOOD = {"found": True, "held_out": False, "coloured": True, "gender": "male", "skin_band": "dark"}
BOTH = Rules.of({}, None, ["female", "male"])


def table(records):
    scores = pa.Table.from_pylist([GOOD | record for record in records], SCORES)
    return scores.append_column("row", pa.array(range(len(records)), pa.int64()))


def test_each_candidate_counts_against_the_first_check_that_it_misses():
    rules = Rules.of({"max_yaw": 10, "min_evenness": 0.9}, None, ["female", "male"])
    fine = {"yaw": 10, "evenness": 0.95}
    faults = [{}, {"yaw": 11, "evenness": 0}, {"evenness": 0.8}, {"found": False, "yaw": None}]
    faults += [{"held_out": True}, {"coloured": False}, {"gender": None}, {"gender": "other"}]
    passed, dropped = rules.filter(table([fine | fault for fault in faults]))
    assert passed["row"].to_pylist() == [0]
    assert dropped == {
        "validation or test person": 1,
        "no face": 1,
        "not frontal (--max-yaw 10)": 1,
        "unevenly lit (--min-evenness 0.9)": 1,
        "black and white": 1,
        "another or no gender": 2,
    }


@given(st.lists(st.integers(0, 9), min_size=6, max_size=6), st.integers(6, 50))
def test_a_count_is_met_in_balance_or_the_true_most_is_offered(sizes, count):
    names = [group.split("/") for group in BOTH.groups]
    records = [
        {"gender": gender, "skin_band": band, "asymmetry": place}
        for (gender, band), size in zip(names, sizes, strict=True)
        for place in range(size)
    ]
    try:
        kept = BOTH.balance(table(records), count)
    except Shortage as short:
        assert short.most < count
        assert BOTH.groups[sizes.index(min(sizes))] in str(short)
        if short.most:
            assert len(BOTH.balance(table(records), short.most)) == short.most
        with pytest.raises(Shortage):
            BOTH.balance(table(records), max(6, short.most + 1))
        return
    tally = BOTH.tally(kept).values()
    assert len(set(kept["row"].to_pylist())) == count and 0 < min(tally) >= max(tally) - 1
    assert max(kept["asymmetry"].to_pylist()) == max(tally) - 1  # the most symmetric


def test_nobody_is_kept_twice_while_another_is_left_out():
    people = "aaaabbc"
    records = [{"person": person, "asymmetry": place} for place, person in enumerate(people)]
    kept = Rules.of({}, "none", []).balance(table(records), 5)
    assert Counter(kept["person"].to_pylist()) == {"a": 2, "b": 2, "c": 1}


def test_gender_cannot_be_balanced_without_labels():
    assert Rules.of({}, None, []).groups == ["light", "medium", "dark"]
    with pytest.raises(UserError, match="--labels"):
        Rules.of({}, "both", [])
