// The matrix product with no local memory and no barrier, for any strides and any work-group size, 1 included:
// load/squares.cl, outer products and the epilogue.
//
// Each work-item owns 4 x 4 results, and a work-group may span many batches. That suits batches of tiny matrices and
// GPUs whose local memory is no faster than their cache, and it is what remains when nothing else will run.

INLINE void add_outer_product(Sums sums[4], Sums left, Sums right) {
    sums[0] += left.x * right;
    sums[1] += left.y * right;
    sums[2] += left.z * right;
    sums[3] += left.w * right;
}

kernel void product(global const a_Element* restrict a, global const b_Element* restrict b,
                    TARGET_PARAMETERS, PRODUCT_PARAMETER) {
    OPEN_PRODUCT
    const ulong id = GLOBAL_ID, down = (ulong)(p.m + 3) / 4, across = (ulong)(p.n + 3) / 4;
    const ulong line = id / across, layer = line / down;
    if (layer >= (ulong)p.batches * p.splits) return;
    Block own;
    a_Source left;
    b_Source right;
    place_block(&own, &p, layer, (line - layer * down) * 4, (id - line * across) * 4, 4, 4);
    a_open(&left, a, &p, &own);
    b_open(&right, b, &p, &own);

    Sums sums[4], lefts[4], rights[4];
    UNROLL for (int i = 0; i < 4; i++) sums[i] = 0;
    long k = 0;
    ROLLED for (; k + 4 <= own.depth; k += 4) {
        a_load_square(lefts, &left, k);
        b_load_square(rights, &right, k);
        UNROLL for (int i = 0; i < 4; i++) add_outer_product(sums, lefts[i], rights[i]);
    }
    ROLLED for (; k < own.depth; k++) add_outer_product(sums, a_load_four(&left, k), b_load_four(&right, k));

    Target to;
    aim(&to, &p, &own, p.splits > 1, TARGET_ARGUMENTS);
    if (is_plain(&to)) {
        finish_square(&to, 0, 1, 0, sums);
    } else {
        // The rows move up past one copy of `finish`, because an index that varies would put them in private memory.
        ROLLED for (int row = 0; row < own.rows; row++) {
            finish(&to, row, 0, sums[0]);
            UNROLL for (int i = 1; i < 4; i++) sums[i - 1] = sums[i];
        }
    }
}
