//! Quantised weights. They are put together from the blocks of `blocks.gguf`, whose values come from PyPI's gguf.

use std::sync::LazyLock;

use cltensor::Quantization::{self, *};
use cltensor::optim::{Adam, Optimizer};
use cltensor::{DType, Device, Error, Parameters, Rng, Tensor, Weight, io::Gguf, value_and_grad};

use crate::common::child::{Child, role};
use crate::common::random::Random;
use crate::common::{self, devices_that_build_quickly};

/// A model stays open after its file is removed.
static BLOCKS: LazyLock<Gguf> = LazyLock::new(|| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), include_bytes!("blocks.gguf")).unwrap();
    Gguf::open(file.path()).unwrap()
});

fn stored(name: &str) -> Tensor {
    BLOCKS.tensor(name, &Device::cpu()).unwrap()
}

fn bits(tensor: &Tensor) -> Vec<u32> {
    tensor.to_vec::<f32>().unwrap().into_iter().map(f32::to_bits).collect()
}

pub(super) fn doubles(tensor: &Tensor) -> Vec<f64> {
    tensor.to_device(&Device::cpu()).unwrap().to_dtype(DType::F64).unwrap().to_vec().unwrap()
}

/// A weight of blocks in a random order, and its values.
pub(super) fn matrix(format: Quantization, shape: [usize; 2], device: &Device) -> (Weight, Vec<f64>) {
    let (blocks, values) = random_blocks(format, shape[0] * shape[1]);
    (Weight::from_blocks(&blocks, shape, format, device).unwrap(), values)
}

pub(super) fn random_blocks(format: Quantization, weights: usize) -> (Vec<u8>, Vec<f64>) {
    let bytes = stored(&format!("{format}.bytes"));
    let values = doubles(&stored(&format!("{format}.expanded")));
    let bytes = bytes.to_bytes().unwrap();
    let mut random = Random(7);
    let picks = Vec::from_iter((0..weights / format.block_len()).map(|_| random.below(3)));
    let blocks = picks.iter().flat_map(|&pick| bytes.chunks(format.block_bytes()).nth(pick).unwrap()).copied();
    let values = picks.iter().flat_map(|&pick| values.chunks(format.block_len()).nth(pick).unwrap()).copied();
    (blocks.collect(), values.collect())
}

pub(super) fn normal(shape: &[usize], dtype: DType, device: &Device) -> Tensor {
    Rng::new(5).normal(shape, dtype, &Device::cpu()).unwrap().to_device(device).unwrap()
}

/// Holds `got` to `left @ right.T + bias` by plain loops, within rounding beside the size of each sum's terms.
#[track_caller]
pub(super) fn assert_product(got: &Tensor, left: &[f64], right: &[f64], depth: usize, bias: &[f64]) {
    let unit = match got.dtype() {
        DType::BF16 => 2f64.powi(-8),
        DType::F16 => 2f64.powi(-11),
        DType::F32 => 2f64.powi(-21),
        _ => 2f64.powi(-48),
    };
    let got = doubles(got);
    let outputs = right.len() / depth;
    assert_eq!(got.len(), left.len() / depth * outputs);
    for (place, got) in got.into_iter().enumerate() {
        let terms = (0..depth).map(|k| left[place / outputs * depth + k] * right[place % outputs * depth + k]);
        let terms = terms.chain(bias.get(place % outputs).copied());
        let exact = terms.clone().sum::<f64>();
        let size = terms.map(f64::abs).sum::<f64>();
        let agrees =
            if exact.is_finite() { (got - exact).abs() <= unit * size } else { format!("{got}") == format!("{exact}") };
        assert!(agrees, "element {place} of rows of {outputs} is {got}, not {exact}");
    }
}

#[test]
fn every_format_expands_to_the_bits_that_gguf_gives() {
    for (device, &format) in devices_that_build_quickly()
        .iter()
        .flat_map(|device| Quantization::ALL.iter().map(move |format| (device, format)))
    {
        let name = format.to_string();
        let expected = stored(&format!("{format}.expanded"));
        assert_eq!(BLOCKS.entry(&name).unwrap().stored_dtype(), name);
        assert_eq!(bits(&BLOCKS.tensor(&name, device).unwrap()), bits(&expected), "{format} on {device}");
        assert_eq!(BLOCKS.weight(&name, device).unwrap().quantization(), Some(format));

        let (weight, values) = matrix(format, [37, 768], device);
        assert!(doubles(&weight.to_tensor(DType::F32).unwrap()) == values, "{format} on {device}");
        assert!(weight.bytes() * 10 <= 11 * values.len() / format.block_len() * format.block_bytes(), "{format}");
    }
}

