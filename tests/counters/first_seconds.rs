//! Work waits only for a fixed set of programs, and an expression's own program changes no bit of its results.

use std::time::{Duration, Instant};

use cltensor::{
    Attention, Conv, DType, Device, DeviceOptions, Edge, KernelStyle, Order, Quantization, Result, Rng, Specialize,
    Tensor, Weight, s,
};

use super::normal;
use crate::common::{self, is_too_slow, programs_built};

/// The best device with this setting, if it is an OpenCL one.
fn open(when: Specialize, options: DeviceOptions) -> Option<Device> {
    let best = Device::best().unwrap();
    if best == Device::cpu() {
        common::skip("there is no OpenCL device");
        return None;
    }
    Some(common::open_like(&best, options.specialize(when)))
}

fn open_as_users_do() -> Option<Device> {
    open(Specialize::Auto, DeviceOptions::default())
}

/// Runs a test that builds many programs in a process of its own.
fn alone_unless_too_slow(test: impl FnOnce() -> Result<()>) {
    if !is_too_slow() {
        common::child::alone(|| test().unwrap());
    }
}

/// Every NaN has the same bits here: compilers do not keep their signs and payloads.
fn bits(tensor: &Tensor) -> Result<Vec<u64>> {
    let values = tensor.to_device(&Device::cpu())?.to_dtype(DType::F64)?.to_vec::<f64>()?;
    Ok(values.into_iter().map(|value| if value.is_nan() { u64::MAX } else { value.to_bits() }).collect())
}

/// One of many different expressions.
fn expression(x: &Tensor, number: usize) -> Result<Tensor> {
    let functions = [Tensor::tanh, Tensor::sigmoid, Tensor::gelu, Tensor::relu, Tensor::square];
    Ok(functions[number % 5](&(functions[number / 5 % 5](x) * 0.5)).maximum(x.select(0, 0)?)? + 1.0)
}

#[test]
fn new_expressions_build_nothing_in_maps_reductions_norms_and_epilogues() -> Result<()> {
    let Some(device) = open_as_users_do() else { return Ok(()) };
    let work = |device: &Device, number| {
        let x = normal(&[24, 40], 1, device)?;
        let weight = normal(&[40, 40], 2, device)?;
        let after_product = expression(&x.linear(&weight, None)?, number)?;
        let results = [expression(&x, number)?.sum(1)?, expression(&x, number)?.softmax(1)?, after_product];
        results.iter().map(|result| result.to_device(&Device::cpu())).collect::<Result<Vec<_>>>()
    };
    work(&device, 0)?;
    let built = programs_built(&device);
    for number in 1..25 {
        for (got, expected) in work(&device, number)?.iter().zip(work(&Device::cpu(), number)?) {
            assert!(got.allclose(&expected, 1e-4, 1e-4)?, "expression {number}");
        }
    }
    assert_eq!((programs_built(&device), device.stats().background_compiles), (built, 0));
    Ok(())
}

#[test]
fn an_expression_earns_its_program_in_the_background_and_keeps_its_bits() -> Result<()> {
    let Some(device) = open_as_users_do() else { return Ok(()) };
    let x = normal(&[300, 1001], 1, &device)?;
    let step = || {
        let before = device.stats().launches;
        let sums = bits(&expression(&x, 2)?.sum(1)?)?;
        Ok::<_, cltensor::Error>((device.stats().launches - before, sums))
    };
    let (general_launches, first) = step()?;
    let waited_for = device.stats().compiles;
    let started = Instant::now();
    loop {
        let (launches, sums) = step()?;
        assert!(sums == first);
        if launches == general_launches - 1 {
            break;
        }
        assert!(started.elapsed() < Duration::from_secs(300), "it never got its own program");
    }
    assert_eq!((device.stats().compiles, device.stats().background_compiles), (waited_for, 1));
    Ok(())
}

#[test]
fn work_too_large_to_store_gets_its_program_at_once() -> Result<()> {
    let Some(device) = open(Specialize::Never, DeviceOptions::default()) else { return Ok(()) };
    // The differences would take 128 MiB.
    let points = normal(&[2048, 1, 32], 1, &device)?;
    let centres = normal(&[512, 32], 2, &device)?;
    let distances = (&points - &centres).square().sum(-1)?;
    assert_eq!(device.stats().launches, 1);
    assert!(device.stats().peak_bytes < 8 << 20);
    let one =
        (points.select(0, 7)?.to_device(&Device::cpu())? - centres.to_device(&Device::cpu())?).square().sum(-1)?;
    assert!(distances.select(0, 7)?.to_device(&Device::cpu())?.allclose(&one, 1e-5, 0.0)?);
    Ok(())
}

