"""cuSOLVER and cuBLAS on SciPy, with the prototypes of ``cusolverDn.h`` and ``cublas_api.h``.

It refuses what NVIDIA's documentation forbids, and also NaN in a matrix that is to be factored, on
which the real one is undefined.
"""

import ctypes
import subprocess
import tempfile
import traceback

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

_INVALID_VALUE = 3
_DTYPES = {"S": "float32", "D": "float64", "C": "complex64", "Z": "complex128"}
_KINDS = {"p": ctypes.c_void_p, "i": ctypes.c_int, "c": ctypes.c_byte, "l": ctypes.c_int64}
_KINDS["s"] = ctypes.c_void_p
# The parameters after the handle: pointers, ints, chars, longs, and scalars on the host.
_PROTOTYPES = {
    "gesvd_bufferSize": "iip",
    "gesvd": "cciipippipipipp",
    "geqrf_bufferSize": "iipip",
    "geqrf": "iipippip",
    "orgqr_bufferSize": "iiipipp",
    "orgqr": "iiipippip",
    "ormqr_bufferSize": "iiiiipippip",
    "ormqr": "iiiiipippipip",
    "syevd_bufferSize": "iiipipp",
    "syevd": "iiipippip",
    "getrf_bufferSize": "iipip",
    "getrf": "iipippp",
    "getrs": "iiipippip",
    "potrf_bufferSize": "iipip",
    "potrf": "iipipip",
}
_BLAS_PROTOTYPES = {"trsm_v2": "iiiiiispipi", "gemmStridedBatched_64": "iilllspllpllsplll"}


class Cusolver:
    def __init__(self, driver):
        self.driver, self.stream, self.calls, self._queued = driver, None, [], []
        self.fails_to_converge = lambda matrix: False
        self._define("Create", "", self._create)
        self._define("SetStream", "p", lambda handle, stream: setattr(self, "stream", stream))
        self.cublasCreate_v2, self.cublasSetStream_v2 = (
            self.cusolverDnCreate,
            self.cusolverDnSetStream,
        )
        for prefix, dtype in _DTYPES.items():
            routines = _Routines(self, np.dtype(dtype))
            for name, kinds in _PROTOTYPES.items():
                public = name.replace("or", "un").replace("sy", "he") if prefix in "CZ" else name
                self._define(prefix + public, kinds, routines.entry(name))
            for name, kinds in _BLAS_PROTOTYPES.items():
                self._define(prefix + name, kinds, routines.blas_entry(name), "cublas")

    def _create(self, handle):
        assert not self.driver.mock_is_unsafe(), "a handle is made during a capture"
        _store(handle, 1, ctypes.c_void_p)

    def enqueue(self, work):
        """Runs it now, or else whenever the graph that is being captured is replayed."""
        self._queued.append(callback := ctypes.CFUNCTYPE(ctypes.c_int)(_guarded(work)))
        assert self.driver.mock_enqueue(ctypes.c_void_p(self.stream), callback) == 0

    def in_c(self):
        """Source with a symbol for each routine, which calls on to its code in Python."""
        kinds = {ctypes.c_void_p: "void *", ctypes.c_int: "int", ctypes.c_byte: "signed char"}
        lines = []
        for name, routine in vars(self).items():
            if name.startswith(("cusolver", "cublas")):
                types = [kinds.get(kind, "long long") for kind in routine.argtypes]
                address = ctypes.cast(routine, ctypes.c_void_p).value
                parameters = ", ".join(f"{kind} a{n}" for n, kind in enumerate(types))
                arguments = ", ".join(f"a{n}" for n in range(len(types)))
                call = f"((int (*)({', '.join(types)})){address})({arguments})"
                lines.append(f"int {name}({parameters}) {{ return {call}; }}\n")
        return "".join(lines)

    def export_symbols(self):
        """Makes it look like a shared library, which code in C can be linked with as it loads."""
        with tempfile.TemporaryDirectory() as folder:
            command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", path := f"{folder}/routines.so"]
            subprocess.run(command, input=self.in_c(), text=True, check=True)
            self._name = ctypes.CDLL(path)._name

    def wait(self):
        assert self.driver.cuStreamSynchronize(ctypes.c_void_p(self.stream)) == 0

    def _define(self, name, kinds, function, library="cusolverDn"):
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *(_KINDS[kind] for kind in "p" + kinds))
        setattr(self, library + name, prototype(_guarded(function)))