#[test]
fn every_format_multiplies_one_row_and_a_few() {
    for device in devices_that_build_quickly() {
        for &format in Quantization::ALL {
            let block = format.block_len();
            for (count, shape) in [(1, [1, block]), (1, [49, 17 * block]), (2, [16, block]), (7, [31, 3 * block])] {
                let x = normal(&[count, shape[1]], DType::F32, &device);
                let (weight, values) = matrix(format, shape, &device);
                assert_product(&x.linear(&weight, None).unwrap(), &doubles(&x), &values, shape[1], &[]);
            }
        }
    }
}

/// Its kernel for one row rescales the input, which must neither underflow nor overflow.
#[test]
fn plain_rust_multiplies_one_row_of_any_size() {
    for format in [Q4_K, Q5_0, Q6_K, Q8_0] {
        let (weight, values) = matrix(format, [17, 256], &Device::cpu());
        for scale in [1e-33, 1e-24, 1e26, 1e30] {
            let x = normal(&[1, 256], DType::F32, &Device::cpu()) * scale;
            assert_product(&x.linear(&weight, None).unwrap(), &doubles(&x), &values, 256, &[]);
        }
    }
}

#[test]
fn every_format_multiplies_many_rows_in_plain_rust() {
    for &format in Quantization::ALL {
        for (count, shape) in [(17, [1, 256]), (18, [35, 768])] {
            let x = normal(&[count, shape[1]], DType::F32, &Device::cpu());
            let (weight, values) = matrix(format, shape, &Device::cpu());
            assert_product(&x.linear(&weight, None).unwrap(), &doubles(&x), &values, shape[1], &[]);
        }
    }
}

#[test]
fn inputs_of_any_dtype_size_and_layout_take_a_bias() {
    for device in devices_that_build_quickly() {
        let (weight, values) = matrix(Q4_K, [19, 256], &device);
        for dtype in
            [DType::F32, DType::F16, DType::BF16, DType::F64].into_iter().filter(|&dtype| device.supports(dtype))
        {
            for count in [16, 17] {
                let x = normal(&[257, count, 2], dtype, &Device::cpu()).to_device(&device).unwrap();
                let x = x.narrow(0, 1, 256).unwrap().flip(1).unwrap().permute([2, 1, 0]).unwrap();
                let bias = normal(&[19], dtype, &device);
                let product = x.linear(&weight, Some(&bias)).unwrap();
                assert_eq!((product.shape(), product.dtype()), (&[2, count, 19][..], dtype));
                assert_product(&product, &doubles(&x), &values, 256, &doubles(&bias));
            }
        }
    }
}

#[test]
fn infinities_and_nan_stay_in_their_rows() {
    for device in devices_that_build_quickly() {
        for format in [Q8_0, Q4_K] {
            let mut x = vec![0.5f32; 5 * 256];
            let (weight, values) = matrix(format, [40, 256], &device);
            (x[3], x[256 + 200], x[3 * 256 + 9], x[3 * 256 + 70]) =
                (f32::INFINITY, f32::NAN, f32::INFINITY, f32::NEG_INFINITY);
            let x = Tensor::from_vec(x, [5, 256], &device).unwrap();
            assert_product(&x.linear(&weight, None).unwrap(), &doubles(&x), &values, 256, &[]);
        }
    }
}

