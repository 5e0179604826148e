// Winograd's convolution on an OpenCL CPU. Needs common.cl, load/panels.cl for b, multiply/micro_kernel.cl and the
// epilogue.
//
// MAX_WORK_COLUMNS  the most outputs in a work tile: a multiple of the micro-kernel's columns.
// DEPTH             the channels that are transformed at a time. Their number is a multiple of WIDTH.
//
// It is arranged as panels.cl is, and transforms where that packs. So the weights need no stored copy, and are read
// once at their own size. The transform of the sums is linear, so each stretch of channels is added to the output.

// The points of one element lie an odd number of cache lines apart, so that they do not compete for a cache set.
#define FILTERS_STEP (DEPTH * MICRO_COLUMNS + ACCS_PER_LINE)
#define PATCHES_STEP (MICRO_ROWS * DEPTH + ACCS_PER_LINE)
#define SUMS_STEP (MICRO_ROWS * MICRO_COLUMNS + ACCS_PER_LINE)
#define PANEL_SIZE (POINTS * FILTERS_STEP)
#define RESULTS_STRIDE (MAX_WORK_COLUMNS + WIDTH)

// Fills a panel for `columns` outputs from `column` on. The taps are first packed where their points will be.
INLINE void transform_filters(WORKSPACE ACC* panel, const b_Operand* weights, int column, int columns, int channels,
                              int first, int depth) {
    ROLLED for (int tap = 0; tap < 9; tap++)
        b_pack(panel + (tap + tap / 3) * FILTERS_STEP, MICRO_COLUMNS, 0, weights, column, columns,
               tap * channels + first, depth);
    for (int channel = 0; channel < depth; channel++)
        ROLLED for (int j = 0; j < columns; j += WIDTH) {
            WORKSPACE ACC* at = panel + channel * MICRO_COLUMNS + j;
            AccVec points[POINTS];
            UNROLL for (int tap = 0; tap < 9; tap++)
                points[tap + tap / 3] = VECTOR_OF(at + (tap + tap / 3) * FILTERS_STEP);
            TRANSFORM_FILTER(AccVec, points)
            UNROLL for (int point = 0; point < POINTS; point++) VECTOR_OF(at + point * FILTERS_STEP) = points[point];
        }
}

// Fills one row of the transformed patches.
INLINE void transform_patch(WORKSPACE ACC* row, global const float* images, const Window* window, const Patch* patch,
                            int depth, const bool is_whole) {
    ROLLED for (int channel = 0; channel < depth; channel += WIDTH) {
        global const float* from = images + patch->offset + channel;
        AccVec points[POINTS];
        UNROLL for (int pixel = 0; pixel < POINTS; pixel++) {
            points[pixel] = 0.0f;
            if (is_whole || has_pixel(patch, pixel))
                points[pixel] = READ_PIECE(float, WIDTH, from + pixel_offset(window, pixel));
        }
        TRANSFORM_PATCH(AccVec, points)
        UNROLL for (int point = 0; point < POINTS; point++)
            VECTOR_OF(row + point * PATCHES_STEP + channel) = points[point];
    }
}

// Writes a vector of each of a patch's four results. Gives zero in the lanes where all are finite, and otherwise NaN.
INLINE AccVec transform_sums(WORKSPACE ACC* results, WORKSPACE const ACC* sums) {
    AccVec lines[2][4];
    UNROLL for (int j = 0; j < 4; j++) {
#define IN_COLUMN(i) VECTOR_OF(sums + (4 * i + j) * SUMS_STEP)
        lines[0][j] = FIRST_RESULT(IN_COLUMN);
        lines[1][j] = SECOND_RESULT(IN_COLUMN);
    }
    AccVec total = 0.0f;
    UNROLL for (int y = 0; y < 2; y++) {
#define IN_LINE(j) lines[y][j]
        const AccVec first = FIRST_RESULT(IN_LINE);
        const AccVec second = SECOND_RESULT(IN_LINE);
        VECTOR_OF(results + 2 * y * RESULTS_STRIDE) = first;
        VECTOR_OF(results + (2 * y + 1) * RESULTS_STRIDE) = second;
        total += first + second;
    }
    return total * 0.0f;
}

