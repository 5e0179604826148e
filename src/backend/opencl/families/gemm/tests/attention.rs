//! Every form of attention, against products and a softmax in f64.

use super::super::super::attention::check;
use super::super::super::attention::form::{Form, Need, PART_KEYS, TILE};
use super::super::method::*;
use super::matrix_units::{UNITS, with_units_for};
use super::{launching, open, open_with, whole};
use crate::DType::{self, BF16, F16, F32, F64};
use crate::backend::opencl::KernelStyle;
use crate::testing::ran_apart;
use crate::{Attention, Device, Result, Tensor, s};

#[derive(Debug, Clone, Copy)]
enum Seen {
    All,
    /// The last query sees the last key, and each sees at most so many.
    Causal(usize),
    Bools,
    Floats,
    /// Each query sees the keys up to its own, and the last key's value holds a NaN and an infinity.
    Spoilt,
}

/// Heads for each of two heads of keys, queries, keys, and the widths of the keys and the values.
type Sizes = [usize; 5];

fn compare(device: &Device, name: &str, dtype: DType, [group, count, keys, width, value_width]: Sizes, seen: Seen) {
    let run = || -> Result<f64> {
        // The keys and the values are views of a cache.
        let shapes = [[1, 2 * group, count, width], [1, 2, keys + 3, width], [1, 2, keys + 3, value_width]];
        let mut host = [0, 1, 2].map(|seed| whole(&shapes[seed], seed as u64));
        let earlier = keys.saturating_sub(count);
        let numbers = |count: usize| Tensor::arange(0, count, 1, F64, &Device::cpu());
        let ahead = numbers(keys)? - numbers(count)?.unsqueeze(1)? - earlier;
        let noise = whole(&[count, keys], 3);
        let options = Attention::default().scale(0.125);
        let scale = 0.125;
        let (options, hidden, added) = match seen {
            Seen::All => (options, ahead.isnan(), ahead.zeros_like()),
            Seen::Causal(size) => {
                (options.causal(earlier).window(size), ahead.gt(0)? | (-&ahead).ge(size)?, ahead.zeros_like())
            }
            Seen::Spoilt => (options.causal(earlier), ahead.gt(0)?, ahead.zeros_like()),
            Seen::Bools => {
                let shown = noise.gt(0)? & numbers(count)?.ne(1)?.unsqueeze(1)?;
                (options.mask(&shown.to_device(device)?), !shown, ahead.zeros_like())
            }
            Seen::Floats => (options.mask(&noise.to_dtype(dtype)?.to_device(device)?), ahead.isnan(), noise),
        };
        let shared = |all: &Tensor| all.slice(s![0, .., ..keys])?.unsqueeze(1);
        let scores = host[0].reshape([2, group, count, width])?.matmul(&shared(&host[1])?.t())? * scale + added;
        let weights = scores.masked_fill(&hidden, f64::NEG_INFINITY)?.softmax(-1)?.masked_fill(&hidden, 0)?;
        let mut expected = weights.matmul(&shared(&host[2])?)?.reshape([1, 2 * group, count, value_width])?;
        if let Seen::Spoilt = seen {
            for (column, value) in [(0, f64::INFINITY), (value_width - 1, f64::NAN)] {
                host[2].assign(s![0, .., keys - 1, column], value)?;
                expected.assign(s![0, .., count - 1, column], value)?;
            }
        }

        let [queries, cached_keys, cached_values] =
            host.map(|host| host.to_dtype(dtype).unwrap().to_device(device).unwrap());
        let (keys, values) = (cached_keys.narrow(2, 0, keys)?, cached_values.narrow(2, 0, keys)?);
        let got =
            launching(device, &["attention", name], || queries.scaled_dot_product_attention(&keys, &values, options));
        let got = got.transpose(1, 2)?.to_device(&Device::cpu())?.transpose(1, 2)?;
        let comparable = |results: Tensor| results.nan_to_num(1e3, Some(2e3), Some(3e3));
        (comparable(got.to_dtype(F64)?) - comparable(expected)).abs().max(..)?.item()
    };
    // The values are at most 2. Halves round the weights and the result.
    let allowed =
        [(BF16, 1.2e-2), (F16, 1.5e-3), (F32, 2e-6), (F64, 1e-14)].into_iter().find(|pair| pair.0 == dtype).unwrap().1;
    let error = run().unwrap();
    assert!(
        error <= allowed,
        "{name}, {dtype}, {:?}, {seen:?}: wrong by {error}",
        [group, count, keys, width, value_width]
    );
}