def _guarded(function):
    def guarded(*arguments):
        try:
            function(*arguments)
        except Exception:
            traceback.print_exc()
            return _INVALID_VALUE
        return 0

    return guarded


def _store(address, value, kind=ctypes.c_int):
    kind.from_address(address).value = value


class _Routines:
    def __init__(self, owner, dtype):
        self._owner, self._dtype, self._real = owner, dtype, np.finfo(dtype).dtype

    def entry(self, name):
        def call(handle, *arguments):
            assert handle == 1
            if name.endswith("_bufferSize"):
                sizes = [
                    x for x, kind in zip(arguments, _PROTOTYPES[name], strict=True) if kind == "i"
                ]
                return _store(arguments[-1], self._workspace(*sizes))
            self._owner.calls.append((name, self._owner.stream))
            self._owner.enqueue(lambda: work(*arguments))
            if name in ("gesvd", "syevd"):  # they iterate on the host
                self._owner.wait()

        def work(*arguments):
            self._vector(arguments[-1], 1, "int32")[0] = getattr(self, name)(*arguments[:-1])

        return call

    def blas_entry(self, name):
        def call(handle, *arguments):
            assert handle == 1
            given = [
                np.frombuffer(ctypes.string_at(x, self._dtype.itemsize), self._dtype)[0]
                if kind == "s"
                else x
                for x, kind in zip(arguments, _BLAS_PROTOTYPES[name], strict=True)
            ]
            self._owner.calls.append((name, self._owner.stream))
            self._owner.enqueue(lambda: getattr(self, name)(*given))

        return call

    def _workspace(self, *sizes):
        """Depends on every argument of the query, so that a wrong query is noticed."""
        return 1 + sum(number * size for number, size in enumerate(sizes, 1))

    def _use(self, work, length, *sizes):
        assert length == self._workspace(*sizes), "the workspace is not the one that was queried"
        self._vector(work, length)[:] = np.nan

    def _vector(self, address, length, dtype=None):
        dtype = np.dtype(dtype or self._dtype)
        assert self._owner.driver.mock_is_allocated(address, length * dtype.itemsize)
        return np.frombuffer(
            (ctypes.c_char * (length * dtype.itemsize)).from_address(address), dtype
        )

    def _matrix(self, address, rows, columns, leading):
        assert leading >= max(rows, 1), "a leading dimension is too small"
        if not rows * columns:
            return np.empty((rows, columns), self._dtype)
        held, size = self._vector(address, leading * (columns - 1) + rows), self._dtype.itemsize
        return np.lib.stride_tricks.as_strided(held, (rows, columns), (size, leading * size))

    def _input(self, *place):
        matrix = self._matrix(*place)
        assert np.isfinite(matrix).all(), "a matrix is not finite"
        return matrix

    def _lapack(self, name):
        name = name.replace("or", "un").replace("sy", "he") if self._dtype.kind == "c" else name
        return get_lapack_funcs(name, dtype=self._dtype)

    def gesvd(self, jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, work, length, real_work):
        assert m >= n, "gesvd needs m >= n"
        assert jobu == jobvt and chr(jobu) in "NSA" and ldu >= m and ldvt >= n
        self._use(work, length, m, n)
        self._vector(real_work, n - 1, self._real)[:] = np.nan
        matrix, job = self._input(a, m, n, lda), chr(jobu)
        left, values, right, info = self._lapack("gesvd")(matrix, job != "N", job == "A")
        info = info or self._owner.fails_to_converge(matrix)
        self._vector(s, n, self._real)[:] = values
        if job != "N":
            self._matrix(u, *left.shape, ldu)[:], self._matrix(vt, n, n, ldvt)[:] = left, right
        matrix[:] = np.nan
        return info

    def geqrf(self, m, n, a, lda, tau, work, length):
        self._use(work, length, m, n, lda)
        matrix = self._input(a, m, n, lda)
        matrix[:], self._vector(tau, min(m, n))[:], _, info = self._lapack("geqrf")(matrix)
        return info

    def orgqr(self, m, n, k, a, lda, tau, work, length):
        assert m >= n >= k, "orgqr needs m >= n >= k"
        self._use(work, length, m, n, k, lda)
        matrix = self._input(a, m, n, lda)
        matrix[:], _, info = self._lapack("orgqr")(matrix, self._vector(tau, k))
        return info

    def ormqr(self, side, trans, m, n, k, a, lda, tau, c, ldc, work, length):
        assert side == 0 and m >= k and trans in (0, 2 if self._dtype.kind == "c" else 1)
        self._use(work, length, side, trans, m, n, k, lda, ldc)
        right = self._matrix(c, m, n, ldc)
        given = self._input(a, m, k, lda), self._vector(tau, k), right
        right[:], _, info = self._lapack("ormqr")("L", "NTC"[trans], *given, 64 * max(n, 1))
        return info

    def trsm_v2(self, side, uplo, trans, unit, m, n, alpha, a, lda, b, ldb):
        assert side == 0
        left, right = self._matrix(a, m, m, lda), self._matrix(b, m, n, ldb)
        solve = get_blas_funcs("trsm", dtype=self._dtype)
        right[:] = solve(alpha, left, right, lower=not uplo, trans_a=trans, diag=unit)

    def gemmStridedBatched_64(self, how_a, how_b, m, n, k, alpha, *rest):
        a, b, (beta, *c, count) = rest[:3], rest[3:6], rest[6:]
        assert beta == 0 and min(m, n, k, count) >= 0

        def matrix(how, rows, columns, item, address, leading, stride):
            place = (address or 0) + item * stride * self._dtype.itemsize
            x = self._matrix(place, *((columns, rows) if how else (rows, columns)), leading)
            return [x, x.T, x.T.conj()][how]

        for item in range(count):
            product = matrix(how_a, m, k, item, *a) @ matrix(how_b, k, n, item, *b)
            matrix(0, m, n, item, *c)[:] = alpha * product

    def syevd(self, jobz, uplo, n, a, lda, w, work, length):
        assert jobz == 1 and uplo in (0, 1)
        self._use(work, length, jobz, uplo, n, lda)
        matrix = self._input(a, n, n, lda)
        failed = self._owner.fails_to_converge(matrix)
        self._vector(w, n, self._real)[:], matrix[:], info = self._lapack("syevd")(
            matrix, lower=not uplo
        )
        return info or failed

    def getrf(self, m, n, a, lda, work, pivots):
        self._use(work, self._workspace(m, n, lda), m, n, lda)
        matrix = self._input(a, m, n, lda)
        matrix[:], rows, info = self._lapack("getrf")(matrix)
        self._vector(pivots, min(m, n), "int32")[:] = rows + 1
        return info

    def getrs(self, trans, n, sides, a, lda, pivots, b, ldb):
        right, rows = self._input(b, n, sides, ldb), self._vector(pivots, n, "int32") - 1
        assert ((rows >= 0) & (rows < n)).all(), "a pivot is out of range"
        right[:], info = self._lapack("getrs")(self._matrix(a, n, n, lda), rows, right, trans)
        return info

    def potrf(self, uplo, n, a, lda, work, length):
        self._use(work, length, uplo, n, lda)
        matrix = self._input(a, n, n, lda)
        matrix[:], info = self._lapack("potrf")(matrix, lower=not uplo, clean=False)
        return info
