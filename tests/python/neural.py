"""What the tests of the mlp and lstm kernels share."""

import numpy as np

TOLERANCE = 1e-4


def uniform(rng, shape, fan_in=1):
    """Large enough to keep a deep network's values from fading into its biases."""
    return (rng.uniform(-2, 2, shape) / np.sqrt(fan_in)).astype(np.float32)


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def save(folder, arrays):
    """Writes a weights folder, and returns the arguments with which `state put` reads it."""
    folder.mkdir(exist_ok=True)
    arguments = []
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
        arguments += [name, str(folder / f"{name}.npy")]
    return arguments


def relative_errors(got, want):
    """One for each row."""
    return np.linalg.norm(got - want, axis=-1) / np.linalg.norm(want, axis=-1)


def assert_close(got, want, what):
    """Compares a row for each request. Which rows and units are wrong points to the cause."""
    got = np.asarray(got)
    assert got.dtype == np.float32
    assert got.shape == want.shape
    errors = relative_errors(got, want)
    wrong = np.flatnonzero(~(errors <= TOLERANCE))
    if not wrong.size:
        return
    row = wrong[0]
    gaps = np.abs(got[row] - want[row])
    units = np.flatnonzero(~(gaps <= TOLERANCE * np.sqrt(np.mean(want[row] ** 2))))
    nearest = relative_errors(got[row], want)
    raise AssertionError(
        f"{what}: {wrong.size} of {len(want)} requests are wrong\n"
        f"  requests {wrong[:32].tolist()}\n"
        f"  errors   {errors[wrong[:8]].tolist()}\n"
        f"request {row}: {units.size} of {gaps.size} units are wrong, "
        f"{np.sum(got[row] == 0)} are zero, and {np.sum(~np.isfinite(got[row]))} are not finite\n"
        f"  units {units[:32].tolist()}\n"
        f"  got   {got[row, units[:8]].tolist()}\n"
        f"  want  {want[row, units[:8]].tolist()}\n"
        f"  it is nearest to the answer of request {nearest.argmin()}, by {nearest.min():.1e}"
    )
