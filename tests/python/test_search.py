"""The search kernel against NumPy in float64."""

import gzip
import json
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ROOT
from search_index import (
    ANY_TAG,
    BENCHMARK,
    COSINE,
    GPU_SHAPES,
    LONG,
    PIXELS,
    SHAPES,
    SMALL,
    Index,
    Query,
    compile_all,
    refused,
    status_of,
)

import ringd

INDEX_FULL, NOT_FOUND, BAD_K, NOT_FINITE = 1, 2, 3, 4


@pytest.fixture(scope="module")
def _compiled(daemon):
    compile_all(daemon, SHAPES + GPU_SHAPES * daemon.gpu)


@pytest.fixture
def load(daemon, tmp_path, _compiled):
    def load(shape, **files):
        if shape in GPU_SHAPES and not daemon.gpu:
            pytest.skip("only a GPU has a path of its own for this shape")
        return Index(daemon, tmp_path, shape, **files)

    return load


@pytest.mark.parametrize("shape", SHAPES + GPU_SHAPES, ids=str)
def test_the_neighbours_are_those_that_numpy_finds(daemon, load, shape):
    index = load(shape)
    # Rows go in groups of 8 and tiles of up to 128, and only a large index uses its narrow copy.
    sizes = [1, 15, 129, 2_113, shape.capacity] if daemon.gpu else [1, 129, 1_001]
    for rows in sorted({min(rows, shape.capacity) for rows in sizes}):
        index.put(index.random(rows))
        index.check_answers(index.mixed_queries(64 if rows < 20_000 else 21))


@pytest.mark.parametrize("count", [2, 3, 8, 9, 17, 64, 129, 300])
def test_a_batch_of_any_size_is_answered(daemon, load, count):
    index = load(BENCHMARK)
    index.put(index.random(20_001 if daemon.gpu else 500))
    index.check_answers([Query(vector) for vector in index.random(count)])


@pytest.mark.parametrize("rows", [1_500, 20_000])
def test_k_goes_to_2048(load, rows):
    index = load(COSINE)
    index.put(index.random(rows))
    index.check_answers(index.mixed_queries(14, ks=(2048, 1000, 1025)))


def test_a_matrix_of_queries_gives_a_row_for_each(load):
    index = load(COSINE)
    index.put(index.random(2_000))
    reply = index.kernel.query(vector=index.vectors[:700], k=3)
    np.testing.assert_array_equal(reply.ids[:, 0], index.ids[:700])


def state_bytes(daemon, shape):
    return {
        state["name"]: state["bytes"] for state in daemon.connect().describe(str(shape))["state"]
    }


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_narrow_copy_adds_at_most_its_share(daemon, load, shape):
    load(shape)
    sizes = state_bytes(daemon, shape)
    assert sizes["narrow"] <= sizes["vectors"] * {"f16": 0.6, "f32": 0.35}[shape.element]


def test_without_the_narrow_copy_the_answers_are_the_same_to_the_bit(daemon, load):
    index = load(BENCHMARK)
    index.put(index.random(30_000 if daemon.gpu else 3_000))
    queries = index.mixed_queries(14)
    before = index.check_answers(queries)
    index.kernel = daemon.load("search", str(BENCHMARK), **BENCHMARK._asdict(), narrow_copy=False)
    assert state_bytes(daemon, BENCHMARK)["narrow"] == 1
    for one, other in zip(before, index.check_answers(queries), strict=True):
        assert (one.ids.tolist(), one.scores.tolist()) == (
            other.ids.tolist(),
            other.scores.tolist(),
        )


def test_an_empty_index_has_no_neighbours(load):
    index = load(BENCHMARK)
    for reply in index.check_answers(index.mixed_queries(8)):
        assert len(reply.ids) == 0


def test_a_query_gives_ten_rows_of_any_tag_by_default(load):
    index = load(SMALL)
    index.put(index.random(30))
    vector = index.random(1)[0]
    index.check([Query(vector, 10, ANY_TAG)], [index.kernel.query(vector=vector)], "singly")


def test_rows_stored_in_order_of_score_are_ranked_rightly(daemon, load):
    index = load(BENCHMARK)
    direction = index.random(1)[0]
    index.put(np.outer(np.linspace(-1, 1, 30_000 if daemon.gpu else 300), direction))
    index.check_answers([Query(sign * direction, k) for sign in (1, -1) for k in (128, 10)])


