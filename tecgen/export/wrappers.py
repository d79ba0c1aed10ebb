"""The C source between a module's header and its kernels: checks, scratch memory and tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

from tecgen.codegen.c import support
from tecgen.codegen.stages import CACHE_LINE
from tecgen.export import names
from tecgen.export.c_arguments import CArguments, refusal
from tecgen.export.header import error_texts
from tecgen.export.interface import Interface
from tecgen.ir.index import Symbol
from tecgen.runtime import settings, threads
from tecgen.runtime.features import Feature

# So much scratch memory comes from the stack.
STACK_BYTES = 16 << 10


@dataclass(frozen=True)
class ObjectFile:
    """One function's object file, whose symbols all start with ``prefix``."""

    interface: Interface
    prefix: str
    symbols: Sequence[Symbol]
    routines: Mapping[str, tuple[int, int]]
    is_threaded: bool
    stack_bytes: int  # for the arrays of a stage


def constant_name(function: ObjectFile, number: int) -> str:
    return f"{function.prefix}constant{number}"


def _text(name: str) -> str:
    return resources.files("tecgen").joinpath(f"export/{name}").read_text()


def require_free_names(module: str, functions: Sequence[Interface]) -> None:
    own = _text("runtime.h") + _text("quota.h") + _destructor("") + " ".join(support.own_names())
    names.require_free(module, [x for face in functions for x in face.c_names.values()], own)


def source(
    module: str,
    functions: Sequence[ObjectFile],
    features: Mapping[str, Feature],
    routines: Mapping[str, tuple[int, int]],
) -> str:
    required = "".join(f'{{"{name}", {f.word}, {f.bit}}}, ' for name, f in features.items())
    wrappers = "\n".join(_wrapper(module, function, [*routines]) for function in functions)
    parts = [
        f"#define POOL_LENGTH {threads.POOL_LENGTH}\n#define MAX_THREADS {settings.MAX_THREADS}",
        f"#define STACK_BYTES {STACK_BYTES}",
        f"#define REQUIRED_FEATURES {required}",
        _text("runtime.h"),
        f'#include "{module}.h"',
        support.helpers_for(wrappers),
        _services(module),
        *([_routine_table(module, routines)] if routines else []),
        wrappers,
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
{error_texts()}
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
    face, prefix, margin = function.interface, function.prefix, "\n    "
    given = CArguments(module, face)
    constants = [constant_name(function, number) for number in range(len(face.constants))]

    def table(sizes: Mapping[Symbol, str]) -> str:
        numbers = [
            *("thread_count()", "(intptr_t)pool"),
            *(sizes.get(symbol, str(symbol.hint)) for symbol in function.symbols),
            *(f"(intptr_t)routines[{routines.index(name)}]" for name in function.routines),
        ]
        return f"""const int64_t table[] = {{{", ".join(numbers)}}};
    int64_t bytes;
    {prefix}scratch_bytes(table, &bytes);
    if (bytes >= 0) bytes += {given.in_c(writes.bytes + CACHE_LINE * bool(face.trace.written))};"""

    writes = given.writes(CACHE_LINE)
    arguments = ["table", f"memory + {given.in_c(writes.bytes)}", *writes.inputs, *constants]
    arguments += [*writes.outputs, *["&fault"] * bool(face.trace.fault)]
    memory = f"tg_aligned(scratch, {CACHE_LINE})" if face.trace.written else "scratch"
    run = [
        f"char *memory = {memory};",
        "int32_t fault = 0;",
        *writes.before,
        f"{prefix}run({', '.join(arguments)});",
        *(f"if (!fault) {line}" for line in writes.after),
    ]
    start = f"""if (missing_feature()) return {module}_ERROR_CPU;
    {margin.join(given.checks(writes.bytes))}
    {table(given.sizes)}"""
    end = f"return fault ? {given.status('fault')} : {module}_OK;"
    return f"""
{"".join(map(_embedded, constants))}
int {prefix}scratch_bytes(const int64_t *table, int64_t *bytes);
int {prefix}run({", ".join("const void *" for _ in arguments)});

{given.prototype()} {{
    {start}
    char stack[bytes > 0 && bytes <= STACK_BYTES ? bytes : 1];
    char *scratch = bytes < 0 ? NULL : acquire(bytes, stack);
    if (!scratch) return {module}_ERROR_MEMORY;
    {margin.join(run)}
    release(scratch, bytes);
    {end}
}}

{given.prototype(form="with")} {{
    {start}
    if (!scratch && bytes > 0) return {module}_ERROR_NULL;
    if (bytes < 0 || scratch_bytes < (size_t)bytes) return {module}_ERROR_MEMORY;
    {margin.join(run)}
    {end}
}}

{given.prototype(form="scratch")} {{
    if (missing_feature()) return SIZE_MAX;
    {margin.join(refusal(given.bad_sizes(writes.bytes), "SIZE_MAX"))}
    {table({symbol: given.sizes[symbol] for symbol in face.sizes})}
    return bytes < 0 ? SIZE_MAX : (size_t)bytes;
}}
"""


def _embedded(name: str) -> str:
    """The assembler reads the file of that name far quicker than a compiler reads numbers."""
    lines = f'.pushsection .rodata; .balign 64; {name}: .incbin \\"{name}\\"; .popsection'
    hidden = '__attribute__((visibility("hidden")))'
    return f'__asm__("{lines}");\nextern const char {name}[] {hidden};\n'
