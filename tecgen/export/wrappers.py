"""The C source between a module's header and its kernels: checks, scratch memory and tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import accumulate

from tecgen.export import names
from tecgen.export.c_arguments import SIZE_FUNCTIONS, CArguments
from tecgen.export.header import STATUSES, error_texts
from tecgen.export.interface import Interface
from tecgen.ir.index import Symbol
from tecgen.runtime import settings, threads
from tecgen.runtime.features import Feature


@dataclass(frozen=True)
class ObjectFile:
    """One function's object file, whose symbols all start with ``prefix``."""

    interface: Interface
    prefix: str
    symbols: Sequence[Symbol]
    routines: Mapping[str, tuple[int, int]]
    is_threaded: bool


def constant_name(function: ObjectFile, number: int) -> str:
    return f"{function.prefix}constant{number}"


def _text(name: str) -> str:
    return resources.files("tecgen").joinpath(f"export/{name}").read_text()


def require_free_names(module: str, functions: Sequence[Interface]) -> None:
    own = _text("runtime.h") + _text("quota.h") + SIZE_FUNCTIONS + _destructor("")
    names.require_free(module, [function.name for function in functions], own)


def source(
    module: str,
    functions: Sequence[ObjectFile],
    features: Mapping[str, Feature],
    routines: Mapping[str, tuple[int, int]],
) -> str:
    required = "".join(f'{{"{name}", {f.word}, {f.bit}}}, ' for name, f in features.items())
    parts = [
        f"#define POOL_LENGTH {threads.POOL_LENGTH}\n#define MAX_THREADS {settings.MAX_THREADS}",
        f"#define REQUIRED_FEATURES {required}",
        _text("runtime.h"),
        SIZE_FUNCTIONS,
        f'#include "{module}.h"',
        _services(module),
        *([_routine_table(module, routines)] if routines else []),
        *(_wrapper(module, function, [*routines]) for function in functions),
        *[_destructor(function.prefix) for function in functions if function.is_threaded][:1],
        _text("quota.h"),  # last, so that <stdio.h> cannot clash with a parameter's name
    ]
    return "\n".join(parts)


def _services(module: str) -> str:
    return f"""
int {module}_set_num_threads(int count) {{
    if (count < 0 || count > MAX_THREADS) return {module}_ERROR_SIZE;
    __atomic_store_n(&chosen_threads, count, __ATOMIC_RELAXED);
    return {module}_OK;
}}

const char *{module}_missing_feature(void) {{ return missing_feature(); }}

const char *{module}_error_text(int status) {{
{error_texts(STATUSES)}
}}
"""


def _routine_table(module: str, routines: Mapping[str, tuple[int, int]]) -> str:
    """Each routine is reached through a table, so that Python can supply another."""
    lines = []
    for name, (pointers, lengths) in routines.items():
        kinds = ["void *"] * pointers + ["size_t "] * lengths
        parameters = ", ".join(f"{kind}a{n}" for n, kind in enumerate(kinds))
        arguments = ", ".join(f"a{n}" for n in range(len(kinds)))
        lines += [
            f"void {name}_({parameters});",
            f"static void call_{name}({parameters}) {{ {name}_({arguments}); }}",
        ]
    lines += [
        f"static void *routines[] = {{{', '.join(f'call_{name}' for name in routines)}}};",
        f"void {module}_bind_routine(int number, void *address) {{ routines[number] = address; }}",
    ]
    return "\n".join(lines)


def _destructor(prefix: str) -> str:
    return f"""
int {prefix}stop(int64_t *pool);

__attribute__((destructor)) static void stop_workers(void) {{
    if (default_threads && !lacking) {prefix}stop(pool);
}}
"""


def _wrapper(module: str, function: ObjectFile, routines: list[str]) -> str:
    face, prefix = function.interface, function.prefix
    given = CArguments(module, face)
    sizes, pointers = given.sizes, given.pointers
    constants = [constant_name(function, number) for number in range(len(face.constants))]
    table = [
        *("thread_count()", "(intptr_t)pool"),
        *(sizes.get(symbol, str(symbol.hint)) for symbol in function.symbols),
        *(f"(intptr_t)routines[{routines.index(name)}]" for name in function.routines),
    ]
    count = len(face.inputs)
    # What is written to arguments waits in front of the kernel's scratch, until all has gone well.
    kept = sorted(face.trace.partly_written)
    waiting = [*face.updates, *(face.inputs[n] for n in kept)]
    starts = [
        *accumulate((f" + ({given.bytes_of(x)} + 63) / 64 * 64" for x in waiting), initial="0")
    ]
    places = [f"memory + {start}" for start in starts]
    outputs = [*pointers[count:], *places[: len(face.updates)]]
    olds = dict(zip(kept, places[len(face.updates) :], strict=False))
    before = after = ""
    for n, m in face.trace.written.items():
        size, element = given.bytes_of(face.inputs[n]), face.inputs[n].dtype.itemsize
        if n in olds:
            before += f"store({olds[n]}, {pointers[n]}, NULL, {size}, {element});\n    "
        stored = f"{pointers[n]}, {outputs[m]}, {olds.get(n, 'NULL')}, {size}, {element}"
        after += f"if (!fault) store({stored});\n    "
    inputs = [olds.get(n, pointer) for n, pointer in enumerate(pointers[:count])]
    arguments = ["table", places[-1], *inputs, *constants, *outputs]
    arguments += ["&fault"] if face.trace.fault else []
    return f"""
{"".join(map(_embedded, constants))}
int {prefix}scratch_bytes(const int64_t *table, int64_t *bytes);
int {prefix}run({", ".join("const void *" for _ in arguments)});

{given.prototype()} {{
    if (missing_feature()) return {module}_ERROR_CPU;
    {given.checks()}
    const int64_t table[] = {{{", ".join(table)}}};
    int64_t bytes;
    {prefix}scratch_bytes(table, &bytes);
    if (bytes >= 0) bytes += {starts[-1]};
    char stack[bytes > 0 && bytes <= STACK_BYTES ? bytes : 1];
    char *memory = bytes < 0 ? NULL : acquire(bytes, stack);
    if (!memory) return {module}_ERROR_MEMORY;
    int32_t fault = 0;
    {before}{prefix}run({", ".join(arguments)});
    {after}release(memory, bytes);
    return fault ? {given.status("fault")} : {module}_OK;
}}
"""


def _embedded(name: str) -> str:
    """The assembler reads the file of that name far quicker than a compiler reads numbers."""
    lines = f'.pushsection .rodata; .balign 64; {name}: .incbin \\"{name}\\"; .popsection'
    hidden = '__attribute__((visibility("hidden")))'
    return f'__asm__("{lines}");\nextern const char {name}[] {hidden};\n'
