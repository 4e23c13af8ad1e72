"""The processor to compile for."""

import functools
import os
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

_AVX2 = ("avx2", "fma", "bmi", "bmi2", "popcnt")
_AVX512 = (*_AVX2, "avx512f", "avx512dq", "avx512bw", "avx512vl")


@dataclass(frozen=True, slots=True)
class Target:
    """`form` is "avx512", "avx2" or "portable". A packet has `width` lanes of `lane_bits` each."""

    form: str
    width: int
    cpu: str
    features: str
    registers: int
    fused_multiply_add: bool
    lane_bits: int = 64

    def with_lanes(self, bits: int) -> "Target":
        """The same registers, cut into lanes of another size."""
        return replace(self, width=self.width * self.lane_bits // bits, lane_bits=bits)


@functools.cache
def available_targets() -> dict[str, Target]:
    """The forms that this processor runs, best first."""
    features, cpu = llvm.get_host_cpu_features(), llvm.get_host_cpu_name()
    arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    targets: dict[str, Target] = {}
    for form, needs, width, registers, lesser_cpu in (
        ("avx512", _AVX512, 8, 32, ""),
        ("avx2", _AVX2, 4, 16, "x86-64-v3"),
        ("portable", (), 4, 16 if arm else 8, "x86-64-v2"),
    ):
        if all(features.get(name) for name in needs):
            # A lesser form uses no instruction that the processors it is meant for lack.
            name, extras = (lesser_cpu, "") if targets else (cpu, features.flatten())
            targets[form] = Target(form, width, name, extras, registers, bool(needs) or arm)
    return targets


def current_target() -> Target:
    """The best form, or the one that the environment variable AUTOBATCH_TARGET names."""
    targets = available_targets()
    form = os.environ.get("AUTOBATCH_TARGET") or next(iter(targets))
    if form not in targets:
        raise ValueError(f"AUTOBATCH_TARGET is {form!r}, but this processor runs {list(targets)}")
    return targets[form]
