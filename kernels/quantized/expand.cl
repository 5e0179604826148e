// Dequantises rows of weights into a matrix of floats. It follows dequantize.cl, with a DECODED of 1.
//
// A work-item takes `each` slices of one row, and its neighbours take the next rows.

typedef struct {
    ulong from;  // the first row that is wanted, unless indices pick them
    ulong first; // the first row that this buffer has
    ulong count; // the rows that are wanted
    // The size of what this buffer has.
    uint rows;
    uint columns;
    // The slices that are wanted of each row.
    uint first_slice;
    uint slices;
    uint each;        // the slices that a work-item takes
    uint index_bytes; // 0 if no indices pick the rows
} Job;

kernel void expand(Job job, const global uint* packed, const global uchar* indices, global float* output) {
    // Find this work-item's row. One that another buffer has is left to that buffer's launch.
    const ulong id = GLOBAL_ID;
    const ulong out_row = REST(id, job.count);
    const ulong start = id / job.count * job.each;
    const ulong wanted = job.index_bytes ? read_index(indices, job.index_bytes, out_row) : job.from + out_row;
    const ulong row = wanted - job.first;
    if (start >= job.slices || row >= job.rows) return;
    Planes planes;
    PackedRow packed_row;
    find_planes(&planes, job.rows, job.columns);
    find_packed_row(&packed_row, &planes, (uint)row);

    // Dequantise its slices.
    for (uint number = (uint)start; number < min((uint)start + job.each, job.slices); number++) {
        Slice slice;
        read_slice(&slice, packed, &packed_row, job.first_slice + number);
        global float* to = output + (out_row * job.slices + number) * SLICE;
        UNROLL for (int k = 0; k < SLICE; k += 4) {
            const float4 four = (float4)(weight(&slice, k), weight(&slice, k + 1),
                                         weight(&slice, k + 2), weight(&slice, k + 3));
            WRITE_ALIGNED(float, 4, four, to + k);
        }
    }
}
