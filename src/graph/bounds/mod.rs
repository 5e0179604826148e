//! Value-range analysis: what the host knows of an integer node's values, so that an index needs no check.
//!
//! `scores.argmax(-1)` over 50 columns is in `0..=49`, and so that `// 10` is in `0..=4`. Bounds may be wider than the
//! values, and then a check runs after all. They are never narrower, so a write in place must forget them.
//!
//! | File | Job |
//! |---|---|
//! | `known` | What a node remembers: its own bounds, those of some views, and a small upload's values. |
//! | `elementwise` | The bounds of a recipe, from those of its arguments: interval arithmetic. |

mod elementwise;
mod known;

use std::ops::RangeInclusive;

pub(super) use elementwise::of_recipe;
pub(super) use known::Known;

use crate::DType;

/// Elements are scanned in chunks of this many bytes, so that the second pass over each finds it in the cache.
const CHUNK_BYTES: usize = 16 << 10;

/// Every value is `min`, `max`, or in a range between them.
///
/// The gaps are for an `ignore_index`: with the labels -100, 0, 3 and 9, the rest are known to be in `0..=9`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Bounds {
    pub min: i128,
    pub max: i128,
    /// The first and the last of the values between those two. If there are none, they are in the wrong order.
    inner: [i128; 2],
}

impl Bounds {
    pub fn between(min: i128, max: i128) -> Bounds {
        Bounds { min, max, inner: [min.saturating_add(1), max.saturating_sub(1)] }
    }

    /// The indices of an axis.
    pub fn below(size: usize) -> Bounds {
        Bounds::between(0, size.saturating_sub(1) as i128)
    }

    /// Every value of an integer dtype, or of `Bool`.
    pub fn of_dtype(dtype: DType) -> Bounds {
        let (min, max) = dtype.integer_range().into_inner();
        Bounds::between(min, max)
    }

    /// The bounds of little-endian integers. There are none for no elements, or for another kind of dtype.
    pub fn of_bytes(bytes: &[u8], dtype: DType) -> Option<Bounds> {
        let scan = match dtype {
            DType::U8 => scan::<u8>,
            DType::I8 => scan::<i8>,
            DType::U16 => scan::<u16>,
            DType::I16 => scan::<i16>,
            DType::U32 => scan::<u32>,
            DType::I32 => scan::<i32>,
            DType::U64 => scan::<u64>,
            DType::I64 => scan::<i64>,
            _ => return None,
        };
        let mut bounds = None;
        for chunk in bytes.chunks(CHUNK_BYTES) {
            bounds = scan(bounds, chunk);
            // Pixels soon take every value, and then the rest can add nothing.
            if bounds == Some(Bounds::of_dtype(dtype)) {
                break;
            }
        }
        bounds
    }

    pub fn are_below(self, size: usize) -> bool {
        self.min >= 0 && self.max < size as i128
    }

    /// Whether a result with these bounds does not wrap.
    pub fn fit(self, dtype: DType) -> bool {
        let range = dtype.integer_range();
        range.contains(&self.min) && range.contains(&self.max)
    }

    pub fn union(self, other: Bounds) -> Bounds {
        Bounds::covering(self.ranges().chain(other.ranges())).expect("bounds are not empty")
    }

    /// The values that both allow, if there are any.
    fn intersection(self, other: Bounds) -> Option<Bounds> {
        other.ranges().filter_map(|range| self.within(*range.start(), *range.end())).reduce(Bounds::union)
    }

    /// The bounds of a sum of up to `count` such values, and of at least one.
    pub fn of_sum(self, count: usize) -> Bounds {
        let times_count = |value: i128| value.saturating_mul(count as i128);
        Bounds::between(self.min.min(times_count(self.min)), self.max.max(times_count(self.max)))
    }

    /// Those of the values that are in `min..=max`, if there can be any.
    fn within(self, min: i128, max: i128) -> Option<Bounds> {
        Bounds::covering(self.ranges().map(|range| min.max(*range.start())..=max.min(*range.end())))
    }

    fn ranges(self) -> impl Iterator<Item = RangeInclusive<i128>> + Clone {
        [self.min..=self.min, self.inner[0]..=self.inner[1], self.max..=self.max].into_iter()
    }

    /// The tightest bounds of the values in some ranges, unless all are empty.
    fn covering(ranges: impl Iterator<Item = RangeInclusive<i128>> + Clone) -> Option<Bounds> {
        let ranges = ranges.filter(|range| !range.is_empty()).map(RangeInclusive::into_inner);
        let min = ranges.clone().map(|(start, _)| start).min()?;
        let max = ranges.clone().map(|(_, end)| end).max()?;
        let mut inner = [max, min - 1];
        for (start, end) in ranges {
            let start = start.max(min + 1);
            let end = end.min(max - 1);
            if start <= end {
                inner = [inner[0].min(start), inner[1].max(end)];
            }
        }
        Some(Bounds { min, max, inner })
    }
}

/// Widens the bounds of the earlier chunks by one more, which is not empty. Both passes vectorise.
fn scan<T: bytemuck::Pod + Ord + Into<i128>>(earlier: Option<Bounds>, chunk: &[u8]) -> Option<Bounds> {
    let values = || chunk.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>);
    let first = values().next()?;
    let (min, max) = values().fold((first, first), |(min, max), value| (min.min(value), max.max(value)));
    let mut bounds = Bounds::between(min.into(), max.into());
    if earlier.is_some_and(|earlier| earlier.union(bounds) == earlier) {
        return earlier;
    }
    let mut above_min = max;
    let mut below_max = min;
    for value in values() {
        above_min = above_min.min(if value == min { max } else { value });
        below_max = below_max.max(if value == max { min } else { value });
    }
    bounds.inner = [above_min.into(), below_max.into()];
    Some(earlier.map_or(bounds, |earlier| earlier.union(bounds)))
}
