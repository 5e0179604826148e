//! The backward passes of each multiply, against the gradients of products and a softmax in f64.

use super::super::super::gemm::tests::{open, open_with, whole};
use super::{device_for, matrix_multiplies};
use crate::DType::{self, BF16, F16, F32, F64};
use crate::backend::opencl::KernelStyle;
use crate::testing::ran_apart_or_skipped;
use crate::{Attention, Device, Result, Rng, Tensor, s, value_and_grad};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Seen {
    All,
    /// Each query sees at most so many keys, up to the one after its own.
    Window(usize),
    /// The second query sees nothing. The last key is hidden from all, and holds NaN and an infinity, as its value
    /// does.
    /// The last query is NaN too, and the loss ignores its result.
    Padded,
    /// A mask adds -1e9 to all the scores of the first query, which so weighs every key alike.
    Floats,
    /// As `Window(20)`, with dropout.
    Dropped,
}

/// The GQA factor, the queries, the keys, `head_dim` and `value_dim`. There are two batches of one KV head.
type Sizes = [usize; 5];

fn compare(device: &Device, name: &str, dtype: DType, sizes: Sizes, seen: Seen) -> Result<()> {
    let [heads, count, keys, head_dim, value_dim] = sizes;
    let host = Device::cpu();
    let numbers = |count: usize| Tensor::arange(0, count, 1, F64, &host);
    let query_numbers = numbers(count)?.unsqueeze(1)?;
    let ahead = numbers(keys)? - &query_numbers - 1;
    let mut operands =
        (whole(&[2, heads, count, head_dim], 0), whole(&[2, 1, keys, head_dim], 1), whole(&[2, 1, keys, value_dim], 2));
    let mut d_result = whole(&[2, heads, count, value_dim], 3);

    // The options, and what they do to the scores and the weights.
    let mut options = Attention::default().scale(0.125);
    let mut hidden = ahead.isnan();
    let mut bias = ahead.zeros_like();
    let mut factors = ahead.ones_like();
    let size = if let Seen::Window(size) = seen { size } else { 20 };
    if matches!(seen, Seen::Window(_) | Seen::Dropped) {
        options = options.causal(1).window(size);
        hidden = ahead.gt(0)? | (-&ahead).ge(size)?;
    }
    match seen {
        Seen::Padded => {
            hidden = whole(&[count, keys], 4).gt(0)? | query_numbers.eq(1)? | numbers(keys)?.eq(keys - 1)?;
            options = options.mask(&(!&hidden).to_device(device)?);
            d_result.assign(s![.., .., count - 1], 0)?;
        }
        Seen::Floats => {
            bias = whole(&[count, keys], 4).masked_fill(&query_numbers.eq(0)?, -1e9)?;
            // f32 cannot add a score to that, so this query's are zero.
            operands.0.assign(s![.., .., 0], 0)?;
            options = options.mask(&bias.to_dtype(F32)?.to_device(device)?);
        }
        Seen::Dropped => {
            options = options.dropout(0.25, &mut Rng::new(1));
            let blocks = 0..(2 * heads * count * keys.div_ceil(4)) as u64;
            let dropped = Vec::from_iter(blocks.flat_map(|block| options.dropout.unwrap().drops(block)));
            let dropped = Tensor::from_vec(dropped, [2, heads, count, keys.next_multiple_of(4)], &host)?;
            factors = (!dropped.narrow(-1, 0, keys)?).to_dtype(F64)? / 0.75;
        }
        _ => {}
    }
    let (_, expected) = value_and_grad(&operands, |(queries, keys, values)| {
        let scores = (queries.matmul(&keys.t())? * 0.125 + &bias).masked_fill(&hidden, -1e300)?;
        let weights = scores.softmax(-1)?.masked_fill(&hidden, 0)? * &factors;
        (weights.matmul(values)? * &d_result).sum(..)
    })?;

    if seen == Seen::Padded {
        operands.0.assign(s![.., .., count - 1, 0], f64::NAN)?;
        for spoilt in [&mut operands.1, &mut operands.2] {
            spoilt.assign(s![.., .., keys - 1, 0], f64::NAN)?;
            spoilt.assign(s![.., .., keys - 1, 1], f64::INFINITY)?;
        }
    }
    let upload = |host: &Tensor| host.to_dtype(dtype)?.to_device(device);
    let [mut queries, mut keys, mut values] = [upload(&operands.0)?, upload(&operands.1)?, upload(&operands.2)?];
    let tape = crate::primitives::Tape::watching(&mut [&mut queries, &mut keys, &mut values]);
    let result = queries.scaled_dot_product_attention(&keys, &values, options)?;
    let d_result = upload(&d_result)?;
    let (gradients, profile) = device.profile(|| tape.backward(result.track(), d_result))?;
    let launches = profile.rows().into_iter().filter(|row| row.activity == crate::Activity::Kernel);
    let names = Vec::from_iter(launches.flat_map(|row| vec![row.name; row.calls as usize]));
    assert!((3..=4).contains(&names.len()) && names.iter().all(|launch| launch.contains(name)), "{names:?}");

    // Halves round the result, the weights, their gradient, and the gradients themselves.
    let share =
        [(BF16, 2e-2), (F16, 2.5e-3), (F32, 4e-6), (F64, 1e-14)].into_iter().find(|pair| pair.0 == dtype).unwrap().1;
    for (number, (got, expected)) in gradients?.into_iter().zip([expected.0, expected.1, expected.2]).enumerate() {
        let got = got.unwrap().transpose(1, 2)?.to_device(&host)?.transpose(1, 2)?.to_dtype(F64)?;
        let error: f64 = (got - &expected).abs().max(..)?.item()?;
        let largest: f64 = expected.abs().max(..)?.item()?;
        assert!(
            error <= share * largest,
            "{name}, {dtype}, {sizes:?}, {seen:?}: gradient {number} is off by {error} of {largest}"
        );
    }
    Ok(())
}

