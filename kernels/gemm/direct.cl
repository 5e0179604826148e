// The matrix product with no local memory and no barrier, for any strides and any work-group size, 1 included.
// Prepend product.cl.
//
// Each work-item owns 4 x 4 results, and a work-group may span many batches. That suits batches of tiny matrices and
// GPUs whose local memory is no faster than their cache, and it is what remains when nothing else will run.

#define EACH(i) UNROLL for (int i = 0; i < 4; i++)

// Four elements `stride` apart, of which `count` exist. The rest repeat the last.
INLINE SUMS(4) load_four(global const Element* from, long stride, int count) {
    if (stride == 1 && count == 4) return LOAD(4, from);
    return TO_SUMS(4, (ELEMENTS(4))(from[0], from[min(1, count - 1) * stride], from[min(2, count - 1) * stride],
                                    from[(count - 1) * stride]));
}

// For each of four positions of k, four rows of a or four columns of b. It reads along whichever is contiguous.
INLINE void load_square(SUMS(4) square[4], global const Element* from, long k_stride, long stride, int count) {
    if (k_stride == 1) {
        SUMS(4) line[4];
        EACH(i) line[i] = LOAD(4, from + min(i, count - 1) * stride);
        square[0] = (SUMS(4))(line[0].x, line[1].x, line[2].x, line[3].x);
        square[1] = (SUMS(4))(line[0].y, line[1].y, line[2].y, line[3].y);
        square[2] = (SUMS(4))(line[0].z, line[1].z, line[2].z, line[3].z);
        square[3] = (SUMS(4))(line[0].w, line[1].w, line[2].w, line[3].w);
    } else {
        EACH(k) square[k] = load_four(from + k * k_stride, stride, count);
    }
}

INLINE void add_outer_product(SUMS(4) sum[4], SUMS(4) left, SUMS(4) right) {
    sum[0] += left.x * right;
    sum[1] += left.y * right;
    sum[2] += left.z * right;
    sum[3] += left.w * right;
}

kernel void product(PRODUCT_ARGUMENTS) {
    const ulong id = GLOBAL_ID, down = (ulong)(p.m + 3) / 4, across = (ulong)(p.n + 3) / 4;
    const ulong line = id / across, layer = line / down;
    if (layer >= (ulong)p.batches * p.splits) return;
    Block own;
    own.row = (line - layer * down) * 4;
    own.column = (id - line * across) * 4;
    own.rows = min(p.m - own.row, 4L);
    own.columns = min(p.n - own.column, 4L);
    own.batch = (uint)layer / p.splits;
    own.split = REST((uint)layer, p.splits);
    own.first_k = own.split * p.depth;
    own.depth = min(p.k - own.first_k, p.depth);
    a += START(a, own.batch) + own.row * p.a.row + own.first_k * p.a.column;
    b += START(b, own.batch) + own.column * p.b.column + own.first_k * p.b.row;

    SUMS(4) sum[4], left[4], right[4];
    EACH(i) sum[i] = 0;
    long k = 0;
    ROLLED for (; k + 4 <= own.depth; k += 4) {
        load_square(left, a + k * p.a.column, p.a.column, p.a.row, own.rows);
        load_square(right, b + k * p.b.row, p.b.row, p.b.column, own.columns);
        EACH(i) add_outer_product(sum, left[i], right[i]);
    }
    ROLLED for (; k < own.depth; k++)
        add_outer_product(sum, load_four(a + k * p.a.column, p.a.row, own.rows),
                          load_four(b + k * p.b.row, p.b.column, own.columns));

    const Target to = OWN_TARGET(own);
    if (to.in_fours) {
        FINISH_FOURS(to, own, 4, sum[i], i, 0, ROUND_FOUR)
    } else {
        ROLLED for (int row = 0; row < own.rows; row++) {
            ROLLED for (int column = 0; column < own.columns; column++, sum[0] = sum[0].yzwx)
                finish(to, row, column, sum[0].x);
            UNROLL for (int i = 1; i < 4; i++) sum[i - 1] = sum[i];
        }
    }
}
