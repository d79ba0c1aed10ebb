"""Writes what a user of one release would keep. It needs x86-64 Linux, a C compiler and NVRTC."""

import dataclasses
import json
import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import programs

import tecgen as tg
import tecgen.numpy as tnp
from tecgen import compute
from tecgen.codegen.target import host_target


def main(folder):
    tg.export(folder / "fitting", programs.EXPORTED, "cpu:x86-64-v2")
    tg.export(folder / "on_gpu", programs.EXPORTED_FOR_GPU, "cuda:sm_90")
    tg.export(folder / "loops", programs.EXPORTED_WITH_LOOPS, "cpu:x86-64-v2")
    tg.export(folder / "loops_on_gpu", programs.EXPORTED_WITH_LOOPS, "cuda:sm_90")
    for function, specs in programs.TUNED.values():
        tuned = tg.tune(function, *specs, trials=1, log=folder / "tuning.jsonl")
    (folder / "machine.json").write_text(json.dumps(dataclasses.asdict(host_target())) + "\n")

    x = np.diag([3.0, 2])
    kept = {
        "public": {name: getattr(tg, name) for name in tg.__all__},
        "by name": programs.decorated,
        "jit": tg.jit(programs.shifted),
        "grad": tg.jit(tg.grad(tg.norm)),
        "value_and_grad": tg.value_and_grad(programs.decorated, (0,)),
        "spec": tg.Spec(("n", 3), "float32"),
        "results": [tg.svd(x), tg.qr(x), tg.eigh(x), tg.lstsq(x, x), tg.cache_info()],
        "tuned": tuned._replace(log="tuning.jsonl"),
    }
    try:
        tg.jit(lambda x: x[5])(x)
    except IndexError as error:
        kept["error"] = error
    (folder / "functions.pickle").write_bytes(pickle.dumps(kept))

    loaded = tg.load(folder / "loops")
    transforms = {
        "vmap": tg.jit(tg.vmap(programs.filtered, (0, 1), 1)),
        "jacfwd": tg.jacfwd(programs.shifted),
        "jacrev": tg.jacrev(programs.shifted, 0, False),
        "hessian": tg.hessian(tg.squared_l2_norm),
        "custom_vjp": tg.grad(programs.clipped),
        "scheduled": tg.jit(programs.doubled, programs.in_tiles),
        "numpy": [tg.jit(tnp.sin), tnp.linalg.inv],
        "loaded": loaded.square_root,
        "results": [tg.eig(x), tg.slogdet(x), tg.polar(x)],
    }
    (folder / "transforms.pickle").write_bytes(pickle.dumps(transforms))

    scope = {"compute": compute, "tg": tg, "np": tnp, "scan": tg.scan, "absolute": tnp.abs}
    squares = eval(
        "lambda x: compute(x.shape, lambda i: x[i] * tg.abs(x[i]))"
        " + np.zeros(2) * scan(lambda c, y: (c, absolute(y)), 0, x)[1]",
        scope,
    )
    (folder / "closure-3.11.pickle").write_bytes(cloudpickle.dumps(tg.jit(squares)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
