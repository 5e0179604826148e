// The depthwise convolution, and the gradient of its weights. Needs ../common/window.cl and the epilogue.
//
// SUMS_POSITIONS    0 if rows are positions and k goes along the taps, and 1 if it is the other way round.
// MAX_ACCUMULATORS  for the CPU style, the most in a work tile, with each row rounded up to 16.
//
// A column of the product is a channel, which has a matrix a of its own, and b is dense. No element serves two columns,
// so there is nothing for a tile to share, and each is read where it lies.

INLINE void find_row(Spot* spot, const Window* window, uint row) {
    if (SUMS_POSITIONS) find_tap(spot, window, row);
    else find_position(spot, window, row);
}

INLINE void find_k(Spot* spot, const Window* window, uint k) {
    if (SUMS_POSITIONS) find_position(spot, window, k);
    else find_tap(spot, window, k);
}

INLINE AccVec read_channels(global const Element* from) {
    return TO_ACC(DTYPE, WIDTH, READ_PIECE(STORED(DTYPE), WIDTH, from));
}

#if GPU_STYLE

// From Xe2 on, which this extension marks, Intel's compiler would run 32 work-items together, and spill.
#ifdef cl_intel_subgroup_2d_block_io
#define FEWER_LANES __attribute__((intel_reqd_sub_group_size(16)))
#else
#define FEWER_LANES
#endif

// A work-item takes WIDTH channels of four rows, which share each piece of b. Any work-group size will do.
kernel FEWER_LANES void gemm(global const Element* restrict a, global const Element* restrict b,
                             EPILOGUE_PARAMETERS, PRODUCT_PARAMETER) {
    OPEN_PRODUCT

    // Find this work-item's tile.
    const ulong id = GLOBAL_ID;
    const ulong tiles_m = (ulong)(p.m + 3) / 4;
    const ulong tiles_n = (ulong)p.n / WIDTH;
    const ulong tile_row = id / tiles_n;
    const ulong batch_split = tile_row / tiles_m;
    if (batch_split >= p.splits) return;
    WorkTile work;
    place_work_tile(&work, &p, batch_split, (tile_row - batch_split * tiles_m) * 4,
                    (id - tile_row * tiles_n) * WIDTH, 4, WIDTH);
    a += p.a.offset + work.column;
    b += p.b.offset + work.first_k * p.n + work.column;

    // The main loop. A tap that lies in the padding adds nothing.
    Spot rows[4];
    AccVec acc[4];
    UNROLL for (int i = 0; i < 4; i++) {
        find_row(&rows[i], &p.window, work.row + min(i, work.rows - 1));
        acc[i] = 0;
    }
    ROLLED for (uint k = 0; k < (uint)work.depth; k++, b += p.n) {
        Spot along;
        find_k(&along, &p.window, (uint)work.first_k + k);
        const AccVec right = read_channels(b);
        UNROLL for (int i = 0; i < 4; i++) {
            const bool inside = is_inside(&p.window, &rows[i], &along);
            const AccVec left = read_channels(a + (inside ? rows[i].offset + along.offset : 0));
            acc[i] = inside ? acc[i] + left * right : acc[i];
        }
    }

    // The epilogue.
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);
    // The rows shift up through acc[0], because an index that varies would put them in private memory.
    ROLLED for (int row = 0; row < work.rows; row++) {
        store(&epilogue, row, 0, acc[0]);
        UNROLL for (int i = 1; i < 4; i++) acc[i - 1] = acc[i];
    }
}

#else

#define RUN 64     // positions of k whose offsets are found at a time
#define TOGETHER 6 // neighbouring positions that share each vector of weights

// Sums the products of `count` pairs for one vector of channels, in `rows` rows whose pixels are `step` apart. A pair
// is an offset into a and one into b. The sums replace the accumulators if those are fresh.
INLINE void add_to_rows(WORKSPACE ACC* acc, int stride, bool is_fresh, global const Element* a, long step, int rows,
                        global const Element* b, const long2* pairs, int count) {
    AccVec sums[TOGETHER];
    UNROLL for (int j = 0; j < TOGETHER; j++) sums[j] = 0;
    ROLLED for (int i = 0; i < count; i++) {
        const AccVec right = read_channels(b + pairs[i].y);
        UNROLL for (int j = 0; j < TOGETHER; j++)
            sums[j] += read_channels(a + pairs[i].x + min(j, rows - 1) * step) * right;
    }
    UNROLL for (int j = 0; j < TOGETHER; j++) {
        if (j >= rows) break;
        if (!is_fresh) sums[j] += VECTOR_OF(acc + j * stride);
        VECTOR_OF(acc + j * stride) = sums[j];
    }
}

// The same for up to four vectors of channels in one row.
INLINE void add_to_row(WORKSPACE ACC* acc, bool is_fresh, global const Element* a, global const Element* b,
                       const long2* pairs, int count, const int vectors) {
    AccVec sums[4];
    UNROLL for (int j = 0; j < 4; j++) sums[j] = 0;
    ROLLED for (int i = 0; i < count; i++)
        UNROLL for (int j = 0; j < 4; j++)
            if (j < vectors)
                sums[j] += read_channels(a + pairs[i].x + j * WIDTH) * read_channels(b + pairs[i].y + j * WIDTH);
    UNROLL for (int j = 0; j < 4; j++) {
        if (j >= vectors) break;
        if (!is_fresh) sums[j] += VECTOR_OF(acc + j * WIDTH);
        VECTOR_OF(acc + j * WIDTH) = sums[j];
    }
}