def test_a_tie_goes_to_the_earlier_row(daemon, load):
    index = load(COSINE)
    twins = index.random(2)
    index.put(np.tile(twins, (10_000 if daemon.gpu else 200, 1)))
    for reply in index.check_answers([Query(twins[1], k) for k in (1, 10, 128, 10)]):
        assert reply.ids.tolist() == index.ids[1::2][: len(reply.ids)].tolist()


def test_a_zero_vector_has_a_cosine_of_zero_with_any_other(load):
    index = load(COSINE)
    vectors = index.random(20)
    vectors[3] = 0
    index.put(vectors)
    replies = index.check_answers([Query(vector, 20) for vector in vectors[:4]])
    assert replies[0].scores[replies[0].ids == index.ids[3]].tolist() == [0]
    assert replies[3].scores.tolist() == [0] * 20


@pytest.mark.parametrize("shape", [COSINE, BENCHMARK], ids=str)
def test_a_query_may_be_far_outside_the_range_of_f16(load, shape):
    index = load(shape)
    index.put(index.random(500))
    scales = np.float32([1e-30, 1e-9, 1e9, 1e29])
    index.check_answers([Query(vector) for vector in index.random(4) * scales[:, None]])


def test_small_distances_far_from_the_origin_are_told_apart(load):
    index = load(PIXELS)
    index.put(index.random(500) + 1000)
    index.check_answers([Query(vector + 1000) for vector in index.random(8)])


def test_a_loaded_row_that_is_not_finite_is_never_returned(load):
    index = load(COSINE)
    vectors = index.random(20)
    vectors[4, 99], vectors[11, 0] = np.nan, np.inf
    index.put(vectors)
    with np.errstate(invalid="ignore"):
        replies = index.check_answers([Query(vector, 20) for vector in index.random(4)])
    assert [len(reply.ids) for reply in replies] == [18] * 4


def test_a_bad_query_fails_alone(load):
    index = load(BENCHMARK)
    index.put(index.random(100))
    good = index.mixed_queries(4)
    bad = [Query(good[0].vector, k) for k in (0, 2049)]
    bad += [Query(np.append(good[0].vector[1:], x)) for x in (np.nan, -np.inf)]
    futures = index.submit_together([q for pair in zip(bad, good, strict=True) for q in pair])
    assert [status_of(f.result) for f in futures[::2]] == [BAD_K] * 2 + [NOT_FINITE] * 2
    index.check(good, [future.result() for future in futures[1::2]], "among bad ones")


@pytest.mark.parametrize("shape", [COSINE, LONG], ids=str)
def test_queries_see_every_write(load, shape):
    index = load(shape)
    for turn in range(4):
        index.upsert(index.rng.integers(900, size=500), index.rng.integers(5, size=500))
        index.check_answers(index.mixed_queries(7))
        index.remove(ids=index.rng.integers(900, size=300))
        index.remove(tags=[turn, 77] * (turn % 2))
        index.check_answers(index.mixed_queries(7))
        index.check_rows()


def test_an_upsert_may_have_more_rows_than_one_request_holds(load):
    index = load(COSINE)
    index.upsert(range(8_000), tags=np.arange(8_000) % 5)
    index.check_rows()
    index.check_answers(index.mixed_queries(14))


def test_every_kind_of_write_outlasts_the_death_of_the_whole_daemon(daemon, load):
    index = load(COSINE)
    index.put(index.random(3_000))
    index.upsert([*index.ids[::7], 1, 2], tags=[3] * 431)
    index.remove(ids=index.ids[5:900:3])
    index.remove(tags=[1])
    index.upsert(range(100, 400))
    engine = daemon.ctl("status")["engine"]["pid"]
    daemon.process.send_signal(signal.SIGSTOP)
    os.kill(engine, signal.SIGKILL)
    daemon.process.kill()
    daemon.process.wait()
    daemon.start()
    index.kernel = daemon.connect().kernel(str(COSINE))
    index.check_rows()
    index.check_answers(index.mixed_queries(7))


def test_a_larger_capacity_grows_the_index(daemon, load):
    index = load(SMALL)
    index.upsert(range(40))
    index.kernel = daemon.load("search", str(SMALL), **SMALL._replace(capacity=50)._asdict())
    index.upsert(range(35, 50))
    index.check_rows()
    index.check_answers(index.mixed_queries(7))