KERNEL_BODY convolve_tile(global const float* restrict a, global const float* restrict b, EPILOGUE_PARAMETERS,
                          const Product p, uint group, WORKSPACE_PARAMETER filters, WORKSPACE_PARAMETER patches,
                          WORKSPACE_PARAMETER sums, WORKSPACE_PARAMETER results) {
    // Find the work tile. The epilogue counts rows from the first of all.
    const Window* window = &p.window;
    const int channels = window->channels.count;
    WorkTile work;
    b_Operand weights;
    Epilogue epilogue;
    find_work_tile(&work, &p, group, p.work_rows, p.work_columns);
    const int first_patch = work.row;
    work.row = 0;
    b_open(&weights, b, &p, &work);
    open_epilogue(&epilogue, &p, &work, false, EPILOGUE_ARGUMENTS);
    a += batch_start(&p.a, work.batch, p.inner_batches);

    for (int first = 0; first < channels; first += DEPTH) {
        const int depth = min(channels - first, DEPTH);
        continue_epilogue(&epilogue, first == 0, first + DEPTH >= channels);

        // 1. Transform this stretch of the filters.
        ROLLED for (int column = 0; column < work.columns; column += MICRO_COLUMNS)
            transform_filters(filters + column / MICRO_COLUMNS * PANEL_SIZE, &weights, column,
                              min(work.columns - column, MICRO_COLUMNS), channels, first, depth);

        ROLLED for (int done = 0; done < work.rows; done += MICRO_ROWS) {
            // 2. Transform a strip of patches. Its spare rows repeat the last.
            const int count = min(work.rows - done, MICRO_ROWS);
            Patch strip[MICRO_ROWS];
            ROLLED for (int i = 0; i < MICRO_ROWS; i++) {
                find_patch(&strip[i], window, first_patch + done + min(i, count - 1));
                if (strip[i].inside == 0xFFFF)
                    transform_patch(patches + i * DEPTH, a + first, window, &strip[i], depth, true);
                else transform_patch(patches + i * DEPTH, a + first, window, &strip[i], depth, false);
            }

            // 3. Multiply at each point, and transform the sums. A narrow last panel goes one vector at a time.
            AccVec flaws = 0.0f;
            ROLLED for (int column = 0; column < work.columns; column += MICRO_COLUMNS) {
                const int columns = min(work.columns - column, MICRO_COLUMNS);
                ROLLED for (int point = 0; point < POINTS; point++) {
                    WORKSPACE const ACC* panel = filters + column / MICRO_COLUMNS * PANEL_SIZE + point * FILTERS_STEP;
#define MULTIPLY(offset, vectors)                                                                              \
    micro_kernel(sums + point * SUMS_STEP + offset, MICRO_COLUMNS, patches + point * PATCHES_STEP, DEPTH, 1, \
                 panel + offset, depth, true, MICRO_ROWS, vectors, 0)
                    if (columns > MICRO_COLUMNS - WIDTH) MULTIPLY(0, MICRO_VECTORS);
                    else ROLLED for (int j = 0; j < columns; j += WIDTH) MULTIPLY(j, 1);
                }
                ROLLED for (int i = 0; i < count; i++)
                    ROLLED for (int j = 0; j < columns; j += WIDTH)
                        flaws += transform_sums(results + 4 * i * RESULTS_STRIDE + column + j,
                                                sums + i * MICRO_COLUMNS + j);
            }

            // 4. Compute again what is not finite.
            const int flawed = any(flaws != flaws) ? 4 * count : 0;
            ROLLED for (int i = 0; i < flawed; i++)
                ROLLED for (int column = 0; column < work.columns; column++) {
                    WORKSPACE ACC* result = results + i * RESULTS_STRIDE + column;
                    if (!isfinite(*result))
                        *result = plain_result(a + first, b_address(&weights, column, first), window, &strip[i / 4],
                                               (i & 2) * 2 + (i & 1), depth);
                }

            // 5. The epilogue, for each line of each patch.
            ROLLED for (int i = 0; i < count; i++)
                ROLLED for (int y = 0; y < strip[i].height; y++)
                    store_rows(&epilogue, strip[i].row + y * window->axes[0].positions.count, strip[i].width,
                               results + (4 * i + 2 * y) * RESULTS_STRIDE, RESULTS_STRIDE);
        }
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void gemm(global const float* restrict a, global const float* restrict b, EPILOGUE_PARAMETERS, PRODUCT_PARAMETER) {
    ALONE;
    OPEN_PRODUCT
    DECLARE_PASSED_WORKSPACE(filters, MAX_WORK_COLUMNS / MICRO_COLUMNS * PANEL_SIZE);
    DECLARE_PASSED_WORKSPACE(patches, POINTS * PATCHES_STEP);
    DECLARE_PASSED_WORKSPACE(sums, POINTS * SUMS_STEP);
    DECLARE_PASSED_WORKSPACE(results, 4 * MICRO_ROWS * RESULTS_STRIDE);
    convolve_tile(a, b, EPILOGUE_ARGUMENTS, p, GROUP_ID, filters, patches, sums, results);
}
