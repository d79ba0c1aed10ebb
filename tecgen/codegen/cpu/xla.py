"""The function by which XLA calls any kernel, with no Python in between.

It follows version 0.2 of ``xla/ffi/api/c_api.h``, which is JAX 0.9's: XLA refuses a handler that is
newer than itself. ``runtime/xla.py`` has the records that it reads.
"""

from collections.abc import Sequence
from typing import Any

from tecgen.codegen.cpu.build import CpuBuild
from tecgen.codegen.cpu.native import NativeFunction, as_address, as_pointer
from tecgen.codegen.cpu.systems import system_of
from tecgen.codegen.memory import Array
from tecgen.codegen.target import host_target
from tecgen.codegen.tir import ir, tirx, tvm
from tecgen.codegen.values import Value
from tecgen.ir.dtypes import BOOL
from tecgen.ir.graph import Program
from tecgen.runtime import files
from tecgen.runtime.interrupts import WatchField
from tecgen.runtime.loader import DATA_POINTER_OFFSET, Artifact
from tecgen.runtime.xla import BUCKETS, CallField

# Places in XLA's structures, in 64-bit words
_EXTENSION, _API, _ARGUMENTS, _RESULTS, _ATTRIBUTES = 1, 2, 7, 12, 20
_ITEMS, _BUFFER_DATA, _METADATA, _API_VERSION, _CREATE_ERROR = 2, 3, 3, 3, 6
_VERSION, _IS_METADATA = 2 << 32, 1
_CANCELLED, _NOT_FOUND, _OUT_OF_RANGE = 1, 5, 11
_TVM_INTEGER = 1

# TIR has no globals, and its plain functions return nothing but 0. The last two follow TVM's
# calling convention, and give Python the addresses of the first two.
_ENTRIES = f"""
@records = internal global [{BUCKETS + 2} x i64] zeroinitializer
define internal i64 @handler(i64 %frame) {{
  %error = alloca i64
  call i32 @answer(i64 %frame, i64 ptrtoint (ptr @records to i64), ptr %error)
  %found = load i64, ptr %error
  ret i64 %found
}}
""" + "".join(
    f"""
define i32 @__tvm_ffi_{name}(ptr %self, ptr %arguments, i32 %count, ptr %result) {{
  store {{ i64, ptr }} {{ i64 {_TVM_INTEGER}, ptr @{name} }}, ptr %result
  ret i32 0
}}
"""
    for name in ("records", "handler")
)