def test_an_index_that_the_first_release_saved_in_mid_write_opens_whole(daemon):
    """It had rows 10, 11 and 12, and had logged an upsert of 13 and 11. Each row is an axis."""
    folder = daemon.directory / "state/snapshots/index"
    folder.mkdir(parents=True)
    golden = ROOT / "tests/golden/v1/snapshots/index/latest.gz"
    (folder / "latest").write_bytes(gzip.decompress(golden.read_bytes()))
    index = daemon.load("search", "index", dim=64, capacity=8, write_bytes=32768)
    assert index.query(vector=np.eye(64)[[0, 2, 3, 4]], k=1).ids.tolist() == [
        [10],
        [12],
        [13],
        [11],
    ]
    assert [index.get(id=id).tag for id in (10, 11, 12, 13)] == [1, 4, 1, 3]


def test_a_pipelined_query_sees_the_write_before_it(load):
    index = load(COSINE)
    futures = []
    for id, vector in enumerate(index.random(50)):
        index.kernel.upsert.submit(ids=[id], vectors=vector)
        futures.append(index.kernel.query.submit(vector=vector, k=1))
        index.kernel.remove.submit(ids=[id - 1] if id else [])
    assert [future.result().ids.tolist() for future in futures] == [[id] for id in range(50)]


def test_the_last_of_an_id_in_one_upsert_wins(load):
    index = load(SMALL)
    index.upsert([0, ANY_TAG])
    index.upsert([5, 0, 5, 6, 0, 5], tags=[1, 2, 3, 4, 5, 6])
    index.check_rows()
    assert index.stored()["ids"].tolist() == [0, ANY_TAG, 6, 5]


def test_an_upsert_that_would_overfill_changes_nothing(load):
    index = load(SMALL)
    index.upsert(range(39))
    assert status_of(index.upsert, [0, 100, 101]) == INDEX_FULL
    index.check_rows()


def test_a_full_index_still_takes_replacements(load):
    index = load(SMALL)
    index.upsert([*range(40), *range(40)])
    assert status_of(index.upsert, [40]) == INDEX_FULL
    index.upsert(range(40), tags=range(40))
    index.check_rows()


def test_freed_rows_are_reused_without_end(load):
    index = load(SMALL)
    index.upsert(range(40))
    for first in range(40, 1_000, 15):
        index.remove(ids=index.rng.permutation(index.ids)[:15])
        index.upsert(range(first, first + 15))
    index.check_rows()
    index.check_answers(index.mixed_queries(7))


def test_a_tag_with_more_rows_than_one_change_holds_is_removed(load):
    index = load(LONG)
    index.put(index.random(LONG.capacity))
    index.remove(tags=[0, 2, 3])
    index.check_rows()


ROW = np.ones(COSINE.dim)


@pytest.mark.parametrize(
    ("message", "fields", "status", "text"),
    [
        ("query", {"vector": ROW, "k": 2049}, 3, "k must be from 1 to 2,048"),
        ("upsert", {"ids": [1], "vectors": ROW * np.nan}, 4, "infinite or not a number"),
        ("upsert", {"ids": [1, 2], "vectors": ROW}, 5, "must have 100 values for each id"),
        ("upsert", {"ids": [1], "tags": [1, 2], "vectors": ROW}, 6, "one tag for each id"),
        ("remove", {"tags": range(65)}, 7, "at most 64 tags"),
        ("remove", {"ids": [5], "tags": [7]}, 8, "ids or a filter such as tags, not both"),
        ("upsert", {"ids": [1], "vectors": ROW * 70_000}, 9, "beyond 65504"),
        ("upsert", {"ids": [1, 2], "vectors": [ROW, ROW * 1e-9]}, 10, "no value of 2^-14 or more"),
    ],
)
def test_a_bad_request_gets_its_one_cause_and_changes_nothing(load, message, fields, status, text):
    index = load(COSINE)
    index.upsert([1, 5], tags=[7, 7])
    with refused(text, status):
        index.kernel[message](fields)
    index.check_rows()


def test_an_upsert_without_tags_keeps_the_tags_of_known_ids(load):
    index = load(SMALL)
    index.upsert([1, 2], tags=[7, 8])
    index.upsert([2, 3, 2])
    assert [index.kernel.get(id=id).tag for id in (1, 2, 3)] == [7, 8, 0]


@pytest.mark.parametrize("rows", [(3, 10), (5, 6), (30, 1)], ids=str)
def test_an_upsert_of_another_shape_is_refused_with_both_shapes(daemon, load, rows):
    index = load(SMALL)
    vectors, text = np.ones(rows), re.escape(f"its shape is {rows}, but (10, 3) is wanted")
    for given in (vectors, vectors.tolist()):
        with pytest.raises(ringd.BadPayloadError, match=f"field 'vectors': {text}"):
            index.kernel.upsert(ids=range(10), vectors=given)
    request = json.dumps({"ids": list(range(10)), "vectors": vectors.tolist()})
    with pytest.raises(RuntimeError, match=f"field 'vectors': {text}"):
        daemon.ctl("call", SMALL, "--type", "upsert", request)
    assert index.kernel.count().count == 0


