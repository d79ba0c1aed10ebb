"""The arguments that commands share: ``FUNCTION SPEC... --arg NAME=VALUE``."""

import argparse
import ast
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from tecgen.errors import OptionError, UsageError
from tecgen.frontend.calls.function import Spec, trace_specs
from tecgen.tools.bench import functions

_KINDS = {"f": "float", "c": "complex", "i": "int", "u": "uint", "bf": "bfloat"}


def add_call(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    parser.add_argument(
        "function",
        metavar="FUNCTION",
        nargs="?" if optional else None,
        help="an op's name, or module:function",
    )
    parser.add_argument(
        "specs", metavar="SPEC", nargs="*", help="DTYPE:SHAPE, as in f32:512,512 or float64:n,6,3"
    )
    parser.add_argument(
        "--arg", action="append", default=[], metavar="NAME=VALUE", help="an option of FUNCTION"
    )
    parser.add_argument("--grad", action="store_true", help="with the backward pass")


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target", default="cpu", help="cpu, cpu:x86-64-v3, cpu:aarch64, c, cuda, cuda:sm_90, ..."
    )


def parse_spec(text: str) -> Spec:
    dtype, colon, shape = text.partition(":")
    if not colon:
        raise OptionError(f"{text!r} is not DTYPE:SHAPE, as in f32:512,512")
    # The number is of bits, unlike in NumPy's own short names.
    if short := re.fullmatch(r"(bf|[fciu])(\d+)", dtype):
        dtype = _KINDS[short[1]] + short[2]
    sizes = [size.strip() for size in shape.split(",")] if shape else []
    return Spec([int(size) if size.isdecimal() else size for size in sizes], dtype)


def parse_options(texts: Sequence[str]) -> dict[str, Any]:
    options = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not name.isidentifier():
            raise OptionError(f"--arg {text!r} is not NAME=VALUE")
        options[name] = _literal(value)
    return options


def _literal(text: str) -> Any:
    if text in ("inf", "-inf", "nan"):
        return float(text)
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError):
        return text


def checked_call(arguments: argparse.Namespace) -> tuple[Callable[..., Any], list[Spec]]:
    """The function with its options, and its specs, once it is known that they go together."""
    function = functools.partial(functions.find(arguments.function), **parse_options(arguments.arg))
    specs = [parse_spec(text) for text in arguments.specs]
    try:
        trace_specs(function, specs)
    except UsageError:
        raise
    except Exception as error:
        if ":" not in arguments.function:
            raise
        raise OptionError(f"{arguments.function} raised {type(error).__name__}: {error}") from None
    return function, specs
