// The loader that packs a block into a CPU's workspace as sums. Needs a source and workspace.cl.
//
// A block lies there as it does in the product: the rows of a go along k, and those of b across.

// Each round gathers the even elements in the first half of the rows, and log2(WIDTH) rounds transpose them.
INLINE void OF(transpose)(Sums rows[WIDTH]) {
    UNROLL for (int round = 1; round < WIDTH; round *= 2) {
        Sums next[WIDTH];
        UNROLL for (int i = 0; i < WIDTH / 2; i++) {
            next[i] = (Sums)(rows[2 * i].even, rows[2 * i + 1].even);
            next[i + WIDTH / 2] = (Sums)(rows[2 * i].odd, rows[2 * i + 1].odd);
        }
        UNROLL for (int i = 0; i < WIDTH; i++) rows[i] = next[i];
    }
}

INLINE Sums OF(vector)(global const OF(Element)* from) {
    return TO_SUMS(FORMAT, WIDTH, READ_PIECE(STORED(FORMAT), WIDTH, from));
}

// A panel holds `columns` columns, row after row, and the next starts `size` further on.
INLINE WORKSPACE SUM* OF(in_panels)(WORKSPACE SUM* panels, const int columns, const int size, int row, uint column) {
    return panels + column / columns * size + row * columns + REST(column, columns);
}

#if IS_WINDOW

// Fills `length` columns of a row from neighbouring elements, or with zeros.
INLINE void OF(fill)(WORKSPACE SUM* panels, const int panel_columns, const int panel_size, int row, int column,
                     global const OF(Element)* from, int length, const bool is_padding) {
#define TO(i) OF(in_panels)(panels, panel_columns, panel_size, row, column + (i))
    typedef UNALIGNED(SUM, WIDTH) Unaligned;
    int i = 0;
    // A row of a is one panel, so its last vector can step back. In b, a vector must not straddle two.
    if (IS_A && length >= WIDTH) {
        ROLLED for (; i < length; i += WIDTH) {
            const int at = min(i, length - WIDTH);
            ((WORKSPACE Unaligned*)(panels + row * panel_columns + column + at))->lanes =
                is_padding ? (Sums)0 : OF(vector)(from + at);
        }
        return;
    }
    ROLLED for (; i < length && (column + i) % WIDTH != 0; i++) *TO(i) = is_padding ? 0 : TO_SUMS(FORMAT, 1, from[i]);
    ROLLED for (; i + WIDTH <= length; i += WIDTH) VECTOR_OF(TO(i)) = is_padding ? (Sums)0 : OF(vector)(from + i);
    ROLLED for (; i < length; i++) *TO(i) = is_padding ? 0 : TO_SUMS(FORMAT, 1, from[i]);
#undef TO
}

// As `pack` for a strided source, below. It copies the channels of a tap at a time, or those of a whole run of taps.
INLINE void OF(pack)(WORKSPACE SUM* panels, const int panel_columns, const int panel_size, const OF(Source)* source,
                     int first, int count, long k, int depth) {
    const Window* window = source->window;
    const WindowAxis* inner = &window->axes[0];
    const int rows = IS_A ? count : depth, columns = IS_A ? depth : count, channels = window->channels.count;
    Spot positions[DEPTH > 48 ? DEPTH : 48];
    ROLLED for (int row = 0; row < rows; row++) {
        find_position(&positions[row], window, source->position + (IS_A ? first : k) + row);
        if (!IS_A && columns % WIDTH != 0)
            VECTOR_OF(OF(in_panels)(panels, panel_columns, panel_size, row, columns / WIDTH * WIDTH)) = 0;
    }
    ROLLED for (int column = 0, length; column < columns; column += length) {
        Spot start, end;
        const uint element = source->element + (IS_A ? k : first) + column;
        const int channel = find_element(&start, window, element);
        const int taps = window->has_runs ? inner->taps.count - start.at[0] / inner->dilation : 1;
        length = min(taps * channels - channel, columns - column);
        find_element(&end, window, element + length - 1);
        ROLLED for (int row = 0; row < rows; row++) {
            const Spot* position = &positions[row];
            global const OF(Element)* from = source->corner + (position->offset + start.offset);
            if (is_inside(window, position, &start) & is_inside(window, position, &end)) {
                OF(fill)(panels, panel_columns, panel_size, row, column, from, length, false);
                continue;
            }
            OF(fill)(panels, panel_columns, panel_size, row, column, from, length, true);
            Spot tap = start;
            ROLLED for (int at = -channel; at < length; at += channels, tap.at[0] += inner->dilation) {
                const int begin = max(at, 0), size = min(at + channels, length) - begin;
                if (is_inside(window, position, &tap))
                    OF(fill)(panels, panel_columns, panel_size, row, column + begin, from + begin, size, false);
            }
        }
    }
}

#elif IS_BLOCKS

// As `pack` for a strided source, below. The packed form has neighbouring columns side by side, so nothing is transposed.
INLINE void OF(pack)(WORKSPACE SUM* panels, const int panel_columns, const int panel_size, const OF(Source)* source,
                     int first, int count, long k, int depth) {
    ROLLED for (int column = 0; column < count; column += WIDTH) {
        Line line;
        OF(find)(&line, source, first + column);
        ROLLED for (int row = 0; row < depth; row += SLICE) {
            Slice slice;
            read_slice(&slice, source->packed, &line, (source->k + (uint)k + row) / SLICE);
            WORKSPACE SUM* to = OF(in_panels)(panels, panel_columns, panel_size, row, column);
            UNROLL for (int i = 0; i < SLICE; i++) VECTOR_OF(to + i * panel_columns) = weight(&slice, i);
        }
    }
}

#else

// Copies `count` rows of a or columns of b, from `first` on, at `depth` positions of k, from `k` on. It fills the last
// vector of each row up with zeros.
INLINE void OF(pack)(WORKSPACE SUM* panels, const int panel_columns, const int panel_size, const OF(Source)* source,
                     int first, int count, long k, int depth) {
    global const OF(Element)* from = OF(address)(source, first, k);
    const long row_stride = IS_A ? source->across_stride : source->k_stride;
    const long column_stride = IS_A ? source->k_stride : source->across_stride;
    const int rows = IS_A ? count : depth, columns = IS_A ? depth : count, whole_columns = columns / WIDTH * WIDTH;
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
                Sums square[WIDTH];
                UNROLL for (int i = 0; i < WIDTH; i++)
                    square[i] = OF(vector)(from + (column + i) * column_stride + row);
                OF(transpose)(square);
                UNROLL for (int i = 0; i < WIDTH; i++)
                    VECTOR_OF(OF(in_panels)(panels, panel_columns, panel_size, row + i, column)) = square[i];
            }
    }
    for (int row = whole_columns < columns ? 0 : whole_rows; row < rows; row++) {
        if (whole_columns < columns)
            VECTOR_OF(OF(in_panels)(panels, panel_columns, panel_size, row, whole_columns)) = 0;
        ROLLED for (int column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            *OF(in_panels)(panels, panel_columns, panel_size, row, column) =
                TO_SUMS(FORMAT, 1, from[row * row_stride + column * column_stride]);
    }
}

#endif