#[test]
fn a_few_expressions_with_rare_operations_get_programs_and_many_share_one() -> Result<()> {
    if is_too_slow() {
        return Ok(());
    }
    let Some(device) = open_as_users_do() else { return Ok(()) };
    let x = normal(&[4, 9], 1, &device)?;
    let mut built = Vec::new();
    for number in 0..20 {
        expression(&x, number)?.atan().eval()?;
        built.push(device.stats().compiles);
    }
    let new_programs = Vec::from_iter(built.windows(2).map(|pair| pair[1] - pair[0]));
    assert_eq!(new_programs, [[1; 8].as_slice(), &[0; 11]].concat());
    Ok(())
}

/// Kernels of every family that has two forms, on every kind of view. The values span many sizes, so that another
/// order of additions would show.
fn in_two_forms(device: &Device) -> Result<Vec<(&'static str, Tensor)>> {
    let wild = |shape: &[usize], seed| {
        let host = Device::cpu();
        (normal(shape, seed, &host)? * (normal(shape, seed + 100, &host)? * 2.0).exp()).to_device(device)
    };
    let cube = wild(&[7, 45, 230], 1)?;
    let halves = cube.to_dtype(DType::F16)?.contiguous();
    halves.eval()?;
    let turned = cube.permute([2, 0, 1])?.slice(s![..;-3])?;
    let signs = Rng::new(1).randint([230], -1..2, &Device::cpu())?.to_device(device)?;
    let short_rows = wild(&[7001, 11], 2)?;
    let x = wild(&[50, 96], 3)?;
    let weight = normal(&[80, 96], 4, device)?;
    let bias = normal(&[80], 5, device)?;
    let long = normal(&[2, 200_000], 6, device)?;
    let blocks = Weight::quantize(&normal(&[48, 96], 7, device)?, Quantization::Q8_0)?;
    let image = normal(&[1, 8, 9, 9], 8, device)?;
    let convolved = image.conv2d(&normal(&[8, 8, 3, 3], 9, device)?, None, Conv::default().padding(1))?;
    Ok(vec![
        ("padding", cube.pad_with(&[[3, 2], [-1, 4]], Edge::Reflect)?.tanh()),
        ("a broadcast column", &cube * cube.narrow(2, 0, 1)?),
        ("swapped pairs", cube.reshape([7, 45, 115, 2])?.flip(3)? * 0.5),
        ("floats beside wider integers", (cube.clamp(-9.0, 9.0)? + &signs).exp().log1p()),
        ("a sum of rows", (cube.sin() * &cube).sum(2)?),
        ("a sum over outer axes", (&turned * 0.3).sum([0, 1])?),
        ("a sum that keeps permuted axes", (&turned + 0.1).sum(2)?),
        ("a sum of everything", (cube.tanh() * &cube).sum(..)?),
        ("a mean of halves", halves.mean(1)?),
        ("a sum of short rows", (short_rows.gelu() * 1.1).sum(1)?),
        ("a variance", turned.exp().log().clamp(-50.0, 50.0)?.var(1, 1)?),
        ("a norm", (&turned * 1.7).norm([0, 2], 2.0)?),
        ("an argmax with ties", turned.round().clamp(-2.0, 2.0)?.argmax(..)?),
        ("softmax", (&turned * 0.01).softmax(2)?),
        ("a layer norm", (&x + x.select(0, 0)?).layer_norm(Some(&x.select(0, 1)?), Some(&x.select(0, 2)?), 1e-5)?),
        ("an RMS norm of halves", (&halves * 0.5).rms_norm(None, 1e-5)?),
        ("topk", turned.cos().topk(5, 2, Order::Descending)?.0),
        ("an epilogue", (x.linear(&weight, Some(&bias))? * 0.01).gelu() + &bias),
        ("that of a GEMV", (x.narrow(0, 0, 1)?.linear(&weight, Some(&bias))? * 0.01).exp().cos()),
        ("that of split-K", (long.linear(&long, None)? * 1e-3).sin().tanh()),
        ("that of quantised weights", (x.narrow(0, 0, 1)?.linear(&blocks, None)? * 0.01).silu()),
        ("that of a convolution", convolved.sigmoid()),
    ])
}

fn both_forms_give_the_same_bits(style: KernelStyle) -> Result<()> {
    let options = DeviceOptions::default().kernels(style);
    let Some(general) = open(Specialize::Never, options.clone()) else { return Ok(()) };
    let Some(own) = open(Specialize::Always, options) else { return Ok(()) };
    for ((name, general), (_, own)) in in_two_forms(&general)?.iter().zip(in_two_forms(&own)?) {
        assert!(bits(general)? == bits(&own)?, "{name}");
    }
    assert!(general.stats().launches >= own.stats().launches + 15, "the forms did not differ");
    Ok(())
}