/// Around the edges of the blocks of queries and keys. All the widths suit one program.
fn many_queries(device: &Device, name: &str, dtype: DType, [narrow, wide]: [usize; 2]) {
    let cases = [
        ([1, TILE, TILE, wide, wide], Seen::All),
        ([2, TILE + 1, 2 * TILE + 1, narrow, wide], Seen::Causal(usize::MAX)),
        ([1, 2 * TILE + 3, TILE - 1, wide, narrow], Seen::Causal(7)),
        ([1, 5, TILE + 33, narrow, narrow], Seen::Bools),
        ([1, 17, 13, wide, narrow], Seen::Floats),
        ([1, 9, TILE + 5, narrow, wide], Seen::Spoilt),
    ];
    cases.into_iter().for_each(|(sizes, seen)| compare(device, name, dtype, sizes, seen));
}

fn few_queries(device: &Device, dtype: DType, [narrow, wide]: [usize; 2]) {
    let cases = [
        ([1, 2, 1, narrow, wide], Seen::All),
        ([3, 1, PART_KEYS, wide, wide], Seen::Floats),
        ([2, 3, PART_KEYS + 1, wide, narrow], Seen::Bools),
        ([1, 4, 3 * PART_KEYS + 2, narrow, narrow], Seen::Causal(PART_KEYS + 9)),
        ([1, 4, 2, narrow, narrow], Seen::Causal(1)),
        ([1, 3, PART_KEYS + 2, narrow, wide], Seen::Spoilt),
    ];
    cases.into_iter().for_each(|(sizes, seen)| compare(device, "few queries", dtype, sizes, seen));
}

#[test]
fn the_forms_of_each_shape_attend() {
    let (Some(gpu), Some(cpu)) = (open(KernelStyle::Gpu), open(KernelStyle::Cpu)) else { return };
    if ran_apart() {
        return;
    }
    many_queries(&gpu, "tiled", F32, [12, 72]);
    many_queries(&cpu, "panels", F32, [5, 64]);
    compare(&cpu, "panels", F32, [1, 300, 310, 16, 16], Seen::Causal(200));
    [gpu, cpu].iter().for_each(|device| few_queries(device, F32, [16, 48]));
}

/// The first form that a device would try for many queries, or for one.
fn first_form(device: &Device, dtype: DType, queries: usize, width: usize) -> Form {
    let need = Need { dtype, queries, group: 1, widths: [width; 2], starts: 0, longest_stride: width };
    need.forms(device.info(), device.opencl().unwrap().style())[0]
}

#[test]
#[ignore = "takes minutes; .ci/matrix-units runs it"]
fn every_form_attends() {
    crate::testing::child::in_shares(2, |share| {
        let methods = UNITS.into_iter().map(|unit| unit.methods()[1]).chain([MMA_SMALL]);
        for method in methods.skip(share).step_by(2) {
            let dtype = [F16, BF16][share];
            let name = method.to_string();
            with_units_for(method, dtype).iter().for_each(|device| many_queries(device, &name, dtype, [72, 136]));
        }
        let style = [KernelStyle::Gpu, KernelStyle::Cpu][share];
        // The host's name would give its own maker away.
        let device = open_with(style, |info| (info.vendor, info.name) = ("AMD".into(), "a card".into())).unwrap();
        for (dtype, widths) in
            [(BF16, [199, 255]), (F64, [200, 256])].into_iter().filter(|pair| device.supports(pair.0))
        {
            many_queries(&device, ["tiled", "panels"][share], dtype, widths);
            few_queries(&device, dtype, widths);
        }
        compare(&device, "few queries", F16, [1, 1, 2 * PART_KEYS, 64, 64], Seen::All);
        // The check that a GPU makes on first use.
        for (dtype, queries, width) in [(BF16, 9, 255), (F16, 1, 64)] {
            check(device.opencl().unwrap(), first_form(&device, dtype, queries, width), dtype).unwrap();
        }
    });
}

/// One small job for each path of each portable kernel, for Oclgrind.
pub(super) fn small_ones(style: KernelStyle) {
    let device = Device::for_tests(style).unwrap();
    for (width, seen) in [(3, Seen::Bools), (4, Seen::Causal(2))] {
        compare(&device, "attention", F32, [1, 7, 6, width, width], seen);
        compare(&device, "few queries", F32, [1, width - 2, 5, width, width], seen);
    }
    compare(&device, "attention", F32, [1, 6, 7, 4, 4], Seen::Spoilt);
}
