// Multiplies a few rows of floats by the transpose of quantised weights, which it decodes in registers. It follows decode.cl.
//
// ROWS       The rows of the input that share a reading of the weights.
// GPU_SHAPE  1: a work-group has up to a panel of weights' rows, and deals their slices out. WIDTH is 1.
//            0: a work-item has a panel, as the lanes of its vectors.
// MAX_GROUP  The most work-items in a group, whose number is a power of two.

typedef struct {
    // The output's columns, and the first that belongs to this buffer.
    ulong outputs, first;
    Planes planes;
    uint slices, count;
} Job;

// A lone row's sum is two, so that each addition does not wait for the last.
#define CHAINS (ROWS == 1 ? 2 : 1)

// Rows past the input's end repeat its last. Without an offset, the scale is applied once to the sum of a span.
INLINE void add_slice(WIDE(float)* sums, const Slice* slice, const global float* input, ulong pitch, uint last) {
#pragma OPENCL FP_CONTRACT ON
    UNROLL for (int span = 0; span < SPANS; span++) {
        WIDE(float) parts[ROWS * CHAINS];
        UNROLL for (int part = 0; part < ROWS * CHAINS; part++) parts[part] = 0.0f;
        UNROLL for (int four = 0; four < SPAN; four += 4) {
            const int start = span * SPAN + four;
            float values[ROWS * 4];
            UNROLL for (int row = 0; row < ROWS; row++) {
                const global float* from = input + min((uint)row, last) * pitch + start;
#if GPU_SHAPE
                TO_LANES(float, 4, READ_ALIGNED(float, 4, from), values + 4 * row)
#else
                UNROLL for (int k = 0; k < 4; k++) values[4 * row + k] = from[k];
#endif
            }
            UNROLL for (int k = 0; k < 4; k++) {
                const WIDE(float) factor = HAS_OFFSET ? weight(slice, start + k) : level(slice, start + k);
                UNROLL for (int row = 0; row < ROWS; row++) parts[row * CHAINS + k % CHAINS] += factor * values[4 * row + k];
            }
        }
        UNROLL for (int row = 0; row < ROWS; row++) {
            const WIDE(float) part = CHAINS == 2 ? parts[0] + parts[CHAINS - 1] : parts[row];
            sums[row] = HAS_OFFSET ? sums[row] + part : sums[row] + slice->scales[span] * part;
        }
    }
}

kernel void project(Job job, const global uint* packed, const global float* input, global float* output) {
    // Groups that read the same weights are neighbours.
    const uint tiles = (job.count + ROWS - 1) / ROWS, group = (uint)GROUP_ID, top = REST(group, tiles) * ROWS;
#if GPU_SHAPE
    const uint item = (uint)get_local_id(0), items = (uint)get_local_size(0), lanes = min(items, (uint)PANEL);
    const uint column = group / tiles * lanes + (item & (lanes - 1));
    const uint share = item / PANEL, shares = (items + PANEL - 1) / PANEL;
#else
    const uint column = group / tiles * PANEL, share = 0, shares = 1;
#endif
    const Planes planes = job.planes;
    const ulong pitch = (ulong)job.slices * SLICE;
    const uint last = job.count - 1 - top;
    Line line;
    find_line(&line, &planes, min(column, planes.rows - 1));
    WIDE(float) sums[ROWS];
    UNROLL for (int row = 0; row < ROWS; row++) sums[row] = 0.0f;
    for (uint number = share; number < job.slices; number += shares) {
        Slice slice;
#if !GPU_SHAPE
        UNROLL for (int word = 0; word < BITS; word++) PREFETCH(packed + line.word + (number * BITS + word + 32) * PANEL);
#endif
        read_slice(&slice, packed, &line, number);
        add_slice(sums, &slice, input + top * pitch + number * SLICE, pitch, last);
    }

    global float* to = output + top * job.outputs + job.first + column;
#if GPU_SHAPE
    local float parts[ROWS][MAX_GROUP];
    UNROLL for (int row = 0; row < ROWS; row++) parts[row][item] = sums[row];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint row = share; row <= min(last, (uint)ROWS - 1) && column < planes.rows; row += shares) {
        float sum = 0.0f;
        for (uint part = item & (lanes - 1); part < items; part += PANEL) sum += parts[row][part];
        to[row * job.outputs] = sum;
    }
#else
    UNROLL for (int row = 0; row < ROWS; row++) {
        float lanes[PANEL];
        TO_LANES(float, PANEL, sums[row], lanes)
        for (uint lane = 0; lane < line.step && row <= last; lane++) to[row * job.outputs + lane] = lanes[lane];
    }
#endif
}
