// The depthwise convolution and the gradient of its weights: ../window.cl, multiplications along the channels, and the
// epilogue. A column of the product is a channel, which has a matrix a of its own, and b is dense.
//
// SUMS_POSITIONS  0 if rows are positions and k goes along the taps, and 1 if it is the other way round.
// MOST_SUMS       for the CPU style, the most sums in a block, with each row rounded up to 16.
//
// No element serves two columns, so there is nothing for a tile to share, and each is read where it lies.

INLINE void find_row(Spot* spot, const Window* window, uint row) {
    if (SUMS_POSITIONS) find_tap(spot, window, row);
    else find_position(spot, window, row);
}

INLINE void find_k(Spot* spot, const Window* window, uint k) {
    if (SUMS_POSITIONS) find_position(spot, window, k);
    else find_tap(spot, window, k);
}

INLINE Sums read_sums(global const Element* from) {
    return TO_SUMS(DTYPE, WIDTH, READ_PIECE(STORED(DTYPE), WIDTH, from));
}

#if GPU_STYLE

// From Xe2 on, which this extension marks, Intel's compiler would run 32 work-items together, and spill.
#ifdef cl_intel_subgroup_2d_block_io
#define FEWER_LANES __attribute__((intel_reqd_sub_group_size(16)))
#else
#define FEWER_LANES
#endif

// A work-item takes WIDTH channels of four rows, which share each piece of b. Any work-group size will do.
kernel FEWER_LANES void product(global const Element* restrict a, global const Element* restrict b,
                                TARGET_PARAMETERS, PRODUCT_PARAMETER) {
    OPEN_PRODUCT
    const ulong id = GLOBAL_ID, down = (ulong)(p.m + 3) / 4, across = (ulong)p.n / WIDTH;
    const ulong line = id / across, layer = line / down;
    if (layer >= p.splits) return;
    Block own;
    place_block(&own, &p, layer, (line - layer * down) * 4, (id - line * across) * WIDTH, 4, WIDTH);
    a += p.a.offset + own.column;
    b += p.b.offset + own.first_k * p.n + own.column;

    Spot rows[4];
    Sums sums[4];
    UNROLL for (int i = 0; i < 4; i++) {
        find_row(&rows[i], &p.window, own.row + min(i, own.rows - 1));
        sums[i] = 0;
    }
    ROLLED for (uint k = 0; k < (uint)own.depth; k++, b += p.n) {
        Spot along;
        find_k(&along, &p.window, (uint)own.first_k + k);
        const Sums right = read_sums(b);
        UNROLL for (int i = 0; i < 4; i++) {
            const bool inside = is_inside(&p.window, &rows[i], &along);
            const Sums left = read_sums(a + (inside ? rows[i].offset + along.offset : 0));
            sums[i] = inside ? sums[i] + left * right : sums[i];
        }
    }

    Target to;
    aim(&to, &p, &own, p.splits > 1, TARGET_ARGUMENTS);
    // The rows move up past one copy of `finish`, because an index that varies would put them in private memory.
    ROLLED for (int row = 0; row < own.rows; row++) {
        finish(&to, row, 0, sums[0]);
        UNROLL for (int i = 1; i < 4; i++) sums[i - 1] = sums[i];
    }
}

#else

#define RUN 64 // positions of k that are found at a time

// Adds to so many vectors of sums the products of `count` pairs of places in a and b.
INLINE void add_pairs(WORKSPACE SUM* sums, global const Element* a, global const Element* b, const long2* pairs,
                      int count, const int vectors) {
    Sums held[4];
    UNROLL for (int j = 0; j < 4; j++) held[j] = 0;
    ROLLED for (int i = 0; i < count; i++) UNROLL for (int j = 0; j < 4; j++)
        if (j < vectors) held[j] += read_sums(a + pairs[i].x + j * WIDTH) * read_sums(b + pairs[i].y + j * WIDTH);
    UNROLL for (int j = 0; j < 4; j++) if (j < vectors) VECTOR_OF(sums + j * WIDTH) += held[j];
}

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void product(global const Element* restrict a, global const Element* restrict b, TARGET_PARAMETERS, PRODUCT_PARAMETER) {
    ALONE;
    OPEN_PRODUCT
    DECLARE_SUMS(all_sums, MOST_SUMS);
    Block own;
    find_block(&own, &p, p.block_rows, p.block_columns);
    a += p.a.offset + own.column;
    b += p.b.offset + own.first_k * p.n + own.column;
    const int stride = ROUND_UP(own.columns, 16);
    for (int i = 0; i < own.rows * stride; i += WIDTH) VECTOR_OF(all_sums + i) = 0;

    for (long k = 0; k < own.depth; k += RUN) {
        const int depth = min(own.depth - k, (long)RUN);
        Spot along[RUN], low, high;
        long2 every[RUN], some[RUN];
        ROLLED for (int i = 0; i < depth; i++) {
            find_k(&along[i], &p.window, own.first_k + k + i);
            every[i] = (long2)(along[i].offset, (k + i) * p.n);
            UNROLL for (int axis = 0; axis < AXES; axis++) {
                low.at[axis] = i == 0 ? along[i].at[axis] : min(low.at[axis], along[i].at[axis]);
                high.at[axis] = i == 0 ? along[i].at[axis] : max(high.at[axis], along[i].at[axis]);
            }
        }
        ROLLED for (int row = 0; row < own.rows; row++) {
            Spot spot;
            find_row(&spot, &p.window, own.row + row);
            const long2* pairs = every;
            int count = depth, column = 0;
            if (!(is_inside(&p.window, &spot, &low) & is_inside(&p.window, &spot, &high))) {
                pairs = some, count = 0;
                ROLLED for (int i = 0; i < depth; i++) {
                    some[count] = every[i];
                    count += is_inside(&p.window, &spot, &along[i]);
                }
            }
            WORKSPACE SUM* sums = all_sums + row * stride;
            global const Element* pixels = a + spot.offset;
            ROLLED for (; column + 4 * WIDTH <= own.columns; column += 4 * WIDTH)
                add_pairs(sums + column, pixels + column, b + column, pairs, count, 4);
            ROLLED for (; column + WIDTH <= own.columns; column += WIDTH)
                add_pairs(sums + column, pixels + column, b + column, pairs, count, 1);
            ROLLED for (; column < own.columns; column++) {
                SUM sum = 0;
                ROLLED for (int i = 0; i < count; i++)
                    sum += TO_SUMS(DTYPE, 1, pixels[pairs[i].x + column]) * TO_SUMS(DTYPE, 1, b[pairs[i].y + column]);
                sums[column] += sum;
            }
        }
    }

    Target to;
    aim(&to, &p, &own, p.splits > 1, TARGET_ARGUMENTS);
    finish_rows(&to, 0, own.rows, all_sums, stride);
}

#endif
