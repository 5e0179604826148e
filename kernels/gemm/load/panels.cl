// The loader that packs a block of an operand into a CPU's workspace, converted to ACC, for the micro-kernel. Needs an
// operand, workspace.cl and ../../common/transpose_square.cl.
//
// The packed block has the rows that it has in the product: those of a go along k, and those of b along n.

INLINE AccVec OF(vector)(global const OF(Element)* from) {
    return TO_ACC(OPERAND_DTYPE, WIDTH, READ_PIECE(STORED(OPERAND_DTYPE), WIDTH, from));
}

// Where an element lies. A panel holds `columns` columns, row after row, and the next panel starts `size` further on.
// A block of a is one panel.
INLINE WORKSPACE ACC* OF(in_panels)(WORKSPACE ACC* panels, const int columns, const int size, int row, uint column) {
    if (IS_A) return panels + row * columns + column;
    return panels + column / columns * size + row * columns + REST(column, columns);
}

// Describes the block from a corner on, if it `is_wanted`. Only a strided operand has strides to follow.
INLINE void OF(look_ahead)(Lookahead* ahead, const OF(Operand)* operand, int across, long k, bool is_wanted) {
#if IS_WINDOW || IS_QUANTIZED
    ahead->exists = false;
#else
    ahead->exists = is_wanted;
    ahead->corner = (global const uchar*)OF(address)(operand, across, k);
    ahead->across_stride = operand->across_stride * (long)sizeof(OF(Element));
    ahead->k_stride = operand->k_stride * (long)sizeof(OF(Element));
#endif
}

#if IS_WINDOW

// Fills `length` columns of a row from neighbouring elements, or with zeros.
INLINE void OF(fill)(WORKSPACE ACC* panels, const int panel_columns, const int panel_size, int row, int column,
                     global const OF(Element)* from, int length, const bool is_padding) {
#define TO(i) OF(in_panels)(panels, panel_columns, panel_size, row, column + (i))
    typedef UNALIGNED(ACC, WIDTH) Unaligned;
    int i = 0;
    // A row of a is one panel, so its last vector can step back. In b, a vector must not straddle two.
    if (IS_A && length >= WIDTH) {
        WORKSPACE ACC* to = TO(0);
        const long last = length - WIDTH;
        ROLLED for (long at = 0; at < last; at += WIDTH)
            ((WORKSPACE Unaligned*)(to + at))->lanes = is_padding ? (AccVec)0 : OF(vector)(from + at);
        ((WORKSPACE Unaligned*)(to + last))->lanes = is_padding ? (AccVec)0 : OF(vector)(from + last);
        return;
    }
    ROLLED for (; i < length && (column + i) % WIDTH != 0; i++)
        *TO(i) = is_padding ? 0 : TO_ACC(OPERAND_DTYPE, 1, from[i]);
    ROLLED for (; i + WIDTH <= length; i += WIDTH) VECTOR_OF(TO(i)) = is_padding ? (AccVec)0 : OF(vector)(from + i);
    ROLLED for (; i < length; i++) *TO(i) = is_padding ? 0 : TO_ACC(OPERAND_DTYPE, 1, from[i]);
#undef TO
}

// As `pack` for a strided operand, below. It copies the channels of a tap at a time, or those of a whole run of taps.
INLINE void OF(pack)(WORKSPACE ACC* panels, const int panel_columns, const int panel_size, const OF(Operand)* operand,
                     int first, int count, long k, int depth) {
    const Window* window = operand->window;
    const WindowAxis* inner = &window->axes[0];
    const int rows = IS_A ? count : depth;
    const int columns = IS_A ? depth : count;
    const int channels = window->channels.count;

    // Find each row's position in the image.
    Spot positions[DEPTH > 48 ? DEPTH : 48];
    ROLLED for (int row = 0; row < rows; row++) {
        find_position(&positions[row], window, operand->position + (IS_A ? first : k) + row);
        if (!IS_A && columns % WIDTH != 0)
            VECTOR_OF(OF(in_panels)(panels, panel_columns, panel_size, row, columns / WIDTH * WIDTH)) = 0;
    }

    // Copy each run. Where a run meets the padding, clear it and then copy the taps that lie inside.
    ROLLED for (int column = 0, length; column < columns; column += length) {
        Spot start;
        Spot end;
        const uint element = operand->element + (IS_A ? k : first) + column;
        const int channel = find_element(&start, window, element);
        const int taps = window->has_runs ? inner->taps.count - start.at[0] / inner->dilation : 1;
        length = min(taps * channels - channel, columns - column);
        find_element(&end, window, element + length - 1);
        ROLLED for (int row = 0; row < rows; row++) {
            const Spot* position = &positions[row];
            global const OF(Element)* from = operand->corner + (position->offset + start.offset);
            if (is_inside(window, position, &start) & is_inside(window, position, &end)) {
                OF(fill)(panels, panel_columns, panel_size, row, column, from, length, false);
                continue;
            }
            OF(fill)(panels, panel_columns, panel_size, row, column, from, length, true);
            Spot tap = start;
            ROLLED for (int at = -channel; at < length; at += channels, tap.at[0] += inner->dilation) {
                const int begin = max(at, 0);
                const int size = min(at + channels, length) - begin;
                if (is_inside(window, position, &tap))
                    OF(fill)(panels, panel_columns, panel_size, row, column + begin, from + begin, size, false);
            }
        }
    }
}