class _Handler(NativeFunction):
    def __init__(self) -> None:
        super().__init__(for_reading=False)
        self._frame = self.words(self.integer(self.parameter("frame")))
        records = self.words(self.integer(self.parameter("records")))
        self._error = self.integers("error", self.parameter("error", "handle"))
        self._error[0] = self.number(0)
        is_query = self.variable(self.constant(False, BOOL))
        with self.when(self._frame[_EXTENSION] > 0):
            extension = self.words(self._frame[_EXTENSION])
            is_query.value = extension[1].masked(0xFFFFFFFF).equals(_IS_METADATA)
            with self.when(is_query.value):
                self.words(extension[_METADATA])[_API_VERSION] = self.number(_VERSION)
        with self.when(~is_query.value):
            record = self._find(records)
            with self.when(record > 0):
                self._run(self.words(record), records[BUCKETS + 1])
            with self.otherwise():
                self._fail(records[BUCKETS], _NOT_FOUND)

    def words(self, address: Value) -> Array:
        return self.integers("words", as_pointer(address.parts[0]))

    def _find(self, records: Array) -> Value:
        digest = self.words(self.words(self.words(self._frame[_ATTRIBUTES])[0])[1])[0]
        record = self.variable(records[self.as_index(digest.masked(BUCKETS - 1))])
        going = self.variable(record.value > 0)
        with self.repeat(going):
            fields = self.words(record.value)
            is_it = fields[CallField.DIGEST].equals(digest)
            record.value = is_it.select(record.value, fields[CallField.NEXT])
            going.value = ~is_it & (record.value > 0)
        return record.value

    def _run(self, record: Array, interrupted: Value) -> None:
        """The last two results are the kernel's scratch, and room for the list of its arguments."""
        (given, arguments), (made, results) = (
            (self.as_index(self._frame[place]), self.words(self._frame[place + _ITEMS]))
            for place in (_ARGUMENTS, _RESULTS)
        )
        listed, count = (
            self.words(self.words(results[made - 1])[_BUFFER_DATA]),
            self.variable(self.number(0)),
        )

        def add(array: Value) -> None:
            place = self.as_index(count.value)
            listed[2 * place], listed[2 * place + 1] = self.number(_TVM_INTEGER), array
            count.value = count.value + 1

        # A kernel reads nothing of an array but the pointer to its data.
        as_array = 8 * _BUFFER_DATA - DATA_POINTER_OFFSET
        add(record[CallField.TABLE])
        add(results[made - 2] + as_array)
        for n in self.loop(given):
            add(arguments[n] + as_array)
        for n in self.loop(self.as_index(record[CallField.CONSTANT_COUNT])):
            add(self.words(record[CallField.CONSTANTS])[n])
        for n in self.loop(made - 2):
            add(results[n] + as_array)
        self._call_kernel(record, self.integer(as_address(listed.address())), count.value)
        with self.when(record[CallField.COMPLAINTS] > 0):
            fault = self.words(results[made - 3])[_BUFFER_DATA]
            code = self._helper("fault", "i64 %at", _LOAD_INT32, [fault.parts[0]])
            with self.when(code > 0):
                self._fail(
                    self.words(record[CallField.COMPLAINTS])[self.as_index(code - 1)], _OUT_OF_RANGE
                )
        watch = self.words(record[CallField.WATCH])
        is_main = watch[WatchField.MAIN_THREAD].equals(system_of(host_target()).this_thread(self))
        with self.when(is_main & (watch[WatchField.IS_STOPPED] > 0)):
            watch[WatchField.IS_STOPPED] = self.number(0)
            self._fail(interrupted, _CANCELLED)

    def _call_kernel(self, record: Array, arguments: Value, count: Value) -> None:
        blas_threads = self.variable(self.number(1))
        with self.when(record[CallField.GET_BLAS_THREADS] > 0):
            blas_threads.value = self.result_of(record[CallField.GET_BLAS_THREADS].parts[0])
        with self.when(blas_threads.value > 1):
            self._calling(record[CallField.SET_BLAS_THREADS], self.number(1))
        nothing = self._struct([self.number(0)] * 2)
        self._calling(record[CallField.CALL], record[CallField.FUNCTION], arguments, count, nothing)
        with self.when(blas_threads.value > 1):
            self._calling(record[CallField.SET_BLAS_THREADS], blas_threads.value)

    def _fail(self, message: Value, code: int) -> None:
        request = self._struct([self.number(28), self.number(0), message, self.number(code)])
        self._error[0] = self._calling(self.words(self._frame[_API])[_CREATE_ERROR], request)

    def _struct(self, fields: Sequence[Value]) -> Value:
        cells = self.allocate("int64", len(fields))
        for number, field in enumerate(fields):
            self.emit(tirx.BufferStore(cells, field.parts[0], [number]))
        return self.integer(as_address(tirx.address_of(cells[0])))

    def _calling(self, address: Value, *arguments: Value) -> Value:
        listed = ", ".join(f"i64 %a{n}" for n in range(len(arguments)))
        body = f"%f = inttoptr i64 %at to ptr\n%result = call i64 %f({listed})\nret i64 %result"
        values = [value.parts[0] for value in (address, *arguments)]
        return self._helper(f"calling{len(arguments)}", f"i64 %at, {listed}", body, values)


_LOAD_INT32 = (
    "%p = inttoptr i64 %at to ptr\n%x = load i32, ptr %p\n%y = sext i32 %x to i64\nret i64 %y"
)


class _HandlerModule:
    is_for_c = True

    def ir_module(self, _: None) -> Any:
        function = _Handler().function().with_attr("global_symbol", "answer")
        return tvm.IRModule({ir.GlobalVar("answer"): function})


class _HandlerBuild(CpuBuild):
    def _compile(self, module: Any) -> Any:
        """LLVM code that TIR imports is only ever inlined, so the entries are added as text."""
        text = super()._compile(module).inspect_source("ll") + _ENTRIES
        with files.temporary("handler.ll") as path:
            files.require_room(path, lambda: len(text))
            path.write_text(text)
            return tvm.get_global_func("ffi.Module.load_from_file.ll")(str(path), "ll")


def handler_artifact() -> Artifact:
    module: Any = _HandlerModule()
    return Artifact(_HandlerBuild(Program((), ()), [], host_target()).object_code(module), [])
