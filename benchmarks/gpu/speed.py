"""Times exported functions beside PyTorch on one GPU, with device events."""

import functools
import timeit

import batched
import numpy as np
from timed import BANDWIDTH_AIM, HOST_AIM_SECONDS, PROGRAM_AIM, TIMED

from tecgen.frontend import trees
from tecgen.tools.bench import peers
from tecgen.tools.bench.runner import agrees

_CALLS = 10
# PyTorch takes some batches one matrix at a time, for many seconds.
_SLOW_SECONDS = 0.05


def seconds(torch, call) -> float:
    def timed(calls: int) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            call()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / calls / 1e3

    first = timed(1)
    return first if first > _SLOW_SECONDS else min(timed(_CALLS) for _ in range(5))


def print_table(torch, module, device: str = "cuda") -> int:
    """Returns the number of results that differ from PyTorch's."""
    torch.backends.cuda.matmul.allow_tf32 = False
    large = torch.empty(1 << 28, dtype=torch.uint8, device=device)
    bandwidth = 2 * large.nbytes / seconds(torch, large.clone)
    print(f"\nA device copy moves {bandwidth / 1e9:.0f} GB/s.\n")
    print(
        "| call | operands | tecgen | PyTorch | speed-up | aim | of a copy's bandwidth | result |"
    )
    print("|---" * 8 + "|")
    wrong = 0
    for number, case in enumerate(TIMED):
        operands = case.data()
        tensors = [torch.from_numpy(x).to(device) for x in operands]
        ours = functools.partial(getattr(module, f"case{number}"), *tensors)
        result = case.signless(ours())
        time = seconds(torch, ours)
        moved = sum(x.nbytes for x in (*tensors, result)) / time / bandwidth
        share = f"{moved:.2f} (aim {BANDWIDTH_AIM})" if case.group == "stream" else ""
        theirs = peers.prepare("torch", case, operands, device)
        try:
            is_right = agrees(
                *(case.comparable(x.cpu()) for x in (result, case.signless(theirs())))
            )
            peer_time = seconds(torch, theirs)
        except RuntimeError:
            peer_time, is_right = np.nan, None
        wrong += is_right is False
        verdict = {True: "ok", False: "DIFFERS", None: "PyTorch failed"}[is_right]
        times = f"{time * 1e6:.0f} µs", f"{peer_time * 1e6:.0f} µs", f"{peer_time / time:.2f}"
        cells = case.call, case.shapes, *times, str(case.target or ""), share, verdict
        print(f"| {' | '.join(cells)} |", flush=True)
    return wrong


def print_programs(torch, module, device: str = "cuda") -> int:
    """Returns the number of results that differ from PyTorch's."""
    print("\n| program | items | tecgen | PyTorch | speed-up | aim | result |\n" + "|---" * 7 + "|")
    wrong = 0
    for name, count in batched.BATCHES.items():
        tensors = [torch.from_numpy(x).to(device) for x in batched.data(name, count)]
        ours = functools.partial(getattr(module, name), *tensors)
        theirs = functools.partial(batched.in_pytorch, torch, name, tensors)
        # An item that has not converged may end anywhere.
        is_close = torch.isclose(trees.leaves(ours())[0], theirs(), 1e-3, 1e-3)
        wrong += (differs := bool(is_close.double().mean() < 0.99))
        time, peer_time = seconds(torch, ours), seconds(torch, theirs)
        times = f"{time * 1e3:.1f} ms | {peer_time * 1e3:.1f} ms | {peer_time / time:.1f}"
        verdict = "DIFFERS" if differs else "ok"
        print(f"| {name} | {count} | {times} | {PROGRAM_AIM} | {verdict} |", flush=True)
    return wrong


def print_host_time(call) -> None:
    """Its kernel is too short for the queue to fill."""
    time = min(timeit.repeat(call, number=100, repeat=20)) / 100
    print(f"\nA call takes the host {time * 1e6:.0f} µs (aim {HOST_AIM_SECONDS * 1e6:.0f}).")
