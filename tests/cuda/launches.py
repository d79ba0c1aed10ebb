"""What a call would do on a GPU, read from its compiled form."""

from tecgen.codegen.cpu.build import find_target
from tecgen.compiler.pipeline import Pipeline
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir.index import value_of

MAX_LOCAL_BYTES = 512


def built(function, specs, architecture="sm_90"):
    program = trace_specs(function, specs).program
    return Pipeline("function", program, find_target(f"cuda:{architecture}")).build("for a test")


def described(function, specs):
    return built(function, specs).module.description()


def size(build, expression):
    sizes = {f"s{number}": symbol.hint for number, symbol in enumerate(build.module.symbols)}
    return value_of(expression, sizes)


def usual_steps(steps):
    """With cuBLAS, and without what runs only for a matrix of low rank."""
    for step in steps:
        if "library" in step:
            yield from usual_steps(step["steps"])
        elif "test" not in step:
            yield from usual_steps(step["steps"]) if "steps" in step else [step]
