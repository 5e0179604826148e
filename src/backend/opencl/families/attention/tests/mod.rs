//! Every variant of attention, against products and a softmax in f64.

mod backward;

use super::super::gemm::parts::MMA_SMALL;
use super::super::gemm::tests::cards::write_programs;
use super::super::gemm::tests::matrix_units::{UNITS, with_units_for};
use super::super::gemm::tests::{launching, open, open_with, whole};
use super::check::check;
use super::choose::Request;
use super::flash::Multiply;
use super::source::source;
use super::variant::{SPLIT_KEYS, Variant};
use crate::DType::{self, BF16, F16, F32, F64};
use crate::backend::opencl::{KernelStyle, ProgramSource};
use crate::testing::ran_apart_or_skipped;
use crate::{Attention, Device, DeviceInfo, Result, Rng, Tensor, s};

/// A multiple of every tile of keys, and of the queries that a work-group holds except on Intel's units.
const TILE: usize = 64;

#[derive(Debug, Clone, Copy)]
enum Seen {
    All,
    /// The last query sees the last key, and each sees at most so many.
    Causal(usize),
    Bools,
    Floats,
    /// Each query sees the keys up to its own, and the last key's value holds a NaN and an infinity.
    Spoilt,
    /// As `Causal`, with dropout.
    Dropped(usize),
    /// As `Floats`, with a soft cap before the mask is added.
    Capped,
}

/// The GQA factor, the queries, the keys, `head_dim` and `value_dim`. There are two KV heads.
type Sizes = [usize; 5];

fn compare(
    device: &Device,
    name: &str,
    dtype: DType,
    [gqa_factor, count, keys, head_dim, value_dim]: Sizes,
    seen: Seen,
) {
    let run = || -> Result<f64> {
        // The keys and the values are views of a cache.
        let shapes = [[1, 2 * gqa_factor, count, head_dim], [1, 2, keys + 3, head_dim], [1, 2, keys + 3, value_dim]];
        let mut host = [0, 1, 2].map(|seed| whole(&shapes[seed], seed as u64));
        let earlier = keys.saturating_sub(count);
        let numbers = |count: usize| Tensor::arange(0, count, 1, F64, &Device::cpu());
        let ahead = numbers(keys)? - numbers(count)?.unsqueeze(1)? - earlier;
        let noise = whole(&[count, keys], 3);
        let options = Attention::default().scale(0.125);
        let scale = 0.125;
        let (options, hidden, added) = match seen {
            Seen::All => (options, ahead.isnan(), ahead.zeros_like()),
            Seen::Causal(size) | Seen::Dropped(size) => {
                (options.causal(earlier).window(size), ahead.gt(0)? | (-&ahead).ge(size)?, ahead.zeros_like())
            }
            Seen::Spoilt => (options.causal(earlier), ahead.gt(0)?, ahead.zeros_like()),
            Seen::Bools => {
                let shown = noise.gt(0)? & numbers(count)?.ne(1)?.unsqueeze(1)?;
                (options.mask(&shown.to_device(device)?), !shown, ahead.zeros_like())
            }
            Seen::Floats => (options.mask(&noise.to_dtype(dtype)?.to_device(device)?), ahead.isnan(), noise),
            Seen::Capped => {
                (options.softcap(0.75).mask(&noise.to_dtype(dtype)?.to_device(device)?), ahead.isnan(), noise)
            }
        };
        let shared = |all: &Tensor| all.slice(s![0, .., ..keys])?.unsqueeze(1);
        let scores = host[0].reshape([2, gqa_factor, count, head_dim])?.matmul(&shared(&host[1])?.t())? * scale;
        let scores = if let Seen::Capped = seen { (scores / 0.75).tanh() * 0.75 } else { scores } + added;
        let weights = scores.masked_fill(&hidden, f64::NEG_INFINITY)?.softmax(-1)?.masked_fill(&hidden, 0)?;
        let (options, weights) = match seen {
            Seen::Dropped(_) => {
                let options = options.dropout(0.125, &mut Rng::new(1));
                let dropout = options.dropout.unwrap();
                let blocks = 0..(2 * gqa_factor * count * keys.div_ceil(4)) as u64;
                let dropped = Vec::from_iter(blocks.flat_map(|block| dropout.drops(block)));
                let dropped =
                    Tensor::from_vec(dropped, [2, gqa_factor, count, keys.next_multiple_of(4)], &Device::cpu())?;
                (options, weights.masked_fill(&dropped.narrow(-1, 0, keys)?, 0)? / 0.875)
            }
            _ => (options, weights),
        };
        let mut expected = weights.matmul(&shared(&host[2])?)?.reshape([1, 2 * gqa_factor, count, value_dim])?;
        if let Seen::Spoilt = seen {
            for (column, value) in [(0, f64::INFINITY), (value_dim - 1, f64::NAN)] {
                host[2].assign(s![0, .., keys - 1, column], value)?;
                expected.assign(s![0, .., count - 1, column], value)?;
            }
        }

        let [queries, cached_keys, cached_values] =
            host.map(|host| host.to_dtype(dtype).unwrap().to_device(device).unwrap());
        let values = cached_values.narrow(2, 0, keys)?;
        let keys = cached_keys.narrow(2, 0, keys)?;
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
        [gqa_factor, count, keys, head_dim, value_dim]
    );
}

