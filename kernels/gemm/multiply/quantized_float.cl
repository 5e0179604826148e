// The multiply of gemv_quantized.cl in f32: it dequantises a slice of weights, and multiplies it by ROWS rows of
// INPUT. Needs ../../quantized/dequantize.cl, with DECODED equal to WIDTH.

// A lone row has two accumulators, so that an addition need not wait for the one before it.
#define CHAINS (ROWS == 1 ? 2 : 1)

// Rows past the input's end repeat its last. Without an offset, the scale is applied once to the sum of a span.
INLINE void add_slice(AccVec* acc, const Slice* slice, const global STORED(INPUT)* input, ulong pitch, uint last) {
    UNROLL for (int span = 0; span < SPANS; span++) {
        AccVec parts[ROWS * CHAINS];
        UNROLL for (int part = 0; part < ROWS * CHAINS; part++) parts[part] = 0.0f;
        UNROLL for (int four = 0; four < SPAN; four += 4) {
            const int start = span * SPAN + four;
            float values[ROWS * 4];
            UNROLL for (int row = 0; row < ROWS; row++) {
                const global STORED(INPUT)* from = input + min((uint)row, last) * pitch + start;
#if GPU_STYLE
                TO_LANES(float, 4, TO_ACC(INPUT, 4, READ_ALIGNED(STORED(INPUT), 4, from)), values + 4 * row)
#else
                UNROLL for (int k = 0; k < 4; k++) values[4 * row + k] = from[k];
#endif
            }
            UNROLL for (int k = 0; k < 4; k++) {
                const AccVec factor = HAS_OFFSET ? weight(slice, start + k) : level(slice, start + k);
                UNROLL for (int row = 0; row < ROWS; row++)
                    parts[row * CHAINS + k % CHAINS] += factor * values[4 * row + k];
            }
        }
        UNROLL for (int row = 0; row < ROWS; row++) {
            const AccVec part = CHAINS == 2 ? parts[0] + parts[CHAINS - 1] : parts[row];
            acc[row] = HAS_OFFSET ? acc[row] + part : acc[row] + slice->scales[span] * part;
        }
    }
}