def test_an_upsert_in_json_may_give_its_vectors_row_by_row(daemon, load):
    index = load(SMALL)
    rows = {"ids": [4, 5], "vectors": [[1, 2, 3], [4, 5, 6]]}
    daemon.ctl("call", SMALL, "--type", "upsert", json.dumps(rows))
    index.expect(**rows)
    index.check_rows()


def test_a_matrix_of_another_width_is_no_query_though_a_column_is(daemon, load):
    index = load(COSINE)
    index.upsert([1])
    text = re.escape("field 'vector': its shape is (4, 25), but (100,) is wanted")
    with pytest.raises(ringd.BadPayloadError, match=text):
        index.kernel.query(vector=np.ones((4, 25)))
    with pytest.raises(RuntimeError, match=text):
        daemon.ctl("call", COSINE, json.dumps({"vector": [[1] * 25] * 4}))
    assert index.kernel.query(vector=np.ones((100, 1))).ids.tolist() == [1]


def put_vectors_alone(index):
    vectors = index.random(len(index.ids))
    index.daemon.ctl("state", "put", index.shape, "vectors", index.save("vectors", vectors))
    index.expect(vectors, index.ids, index.tags)


@pytest.mark.parametrize(("removed", "added"), [([1], []), ([1], [9]), ([4], [9])], ids=str)
def test_vectors_cannot_be_put_alone_once_ids_have_changed_places(load, removed, added):
    index = load(SMALL)
    index.upsert(range(5))
    index.remove(ids=removed)
    index.upsert(added)
    with pytest.raises(RuntimeError, match=r"have changed places.*put 'ids' too"):
        put_vectors_alone(index)
    index.check_rows()


def test_vectors_can_be_put_alone_while_the_rows_line_up(load):
    index = load(SMALL)
    index.upsert(range(5))
    index.remove(ids=[1])
    index.put(index.random(5))
    index.upsert([77, 78])
    index.remove(ids=[78])
    put_vectors_alone(index)
    index.check_rows()


def test_a_restart_does_not_forget_that_ids_have_changed_places(daemon, load):
    index = load(SMALL)
    index.upsert(range(5))
    index.remove(ids=[1])
    daemon.stop()
    daemon.start()
    daemon.loaded.add(str(SMALL))
    with pytest.raises(RuntimeError, match="have changed places"):
        put_vectors_alone(index)
    index.check_rows()


@pytest.mark.parametrize(("shape", "scale"), [(COSINE, 1e-9), (SMALL, 7e37)], ids=str)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_file_with_a_row_out_of_range_is_refused(daemon, load, shape, scale, dtype):
    vectors = np.ones((5, shape.dim), dtype)
    vectors[1], vectors[3] = 0, scale
    text = re.escape(f"row 3 has a largest magnitude of {scale:g}, which must be 0 or from")
    with pytest.raises(RuntimeError, match=text):
        load(shape, vectors=vectors)
    index = load(shape)
    index.upsert(range(5))
    with pytest.raises(RuntimeError, match=text):
        daemon.ctl("state", "put", shape, "vectors", index.save("vectors", vectors))
    index.check_rows()


def test_a_cosine_is_never_beyond_one(load):
    index = load(COSINE)
    index.put(index.random(100))
    for sign in (1, -1):
        replies = index.ask_singly([Query(sign * vector, 100) for vector in index.vectors])
        assert max(abs(reply.scores).max() for reply in replies) == 1


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_rows_and_queries_of_any_scale_are_ranked_rightly_or_refused(load, shape):
    index = load(shape)
    scales = [1e-42, 1e-29, 2e-17, 1e-9, 1e-4, 1, 6e4, 9e16, 9e29, 7e37]
    smallest, largest = (1e-4, 6e4) if shape.element == "f16" else (2e-17, 9e16)
    units = index.random(6).astype(float)
    units /= abs(units).max(axis=1, keepdims=True)
    for row_scale in scales:
        rows = {"ids": range(6), "vectors": np.float32(units * row_scale)}
        if not smallest <= row_scale <= largest:
            assert status_of(index.kernel.upsert, rows) == (9 if row_scale > 1 else 10)
            continue
        index.kernel.upsert(rows)
        index.expect(**rows)
        for scale in scales:
            queries = [Query(np.float32(units[0] * scale), 6)]
            if shape.metric == "cosine" or smallest <= scale <= largest:
                index.check(queries, index.ask_singly(queries), f"at {scale} of {row_scale}")
                continue
            try:
                index.check(queries, index.ask_singly(queries), f"at {scale} of {row_scale}")
            except ringd.HandlerError as error:
                status = error.status
                assert status == (11 if scale > 1 else 12)