/// Every use of a weight of 1100 x 2048, which its gradient expands in several stretches.
fn use_a_large_weight(device: &Device) {
    let (weight, values) = matrix(Q8_0, [1100, 2048], device);
    for count in [1, 33] {
        let x = normal(&[count, 2048], DType::F32, device);
        assert_product(&x.linear(&weight, None).unwrap(), &doubles(&x), &values, 2048, &[]);
    }
    let picks = [1099, 0, 480, 479, 7, 1099];
    for dtype in [DType::I64, DType::U16] {
        let index =
            Tensor::from_vec(picks.map(|row| row as i64).to_vec(), [3, 2], device).unwrap().to_dtype(dtype).unwrap();
        let rows = index.t().embedding(&weight).unwrap();
        let expected = [0, 2, 4, 1, 3, 5].into_iter().flat_map(|place| &values[picks[place] * 2048..][..2048]);
        assert!(rows.shape() == [2, 3, 2048] && doubles(&rows).iter().eq(expected));
    }
    let x = normal(&[2, 2048], DType::F32, device);
    let seed = normal(&[2, 1100], DType::F32, device);
    let (_, gradient) = value_and_grad(&x, |x| (x.linear(&weight, None)? * &seed).sum(..)).unwrap();
    let transposed = Vec::from_iter((0..values.len()).map(|place| values[place % 1100 * 2048 + place / 1100]));
    assert_product(&gradient, &doubles(&seed), &transposed, 1100, &[]);
}

#[test]
fn a_large_weight_multiplies_embeds_and_passes_gradients() {
    devices_that_build_quickly().iter().for_each(use_a_large_weight);
}

#[test]
fn a_weight_beyond_the_largest_buffer_is_split() {
    if common::is_too_slow() {
        return;
    }
    if role().is_some() {
        let device = Device::open("opencl").unwrap();
        let (weight, values) = matrix(Q8_0, [1100, 2048], &device);
        assert_eq!(weight.state_dict().unwrap().len(), 3);
        let x = normal(&[1, 2048], DType::F32, &device);
        assert_product(&x.linear(&weight, None).unwrap(), &doubles(&x), &values, 2048, &[]);
        let x = normal(&[33, 2048], DType::F32, &device);
        assert_product(&x.linear(&weight, None).unwrap(), &doubles(&x), &values, 2048, &[]);
        // From a device with larger buffers.
        let whole = matrix(Q8_0, [1100, 2048], &Device::cpu()).0;
        let floats = Weight::from(whole.to_tensor(DType::F32).unwrap());
        let [blocks, floats] = [whole, floats].to_device(&device).unwrap();
        assert!(blocks.state_dict().unwrap().keys().eq(weight.state_dict().unwrap().keys()));
        for moved in [blocks, floats] {
            assert_product(&x.linear(&moved, None).unwrap(), &doubles(&x), &values, 2048, &[]);
        }
        let twice = Weight::cat(&[&weight, &weight]).unwrap();
        for row in [0, 1099, 1100, 1500, 2199] {
            assert!(doubles(&twice.row(row).unwrap()) == values[row % 1100 * 2048..][..2048]);
        }
        let rows = Tensor::from_vec(vec![1099, 0, 480, 479], [4], &device).unwrap().embedding(&weight).unwrap();
        assert!(
            doubles(&rows).iter().eq([1099, 0, 480, 479].into_iter().flat_map(|row| &values[row * 2048..][..2048]))
        );
    } else if Device::open("opencl").is_ok() && common::shim::shim_path().is_some() {
        Child::this_test().with_shim(&[("max_allocation", 1 << 20)]).keeping_no_programs().run();
    } else {
        common::skip("there is no OpenCL device, or no C compiler for the shim");
    }
}

#[test]
fn any_number_of_rows_takes_one_launch_with_the_work_that_follows_and_holds_no_floats() {
    for device in devices_that_build_quickly().iter().map(common::own) {
        let (weight, values) = matrix(Q4_0, [96, 256], &device);
        for count in [1, 16, 17, 40] {
            let x = normal(&[count, 256], DType::F32, &device);
            let bias = normal(&[96], DType::F32, &device);
            let run = || x.linear(&weight, Some(&bias)).unwrap() * 2.0;
            assert_product(&(run() / 2.0), &doubles(&x), &values, 256, &doubles(&bias));
            run().eval().unwrap();
            device.reset_peak_bytes();
            let before = device.stats();
            let doubled = run();
            doubled.eval().unwrap();
            let after = device.stats();
            // A GPU may split so small a product along k, and join the parts.
            let may_split = count > 16 && device.raw_queue().is_some();
            assert!(after.launches - before.launches <= 1 + u64::from(may_split), "{count} rows on {device}");
            assert!(after.peak_bytes - before.peak_bytes < 4 * 96 * 256, "{count} rows on {device}");
        }
    }
}

