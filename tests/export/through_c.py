"""Sends every call on the CPU through C source, so that the ordinary tests run there.

Each kernel becomes a program of its own, which a sanitizer can watch. It reads its sizes and inputs
from a pipe, gives each array an allocation of exactly its size, and writes its outputs back.
"""

import contextlib
import hashlib
import shlex
import subprocess

import numpy as np
import pytest

from tecgen.codegen.target import C_SOURCE
from tecgen.compiler import plan
from tecgen.compiler.pipeline import Pipeline
from tecgen.frontend.calls import dispatch, flat
from tecgen.ir import index as ix
from tecgen.runtime.loader import checked_scratch

SANITIZED = "cc -std=c99 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
_MAIN = """
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    int64_t size[SIZES + 1], bytes[ARRAYS];
    void *array[ARRAYS];
    if (fread(size, 8, SIZES, stdin) + fread(bytes, 8, ARRAYS, stdin) != SIZES + ARRAYS) return 1;
    for (int n = 0; n < ARRAYS; n++) {
        if (!(array[n] = malloc((size_t)bytes[n]))) return 3;
        if (n == 0 || n > INPUTS) memset(array[n], 0x7f, (size_t)bytes[n]);
        else if (fread(array[n], 1, (size_t)bytes[n], stdin) != (size_t)bytes[n]) return 1;
    }
    CALL;
    for (int n = 0; n < ARRAYS; n++) {
        if (n > INPUTS) fwrite(array[n], 1, (size_t)bytes[n], stdout);
        free(array[n]);
    }
    return 0;
}
"""


class Program:
    def __init__(self, pipeline, compiler, folder):
        from tecgen.codegen.c.build import INCLUDES, joined

        module, self.symbols = pipeline.build().whole(), pipeline.lowered.symbols
        self.scratch_bytes, sizes = module.arena.size, range(len(self.symbols))
        arrays = (f"({kind})array[{n}]" for n, (kind, _) in enumerate(module.parameters, 1))
        given = ["(char *)array[0]", *(f"size[{n}]" for n in sizes), *arrays]
        macros = {
            "SIZES": len(sizes),
            "ARRAYS": len(module.parameters) + 1,
            "INPUTS": len(module.parameters) - len(pipeline.lowered.outputs),
            "CALL": f"{module.entry}({', '.join(given)})",
        }
        source = INCLUDES + joined(module.definitions.values())
        source += "".join(f"#define {name} {value}\n" for name, value in macros.items()) + _MAIN
        self.path = folder / hashlib.sha256(source.encode()).hexdigest()[:16]
        if not self.path.exists():
            (file := self.path.with_suffix(".c")).write_text(source)
            _run([*shlex.split(compiler), *WARNINGS, file, "-lm", "-o", self.path])

    def run(self, sizes, inputs, outputs):
        values = dict(zip(self.symbols, sizes, strict=True))
        scratch = checked_scratch(ix.substitute(self.scratch_bytes, values))
        numbers = np.int64([*sizes, scratch, *(x.nbytes for x in (*inputs, *outputs))])
        results = _run([self.path], b"".join(x.tobytes() for x in (numbers, *inputs)))
        for output in outputs:
            own, results = results[: output.nbytes], results[output.nbytes :]
            output[...] = np.frombuffer(own, output.dtype).reshape(output.shape)


def _run(command, given=b""):
    done = subprocess.run(command, input=given, capture_output=True, timeout=300)
    if done.returncode:
        pytest.fail(f"{command} ended with {done.returncode}: {done.stderr.decode()[:3000]}")
    return done.stdout


class CPlan(plan.Plan):
    has_shortcut = False

    def __init__(self, name, trace, sizes, lifts=False):
        super().__init__(name, trace, target=C_SOURCE, sizes=sizes)

    def _like(self, trace):
        return CPlan(self.name, trace, self.sizes)

    def _bind(self, kernel, sizes):
        self._kernel, self._values = kernel, sizes

    def _execute(self, inputs, outputs, library):
        self._kernel.run(self._values, inputs, outputs)


@contextlib.contextmanager
def routed(compiler, folder):
    kernel = Pipeline.kernel

    def program_or_kernel(self, load):
        return Program(self, compiler, folder) if self._target is C_SOURCE else kernel(self, load)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pipeline, "kernel", program_or_kernel)
        patch.setattr(flat, "Plan", CPlan)
        patch.setenv("ASAN_OPTIONS", "detect_leaks=0")  # which takes longer than most kernels
        dispatch.forget_plans()
        yield