/// Around the edges of the tiles of queries and keys. All the head_dims suit one program.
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
        ([3, 1, SPLIT_KEYS, wide, wide], Seen::Floats),
        ([2, 3, SPLIT_KEYS + 1, wide, narrow], Seen::Bools),
        ([1, 4, 3 * SPLIT_KEYS + 2, narrow, narrow], Seen::Causal(SPLIT_KEYS + 9)),
        ([1, 4, 2, narrow, narrow], Seen::Causal(1)),
        ([1, 3, SPLIT_KEYS + 2, narrow, wide], Seen::Spoilt),
    ];
    cases.into_iter().for_each(|(sizes, seen)| compare(device, "flash-decoding", dtype, sizes, seen));
}

#[test]
fn the_variants_of_each_style_attend() {
    let (Some(gpu), Some(cpu)) = (open(KernelStyle::Gpu), open(KernelStyle::Cpu)) else { return };
    if ran_apart_or_skipped() {
        return;
    }
    many_queries(&gpu, "tiled", F32, [68, 72]);
    compare(&gpu, "tiled", F32, [1, TILE + 1, TILE + 1, 12, 72], Seen::Spoilt);
    let mali = open_with(KernelStyle::Gpu, |info| (info.vendor, info.name) = ("ARM".into(), "Mali".into())).unwrap();
    many_queries(&mali, "tiled", F16, [67, 128]);
    many_queries(&cpu, "panels", F32, [5, 64]);
    compare(&cpu, "panels", F32, [1, 300, 310, 16, 16], Seen::Causal(200));
    for device in [&gpu, &cpu] {
        compare(device, "with dropout", F32, [2, 2 * TILE + 3, 2 * TILE + 9, 16, 16], Seen::Dropped(TILE + 7));
    }
    [gpu, cpu].iter().for_each(|device| few_queries(device, F32, [16, 48]));
}

#[test]
#[ignore = ".ci/matrix-units runs it"]
fn soft_caps_and_the_widest_heads_attend() {
    for (style, name) in [(KernelStyle::Gpu, "tiled"), (KernelStyle::Cpu, "panels")] {
        let device = open(style).unwrap();
        compare(&device, name, F32, [2, TILE + 3, TILE + 9, 16, 16], Seen::Capped);
        compare(&device, "flash-decoding", F32, [2, 1, SPLIT_KEYS + 9, 16, 16], Seen::Capped);
        compare(&device, "flash-decoding", F16, [4, 1, SPLIT_KEYS + 9, 512, 512], Seen::Causal(usize::MAX));
    }
    compare(&open(KernelStyle::Cpu).unwrap(), "panels", F16, [2, 21, 30, 512, 512], Seen::Causal(9));
    let device = with_units_for(MMA_SMALL, F16).unwrap();
    compare(&device, "mma.sync", F16, [2, TILE + 3, TILE + 9, 72, 72], Seen::Capped);
}