def test_a_batch_of_queries_may_take_far_longer_than_max_run_ms(daemon, tmp_path):
    if daemon.gpu:
        pytest.skip("a GPU is through any index long before max_run_ms")
    np.save(tmp_path / "vectors.npy", np.ones((400_000, 8), np.float16))
    (tmp_path / "short_limit.yaml").write_text(
        "extends: search\nid: short_limit\nmax_run_ms: 200\n"
    )
    short_limit = daemon.load(
        tmp_path / "short_limit.yaml", dim=8, capacity=400_000, vectors=tmp_path / "vectors.npy"
    )
    restarts = daemon.ctl("status")["engine"]["restarts"]
    short_limit.count()
    daemon.ctl("pause", "short_limit")
    futures = [short_limit.query.submit(vector=np.ones(8), k=1) for _ in range(64)]
    daemon.ctl("resume", "short_limit")
    assert [future.result().scores[0] for future in futures] == [8] * 64
    assert daemon.ctl("status")["engine"]["restarts"] == restarts


def test_a_removed_id_is_not_found(load):
    index = load(SMALL)
    index.upsert([1, 2])
    index.remove(ids=[1, 1, 3])
    assert status_of(index.kernel.get, id=1) == NOT_FOUND


def test_rows_are_counted_in_all_or_by_tag(load):
    index = load(SMALL)
    index.upsert(range(6), tags=[0, 7, 7, 0, 7, 1])
    assert [index.kernel.count(tag=tag).count for tag in (0, 7, 2)] == [2, 3, 0]
    assert (index.kernel.count().count, index.kernel.count().capacity) == (6, 40)


def test_files_fill_the_index_at_load(load):
    numbers = np.arange(25, dtype=np.uint64)
    vectors = np.random.default_rng(1).standard_normal((25, 3))
    index = load(SMALL, vectors=vectors, ids=1_000 - numbers, tags=numbers % 4)
    index.upsert([1_000, 1])
    index.check_rows()
    index.check_answers(index.mixed_queries(7))


def test_rows_loaded_without_ids_are_numbered(load):
    index = load(SMALL, vectors=np.random.default_rng(1).standard_normal((25, 3)))
    assert index.stored()["ids"].tolist() == list(range(25))
    index.check_rows()


def test_the_last_of_an_id_in_a_file_wins(load):
    index = load(SMALL)
    index.put(index.random(40), ids=index.rng.integers(1, 25, size=40, dtype=np.uint64))
    index.keep_the_last_of_each_id()
    index.check_rows()


@pytest.mark.parametrize("durability", ["disk", "memory"])
def test_an_engine_killed_among_writes_leaves_each_whole_or_undone(daemon, load, durability):
    index = load(COSINE)
    index.kernel = daemon.load("search", str(COSINE), **COSINE._asdict(), durability=durability)
    ids, writing = np.arange(2_000, dtype=np.uint64), threading.Event()

    def rows(ids, version):
        tags = np.full_like(ids, version)
        return {"ids": ids, "tags": tags, "vectors": np.repeat(np.float32(ids + version % 8), 100)}

    def write(stop):
        """Rewrites all rows, then removes half. Gives the last version that was acknowledged."""
        version = 0
        while not stop.is_set():
            futures = [index.kernel.upsert.submit(rows(ids, version + 1))]
            futures.append(index.kernel.remove.submit(ids=ids[::2]))
            try:
                futures[0].result()
                version += 1
                futures[1].result()
            except ringd.InterruptedError:
                break
            writing.set()
        return version

    for _ in range(3):
        stop, engine = threading.Event(), daemon.ctl("status")["engine"]
        writing.clear()
        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(write, stop)
            daemon.wait_until(lambda writer=writer: writing.is_set() or writer.done())
            os.kill(engine["pid"], signal.SIGKILL)
            stop.set()
        # On a GPU, a killed engine's kernels serve on for a moment.
        restarts = engine["restarts"]
        daemon.wait_until(lambda n=restarts: daemon.ctl("status")["engine"]["restarts"] > n)
        count = index.kernel.count().count
        version = index.kernel.get(id=1).tag
        assert version - writer.result() in (0, 1)
        assert count in (1_000, 2_000)
        index.expect(**rows(ids if count == 2_000 else ids[1::2], version))
        index.check_rows()
