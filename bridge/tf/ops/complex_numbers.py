"""Complex tensors. The IR only moves them, so arithmetic uses the real and imaginary parts."""

from collections.abc import Callable

from bridge.common import ops
from bridge.common.ir.dtypes import (
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    DType,
    get_component_dtype,
    is_complex,
)
from bridge.common.ir.graph import Value
from bridge.tf.registry import converts


def as_pairs(z: Value) -> Value:
    """Bitcast `z` to its real and imaginary parts on a new last axis."""
    return ops.bitcast(z, get_component_dtype(z.dtype))


def from_pairs(pairs: Value) -> Value:
    return ops.bitcast(pairs, COMPLEX128 if pairs.dtype == FLOAT64 else COMPLEX64)


def apply_to_pairs(function: Callable[..., Value], *operands: Value) -> Value:
    """Apply `function` to both parts alike. It must use non-negative axes."""
    if not is_complex(operands[0].dtype):
        return function(*operands)
    return from_pairs(function(*map(as_pairs, operands)))


class ComplexParts:
    """A complex tensor as two real ones, with the arithmetic of complex numbers."""

    def __init__(self, real: Value, imag: Value) -> None:
        self.real, self.imag = real, imag

    @classmethod
    def from_value(cls, z: Value) -> ComplexParts:
        if not is_complex(z.dtype):
            return cls(z, ops.full_like(z, 0))
        return cls(*ops.unstack(as_pairs(z), -1))

    def to_value(self) -> Value:
        return from_pairs(ops.stack(ops.broadcast_together(self.real, self.imag), -1))

    def map(self, function: Callable[[Value], Value]) -> ComplexParts:
        return ComplexParts(function(self.real), function(self.imag))

    def apply_bilinear(
        self, other: ComplexParts, product: Callable[[Value, Value], Value]
    ) -> ComplexParts:
        return ComplexParts(
            product(self.real, other.real) - product(self.imag, other.imag),
            product(self.real, other.imag) + product(self.imag, other.real),
        )

    def __add__(self, other: ComplexParts | float) -> ComplexParts:
        if isinstance(other, ComplexParts):
            return ComplexParts(self.real + other.real, self.imag + other.imag)
        return ComplexParts(self.real + other, self.imag)

    def __neg__(self) -> ComplexParts:
        return self.map(ops.neg)

    def __sub__(self, other: ComplexParts) -> ComplexParts:
        return ComplexParts(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: ComplexParts) -> ComplexParts:
        return self.apply_bilinear(other, ops.mul)

    def __truediv__(self, other: ComplexParts) -> ComplexParts:
        modulus = other.modulus()  # dividing twice keeps the square from overflowing
        direction = other.conjugate().map(lambda part: part / modulus)
        return (self * direction).map(lambda part: part / modulus)

    def reciprocal(self) -> ComplexParts:
        return ComplexParts.from_value(ops.scalar(1, self.real.dtype)) / self

    def conjugate(self) -> ComplexParts:
        return ComplexParts(self.real, -self.imag)

    def multiply_by_i(self, sign: int) -> ComplexParts:
        """Multiply by i if `sign` is positive, and otherwise by -i."""
        return (
            ComplexParts(-self.imag, self.real) if sign > 0 else ComplexParts(self.imag, -self.real)
        )

    def is_zero(self) -> Value:
        return ops.eq(self.real, 0) & ops.eq(self.imag, 0)

    def mask_to_zero(self, condition: Value) -> ComplexParts:
        return self.map(lambda part: ops.select(condition, 0, part))

    def modulus(self) -> Value:
        a, b = ops.abs_(self.real), ops.abs_(self.imag)
        large, small = ops.maximum(a, b), ops.minimum(a, b)
        ratio = ops.select(ops.eq(large, small), 1, small / large)
        return large * ops.sqrt(1 + ratio * ratio)

    def angle(self) -> Value:
        return ops.atan2(self.imag, self.real)

    def sign(self) -> ComplexParts:
        return self.map(lambda part: part / self.modulus()).mask_to_zero(self.is_zero())

    def exp(self) -> ComplexParts:
        return from_polar(ops.exp(self.real), self.imag)

    def log(self) -> ComplexParts:
        return ComplexParts(ops.log(self.modulus()), self.angle())

    def sqrt(self) -> ComplexParts:
        """The larger part comes first, so that nothing cancels along the negative axis."""
        large = ops.sqrt(self.modulus() / 2 + ops.abs_(self.real) / 2)
        small = ops.select(ops.eq(large, 0), 0, ops.abs_(self.imag) / (2 * large))
        is_left_half = self.real < 0
        imag = ops.select(is_left_half, large, small)
        return ComplexParts(
            ops.select(is_left_half, small, large), ops.select(self.angle() < 0, -imag, imag)
        )

    def pow(self, exponent: ComplexParts) -> ComplexParts:
        power = (self.log() * exponent).exp().mask_to_zero(self.is_zero())
        return ComplexParts(ops.select(exponent.is_zero(), 1, power.real), power.imag)

    def sinh(self) -> ComplexParts:
        a, b = self.real, self.imag
        return ComplexParts(ops.sinh(a) * ops.cos(b), ops.cosh(a) * ops.sin(b))

    def cosh(self) -> ComplexParts:
        a, b = self.real, self.imag
        return ComplexParts(ops.cosh(a) * ops.cos(b), ops.sinh(a) * ops.sin(b))

    def tanh(self) -> ComplexParts:
        a, b = ops.tanh(self.real), ops.tan(self.imag)
        return ComplexParts(a, b) / ComplexParts(ops.full_like(a, 1), a * b)

    def asinh(self) -> ComplexParts:
        sign = ops.select(self.real < 0, ops.scalar(-1, self.real.dtype), 1)
        z = self.map(lambda part: part * sign)  # an odd function, which cancels on the left
        return (z + (z * z + 1).sqrt()).log().map(lambda part: part * sign)

    def acosh(self) -> ComplexParts:
        below, above = (self + -1).sqrt(), (self + 1).sqrt()
        real = ops.asinh((below.conjugate() * above).real)
        return ComplexParts(real, 2 * ops.atan2(below.imag, above.real))

    def atanh(self) -> ComplexParts:
        return ((self + 1).log() - (-self + 1).log()).map(lambda part: part / 2)