#[test]
fn f32_queries_read_a_cache_of_halves_where_it_lies() -> Result<()> {
    if ran_apart_or_skipped() {
        return Ok(());
    }
    let devices = [KernelStyle::Gpu, KernelStyle::Cpu].into_iter().filter_map(open).chain([Device::cpu()]);
    for (device, kv_dtype) in devices.zip([F16, BF16, F16]) {
        for count in [1, 9] {
            // Halves could not hold these queries.
            let queries = whole(&[4, count, 32], 1) + 1.0 / 8192.0;
            let keys = whole(&[1, 300, 32], 2);
            let values = whole(&[1, 300, 32], 3);
            let expected = (queries.matmul(&keys.t())? / 8.0).softmax(-1)?.matmul(&values)?;
            let upload = |host: &Tensor, dtype| host.to_dtype(dtype)?.to_device(&device);
            let [queries, keys, values] =
                [upload(&queries, F32)?, upload(&keys, kv_dtype)?, upload(&values, kv_dtype)?];
            crate::eval([&queries, &keys, &values])?;
            let options = Attention::default().scale(0.125);
            let (got, profile) = device.profile(|| queries.scaled_dot_product_attention(&keys, &values, options))?;
            let got = got?.to_device(&Device::cpu())?;
            assert_eq!(got.dtype(), F32);
            assert!(got.to_dtype(F64)?.allclose(&expected, 0.0, 2e-6)?, "{device}, {count} queries");
            assert!(count > 1 || profile.rows().iter().all(|row| row.name.contains("attention")), "{profile}");
        }
    }
    Ok(())
}

/// The first variant that a device would try for contiguous heads with no GQA.
fn first_variant(
    info: &DeviceInfo,
    style: KernelStyle,
    dtype: DType,
    query_count: usize,
    head_dim: usize,
    has_dropout: bool,
) -> Option<Variant> {
    request(dtype, query_count, head_dim, has_dropout).variants(info, style).into_iter().next()
}

fn request(dtype: DType, query_count: usize, head_dim: usize, has_dropout: bool) -> Request {
    Request {
        dtype,
        kv_dtype: dtype,
        query_count,
        gqa_factor: 1,
        head_dim,
        value_dim: head_dim,
        alignment_bits: 0,
        max_row_stride: head_dim,
        has_dropout,
        has_softcap: false,
    }
}

/// Each kind of matrix unit.
fn matrix_multiplies() -> impl Iterator<Item = Multiply> {
    UNITS.into_iter().map(Multiply::Waves).chain([Multiply::Mma])
}

/// A device with those units or their stand-ins, and what its kernels' names have in them.
fn device_for(multiply: Multiply, dtype: DType) -> Option<(Device, String)> {
    let config = multiply.matrix_config()?;
    let instruction = config.to_string().split(' ').next()?.to_owned();
    Some((with_units_for(config, dtype)?, instruction))
}

#[test]
#[ignore = "takes minutes; .ci/matrix-units runs it"]
fn every_variant_attends() {
    crate::testing::child::in_shares(2, |share| {
        for multiply in matrix_multiplies().skip(share).step_by(2) {
            let dtype = [F16, BF16][share];
            let Some((device, name)) = device_for(multiply, dtype) else { continue };
            many_queries(&device, &name, dtype, [[104, 128], [136, 160]][share]);
        }
        let style = [KernelStyle::Gpu, KernelStyle::Cpu][share];
        // The host's name would give its own maker away.
        let device = open_with(style, |info| (info.vendor, info.name) = ("AMD".into(), "a card".into())).unwrap();
        for (dtype, head_dims) in
            [(BF16, [199, 255]), (F64, [200, 256])].into_iter().filter(|pair| device.supports(pair.0))
        {
            many_queries(&device, ["tiled", "panels"][share], dtype, head_dims);
            few_queries(&device, dtype, head_dims);
        }
        compare(&device, "flash-decoding", F16, [1, 1, 2 * SPLIT_KEYS, 64, 64], Seen::All);
        // The check that a GPU makes on first use.
        for (dtype, queries, head_dim, has_dropout) in [(BF16, 9, 255, false), (F16, 1, 64, false), (F16, 9, 72, true)]
        {
            let variant = first_variant(device.info(), style, dtype, queries, head_dim, has_dropout).unwrap();
            check(device.opencl().unwrap(), variant, dtype).unwrap();
        }
    });
}