// How many rows from `spot` on, up to `most`, meet the same taps: they are neighbours along the innermost axis, and
// there all the taps from `low` to `high` lie inside the image.
INLINE int rows_alike(const WindowAxis* axis, const Spot* spot, const Spot* low, const Spot* high, int most) {
    if (SUMS_POSITIONS || spot->at[0] + low->at[0] < 0) return 1;
    const long last = min(axis->start + (long)(axis->positions.count - 1) * axis->step, axis->size - 1L - high->at[0]);
    int rows = 1;
    while (rows < most && spot->at[0] + (long)rows * axis->step <= last) rows++;
    return rows;
}

KERNEL_BODY convolve_tile(global const Element* restrict a, global const Element* restrict b, EPILOGUE_PARAMETERS,
                          const Product p, uint group, WORKSPACE_PARAMETER tile_acc) {
    WorkTile work;
    find_work_tile(&work, &p, group, p.work_rows, p.work_columns);
    a += p.a.offset + work.column;
    b += p.b.offset + work.first_k * p.n + work.column;
    const int stride = ROUND_UP(work.columns, 16);
    const long step = p.window.axes[0].step * p.window.axes[0].stride;
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);

    long k = 0;
    do {
        // 1. Find the offsets for a run of k, and the box from `low` to `high` that holds them all.
        const int depth = min(work.depth - k, (long)RUN);
        Spot along[RUN];
        Spot low;
        Spot high;
        long2 all_pairs[RUN];
        long2 inside_pairs[RUN];
        ROLLED for (int i = 0; i < depth; i++) {
            find_k(&along[i], &p.window, work.first_k + k + i);
            all_pairs[i] = (long2)(along[i].offset, (k + i) * p.n);
            UNROLL for (int axis = 0; axis < AXES; axis++) {
                low.at[axis] = i == 0 ? along[i].at[axis] : min(low.at[axis], along[i].at[axis]);
                high.at[axis] = i == 0 ? along[i].at[axis] : max(high.at[axis], along[i].at[axis]);
            }
        }

        int rows;
        ROLLED for (int row = 0; row < work.rows; row += rows) {
            // 2. For some rows, keep the offsets that lie inside the image. Away from its edges, that is all of them.
            Spot spot;
            find_row(&spot, &p.window, work.row + row);
            rows = rows_alike(&p.window.axes[0], &spot, &low, &high, min(work.rows - row, TOGETHER));
            const long2* pairs = all_pairs;
            int count = depth;
            if (!(is_inside(&p.window, &spot, &low) & is_inside(&p.window, &spot, &high))) {
                pairs = inside_pairs;
                count = 0;
                ROLLED for (int i = 0; i < depth; i++) {
                    inside_pairs[count] = all_pairs[i];
                    count += is_inside(&p.window, &spot, &along[i]);
                }
            }

            // 3. Accumulate along the channels: a vector of several rows, or vectors of one, then lone channels.
            // With one run of k, all rows use the same accumulators.
            WORKSPACE ACC* acc = tile_acc + (work.depth > RUN ? row * stride : 0);
            global const Element* pixels = a + spot.offset;
            int column = 0;
            if (rows > 1) {
                ROLLED for (; column + WIDTH <= work.columns; column += WIDTH) {
                    // Only the last tap meets pixels that are not in the cache yet.
                    UNROLL for (int j = TOGETHER; j < 2 * TOGETHER; j++) {
                        PREFETCH(pixels + all_pairs[depth - 1].x + j * step + column);
                        prefetch_result(&epilogue, row + j, column);
                    }
                    add_to_rows(acc + column, stride, k == 0, pixels + column, step, rows, b + column, pairs, count);
                }
            }
            ROLLED for (; column + 4 * WIDTH <= work.columns; column += 4 * WIDTH)
                add_to_row(acc + column, k == 0, pixels + column, b + column, pairs, count, 4);
            ROLLED for (; column + WIDTH <= work.columns; column += WIDTH)
                add_to_row(acc + column, k == 0, pixels + column, b + column, pairs, count, 1);
            ROLLED for (int j = 0; j < (column < work.columns ? rows : 0); j++) {
                if (k == 0) VECTOR_OF(acc + j * stride + column) = 0;
                ROLLED for (int channel = column; channel < work.columns; channel++) {
                    ACC sum = 0;
                    ROLLED for (int i = 0; i < count; i++)
                        sum += TO_ACC(DTYPE, 1, pixels[pairs[i].x + j * step + channel]) *
                               TO_ACC(DTYPE, 1, b[pairs[i].y + channel]);
                    acc[j * stride + channel] += sum;
                }
            }

            // 4. The epilogue.
            if (k + RUN >= work.depth) store_rows(&epilogue, row, rows, acc, stride);
        }
    } while ((k += RUN) < work.depth);
}

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void gemm(global const Element* restrict a, global const Element* restrict b, EPILOGUE_PARAMETERS, PRODUCT_PARAMETER) {
    ALONE;
    OPEN_PRODUCT
    DECLARE_PASSED_WORKSPACE(tile_acc, MAX_ACCUMULATORS);
    convolve_tile(a, b, EPILOGUE_ARGUMENTS, p, GROUP_ID, tile_acc);
}

#endif