def from_polar(modulus: Value, angle: Value) -> ComplexParts:
    return ComplexParts(modulus * ops.cos(angle), modulus * ops.sin(angle))


def apply_bilinear(product: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """Extend the bilinear `product` of real tensors to real or complex `x` and `y`."""
    if not is_complex(x.dtype):
        return product(x, y)
    return ComplexParts.from_value(x).apply_bilinear(ComplexParts.from_value(y), product).to_value()


@converts("Complex")
def convert_complex(real: Value, imag: Value, *, Tout: DType = COMPLEX64) -> Value:
    return (
        ComplexParts(real, imag)
        .map(lambda part: ops.cast(part, get_component_dtype(Tout)))
        .to_value()
    )


@converts("Real")
def convert_real(z: Value, *, Tout: DType = FLOAT32) -> Value:
    return ops.cast(ComplexParts.from_value(z).real, Tout)


@converts("Imag")
def convert_imag(z: Value, *, Tout: DType = FLOAT32) -> Value:
    return ops.cast(ComplexParts.from_value(z).imag, Tout)


@converts("ComplexAbs")
def convert_complex_abs(z: Value, *, Tout: DType = FLOAT32) -> Value:
    return ops.cast(ComplexParts.from_value(z).modulus(), Tout)


@converts("Angle")
def convert_angle(z: Value, *, Tout: DType = FLOAT32) -> Value:
    return ops.cast(ComplexParts.from_value(z).angle(), Tout)


@converts("Conj")
def convert_conj(z: Value) -> Value:
    return ComplexParts.from_value(z).conjugate().to_value() if is_complex(z.dtype) else z
