"""An index with attributes, and its filters."""

import numpy as np
import pytest
from search_index import refused

import ringd

DIM, ROWS, DAY = 64, 30_000, 86_400_000_000
PARAMS = {"dim": DIM, "capacity": ROWS, "attributes": ["language", "date", "price"]}


class Shop:
    """A full index, whose ids are its rows' first places."""

    def __init__(self, daemon, rows=ROWS):
        self.rng = rng = np.random.default_rng(7)
        self.kernel = daemon.load("search", "shop", **PARAMS)
        self.vectors = rng.standard_normal((rows, DIM)).astype(np.float16).astype(float)
        self.tags = rng.integers(10, size=rows, dtype=np.uint64) + 2**63
        self.language = rng.integers(-2, 20, size=rows)
        self.date = 20_000 * DAY + np.arange(rows) * 1_000
        self.price = rng.integers(10_000, size=rows) / 100
        self.held = np.ones(rows, bool)
        columns = {name: vars(self)[name] for name in ("vectors", "tags", *PARAMS["attributes"])}
        assert self.kernel.upsert(ids=range(rows), **columns).added == rows

    def filters(self):
        """Each with the rows that it keeps."""
        tags, language, date, price = self.tags, self.language, self.date, self.price
        tag, since = 2**63 + 3, date[len(date) // 3]
        return [
            ({"tag": tag}, tags == tag),
            ({"tags": np.uint64([tag, tag + 2, 5])}, np.isin(tags - tag, [0, 2])),
            ({"tag_min": tag, "tag_max": tag + 4}, (tags >= tag) & (tags <= tag + 4)),
            ({"tag": tag, "tags": [tag + 1]}, tags < 0),
            ({"language": -1}, language == -1),
            ({"language": []}, tags < 0),
            (
                {"language": range(0, 128, 2), "language_max": 10},
                np.isin(language, range(0, 11, 2)),
            ),
            ({"date": date[77]}, date == date[77]),
            ({"date_min": since}, date >= since),
            ({"price_min": 9.99, "price_max": 10.09}, (price >= 9.99) & (price <= 10.09)),
            ({"price_min": -np.inf, "price_max": 95}, price <= 95),
            (
                {"tag": tag, "language": [1, 2, 3], "date_min": since},
                (tags == tag) & np.isin(language, [1, 2, 3]) & (date >= since),
            ),
        ]

    def check(self, reply, vector, kept, k):
        scores = self.vectors @ vector
        best = np.sort(scores[kept & self.held])[::-1][:k]
        assert (kept & self.held)[reply.ids].all()
        assert len(set(reply.ids)) == len(reply.ids)
        np.testing.assert_allclose(scores[reply.ids], best, atol=1e-4)

    def check_queries(self):
        vector = self.rng.standard_normal(DIM, np.float32)
        for fields, kept in self.filters():
            self.check(self.kernel.query(vector=vector, k=20, **fields), vector, kept, 20)
            assert self.kernel.count(**fields).count == (kept & self.held).sum(), fields


def test_a_query_and_a_count_take_the_rows_that_meet_every_condition(daemon):
    Shop(daemon).check_queries()


def test_each_query_of_a_batch_has_its_own_filter(daemon):
    shop = Shop(daemon)
    filters = [*shop.filters(), ({}, shop.held)] * 4
    vectors = shop.rng.standard_normal((len(filters), DIM), np.float32)
    daemon.ctl("pause", "shop")
    futures = [
        shop.kernel.query.submit(vector=vector, **fields)
        for vector, (fields, _) in zip(vectors, filters, strict=True)
    ]
    daemon.ctl("resume", "shop")
    for future, vector, (_, kept) in zip(futures, vectors, filters, strict=True):
        shop.check(future.result(), vector, kept, 10)


def test_a_remove_takes_the_rows_that_match_and_the_rest_keep_their_attributes(daemon):
    shop = Shop(daemon, 3_000)
    for fields, kept in shop.filters()[:3:-1]:
        if kept.mean() < 0.5:
            fields = {"tags" if name == "tag" else name: value for name, value in fields.items()}
            assert shop.kernel.remove(**fields).removed == (kept & shop.held).sum()
            shop.held &= ~kept
    shop.check_queries()


@pytest.mark.parametrize("fields", [{}, {"ids": []}, {"tags": [], "price_min": 0}], ids=str)
def test_a_remove_with_no_condition_or_an_empty_set_removes_nothing(daemon, fields):
    assert Shop(daemon, 100).kernel.remove(fields).count == 100


def test_an_attribute_that_is_left_out_is_kept_or_starts_as_zero(daemon):
    shop = Shop(daemon, 100)
    shop.kernel.remove(ids=[99])
    shop.kernel.upsert(ids=[5, 200], vectors=np.ones((2, DIM)), price=[1.5, 2.5])
    got = [shop.kernel.get(id=id) for id in (5, 200)]
    assert [(row.date, row.price) for row in got] == [(shop.date[5], 1.5), (0, 2.5)]


ONE_ROW = {"ids": [5], "vectors": np.ones(DIM)}


@pytest.mark.parametrize(
    ("message", "fields", "status", "text"),
    [
        ("upsert", {**ONE_ROW, "date": [1, 2]}, 13, "one number for each id"),
        ("upsert", {**ONE_ROW, "date": [2**53 + 1]}, 14, "between -2^53 and 2^53"),
        ("upsert", {**ONE_ROW, "price": [np.nan]}, 14, "must be a number"),
        ("query", {"vector": np.ones(DIM), "date_min": np.nan}, 15, "not a number"),
        ("count", {"language": [1, np.nan]}, 15, "a value of its set"),
        ("remove", {"date": 2**60}, 15, "between -2^53 and 2^53"),
        ("remove", {"ids": [5], "price_max": 1000}, 8, "not both"),
    ],
)
def test_a_bad_request_gets_its_one_cause_and_changes_nothing(
    daemon, message, fields, status, text
):
    shop = Shop(daemon, 100)
    with refused(text, status):
        shop.kernel[message](fields)
    shop.check_queries()


def test_a_set_of_more_than_64_is_refused(daemon):
    with pytest.raises(ringd.BadPayloadError, match=r"language.*64"):
        Shop(daemon, 100).kernel.count(language=range(65))


@pytest.mark.parametrize(
    ("attributes", "text"), [("a,b,c,d,e", "at most 4"), ("k", "'k'"), ("a,a_min", "a_min")]
)
def test_too_many_attributes_or_a_name_that_is_taken_are_refused(daemon, attributes, text):
    with pytest.raises(RuntimeError, match=text):
        daemon.load("search", dim=DIM, attributes=attributes)


def test_attributes_come_from_files(daemon, tmp_path):
    np.save(tmp_path / "vectors", np.eye(DIM))
    for n, name in enumerate(PARAMS["attributes"]):
        np.save(tmp_path / name, np.arange(DIM) * n)
    files = {"vectors": tmp_path / "vectors.npy", "attribute_folder": tmp_path}
    index = daemon.load("search", **PARAMS, **files)
    assert index.query(vector=np.ones(DIM), date_min=60, price_max=122).ids.tolist() == [60, 61]


def test_a_load_adds_an_attribute_and_keeps_the_others_by_name(daemon):
    shop = Shop(daemon, 100)
    attributes = ["price", "stock", "language", "date"]
    shop.kernel = daemon.load("search", "shop", **{**PARAMS, "attributes": attributes})
    shop.check_queries()
    assert shop.kernel.count(stock=0).count == 100
