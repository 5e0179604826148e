//! The host's side of `Params` in `common.cl`, which every kernel takes.

use bytemuck::{Pod, Zeroable};

use crate::layout::Layout;
use crate::plan::{Attend, Dropout};
use crate::{DType, Scalar};

/// How flash-decoding cuts up the keys that any query sees. The other kernels take the default.
#[derive(Clone, Copy, Default)]
pub(super) struct KeySplits {
    pub first_key: usize,
    pub count: usize,
    /// In each.
    pub keys: usize,
}

/// `Params` in `common.cl`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Params {
    /// A `Strides` each for the queries, the keys, the values, the mask and the output.
    strides: [[i64; 5]; 5],
    scale: u64,
    softcap: u64,
    dropout_seed: u64,
    dropout_stream: u64,
    dropout_threshold: u64,
    keep_probability: u64,
    batches: i32,
    heads: i32,
    gqa_factor: i32,
    query_count: i32,
    key_count: i32,
    head_dim: i32,
    value_dim: i32,
    band_lower: i32,
    band_upper: i32,
    mask_kind: i32,
    first_key: i32,
    splits: i32,
    split_keys: i32,
    saves_statistics: i32,
}

/// What the kernels need of a device's `max_parameter_size`.
pub(super) const ARGUMENT_BYTES: usize = size_of::<Params>() + size_of::<[u64; 8]>();

// As in `common.cl`.
const NO_MASK: i32 = 0;
const BOOL_MASK: i32 = 1;
const ELEMENT_MASK: i32 = 2;
const ACC_MASK: i32 = 3;

impl Params {
    /// `output` is the layout of the result, or in the backward pass of its gradient.
    pub fn new(plan: &Attend<'_>, output: &Layout, splits: KeySplits) -> Params {
        let Attend { queries, keys, values, mask, band, scale, softcap, dropout, .. } = plan;
        let sizes = plan.sizes();
        let strides = |layout: &Layout| {
            let strides = layout.broadcast_to(&layout.shape).strides;
            [layout.offset as isize, strides[0], strides[1], strides[2], strides[3]].map(|number| number as i64)
        };
        let mask_kind = match mask {
            None => NO_MASK,
            Some(mask) if mask.dtype == DType::Bool => BOOL_MASK,
            Some(mask) if mask.dtype == queries.dtype => ELEMENT_MASK,
            Some(_) => ACC_MASK,
        };
        let mask = mask.as_ref().unwrap_or(queries);
        let dropout = dropout.unwrap_or(Dropout { probability: 0.0, stream: 0, seed: 0 });
        let as_acc = |number: f64| Scalar::from(number).to_word(queries.dtype.computed_in());
        Params {
            strides: [&queries.layout, &keys.layout, &values.layout, &mask.layout, output].map(strides),
            scale: as_acc(*scale),
            softcap: as_acc(softcap.unwrap_or(0.0)),
            dropout_seed: dropout.seed,
            dropout_stream: dropout.stream,
            dropout_threshold: dropout.threshold().into(),
            keep_probability: as_acc(dropout.keep_probability()),
            batches: sizes.batches as i32,
            heads: sizes.heads as i32,
            gqa_factor: sizes.gqa_factor as i32,
            query_count: sizes.query_count as i32,
            key_count: sizes.key_count as i32,
            head_dim: sizes.head_dim as i32,
            value_dim: sizes.value_dim as i32,
            band_lower: band.lower as i32,
            band_upper: band.upper as i32,
            mask_kind,
            first_key: splits.first_key as i32,
            splits: splits.count as i32,
            split_keys: splits.keys as i32,
            saves_statistics: plan.statistics.is_some().into(),
        }
    }
}
