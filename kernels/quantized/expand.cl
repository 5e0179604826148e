// Writes rows of quantised weights as floats. It follows decode.cl, with a DECODED of 1.
//
// A work-item takes `each` slices of one row, and its neighbours take the next rows.

typedef struct {
    // The first row that is wanted, unless indices pick them, and the first that this buffer has.
    ulong from, first, count;
    uint rows, columns;
    uint first_slice, slices, each, index_bytes;
} Job;

kernel void expand(Job job, const global uint* packed, const global uchar* indices, global float* output) {
    const ulong id = GLOBAL_ID, place = REST(id, job.count), start = id / job.count * job.each;
    const ulong row = (job.index_bytes ? read_index(indices, job.index_bytes, place) : job.from + place) - job.first;
    if (start >= job.slices || row >= job.rows) return;
    Planes planes;
    Line line;
    find_planes(&planes, job.rows, job.columns);
    find_line(&line, &planes, (uint)row);
    for (uint number = (uint)start; number < min((uint)start + job.each, job.slices); number++) {
        Slice slice;
        read_slice(&slice, packed, &line, job.first_slice + number);
        global float* to = output + (place * job.slices + number) * SLICE;
        UNROLL for (int k = 0; k < SLICE; k += 4) {
            const float4 four = (float4)(weight(&slice, k), weight(&slice, k + 1), weight(&slice, k + 2), weight(&slice, k + 3));
            WRITE_ALIGNED(float, 4, four, to + k);
        }
    }
}
