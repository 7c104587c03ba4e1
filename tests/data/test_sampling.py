import itertools
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from stylefnm_core.data.sampling import WINDOW, Stream

shards = st.lists(st.integers(0, 5), min_size=1, max_size=20).filter(sum)


@given(st.lists(shards, min_size=1, max_size=3), st.integers(0, 99))
def test_each_epoch_of_each_source_visits_every_row_once(sizes, seed):
    stream = Stream(sizes, range(1, len(sizes) + 1), [seed])
    draws = [stream[position] for position in range(2100)]
    for source, counts in enumerate(sizes):
        rows = [(shard, item) for shard, count in enumerate(counts) for item in range(count)]
        own = [(draw.shard, draw.item) for draw in draws if draw.source == source]
        for start in range(0, len(own) - len(rows) + 1, len(rows)):
            assert sorted(own[start : start + len(rows)]) == rows


@given(shards, st.integers(0, 10**9))
def test_a_draw_does_not_depend_on_what_was_drawn_before(sizes, position):
    used = Stream([sizes, [3]], [1, 1], [0])
    for earlier in range(max(0, position - 50), position):
        used[earlier]
    assert used[position] == Stream([sizes, [3]], [1, 1], [0])[position]


def test_weights_set_the_shares_whatever_the_sizes():
    stream = Stream([[500], [2]], [1, 3], [0])
    draws = [stream[position] for position in range(4000)]
    assert Counter(draw.source for draw in draws) == {0: 1000, 1: 3000}
    assert 1800 < sum(draw.mirrored for draw in draws) < 2200


def test_order_changes_with_epoch_and_seed_and_stays_within_a_window():
    def epoch(seed, number):
        stream = Stream([[10] * 5 * WINDOW], [1], [seed])
        return [stream[number * 50 * WINDOW + i].shard for i in range(50 * WINDOW)]

    orders = [epoch(0, 0), epoch(0, 1), epoch(1, 0)]
    assert all(a != b for a, b in itertools.combinations(orders, 2))
    assert len(set(orders[0][: 10 * WINDOW])) == WINDOW
    assert len(set(orders[0][:10])) > 1
