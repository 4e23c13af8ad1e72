"""Values of any dtype in a packet of lanes. With one lane they are plain scalars."""

import struct
from collections.abc import Callable, Sequence

import numpy as np

from autobatch.engines.native.assembly import Code, Reg, word
from autobatch.engines.native.target import Target
from autobatch.instructions import BOOL, DType, Operand


def stored_type(dtype: DType) -> str:
    """The LLVM type of one element in memory."""
    return {"f4": "float", "f8": "double"}.get(dtype.str[1:], f"i{8 * dtype.itemsize}")


class Lanes:
    def __init__(self, code: Code, target: Target, width: int) -> None:
        self.code, self.target, self.width = code, target, width
        # The integer that fills a lane.
        self.whole = np.dtype(f"i{target.lane_bits // 8}")
        # Without mask registers, a bool is as wide as its lane, or each use would repack it.
        self._bool = "i1" if width == 1 or target.form == "avx512" else stored_type(self.whole)

    def of(self, element: str) -> str:
        return element if self.width == 1 else f"<{self.width} x {element}>"

    def element(self, dtype: DType) -> str:
        return self._bool if dtype.kind == "b" else stored_type(dtype)

    def type(self, dtype: DType) -> str:
        return self.of(self.element(dtype))

    def holder(self, x: Operand) -> str:
        """The type of the register for a scalar, or for the address of a buffer."""
        return "ptr" if x.type.shape else self.type(x.type.dtype)

    def literal(self, element: str, value: float) -> Reg:
        if element in ("float", "double"):
            text = "0x" + struct.pack(">d", value).hex()
        else:
            text = ("true" if value else "false") if element == "i1" else str(int(value))
        return Reg(self.of(element), text if self.width == 1 else f"splat ({element} {text})")

    def constant(self, value: float, dtype: DType) -> Reg:
        return self.literal(self.element(dtype), -int(value) if dtype.kind == "b" else value)

    def like(self, model: Reg, value: Reg | float) -> Reg:
        return value if isinstance(value, Reg) else self.literal(element_of(model), value)

    @property
    def all(self) -> Reg:
        return self.constant(True, BOOL.dtype)

    @property
    def none(self) -> Reg:
        return self.constant(False, BOOL.dtype)

    def op(self, opcode: str, a: Reg, b: Reg | float) -> Reg:
        return self.code.op(opcode, a, self.like(a, b))

    def convert(self, opcode: str, value: Reg, element: str) -> Reg:
        return self.code.convert(opcode, value, self.of(element))

    def intrinsic(self, name: str, first: Reg, *others: Reg | float) -> Reg:
        args = [self.like(first, x) for x in others]
        return self.code.call(first.type, f"llvm.{name}.{mangled(first.type)}", first, *args)

    def mask(self, bits: Reg) -> Reg:
        """The bool of an `i1` in each lane."""
        return self.convert("sext", bits, self._bool)

    def bits(self, mask: Reg) -> Reg:
        """The `i1` of a bool in each lane."""
        return mask if self._bool == "i1" else Reg(self.of("i1"), self.op("icmp slt", mask, 0).name)

    def compare(self, opcode: str, a: Reg, b: Reg | float) -> Reg:
        return self.mask(Reg(self.of("i1"), self.op(opcode, a, b).name))

    def select(self, mask: Reg, a: Reg, b: Reg | float) -> Reg:
        return self.code.select(self.bits(mask), a, self.like(a, b))

    def negate(self, mask: Reg) -> Reg:
        return self.op("xor", mask, -1)

    def as_integer(self, mask: Reg) -> Reg:
        """A scalar with one bit for each lane."""
        packed = self.code.convert("bitcast", self.bits(mask), f"i{self.width}")
        return self.code.convert("zext", packed, "i64")

    def any(self, mask: Reg) -> Reg:
        return mask if self.width == 1 else self.code.test("ne", self.as_integer(mask), 0)

    def count(self, mask: Reg) -> Reg:
        return self.code.call("i64", "llvm.ctpop.i64", self.as_integer(mask))

    def splat(self, scalar: Reg) -> Reg:
        if self.width == 1:
            return scalar
        if scalar.type == "i1":
            return self.code.select(scalar, self.all, self.none)
        kind = self.of(scalar.type)
        first = self.code.emit(kind, f"insertelement {kind} poison, {scalar}, i64 0")
        return self.code.emit(
            kind, f"shufflevector {first}, {kind} poison, {self.of('i32')} zeroinitializer"
        )

    def lane(self, vector: Reg, at: Reg) -> Reg:
        return self.code.emit(element_of(vector), f"extractelement {vector}, {at}")

    def numbered(self, first: Reg) -> Reg:
        """`first`, `first + 1`, and so on, as the integer that fills a lane."""
        element = stored_type(self.whole)
        steps = Reg(self.of(element), f"<{', '.join(f'{element} {x}' for x in range(self.width))}>")
        return self.code.op("add", self.splat(self.code.convert("trunc", first, element)), steps)

    def below(self, count: Reg) -> Reg:
        """The mask of the first `count` lanes. The count must fit a lane."""
        count = self.code.convert("trunc", count, stored_type(self.whole))
        return self.compare("icmp slt", self.numbered(word(0)), self.splat(count))

    @property
    def wide(self) -> "Lanes":
        """The lanes of 64 bits in one register."""
        target = self.target.with_lanes(64)
        return Lanes(self.code, target, target.width)

    def split(self, value: Reg) -> list[Reg]:
        """A packet in as many parts as it takes registers, at 64 bits a lane."""
        width = self.wide.width
        return [
            self._shuffle(value, value, range(at, at + width)) for at in range(0, self.width, width)
        ]

    def join(self, parts: Sequence[Reg]) -> Reg:
        return self._shuffle(parts[0], parts[-1], range(self.width))

    def _shuffle(self, first: Reg, second: Reg, picks: range) -> Reg:
        order = f"<{len(picks)} x i32> <{', '.join(f'i32 {at}' for at in picks)}>"
        kind = f"<{len(picks)} x {element_of(first)}>"
        return (
            first
            if kind == first.type
            else self.code.emit(kind, f"shufflevector {first}, {second}, {order}")
        )

    def from_stored(self, value: Reg, dtype: DType) -> Reg:
        return self.compare("icmp ne", value, 0) if dtype.kind == "b" else value

    def to_stored(self, value: Reg, dtype: DType) -> Reg:
        return self.convert("zext", self.bits(value), "i8") if dtype.kind == "b" else value

    def load(self, column: Reg, row: Reg, dtype: DType, only: Reg | None = None) -> Reg:
        """Read from `row` on. With the mask `only`, no other row's memory is touched."""
        kind, address = (
            self.of(stored_type(dtype)),
            self.code.offset(column, stored_type(dtype), row),
        )
        if only is None:
            return self.from_stored(self.code.load(kind, address, ", align 1"), dtype)
        name = f"llvm.masked.load.{mangled(kind)}.p0"
        value = self.code.call(kind, name, address, self.bits(only), Reg(kind, "zeroinitializer"))
        return self.from_stored(value, dtype)

    def store(
        self, value: Reg, column: Reg, row: Reg, dtype: DType, only: Reg | None = None
    ) -> None:
        value, address = (
            self.to_stored(value, dtype),
            self.code.offset(column, stored_type(dtype), row),
        )
        code, done = self.code, self.code.label()
        if only is None:
            return code.store(value, address, ", align 1")
        if self.target.form == "avx2":
            # A masked store takes a dozen cycles on Zen.
            with code.when(code.test("eq", self.as_integer(only), (1 << self.width) - 1)):
                code.store(value, address, ", align 1")
                code.jump(done)
        code.call(
            "void", f"llvm.masked.store.{mangled(value.type)}.p0", value, address, self.bits(only)
        )
        code.begin(done)

    def gather(self, array: Reg | None, index: Reg, dtype: DType, suffix: str = "") -> Reg:
        """Each lane's element of `array`, or with no array what is at each lane's address.

        Separate loads are as quick as a gather instruction, and on some processors far quicker.
        """
        code, element = self.code, stored_type(dtype)

        def read(at: Reg) -> Reg:
            place = (
                code.offset(array, element, at) if array else code.convert("inttoptr", at, "ptr")
            )
            return code.load(element, place, suffix)

        if self.width == 1:
            return self.from_stored(read(index), dtype)
        found = Reg(self.of(element), "poison")
        for at in map(word, range(self.width)):
            found = code.emit(
                found.type, f"insertelement {found}, {read(self.lane(index, at))}, {at}"
            )
        return self.from_stored(found, dtype)

    def each(self, mask: Reg, args: Sequence[Reg], rest: Reg, compute: Callable[..., Reg]) -> Reg:
        """`compute` on the scalars of each lane in `mask`, one by one, and `rest` elsewhere."""
        code = self.code
        if self.width == 1:
            result = code.variable(rest)
            with code.when(mask):
                result.set(compute(*args))
            return result.get()
        sources, result = [code.variable(arg) for arg in args], code.variable(rest)
        waiting = code.variable(self.as_integer(mask))
        with code.loop() as done:
            code.jump_if(code.test("eq", left := waiting.get(), 0), done)
            at = code.call("i64", "llvm.cttz.i64", left, Reg("i1", "true"))
            waiting.set(code.op("and", left, code.op("sub", left, 1)))
            kinds = [element_of(arg) for arg in args]
            value = compute(
                *(
                    code.load(k, code.offset(x.address, k, at))
                    for k, x in zip(kinds, sources, strict=True)
                )
            )
            code.store(value, code.offset(result.address, value.type, at))
        return result.get()

    def patched(
        self, usual: Reg, unusual: Reg, args: Sequence[Reg], compute: Callable[..., Reg]
    ) -> Reg:
        """`usual`, but with `compute` for the few lanes in the mask `unusual`."""
        result = self.code.variable(usual)
        with self.code.when(self.any(unusual), rare=True):
            result.set(self.each(unusual, args, usual, compute))
        return result.get()


def is_packet(value: Reg) -> bool:
    return value.type.startswith("<")


def element_of(value: Reg) -> str:
    return value.type.strip("<>").rpartition(" ")[2]


def mangled(kind: str) -> str:
    """A type as it is spelled in the name of an intrinsic."""
    count, _, element = kind.strip("<>").rpartition(" x ")
    return (f"v{count}" if count else "") + {"float": "f32", "double": "f64", "ptr": "p0"}.get(
        element, element
    )