#[test]
fn many_rows_of_halves_and_gradients_expand_a_few_megabytes_at_a_time() {
    let device = crate::common::own(&Device::cpu());
    let (weight, _) = matrix(Q4_0, [2048, 2048], &device);
    let [halves, floats] =
        [(33, DType::F16), (1, DType::F32)].map(|(count, dtype)| normal(&[count, 2048], dtype, &device));
    device.reset_peak_bytes();
    let before = device.stats().peak_bytes;
    halves.linear(&weight, None).unwrap().eval().unwrap();
    value_and_grad(&floats, |x| x.linear(&weight, None)?.sum(..)).unwrap().1.eval().unwrap();
    assert!(device.stats().peak_bytes - before < 8 << 20);
}

#[test]
fn rows_rounded_to_8_bits_keep_their_documented_error() {
    let options = cltensor::DeviceOptions::default().kernels(cltensor::KernelStyle::Gpu).integer_dots(true).no_cache();
    let Ok(device) = Device::open_with("opencl", &options) else { return common::skip("there is no OpenCL device") };
    let columns = 17 * 256;
    for (format, count) in [(Q4_K, 1), (Q8_0, 1), (Q4_K, 67)] {
        let (weight, values) = matrix(format, [37, columns], &device);
        let product =
            |x: &[f32]| Tensor::from_slice(x, [count, columns], &device).unwrap().linear(&weight, None).unwrap();
        let mut x = normal(&[count * columns], DType::F32, &Device::cpu()).to_vec::<f32>().unwrap();
        x[64..96].fill(0.0);
        x[200] = 50.0;
        // The plain way to round, in f64. A value near a tie could go either way in f32, so it is moved off it.
        let mut rounded = Vec::new();
        let mut half_steps = Vec::new();
        for slice in x.chunks_mut(32) {
            let step = slice.iter().map(|value| f64::from(value.abs())).fold(1e-300, f64::max) / 127.0;
            let is_near_tie = |value: f32| ((f64::from(value) / step).fract().abs() - 0.5).abs() < 1e-3;
            slice.iter_mut().filter(|value| is_near_tie(**value)).for_each(|value| *value = 0.0);
            rounded.extend(slice.iter().map(|&value| (f64::from(value) / step).round() * step));
            half_steps.extend([step / 2.0; 32]);
        }
        assert_product(&product(&x), &rounded, &values, columns, &[]);
        for (i, got) in doubles(&product(&x)).into_iter().enumerate() {
            let (weights, first) = (&values[i % 37 * columns..][..columns], i / 37 * columns);
            let exact: f64 = weights.iter().zip(&x[first..]).map(|(weight, &value)| weight * f64::from(value)).sum();
            let bound: f64 = weights.iter().zip(&half_steps[first..]).map(|(weight, half)| weight.abs() * half).sum();
            assert!((got - exact).abs() <= bound);
        }
        for special in [f32::NAN, f32::NEG_INFINITY] {
            x[columns - 1] = special;
            let results = doubles(&product(&x));
            assert!(results[..37].iter().all(|value| value.is_nan()));
            assert!(results[37..].iter().all(|value| value.is_finite()));
        }
    }
}

#[test]
fn a_gpu_adds_the_bias_before_it_rounds_to_f16_and_gives_its_gradient() -> cltensor::Result<()> {
    for has_integer_dots in [false, true] {
        let options = cltensor::DeviceOptions::default().kernels(cltensor::KernelStyle::Gpu).no_cache();
        let Ok(device) = Device::open_with("opencl", &options.integer_dots(has_integer_dots)) else {
            common::skip("there is no OpenCL device");
            return Ok(());
        };
        // Each product is 32 * 127 * 16.25 = 66040, which is beyond f16.
        let weight = Weight::quantize(&Tensor::full([6, 32], 127, DType::F32, &device)?, Q8_0)?;
        let bias = Tensor::from_vec((0..12).map(|i| -1024.0 * i as f32).collect(), [12], &Device::cpu())?;
        let bias = bias.to_dtype(DType::F16)?.to_device(&device)?.slice(cltensor::s![1..;2])?;
        for rows in [1, 20] {
            let x = Tensor::full([rows, 32], 16.25, DType::F16, &device)?;
            let expected = (0..6 * rows).map(|i| f64::from(cltensor::f16::from_f32(65016.0 - 2048.0 * (i % 6) as f32)));
            assert_eq!(doubles(&x.linear(&weight, Some(&bias))?), Vec::from_iter(expected));
            let (_, gradient) = value_and_grad(&bias, |bias| x.linear(&weight, Some(bias))?.sum(..))?;
            assert_eq!(doubles(&gradient), [rows as f64; 6]);
        }
    }
    Ok(())
}