#elif defined(PAIR_DOT) && IS_A

// As `pack` for a strided operand, below, but in pairs. The rows are contiguous and whole slices, so this is a copy.
INLINE void OF(pack)(WORKSPACE ACC* panels, const int panel_columns, const int panel_size, const OF(Operand)* operand,
                     int first, int count, long k, int depth) {
    for (int row = 0; row < count; row++) {
        global const float* from = (global const float*)OF(address)(operand, first + row, k);
        ROLLED for (int pair = 0; pair < depth / 2; pair += WIDTH)
            VECTOR_OF(panels + row * panel_columns + pair) = READ_PIECE(float, WIDTH, from + pair);
    }
}

#elif defined(PAIR_DOT)

// As `pack` for quantised weights, below, but their levels in pairs, and then their scales.
INLINE void OF(pack)(WORKSPACE ACC* panels, const int panel_columns, const int panel_size, const OF(Operand)* operand,
                     int first, int count, long k, int depth) {
    ROLLED for (int column = 0; column < count; column += WIDTH) {
        PackedRow packed_row;
        OF(find)(&packed_row, operand, first + column);
        WORKSPACE ACC* to = OF(in_panels)(panels, panel_columns, panel_size, 0, column);
        ROLLED for (int row = 0; row < depth; row += SLICE) {
            Slice slice;
            read_slice(&slice, operand->packed, &packed_row, (operand->k + (uint)k + row) / SLICE);
            UNROLL for (int i = 0; i < SLICE; i += 2)
                VECTOR_OF(to + (row + i) / 2 * panel_columns) = pair_of_levels(&slice, i);
            VECTOR_OF(to + ROW_OF_SCALES * panel_columns) = slice.scales[0];
        }
    }
}

#elif IS_QUANTIZED

// As `pack` for a strided operand, below. The packed form has neighbouring columns side by side, so nothing is
// transposed.
INLINE void OF(pack)(WORKSPACE ACC* panels, const int panel_columns, const int panel_size, const OF(Operand)* operand,
                     int first, int count, long k, int depth) {
    ROLLED for (int column = 0; column < count; column += WIDTH) {
        PackedRow packed_row;
        OF(find)(&packed_row, operand, first + column);
        ROLLED for (int row = 0; row < depth; row += SLICE) {
            Slice slice;
            read_slice(&slice, operand->packed, &packed_row, (operand->k + (uint)k + row) / SLICE);
            WORKSPACE ACC* to = OF(in_panels)(panels, panel_columns, panel_size, row, column);
            UNROLL for (int i = 0; i < SLICE; i++) VECTOR_OF(to + i * panel_columns) = weight(&slice, i);
        }
    }
}

#else

// Packs `count` rows of a or columns of b, from `first` on, at `depth` positions of k, from `k` on. It pads the last
// vector of each row with zeros.
INLINE void OF(pack)(WORKSPACE ACC* panels, const int panel_columns, const int panel_size, const OF(Operand)* operand,
                     int first, int count, long k, int depth) {
    global const OF(Element)* from = OF(address)(operand, first, k);
    const long row_stride = IS_A ? operand->across_stride : operand->k_stride;
    const long column_stride = IS_A ? operand->k_stride : operand->across_stride;
    const int rows = IS_A ? count : depth;
    const int columns = IS_A ? depth : count;
    const int whole_columns = columns / WIDTH * WIDTH;

    // Whole vectors: copied if the rows are contiguous, and transposed in squares if the columns are.
    int whole_rows = 0;
    if (column_stride == 1) {
        whole_rows = rows;
        for (int row = 0; row < rows; row++)
            ROLLED for (int column = 0; column < whole_columns; column += WIDTH)
                VECTOR_OF(OF(in_panels)(panels, panel_columns, panel_size, row, column)) =
                    OF(vector)(from + row * row_stride + column);
    } else if (row_stride == 1) {
        whole_rows = rows / WIDTH * WIDTH;
        for (int column = 0; column < whole_columns; column += WIDTH)
            for (int row = 0; row < whole_rows; row += WIDTH) {
                AccVec square[WIDTH];
                UNROLL for (int i = 0; i < WIDTH; i++)
                    square[i] = OF(vector)(from + (column + i) * column_stride + row);
                transpose_square(square);
                UNROLL for (int i = 0; i < WIDTH; i++)
                    VECTOR_OF(OF(in_panels)(panels, panel_columns, panel_size, row + i, column)) = square[i];
            }
    }

    // The edges, and everything if neither is contiguous: one element at a time.
    for (int row = whole_columns < columns ? 0 : whole_rows; row < rows; row++) {
        if (whole_columns < columns)
            VECTOR_OF(OF(in_panels)(panels, panel_columns, panel_size, row, whole_columns)) = 0;
        ROLLED for (int column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            *OF(in_panels)(panels, panel_columns, panel_size, row, column) =
                TO_ACC(OPERAND_DTYPE, 1, from[row * row_stride + column * column_stride]);
    }
}

#endif
