// Converts six halves to floats and six floats to halves, so that the host can see whether the driver flushes subnormal
// halves to zero. Four go as a vector and two as scalars, since those may take different instructions.

typedef struct {
    float floats[6];
    ushort halves[6];
} Numbers;

#define CONVERT_BOTH_WAYS(width, at)                                                     \
    VSTORE(width, UNPACK(f16, width, VLOAD(width, from->halves + at)), to->floats + at); \
    VSTORE(width, PACK(f16, width, VLOAD(width, from->floats + at)), to->halves + at)

kernel void check(const global Numbers* from, global Numbers* to) {
    CONVERT_BOTH_WAYS(4, 0);
    CONVERT_BOTH_WAYS(1, 4);
    CONVERT_BOTH_WAYS(1, 5);
}
