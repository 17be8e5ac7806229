"""The heat example, against the same steps in NumPy, with no tiles."""

import numpy as np
import pytest
from conftest import PATIENCE_S, ROOT

import ringd

MANIFEST = ROOT / "client/examples/heat/heat.yaml"
RAGGED = {"width": 53, "height": 35}
SLIVER = {"width": 2, "height": 11, "tile": 5, "halo": 6}  # the halo spans tiles, and the plate


def diffuse(plate, steps, rate):
    plate = plate.astype(np.float64)
    for _ in range(steps):
        wide = np.pad(plate, 1, mode="edge")
        around = wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]
        plate = plate + rate * (around - 4 * plate)
    return plate


def load(daemon, folder, size):
    plate = np.random.default_rng(1).random((size["height"], size["width"]), np.float32)
    np.save(folder / "start.npy", plate)
    return daemon.load(MANIFEST, start=folder / "start.npy", **size), plate


@pytest.mark.parametrize("size", [RAGGED, SLIVER], ids=["ragged", "sliver"])
def test_each_frame_is_the_plate_after_its_steps(daemon, tmp_path, size):
    heat, plate = load(daemon, tmp_path, size)
    taken = 0
    with daemon.connect().subscribe("heat.frame") as frames:
        for steps, rate in [(0, 0.2), (1, 0.25), (2, 0.1), (7, 0.02), (8, 0.2), (29, 0.05)]:
            plate, taken = diffuse(plate, steps, rate), taken + steps
            assert vars(heat.step(steps=steps, rate=rate)) == {"step": taken, "published": True}
            frame = frames.get(PATIENCE_S).data
            cells = np.reshape(frame["cells"], (frame["height"], frame["width"]))
            assert frame["step"] == taken
            np.testing.assert_allclose(cells, plate, atol=1e-5)


def test_unpublished_steps_change_the_state_and_keep_all_its_heat(daemon, tmp_path):
    heat, plate = load(daemon, tmp_path, RAGGED)
    with daemon.connect().subscribe("heat.frame") as frames:
        assert not heat.step(steps=101, publish=False).published
        daemon.ctl("state", "get", "heat", "plate", tmp_path / "end.npy")
        heat.step()
        assert frames.get(PATIENCE_S).data["step"] == 102
    end = np.load(tmp_path / "end.npy")
    np.testing.assert_allclose(end, diffuse(plate, 101, 0.2), atol=1e-5)
    assert end.sum() == pytest.approx(plate.sum(), rel=1e-5)


def test_unstable_or_endless_steps_are_refused(daemon, tmp_path):
    heat, _ = load(daemon, tmp_path, RAGGED)
    for request, cause in [({"rate": 0.26}, "unstable"), ({"steps": 10001}, "at most")]:
        with pytest.raises(ringd.HandlerError, match=cause):
            heat.step(**request)
    assert heat.step(steps=0).step == 0