/// The kernel drops weights before it hands them to the multiply, so one kind of matrix unit stands for all.
#[test]
#[ignore = ".ci/matrix-units runs it"]
fn dropout_attends_on_matrix_units() {
    if let Some(device) = &with_units_for(MMA_SMALL, F16) {
        compare(device, "mma.sync", F16, [2, TILE + 3, TILE + 9, 72, 72], Seen::Dropped(9));
    }
}

/// One small job for each path of each portable kernel, for Oclgrind.
pub(crate) fn small_ones(style: KernelStyle) {
    let device = Device::for_tests(style).unwrap();
    for (head_dim, seen) in [(3, Seen::Bools), (4, Seen::Causal(2))] {
        compare(&device, "attention", F32, [1, 7, 6, head_dim, head_dim], seen);
        compare(&device, "flash-decoding", F32, [1, head_dim - 2, 5, head_dim, head_dim], seen);
    }
    compare(&device, "attention", F32, [1, 6, 7, 4, 4], Seen::Spoilt);
    compare(&device, "with dropout", F32, [1, 3, 9, 4, 4], Seen::Dropped(4));
    if style == KernelStyle::Gpu {
        backward::small_one(&device);
    }
}

/// The programs that need the most registers on a card, or those for `every` float dtype and alignment.
fn programs(card: &DeviceInfo, every: bool) -> Vec<(String, ProgramSource)> {
    let sizes: &[_] = if every { &[(1, 256), (4, 256), (99, 256), (99, 255)] } else { &[(4, 256), (99, 256)] };
    let mut programs = Vec::new();
    for dtype in [F32, F16, F64].into_iter().filter(|&dtype| dtype != F64 || (every && card.fp64)) {
        for &(queries, head_dim) in sizes {
            if let Some(variant) = first_variant(card, KernelStyle::Gpu, dtype, queries, head_dim, false) {
                programs.push((format!("attention-{dtype}-{queries}-{head_dim}"), source(variant, dtype, card)));
            }
        }
    }
    if let Some(variant) = first_variant(card, KernelStyle::Gpu, F16, 99, 128, true) {
        programs.push(("attention-f16-dropout".into(), source(variant, F16, card)));
    }
    let capped = Request { has_softcap: true, ..request(F16, 99, 128, false) };
    // Gemma 4's global layers, over the default cache.
    let widest = Request { kv_dtype: F16, gqa_factor: 8, ..request(F32, 1, 512, false) };
    for (name, request) in [("attention-softcap", capped), ("attention-512", widest)] {
        let variant = request.variants(card, KernelStyle::Gpu).into_iter().next();
        programs.extend(variant.map(|variant| (name.into(), source(variant, request.dtype, card))));
    }
    // Heads of 128 keep the most in registers. Those of 64 have one launch for dK and dV.
    for (dtype, head_dim) in
        [(F16, 128), (F32, 64)].into_iter().chain([(F16, 64), (F16, 256), (F32, 128)].into_iter().filter(|_| every))
    {
        let request = request(dtype, 99, head_dim, false);
        let passes = request.backward_passes(card).remove(0).into_iter().map(Variant::FlashGpu);
        for (number, variant) in
            first_variant(card, KernelStyle::Gpu, dtype, 99, head_dim, false).into_iter().chain(passes).enumerate()
        {
            programs.push((format!("attention-{dtype}-{head_dim}-pass{number}"), source(variant, dtype, card)));
        }
    }
    programs
}

#[test]
#[ignore = "writes files for .ci/gemm-compilers"]
fn write_the_programs_that_each_card_gets() {
    write_programs(programs);
}