#[test]
fn both_forms_give_the_same_bits_in_the_cpu_style() {
    alone_unless_too_slow(|| both_forms_give_the_same_bits(KernelStyle::Cpu));
}

#[test]
fn both_forms_give_the_same_bits_in_the_gpu_style() {
    alone_unless_too_slow(|| both_forms_give_the_same_bits(KernelStyle::Gpu));
}

/// A layer of a transformer with a mask, pooling and a classifier.
fn classify([batch, length]: [usize; 2], device: &Device) -> Result<Tensor> {
    let weight = |rows, seed| normal(&[rows, 64], seed, device);
    let tokens = Rng::new(1).randint([batch, length], 0..50, &Device::cpu())?.to_device(device)?;
    let mask = tokens.ne(0)?;
    let x = (tokens.embedding(&weight(50, 1)?)? + weight(length, 2)?).layer_norm(None, None, 1e-5)?;
    let heads = x.linear(&weight(64, 3)?, None)?.reshape([batch, length, 2, 32])?.transpose(1, 2)?;
    let options = Attention::default().mask(&mask.reshape([batch, 1, 1, length])?);
    let mixed = heads.scaled_dot_product_attention(&heads, &heads, options)?.transpose(1, 2)?;
    let x = mixed.reshape([batch, length, 64])?.linear(&weight(64, 4)?, None)?.gelu() + x;
    let pooled = (x * mask.unsqueeze(-1)?).mean(1)?;
    pooled.linear(&weight(3, 5)?, None)?.softmax(1)?.to_device(&Device::cpu())
}

const OTHER_SIZES: [[usize; 2]; 8] = [[1, 1], [1, 2], [1, 7], [2, 3], [5, 16], [19, 33], [40, 64], [1, 700]];

fn no_other_size_builds(style: KernelStyle) -> Result<()> {
    let Some(device) = open(Specialize::Auto, DeviceOptions::default().kernels(style)) else { return Ok(()) };
    device.warm_up(|| classify([4, 12], &device).map(drop), |_| ())??;
    let built = programs_built(&device);
    for sizes in OTHER_SIZES {
        let mut heard = Vec::new();
        device.reporting_builds(|| classify(sizes, &device).map(drop), |build| heard.push(build.name.to_owned()))??;
        assert_eq!(heard, [""; 0], "at {sizes:?}");
    }
    assert_eq!(programs_built(&device), built);
    Ok(())
}

#[test]
fn after_warming_up_at_one_size_no_other_builds_in_the_cpu_style() {
    alone_unless_too_slow(|| no_other_size_builds(KernelStyle::Cpu));
}

#[test]
fn after_warming_up_at_one_size_no_other_builds_in_the_gpu_style() {
    alone_unless_too_slow(|| no_other_size_builds(KernelStyle::Gpu));
}

#[test]
fn warming_up_covers_the_ways_that_are_chosen_by_the_batch_size() {
    let test = || {
        let Some(device) = open_as_users_do() else { return Ok(()) };
        let work = |batch: usize| {
            normal(&[batch, 70_000], 1, &device)?.softmax(1)?.eval()?;
            normal(&[2, 9, batch], 2, &device)?.log_softmax(1)?.eval()?;
            normal(&[9, batch], 3, &device)?.cumsum(0)?.eval()
        };
        device.warm_up(|| work(2 * device.info().compute_units), |_| ())??;
        let built = programs_built(&device);
        work(1)?;
        assert_eq!(programs_built(&device), built);
        Ok::<(), cltensor::Error>(())
    };
    alone_unless_too_slow(test);
}

#[test]
fn after_the_fixed_set_a_model_that_it_never_saw_builds_nothing() {
    let test = || {
        let Some(device) = open_as_users_do() else { return Ok(()) };
        device.warm(&cltensor::FixedSet::default(), |_| ())?;
        let built = programs_built(&device);
        OTHER_SIZES.into_iter().try_for_each(|sizes| classify(sizes, &device).map(drop))?;
        assert_eq!(programs_built(&device), built);
        Ok::<(), cltensor::Error>(())
    };
    alone_unless_too_slow(test);
}

#[test]
fn the_fixed_set_is_of_floats() {
    let set = cltensor::FixedSet::default().dtypes(&[DType::F32, DType::I64]);
    let error = Device::best().unwrap().warm(&set, |_| ()).unwrap_err().to_string();
    assert!(error.contains("float") && error.contains("i64"), "{error}");
}
