"""SIMD operations that move values between lanes, in the intrinsic form of ``simd``."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpubound.kernels.numba.simd import I32, I64, get_vector_type, pick_lanes


def _build_packing_table(lanes: int) -> bytearray:
    """List, for each mask over ``lanes`` lanes of 32 bytes, the selected 32-bit words."""
    words = 8 // lanes
    word_orders = (
        [word for word in range(8) if mask >> word // words & 1] for mask in range(2**lanes)
    )
    return bytearray(b"".join(bytes(order).ljust(8, b"\0") for order in word_orders))


@intrinsic
def append_where(_: Any, pointer: Any, count: Any, vector: Any, mask: Any) -> Any:
    """Write the masked lanes after the first ``count`` elements, and return the new count.

    Up to a vector's worth of elements beyond them is overwritten.
    """
    group_length = 256 // vector.dtype.bitwidth  # a table for more lanes would not fit a cache

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, count, values, is_selected = args
        words, order_type = ir.VectorType(I32, 8), ir.VectorType(ir.IntType(8), 8)
        orders = _build_packing_table(group_length)
        table = cgutils.global_constant(builder, "packing", cgutils.make_bytearray(orders))
        table = builder.bitcast(table, order_type.as_pointer())
        for start in range(0, vector.lane_count, group_length):
            group = range(start, start + group_length)
            key = builder.bitcast(pick_lanes(builder, is_selected, group), ir.IntType(group_length))
            key = builder.zext(key, I64)
            order = builder.zext(builder.load(builder.gep(table, [key]), align=1), words)
            source = packed = builder.bitcast(pick_lanes(builder, values, group), words)
            for word in map(I32, range(8)):  # LLVM folds this into one permutation
                picked = builder.extract_element(source, builder.extract_element(order, word))
                packed = builder.insert_element(packed, picked, word)
            vector_pointer = builder.bitcast(builder.gep(target, [count]), words.as_pointer())
            builder.store(packed, vector_pointer, align=1)
            count = builder.add(count, builder.ctpop(key))
        return count

    return types.intp(pointer, types.intp, vector, mask), generate_code


@intrinsic
def copy_transposed(
    _: Any, source: Any, source_step: Any, height: Any, target: Any, target_step: Any
) -> Any:
    """Transpose a square as wide as a vector. The steps are the distances between its rows.

    If the source has a lesser ``height``, its last row is repeated.
    """
    vector = get_vector_type(source.dtype)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type, count = context.get_value_type(vector), vector.lane_count
        last = builder.sub(args[2], I64(1))

        def get_row_pointer(pointer: Any, step: Any, i: Any) -> Any:
            return builder.bitcast(
                builder.gep(pointer, [builder.mul(step, i)]), vector_type.as_pointer()
            )

        all_rows = map(I64, range(count))
        row_indices = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in all_rows]
        rows = [
            builder.load(get_row_pointer(args[0], args[1], i), align=1, typ=vector_type)
            for i in row_indices
        ]
        for bit in (1 << k for k in range(count.bit_length() - 1)):
            # Swap this bit between the numbers of the row and the lane.
            low = [count + lane - bit if lane & bit else lane for lane in range(count)]
            lane_indices = [
                ir.VectorType(I32, count)([lane + shift for lane in low]) for shift in (0, bit)
            ]
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], lane_indices[bool(i & bit)])
                for i in range(count)
            ]
        for i in range(count):
            builder.store(rows[i], get_row_pointer(args[3], args[4], I64(i)), align=1)

    return types.void(source, types.intp, types.intp, source, types.intp), generate_code
