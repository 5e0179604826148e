// Attention for a few queries, at the speed of memory. The keys are cut into parts, and `join` merges those.
//
// ROWS        the queries that share each key that is read: those of one head, and of the heads in its group.
// PART_KEYS   the keys in a part.
// PIECE       the elements in one load. It divides both widths, and on a GPU every stride.
// MOST_WIDTH  the widest head of keys.
// ITEMS       work-items in a work-group, a power of two: 1 in the CPU style.
//
// With several parts, `out` receives for each row and part its sums, then its largest score and its total, as SUMs.

typedef SUMS(PIECE) Piece;
#define READ(pointer) TO_SUMS(DTYPE, PIECE, READ_PIECE(STORED(DTYPE), PIECE, pointer))
// The weight of a key that is left out: a zero that no exponential gives.
#define HIDDEN (-(SUM)0)
#define IS_HIDDEN(weight) (AS(UNSIGNED(SUM), 1, weight) == AS(UNSIGNED(SUM), 1, HIDDEN))
#define EACH_ROW UNROLL for (int r = 0; r < ROWS; r++)

INLINE SUM total_of(Piece piece) {
    SUM lanes[PIECE];
    TO_LANES(SUM, PIECE, piece, lanes)
    UNROLL for (int step = PIECE / 2; step > 0; step /= 2) UNROLL for (int i = 0; i < PIECE / 2; i++)
        if (i < step) lanes[i] += lanes[i + step];
    return lanes[0];
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void attend(ATTENTION_PARAMETERS) {
    local Piece own_queries[ROWS][MOST_WIDTH / PIECE], shared[ITEMS];
    local Sums weights[ROWS][PART_KEYS / WIDTH];
    local SUM largest[ROWS], totals[ROWS];
    const int item = get_local_id(0), all_rows = job.group * job.query_count, blocks = (all_rows + ROWS - 1) / ROWS;
    const uint of_part = (uint)GROUP_ID / blocks, layer = of_part / job.parts, key_heads = job.heads / job.group;
    const int first_row = ((uint)GROUP_ID - of_part * blocks) * ROWS, part = of_part - layer * job.parts;
    const int batch = layer / key_heads, key_head = layer - batch * key_heads, rows = min(all_rows - first_row, ROWS);
    const int first = job.first_key + part * PART_KEYS;
    const int count = min(min(job.query_count + job.most, job.key_count) - first, PART_KEYS);
    keys += row_start(&job.keys, batch, key_head, first);
    values += row_start(&job.values, batch, key_head, first);
    // Spare rows repeat the last.
#define HEAD(r) (key_head * job.group + (first_row + min(r, rows - 1)) / job.query_count)
#define QUERY(r) (int)REST((uint)(first_row + min(r, rows - 1)), (uint)job.query_count)

    for (int i = item; i < job.width / PIECE; i += ITEMS)
        EACH_ROW own_queries[r][i] = READ(queries + row_start(&job.queries, batch, HEAD(r), QUERY(r)) + i * PIECE);
    barrier(CLK_LOCAL_MEM_FENCE);

    // Each work-item takes the dot products of whole keys.
    const SUM scale = PASTE(FROM_WORD_, SUM)(job.scale);
    const int vectors = (count + WIDTH - 1) / WIDTH;
    ROLLED for (int key = item; key < count; key += ITEMS) {
        Piece dots[ROWS];
        EACH_ROW dots[r] = 0;
        _Pragma("unroll 4") for (int i = 0; i < job.width / PIECE; i++) {
            const Piece piece = READ(keys + key * job.keys.row + i * PIECE);
            EACH_ROW dots[r] += own_queries[r][i] * piece;
        }
        EACH_ROW ((local SUM*)weights[r])[key] = total_of(dots[r]) * scale;
    }
    ROLLED for (int r = 0; r < ROWS; r++) {
        const int query = QUERY(r);
        const long mask_row = row_start(&job.mask, batch, HEAD(r), query);
        local SUM* scores = (local SUM*)weights[r];
        ROLLED for (int key = item; key < vectors * WIDTH; key += ITEMS)
            scores[key] = key < count ? masked(&job, mask, mask_row, query, first + key, scores[key]) : -INFINITY;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int r = item; r < ROWS; r += ITEMS) {
        Sums most = -INFINITY;
        for (int i = 0; i < vectors; i++) most = fmax(most, weights[r][i]);
        largest[r] = fmax(fmax(most.x, most.y), fmax(most.z, most.w));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = item; i < vectors; i += ITEMS) EACH_ROW {
        const Sums scores = weights[r][i];
        weights[r][i] = select(decay(scores - SHIFT(SUM, largest[r])), (Sums)HIDDEN, scores == -INFINITY);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int r = item; r < ROWS; r += ITEMS) {
        Sums total = 0;
        for (int i = 0; i < vectors; i++) total += weights[r][i];
        totals[r] = (total.x + total.y) + (total.z + total.w);
    }

    // Neighbouring work-items take neighbouring pieces of a value, and teams of them take turns at the keys.
    const int pieces = job.value_width / PIECE, lanes = min(1 << (32 - clz(pieces - 1)), ITEMS);
    const int lane = item & (lanes - 1), team = item / lanes, teams = ITEMS / lanes;
    const bool hides_none = sees_all(&job, 0, job.query_count - 1, first, first + count - 1);
    int done = 0;
    ROLLED_DO {
        const int column = min(done + lane, pieces - 1) * PIECE;
        Piece sums[ROWS];
        EACH_ROW sums[r] = 0;
        _Pragma("unroll 4") for (int key = team; key < count; key += teams) {
            const Piece piece = READ(values + key * job.values.row + column);
            EACH_ROW {
                const SUM weight = ((local const SUM*)weights[r])[key];
                if (hides_none || !IS_HIDDEN(weight)) sums[r] += weight * piece;
            }
        }
        EACH_ROW {
            shared[item] = sums[r];
            barrier(CLK_LOCAL_MEM_FENCE);
            if (team == 0 && done + lane < pieces && r < rows) {
                Piece sum = 0;
                for (int from = lane; from < ITEMS; from += lanes) sum += shared[from];
                if (job.parts == 1) {
                    global Element* to = out + row_start(&job.out, batch, HEAD(r), QUERY(r)) + column;
                    WRITE_PIECE(STORED(DTYPE), PIECE, PACK(DTYPE, PIECE, totals[r] == 0 ? (Piece)0 : sum / totals[r]), to);
                } else {
                    const long row = (long)layer * all_rows + first_row + r;
                    global SUM* to = (global SUM*)out + (row * job.parts + part) * (job.value_width + 2);
                    VSTORE(PIECE, sum, to + column);
                    if (column == 0) to[job.value_width] = largest[r], to[job.value_width + 1] = totals[r];
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    } while ((done += lanes) < pieces);
}

// A work-item takes one piece of a result.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void join(global const SUM* restrict partial, global Element* restrict out, const Job job) {
    const ulong id = GLOBAL_ID, row = id / (job.value_width / PIECE), layer = row / job.query_count;
    const int column = id * PIECE - row * job.value_width, pitch = job.value_width + 2, batch = layer / job.heads;
    if (batch >= job.batches) return;
    partial += row * job.parts * pitch;
    SUM most = -INFINITY, total = 0;
    for (int part = 0; part < job.parts; part++) most = fmax(most, partial[(long)part * pitch + job.value_width]);
    Piece sum = 0;
    for (int part = 0; part < job.parts; part++, partial += pitch) {
        const SUM shrink = exp(partial[job.value_width] - SHIFT(SUM, most));
        total += shrink * partial[job.value_width + 1];
        sum += shrink * VLOAD(PIECE, partial + column);
    }
    out += row_start(&job.out, batch, layer - (ulong)batch * job.heads, row - layer * job.query_count) + column;
    WRITE_PIECE(STORED(DTYPE), PIECE, PACK(DTYPE, PIECE, total == 0 ? (Piece)0 : sum / total), out);
}
