"""The PageRank example, against the solution of the linear system that defines the scores."""

import numpy as np
import pytest
from conftest import ROOT

import ringd

MANIFEST = ROOT / "client/examples/pagerank/pagerank.yaml"
NODES = 701


def web(seed):
    """Links as (from, to), some repeated. The first nodes are hubs, and a fifth link nowhere."""
    rng = np.random.default_rng(seed)
    return rng.integers(0, NODES * 4 // 5, 6000), (NODES * rng.random(6000) ** 3).astype(int)


def save(folder, offsets, sources):
    np.save(folder / "offsets.npy", np.array(offsets, np.uint32))
    np.save(folder / "sources.npy", np.array(sources, np.uint32))
    return "offsets", folder / "offsets.npy", "sources", folder / "sources.npy"


def save_links(folder, start, end):
    order = np.argsort(end)
    return save(folder, np.searchsorted(end[order], np.arange(NODES + 1)), start[order])


def solve(start, end, damping):
    moves = np.zeros((NODES, NODES))
    np.add.at(moves, (end, start), 1)
    moves[:, moves.sum(axis=0) == 0] = 1
    moves /= moves.sum(axis=0)
    return np.linalg.solve(np.eye(NODES) - damping * moves, np.full(NODES, (1 - damping) / NODES))


@pytest.fixture
def pagerank(daemon, tmp_path):
    save_links(tmp_path, *web(1))
    return daemon.load(MANIFEST, max_nodes=1000, max_links=8000, graph=tmp_path)


@pytest.mark.parametrize("damping", [0.85, 0.5])
def test_the_scores_of_a_graph_with_hubs_and_dangling_nodes_are_right(pagerank, damping):
    reply = pagerank.rank(damping=damping)
    assert reply.converged
    assert reply.change < 1e-6
    scores = pagerank.scores(nodes=range(NODES)).scores
    np.testing.assert_allclose(scores, solve(*web(1), damping), rtol=1e-4)


def test_ranking_stops_at_the_first_iteration_within_the_tolerance(pagerank):
    needed = pagerank.rank(tolerance=1e-4).iterations
    short = pagerank.rank(tolerance=1e-4, max_iterations=needed - 1)
    assert (short.converged, short.iterations) == (False, needed - 1)
    assert short.change >= 1e-4


def test_a_graph_that_is_put_replaces_the_last(daemon, pagerank, tmp_path):
    pagerank.rank()
    daemon.ctl("state", "put", "pagerank", *save_links(tmp_path, *web(2)))
    pagerank.rank()
    daemon.ctl("state", "get", "pagerank", "score", tmp_path / "score.npy")
    np.testing.assert_allclose(np.load(tmp_path / "score.npy"), solve(*web(2), 0.85), rtol=1e-4)


def test_nodes_with_no_links_at_all_score_alike(daemon, pagerank, tmp_path):
    daemon.ctl("state", "put", "pagerank", *save(tmp_path, [0] * 5, []))
    assert pagerank.rank().converged
    assert pagerank.scores(nodes=range(4)).scores.tolist() == [0.25] * 4


def test_a_broken_graph_is_refused_and_never_followed(daemon, pagerank, tmp_path):
    for offsets, sources, cause in [
        ([0], [], "no graph"),
        ([0, 2**31, 2], [0, 1], "offsets must rise"),
        ([0, 1, 2**31], [0, 1], "offsets must rise"),
        ([0, 1, 2], [0, 2], "a source is not"),
    ]:
        daemon.ctl("state", "put", "pagerank", *save(tmp_path, offsets, sources))
        with pytest.raises(ringd.HandlerError, match=cause):
            pagerank.rank()


def test_a_request_out_of_range_is_refused(pagerank):
    for request in [{"damping": 1.5}, {"damping": np.nan}, {"max_iterations": 1001}]:
        with pytest.raises(ringd.HandlerError, match="damping must be"):
            pagerank.rank(**request)


def test_a_node_beyond_the_graph_has_no_score(pagerank):
    pagerank.rank()
    with pytest.raises(ringd.HandlerError, match="no score"):
        pagerank.scores(nodes=[0, NODES])