#[test]
fn weights_are_joined_by_rows_and_give_single_rows() {
    let device = Device::cpu();
    for &format in Quantization::ALL {
        let parts = [19, 0, 16, 3].map(|rows| matrix(format, [rows, 512], &device));
        let joined = Weight::cat(&parts.each_ref().map(|part| &part.0)).unwrap();
        let values = parts.map(|part| part.1).concat();
        assert!(joined.quantization() == Some(format) && doubles(&joined.to_tensor(DType::F32).unwrap()) == values);
        assert!(doubles(&joined.row(36).unwrap()) == values[36 * 512..][..512], "{format}");
    }
    let floats = normal(&[32, 3], DType::F16, &device).t();
    let dense = Weight::from(&floats);
    let (blocks, _) = matrix(Q4_0, [3, 32], &device);
    let row = Weight::cat(&[&dense, &dense]).unwrap().row(4).unwrap();
    assert_eq!((row.shape(), row.dtype(), doubles(&row)), (&[32][..], DType::F16, doubles(&floats)[32..64].to_vec()));
    assert!(matches!(blocks.row(3), Err(Error::Index { .. })));
    assert!(matches!(Weight::cat(&[&dense, &blocks]), Err(Error::DType { .. })));
    assert!(matches!(Weight::cat(&[&blocks, &matrix(Q4_0, [3, 64], &device).0]), Err(Error::Shape { .. })));
    assert!(matches!(Weight::cat(&[&row.into()]), Err(Error::Shape { .. })) && Weight::cat(&[]).is_err());
}

#[test]
fn rounding_makes_the_choices_of_gguf() {
    for format in [Q8_0, Q4_0] {
        let floats = stored("floats").t().contiguous().t();
        let rounded = Weight::quantize(&floats, format).unwrap().to_tensor(DType::F32).unwrap();
        assert_eq!(bits(&rounded), bits(&stored(&format!("{format}.rounded"))), "{format}");
    }
}

/// The words are written by hand, as release 0.1.0 saved them: the codes, then the floats, and then the integers.
#[test]
fn a_weight_that_a_release_saved_loads() {
    let device = Device::cpu();
    let mut bytes = vec![0u8; 4 * 119];
    // Two rows, whose items alternate. The first code of the second row is 33, and every other is 0.
    bytes[4] = 33;
    bytes[384..388].copy_from_slice(&[0x00, 0x3C, 0x00, 0x40]);
    (0..32).for_each(|place| bytes[388 + place] = place as u8 + 1);
    let words = Tensor::from_bytes(&bytes, [119], DType::U32, &device).unwrap();
    let (mut weight, _) = matrix(Q6_K, [2, 256], &device);
    weight.load_state_dict([("Q6_Kx256.0".to_string(), words)].into()).unwrap();
    let value = |place: usize| {
        let row = place / 256;
        let level = if place == 256 { 1.0 } else { -32.0 };
        level * ((row + 1) * (place % 256 / 16 * 2 + row + 1)) as f64
    };
    assert!(doubles(&weight.to_tensor(DType::F32).unwrap()).into_iter().eq((0..512).map(value)));
}

