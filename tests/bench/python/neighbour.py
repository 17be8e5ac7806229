"""Another program on the same GPU: PyTorch, multiplying matrices for as long as it is left to."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event
from time import perf_counter_ns

from pytorch import torch

WIDTH = 4096
LAYERS = 8
WARM_UP_STEPS = 20


class Neighbour:
    """Is busy from when it is made until stop(). A step is eight layers in f16, and a sync."""

    def __init__(self) -> None:
        self._warm, self._stopping = Event(), Event()
        self._thread = ThreadPoolExecutor(1)
        self._samples = self._thread.submit(self._work)
        self._samples.add_done_callback(lambda _: self._warm.set())
        self._warm.wait()
        if self._samples.done():
            self.stop()  # raises what ended it

    def _work(self) -> list[int]:
        inputs = torch.randn(WIDTH, WIDTH, dtype=torch.float16, device="cuda")
        weight = torch.randn_like(inputs) * WIDTH**-0.5

        def step() -> int:
            began, values = perf_counter_ns(), inputs
            for _ in range(LAYERS):
                values = values @ weight
            torch.cuda.synchronize()
            return perf_counter_ns() - began

        for _ in range(WARM_UP_STEPS):
            step()
        self._warm.set()
        samples = [step()]
        while not self._stopping.is_set():
            samples.append(step())
        return samples

    def stop(self) -> list[int]:
        """Nanoseconds for each step."""
        self._stopping.set()
        self._thread.shutdown()
        return self._samples.result()
