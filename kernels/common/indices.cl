// What the kernels that take indices share: reading an index, and finding an element among three axes.

// A CPU prefetches the element that is picked by the index this many places further on.
#define PREFETCH_INDICES 32

// An index of any integer dtype, `bytes` wide. Indices have been checked, so none is negative.
INLINE ulong read_index(const global uchar* indices, uint bytes, ulong position) {
    if (bytes == 8) return ((const global ulong*)indices)[position];
    if (bytes == 4) return ((const global uint*)indices)[position];
    return bytes == 2 ? ((const global ushort*)indices)[position] : indices[position];
}

// A size that the host has prepared, so that dividing by it is a multiplication and a shift.
typedef struct {
    ulong size;
    ulong multiplier;
    ulong shift;
} Divisor;

// Gives `*number % divisor`, and leaves the quotient in `*number`.
INLINE ulong divide(ulong* number, Divisor divisor) {
    const ulong quotient = (mul_hi(*number, divisor.multiplier) + *number) >> (uint)divisor.shift;
    const ulong remainder = *number - quotient * divisor.size;
    *number = quotient;
    return remainder;
}

// Where an operand's elements lie along three axes, innermost first. Negative strides wrap around.
typedef struct {
    ulong offset;
    ulong strides[3];
} Operand;

INLINE ulong position_in(Operand operand, ulong first, ulong second, ulong third) {
    return operand.offset + first * operand.strides[0] + second * operand.strides[1] + third * operand.strides[2];
}
