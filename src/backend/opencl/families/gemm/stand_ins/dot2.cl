// A portable stand-in for AMD's `v_dot2_f32_f16`.

#define KEEP_ORDER()
#define LANES_ATTRIBUTE
#define INSTRUCTION(a, b, acc) (acc + dot(UNPACK(f16, 2, as_ushort2(a)), UNPACK(f16, 2, as_ushort2(b))))
