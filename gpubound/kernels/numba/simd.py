"""Explicit SIMD vectors for Numba, as portable LLVM operations.

Numba's own vectoriser neither keeps a tile of sums in registers nor reorders a float sum without
fast-math, which would also let it drop the NaN that pads our rows.

Vectors support arithmetic, and comparisons, which give masks; masks support ``&``. The second
operand may be a scalar.
Each function below has Numba's intrinsic form: it is called with types and returns a signature
and the code to emit.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
VECTOR_BYTES = 64 if "+avx512f" in _CPU_FEATURES else 32

I32, I64 = ir.IntType(32), ir.IntType(64)
_MAY_FUSE = ["contract"]  # a product and a sum into one instruction; nothing is reordered


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lane_count = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lane_count))


def get_vector_type(dtype: Any) -> Vector:
    return Vector(dtype, 8 * VECTOR_BYTES // dtype.bitwidth)


def _call_intrinsic(builder: Any, name: str, *args: Any) -> Any:
    """Call the LLVM intrinsic ``name`` on vectors of one type."""
    vector = args[0].type
    signature = ir.FunctionType(vector, [vector] * len(args))
    full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), args)


def pick_lanes(builder: Any, vector: Any, lane_indices: Any) -> Any:
    lane_indices = list(lane_indices)
    return builder.shuffle_vector(
        vector, vector, ir.VectorType(I32, len(lane_indices))(lane_indices)
    )


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_add(builder: Any, a: Any, b: Any) -> Any:
    if isinstance(a.type.element, ir.IntType):
        return builder.add(a, b)
    return builder.fadd(a, b, flags=_MAY_FUSE)


def _reduce_lanes(builder: Any, vector: Any, combine: Callable[..., Any], lanes: int) -> Any:
    """Combine the two halves of a vector until it has ``lanes`` lanes."""
    while (count := vector.type.count) > lanes:
        low, high = range(count // 2), range(count // 2, count)
        vector = combine(
            builder, pick_lanes(builder, vector, low), pick_lanes(builder, vector, high)
        )
    return vector


def _convert_lanes(builder: Any, vector: Any, element: Any) -> Any:
    """Convert each lane between float32 and float64."""
    if vector.type.element == element:
        return vector
    convert = builder.fpext if element == ir.DoubleType() else builder.fptrunc
    return convert(vector, ir.VectorType(element, vector.type.count))


def _broadcast_value(
    context: Any, builder: Any, value: Any, value_type: Any, vector: Vector
) -> Any:
    """Broadcast a scalar to every lane. Return a vector unchanged."""
    if isinstance(value_type, Vector):
        return value
    empty = context.get_value_type(vector)(ir.Undefined)
    number = context.cast(builder, value, value_type, vector.dtype)
    return pick_lanes(
        builder, builder.insert_element(empty, number, I32(0)), [0] * vector.lane_count
    )


def _define_operator(
    symbol: Any, generate_code: Callable[..., Any], returns_mask: bool = False
) -> None:
    @type_callable(symbol)
    def _declare_type(context: Any) -> Any:
        def infer_type(a: Any, b: Any) -> Any:
            if isinstance(a, Vector) and (a == b or isinstance(b, types.Number)):
                return Vector(types.boolean, a.lane_count) if returns_mask else a
            return None

        return infer_type

    @lower_builtin(symbol, Vector, Vector)
    @lower_builtin(symbol, Vector, types.Number)
    def _lower_operator(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, value_type = signature.args
        return generate_code(
            builder, args[0], _broadcast_value(context, builder, args[1], value_type, vector)
        )


_define_operator(operator.add, _emit_add)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_MAY_FUSE))
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), True)
_define_operator(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), True)
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), True)
_define_operator(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), True)


def _define_binary(combine: Callable[..., Any]) -> Any:
    def type_binary(_: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda _, builder, __, args: combine(builder, *args)

    return intrinsic(type_binary)


def _define_unary(name: str) -> Any:
    def type_unary(_: Any, a: Any) -> Any:
        return a(a), lambda _, builder, __, args: _call_intrinsic(builder, name, *args)

    return intrinsic(type_unary)


def _define_reduction(combine: Callable[..., Any]) -> Any:
    def type_reduction(_: Any, a: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.extract_element(_reduce_lanes(builder, args[0], combine, 1), I32(0))

        return a.dtype(a), generate_code

    return intrinsic(type_reduction)


# Where either argument is NaN, these two give the second.
minimum = _define_binary(_emit_minimum)
maximum = _define_binary(_emit_maximum)
absolute = _define_unary("fabs")
sqrt = _define_unary("sqrt")
# Costs nothing, and makes LLVM add into this value's own register. Without it a loop of squares
# shuffles its sums between registers and runs up to 40% slower.
fence_register = _define_unary("arithmetic.fence")
lane_sum = _define_reduction(_emit_add)
lane_min = _define_reduction(_emit_minimum)
lane_max = _define_reduction(_emit_maximum)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], _broadcast_value(context, builder, args[1], a, b), args[2])

    return b(mask, a, b), generate_code


@intrinsic
def power(_: Any, base: Any, exponent: Any) -> Any:
    """Raise to a power. LLVM multiplies for a constant multiple of 0.5, and else calls pow."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        call = _call_intrinsic(
            builder, "pow", args[0], _broadcast_value(context, builder, args[1], exponent, base)
        )
        call.fastmath.update(["afn", "reassoc", "nsz", "ninf"])
        return call

    return base(base, exponent), generate_code