/// Around the edges of the held lines and of the tiles. Both lengths suit one program.
fn around_the_edges(device: &Device, name: &str, dtype: DType, [narrow, wide]: [usize; 2]) -> Result<()> {
    compare(device, name, dtype, [1, 64, 32, wide, wide], Seen::All)?;
    compare(device, name, dtype, [2, 131, 129, narrow, narrow], Seen::Window(40))?;
    compare(device, name, dtype, [1, 5, 140, narrow, narrow], Seen::Window(3))?;
    compare(device, name, dtype, [3, 31, 35, narrow, narrow], Seen::Padded)?;
    compare(device, name, dtype, [1, 17, 15, wide, wide], Seen::Floats)
}

#[test]
fn the_portable_backward_passes_give_the_gradients() -> Result<()> {
    let Some(device) = open(KernelStyle::Gpu) else { return Ok(()) };
    if ran_apart_or_skipped() {
        return Ok(());
    }
    around_the_edges(&device, "tiled", F32, [36, 64])?;
    compare(&device, "dropout", F32, [2, 37, 41, 7, 13], Seen::Dropped)
}

#[test]
#[ignore = "takes minutes; .ci/matrix-units runs it"]
fn every_multiply_gives_the_gradients() {
    crate::testing::child::in_shares(2, |share| {
        for (number, multiply) in matrix_multiplies().enumerate().skip(share).step_by(2) {
            let dtype = [BF16, F16][share];
            let Some((device, name)) = device_for(multiply, dtype) else { continue };
            // The first has a launch each for dK and dV.
            around_the_edges(&device, &name, dtype, if number == 0 { [104, 128] } else { [24, 32] }).unwrap();
            if number == 5 {
                compare(&device, "dropout", dtype, [2, 37, 41, 24, 24], Seen::Dropped).unwrap();
            }
        }
        let (vendor, dtype, lengths) = [("Mali", F16, [132, 192]), ("AMD", F64, [68, 96])][share];
        let device =
            open_with(KernelStyle::Gpu, |info| (info.vendor, info.name) = (vendor.into(), vendor.into())).unwrap();
        if device.supports(dtype) {
            around_the_edges(&device, "tiled", dtype, lengths).unwrap();
        }
    });
}

pub(super) fn small_one(device: &Device) {
    compare(device, "tiled", F32, [2, 5, 6, 4, 4], Seen::Padded).unwrap();
}
