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

#define RUN 64 // positions of k whose offsets are found at a time

// Adds `count` products to each of `vectors` vectors of accumulators. A pair is an offset into a and one into b.
INLINE void add_pairs(WORKSPACE ACC* acc, global const Element* a, global const Element* b, const long2* pairs,
                      int count, const int vectors) {
    AccVec registers[4];
    UNROLL for (int j = 0; j < 4; j++) registers[j] = 0;
    ROLLED for (int i = 0; i < count; i++)
        UNROLL for (int j = 0; j < 4; j++)
            if (j < vectors)
                registers[j] += read_channels(a + pairs[i].x + j * WIDTH) * read_channels(b + pairs[i].y + j * WIDTH);
    UNROLL for (int j = 0; j < 4; j++) if (j < vectors) VECTOR_OF(acc + j * WIDTH) += registers[j];
}

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void gemm(global const Element* restrict a, global const Element* restrict b, EPILOGUE_PARAMETERS, PRODUCT_PARAMETER) {
    ALONE;
    OPEN_PRODUCT
    DECLARE_WORKSPACE(tile_acc, MAX_ACCUMULATORS);

    // Find the work tile, and clear its accumulators.
    WorkTile work;
    find_work_tile(&work, &p, GROUP_ID, p.work_rows, p.work_columns);
    a += p.a.offset + work.column;
    b += p.b.offset + work.first_k * p.n + work.column;
    const int stride = ROUND_UP(work.columns, 16);
    for (int i = 0; i < work.rows * stride; i += WIDTH) VECTOR_OF(tile_acc + i) = 0;

    for (long k = 0; k < work.depth; k += RUN) {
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

        // 2. For each row, keep the offsets that lie inside the image. Away from its edges, that is all of them.
        ROLLED for (int row = 0; row < work.rows; row++) {
            Spot spot;
            find_row(&spot, &p.window, work.row + row);
            const long2* pairs = all_pairs;
            int count = depth;
            int column = 0;
            if (!(is_inside(&p.window, &spot, &low) & is_inside(&p.window, &spot, &high))) {
                pairs = inside_pairs;
                count = 0;
                ROLLED for (int i = 0; i < depth; i++) {
                    inside_pairs[count] = all_pairs[i];
                    count += is_inside(&p.window, &spot, &along[i]);
                }
            }

            // 3. Accumulate along the channels: four vectors at a time, then one vector, then one channel.
            WORKSPACE ACC* acc = tile_acc + row * stride;
            global const Element* pixels = a + spot.offset;
            ROLLED for (; column + 4 * WIDTH <= work.columns; column += 4 * WIDTH)
                add_pairs(acc + column, pixels + column, b + column, pairs, count, 4);
            ROLLED for (; column + WIDTH <= work.columns; column += WIDTH)
                add_pairs(acc + column, pixels + column, b + column, pairs, count, 1);
            ROLLED for (; column < work.columns; column++) {
                ACC sum = 0;
                ROLLED for (int i = 0; i < count; i++)
                    sum += TO_ACC(DTYPE, 1, pixels[pairs[i].x + column]) * TO_ACC(DTYPE, 1, b[pairs[i].y + column]);
                acc[column] += sum;
            }
        }
    }

    // The epilogue.
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);
    store_rows(&epilogue, 0, work.rows, tile_acc, stride);
}

#endif
