"""The optional CPU features that LLVM can use in generated code, and how to detect each."""

from typing import NamedTuple

from tecgen.runtime import host


class Feature(NamedTuple):
    flag: str  # its name in /proc/cpuinfo
    word: str  # the word that holds its bit, as `export/runtime.h` names them
    bit: int


def _features(word: str, entries: str) -> dict[str, Feature]:
    """Each entry is ``LLVM's name:bit``, and then ``:Linux's name`` if that differs."""
    rows = (entry.split(":") for entry in entries.split())
    return {name: Feature(flag[0] if flag else name, word, int(bit)) for name, bit, *flag in rows}


FEATURES = {
    "x86_64": {
        **_features("BASIC", "sse3:0:pni ssse3:9 sse4.1:19:sse4_1 sse4.2:20:sse4_2"),
        **_features("BASIC", "movbe:22 popcnt:23"),
        **_features("BASIC_AVX", "avx:28 fma:12 f16c:29"),
        **_features("EXTENDED", "lzcnt:5:abm sse4a:6 xop:11 fma4:16 tbm:21"),
        **_features("LEAF7_B", "bmi:3:bmi1 avx2:5 bmi2:8 adx:19"),
        **_features("LEAF7_B_AVX512", "avx512f:16 avx512dq:17 avx512ifma:21 avx512cd:28"),
        **_features("LEAF7_B_AVX512", "avx512bw:30 avx512vl:31"),
        **_features("LEAF7_C", "avx512vbmi:1 avx512vbmi2:6:avx512_vbmi2 gfni:8"),
        **_features("LEAF7_C", "avx512vnni:11:avx512_vnni avx512bitalg:12:avx512_bitalg"),
        **_features("LEAF7_C", "avx512vpopcntdq:14:avx512_vpopcntdq"),
        **_features("LEAF7_D", "avx512fp16:23:avx512_fp16"),
        **_features("LEAF7_1_A", "avxvnni:4:avx_vnni avxifma:23:avx_ifma"),
        **_features("LEAF7_1_D", "avx10.1:19:avx10 egpr:21:apx"),
    },
    "aarch64": {
        **_features("HWCAP", "neon:1:asimd lse:8:atomics fullfp16:10:asimdhp rdm:12:asimdrdm"),
        **_features("HWCAP", "complxnum:14:fcma rcpc:15:lrcpc dotprod:20:asimddp sve:22"),
        **_features("HWCAP", "fp16fml:23:asimdfhm rcpc-immo:26:ilrcpc"),
        **_features("HWCAP2", "sve2:1 i8mm:13"),
    },
}


def absent_from_host() -> list[str]:
    cpu = host.cpu()
    known = FEATURES.get(cpu.architecture, {})
    # Without /proc, the features are NumPy's, whose names are close to LLVM's.
    return [n for n, f in known.items() if not {f.flag, n.replace(".", "")} & cpu.features]