@intrinsic
def get_pointer(_: Any, memory: Any, offset: Any) -> Any:
    """Point ``offset`` elements into an array's data, or beyond another pointer.

    A pointer does not keep its array alive: take it only from a kernel's arguments.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = args[0]
        if isinstance(memory, types.Array):
            start = context.make_array(memory)(context, builder, start).data
        return builder.gep(start, [args[1]])

    return types.CPointer(memory.dtype)(memory, types.intp), generate_code


@intrinsic
def count_lanes(_: Any, memory: Any) -> Any:
    """Return how many elements of this array or pointer fill a vector."""
    count = get_vector_type(memory.dtype).lane_count
    return types.intp(memory), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def cast_to_element(_: Any, memory: Any, value: Any) -> Any:
    """Cast ``value`` to the element type of this array or pointer."""
    return memory.dtype(memory, memory.dtype), lambda _, builder, __, args: args[1]


@intrinsic
def splat(_: Any, memory: Any, value: Any) -> Any:
    """Broadcast ``value`` to the vector type that ``load`` returns for ``memory``."""
    vector = get_vector_type(memory.dtype)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast_value(context, builder, args[1], memory.dtype, vector)

    return vector(memory, memory.dtype), generate_code


def _emit_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector_type = context.get_value_type(signature.return_type)
    vector_pointer = builder.bitcast(builder.gep(args[0], [args[1]]), vector_type.as_pointer())
    return builder.load(vector_pointer, align=1, typ=vector_type)


@intrinsic
def load(_: Any, pointer: Any, offset: Any) -> Any:
    return get_vector_type(pointer.dtype)(pointer, types.intp), _emit_load


@intrinsic
def load_like(_: Any, pointer: Any, offset: Any, model: Any) -> Any:
    """Load as many elements as ``model`` has lanes, in however many registers they need."""
    vector = Vector(pointer.dtype, model.lane_count)
    return vector(pointer, types.intp, model), _emit_load


@intrinsic
def cast_to_float64(_: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert_lanes(builder, args[0], ir.DoubleType())

    return Vector(types.float64, vector.lane_count)(vector), generate_code


@intrinsic
def store(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    """Write every lane of ``vector``, converted to the pointer's type."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = _convert_lanes(builder, args[2], context.get_value_type(pointer.dtype))
        vector_pointer = builder.bitcast(builder.gep(args[0], [args[1]]), value.type.as_pointer())
        builder.store(value, vector_pointer, align=1)

    return types.void(pointer, types.intp, vector), generate_code


@intrinsic
def sum_to_float64(_: Any, vector: Any) -> Any:
    """Add the lanes into one register of float64, keeping their sum."""
    wide = get_vector_type(types.float64)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _reduce_lanes(
            builder, _convert_lanes(builder, args[0], ir.DoubleType()), _emit_add, wide.lane_count
        )

    return wide(vector), generate_code


@intrinsic
def mask_to_integers(_: Any, mask: Any) -> Any:
    """Return a register of integers: 1 where ``mask`` is set, else 0."""
    counts = Vector(
        types.Integer.from_bitwidth(8 * VECTOR_BYTES // mask.lane_count), mask.lane_count
    )

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(args[0], context.get_value_type(counts))

    return counts(mask), generate_code


@intrinsic
def pack_mask(_: Any, mask: Any) -> Any:
    """Return an integer whose bit k is lane k of ``mask``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lane_count)), I64)

    return types.int64(mask), generate_code


@intrinsic
def count_trailing_zeros(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit; 64 for zero."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), generate_code