#[test]
fn bad_arguments_are_errors_and_empty_ones_work() {
    let device = Device::cpu();
    let says = |outcome: Result<Weight, Error>, words: &str| {
        assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains(words)), "{outcome:?}");
    };
    let full = |shape: &[usize], value: f64| Tensor::full(shape, value, DType::F32, &device).unwrap();
    says(Weight::quantize(&full(&[2, 32], 1.0), Q4_K), "only Q8_0 and Q4_0");
    says(Weight::quantize(&full(&[2, 48], 1.0), Q8_0), "do not fill rows of 48");
    says(Weight::quantize(&full(&[64], 1.0), Q8_0), "must be a matrix");
    says(Weight::quantize(&full(&[2, 32], 1.0).to_dtype(DType::I32).unwrap(), Q8_0), "must be floats");
    for (format, value) in [(Q8_0, f64::NAN), (Q4_0, f64::INFINITY), (Q8_0, 1e7)] {
        says(Weight::quantize(&full(&[2, 32], value), format), "row 0 has a weight that is not finite, or too large");
    }
    says(Weight::from_blocks(&[0; 35], [1, 32], Q8_0, &device), "takes 34 bytes, not 35");
    says(Weight::from_blocks(&[], [0, 1 << 27], Q8_0, &device), "may have 67108864 weights");
    says(BLOCKS.weight("Q4_0.bytes", &device), "a weight is a matrix of floats");

    let (mut tall, _) = matrix(Q4_0, [64, 32], &device);
    let (wide, _) = matrix(Q4_0, [32, 64], &device);
    assert!(tall.load_state_dict(wide.state_dict().unwrap()).unwrap_err().to_string().contains("Q4_0x64.0"));

    let (weight, _) = matrix(Q8_0, [3, 32], &device);
    assert!(matches!(full(&[1, 64], 1.0).linear(&weight, None), Err(Error::Shape { .. })));
    assert!(matches!(Tensor::from_vec(vec![3], [1], &device).unwrap().embedding(&weight), Err(Error::Index { .. })));
    assert_eq!(full(&[0, 32], 1.0).linear(&weight, None).unwrap().shape(), [0, 3]);
    assert_eq!(Tensor::zeros([0], DType::I32, &device).unwrap().embedding(&weight).unwrap().shape(), [0, 32]);
    let (no_columns, _) = matrix(Q8_0, [3, 0], &device);
    assert_eq!(doubles(&full(&[1, 0], 1.0).linear(&no_columns, None).unwrap()), [0.0; 3]);
    assert_eq!(matrix(Q8_0, [0, 32], &device).0.to_tensor(DType::F16).unwrap().shape(), [0, 32]);
}

#[test]
fn a_low_rank_adapter_trains_over_a_quantised_layer() {
    for device in devices_that_build_quickly() {
        let mut rng = Rng::new(3);
        let mut draw = |shape: [usize; 2], scale: f64| rng.normal(shape, DType::F32, &device).unwrap() * scale;
        let (base, values) = matrix(Q4_0, [32, 32], &Device::cpu());
        let base = base.to_device(&device).unwrap();
        // The adapter comes first, so that its gradient has to pass through the blocks.
        let adapted = |x: &Tensor, (base, down, up): &(Weight, Tensor, Tensor)| {
            (x + x.linear(down, None)?.linear(up, None)?).linear(base, None)
        };
        let x = draw([64, 32], 1.0);
        let target = adapted(&x, &(base.clone(), draw([2, 32], 0.3), draw([32, 2], 0.3))).unwrap();
        let mut model = (base, draw([2, 32], 0.1), draw([32, 2], 0.01));
        let mut adam = Adam::new(0.02);
        assert_eq!(model.parameter_count(), 128);
        let mut losses = Vec::new();
        for _ in 0..300 {
            let (loss, gradients) =
                value_and_grad(&model, |model| (adapted(&x, model)? - &target).square().mean(..)).unwrap();
            adam.step(&mut model, &gradients).unwrap();
            losses.push(loss.item::<f32>().unwrap());
        }
        assert!(losses[299] < losses[0] / 100.0, "{losses:?}");
        assert!(doubles(&model.0.to_tensor(DType::F32).unwrap()) == values);

        let mut blank = (Weight::from_blocks(&[0; 32 * 18], [32, 32], Q4_0, &device).unwrap(), x.clone(), x.clone());
        (blank.1, blank.2) = (model.1.zeros_like(), model.2.zeros_like());
        blank.load_state_dict(model.state_dict().unwrap()).unwrap();
        assert_eq!(bits(&adapted(&x, &blank).unwrap()), bits(&adapted(&x, &model).unwrap()));
    }
}
