"""Where the built-ins' weights come from, and the parameters that their state is kept under."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import test_lstm
from conftest import ROOT
from neural import assert_close, save
from test_mlp import NETWORKS, SMALL, Network, one_by_one

import ringd


def test_a_retrained_mlp_serves_its_new_weights_on_an_open_queue(daemon, tmp_path):
    kernel = Network(SMALL, seed=1).load(daemon, tmp_path)
    new = Network(SMALL, seed=2)
    xs = new.inputs(2)

    kernel.predict(x=xs[0])
    new.load(daemon, tmp_path)
    assert_close(one_by_one(kernel, xs), new.answers(xs), "after the second load")


def test_a_retrained_lstm_keeps_its_sessions(daemon, tmp_path):
    old, new = (test_lstm.Network(test_lstm.SMALL, seed) for seed in (1, 2))
    kernel = old.load(daemon, tmp_path / "old")
    xs = old.inputs(1)

    kernel.step(x=xs[0], key=1)
    old.step([1], xs)
    new.sessions = old.sessions
    new.load(daemon, tmp_path / "new")
    assert_close([kernel.step(x=xs[0], key=1).h], new.step([1], xs), "the second step")


def test_steps_during_a_reload_do_not_keep_it_from_taking_new_weights(daemon, tmp_path):
    old, new = (test_lstm.Network(test_lstm.SMALL, seed) for seed in (1, 2))
    kernel = old.load(daemon, tmp_path)
    xs = new.inputs(1)

    save(tmp_path, new.arrays)
    with ThreadPoolExecutor() as pool:
        reload = pool.submit(daemon.ctl, "reload")
        kernel.step(x=xs[0], key=1)
        while not reload.done():
            kernel.step(x=xs[0], key=1)
        reload.result()
    assert_close([kernel.step(x=xs[0], key=2).h], new.step([2], xs), "a new session")


@pytest.mark.parametrize(
    ("make", "params", "unused"),
    [
        (Network, SMALL, "weight2"),
        (test_lstm.Network, test_lstm.SMALL, "weight_ih_l1"),
        (test_lstm.Network, test_lstm.SMALL, "weight_ih_l0_reverse"),
    ],
)
def test_a_folder_with_an_array_that_is_not_used_is_refused(daemon, tmp_path, make, params, unused):
    save(tmp_path, {unused: np.zeros(1)})
    with pytest.raises(RuntimeError, match=f"does not use {tmp_path}/{unused}.npy"):
        make(params).load(daemon, tmp_path)


def test_a_layer_that_is_added_to_a_loaded_folder_fails_a_reload(daemon, tmp_path):
    (tmp_path / "notes.txt").write_text("only arrays count")
    Network(SMALL).load(daemon, tmp_path)
    save(tmp_path, {"bias2": np.zeros(1)})
    with pytest.raises(RuntimeError, match="bias2.npy"):
        daemon.ctl("reload")


def test_an_mlp_refuses_calls_until_the_last_of_its_arrays_is_put(daemon, tmp_path):
    network = Network(SMALL)
    kernel = daemon.load("mlp", **SMALL)
    arrays = save(tmp_path, network.arrays)
    xs = network.inputs(2)

    for part in (arrays[:2], arrays[2:]):
        for call in [kernel.predict.submit(x=x) for x in xs]:
            with pytest.raises(ringd.UnfilledError):
                call.result()
        daemon.ctl("state", "put", "mlp", *part)
    assert_close(one_by_one(kernel, xs), network.answers(xs), "after both puts")


def test_an_lstm_without_weights_refuses_calls(daemon):
    with pytest.raises(ringd.UnfilledError):
        daemon.load("lstm", **test_lstm.SMALL).step(x=np.zeros(7, np.float32), key=1)


def test_a_call_forwarded_to_a_kernel_without_weights_is_undelivered_until_they_are_put(
    daemon, tmp_path
):
    (tmp_path / "front.yaml").write_text(
        "id: front\nsource: front.cu\nmessages:\n  - name: ask\n    request: {}\n"
        '    reply: {y: "f32[1]"}\n'
        '    forwards: {next: {to: mlp.predict, fields: {x: "f32[5]"}}}\n'
    )
    (tmp_path / "front.cu").write_text(
        "#include <ringd/kernel.h>\n"
        "RINGD_HANDLER int ask(ringd_ctx *ctx, const ask_request *, ask_reply *out)\n"
        "{ RINGD_ONCE (ctx) *RINGD_FORWARD(ctx, out, next, 0) = {}; return RINGD_OK; }\n"
    )
    network = Network(NETWORKS["one_unit"])
    daemon.load("mlp", inbox=True, **network.params)
    front = daemon.load(tmp_path / "front.yaml")

    with pytest.raises(ringd.UndeliveredError):
        front.ask()
    daemon.ctl("state", "put", "mlp", *save(tmp_path, network.arrays))
    assert_close([front.ask().y], network.answers(np.zeros((1, 5))), "after the put")
    daemon.ctl("unload", "front")


@pytest.fixture
def first_format(daemon):
    """Snapshots of an mlp that 0.1.0 loaded: `trained` with weights, and `blank` without."""
    for id in ("trained", "blank"):
        golden = ROOT / "tests/golden/v1/snapshots" / id
        shutil.copytree(golden, daemon.directory / "state/snapshots" / id, dirs_exist_ok=True)
    return Network(NETWORKS["one_unit"])


def test_weights_in_a_snapshot_of_the_first_format_serve(daemon, first_format):
    kernel = daemon.load("mlp", id="trained", **first_format.params)
    xs = first_format.inputs(2)

    weight = np.arange(5, dtype=np.float32)[None] / 8
    first_format.arrays = {"weight0": weight, "bias0": np.zeros(1)}
    assert_close(one_by_one(kernel, xs), first_format.answers(xs), "from the snapshot")


def test_unwritten_weights_of_the_first_format_give_way_to_files(daemon, first_format, tmp_path):
    save(tmp_path, first_format.arrays)
    kernel = daemon.load("mlp", id="trained", weights=tmp_path, **first_format.params)
    xs = first_format.inputs(2)

    assert_close(one_by_one(kernel, xs), first_format.answers(xs), "from the files")


def test_zeros_in_a_snapshot_of_the_first_format_are_no_weights(daemon, first_format):
    kernel = daemon.load("mlp", id="blank", **first_format.params)

    with pytest.raises(ringd.UnfilledError):
        kernel.predict(x=first_format.inputs(1)[0])


def test_an_index_does_not_lose_its_metric_by_omission(daemon):
    daemon.load("search", dim=4, metric="cosine").upsert(ids=[1], vectors=[1, 2, 3, 4])

    with pytest.raises(RuntimeError, match="`--set metric=cosine` to keep it"):
        daemon.load("search", dim=4)
    assert daemon.ctl("describe", "search")["params"]["metric"] == "cosine"
