//! What `Complex` does beside its arithmetic, which `conformance/signals.jsonl` holds to PyTorch's.

use cltensor::{Complex, DType, Device, Error, Parameters, Result, Stft, Tensor, keep, s, value_and_grad};

use crate::common;

fn numbers(re: &[f32], im: &[f32], device: &Device) -> Complex {
    let [re, im] = [re, im].map(|part| Tensor::from_slice(part, [part.len()], device).unwrap());
    Complex { re, im }
}

fn parts(z: &Complex) -> [Vec<f32>; 2] {
    [&z.re, &z.im].map(|part| part.to_dtype(DType::F32).unwrap().to_vec().unwrap())
}

#[test]
fn scalars_stand_on_either_side_and_keep_the_dtype() -> Result<()> {
    let mut z = numbers(&[1.0, 0.0], &[1.0, -2.0], &Device::cpu()).to_dtype(DType::F16)?;
    assert_eq!(parts(&(2.0 / &z)), [[1.0, 0.0], [-1.0, 1.0]]);
    assert_eq!(parts(&(1.0 - -&z * 2)), [[3.0, 1.0], [2.0, -4.0]]);
    assert_eq!(parts(&(&z / (0.0, 2.0) + (1.0, 1.0))), [[1.5, 0.0], [0.5, 1.0]]);
    z *= z.to_dtype(DType::F64)?;
    assert_eq!((z.dtype(), parts(&z)), (DType::F16, [vec![0.0, -4.0], vec![2.0, 0.0]]));
    let wider = z.expand([3, 2])?;
    assert!(matches!(z.try_add_assign(wider), Err(Error::Shape { op: "add_assign", .. })) && z.shape() == [2]);
    Ok(())
}

#[test]
fn parts_that_disagree_are_broadcast_or_refused_by_name() -> Result<()> {
    let device = Device::cpu();
    let uneven =
        Complex { re: Tensor::arange(0, 3, 1, DType::I32, &device)?, im: Tensor::ones([], DType::F64, &device)? };
    assert_eq!(uneven.sum(..)?.to_string(), "3.+3.j");
    let broken = numbers(&[1.0, 2.0], &[1.0, 2.0, 3.0], &device);
    assert!(matches!(broken.exp(), Err(Error::Shape { op: "exp", .. })));
    assert!(matches!(uneven.try_mul(&broken), Err(Error::Shape { op: "mul", .. })));
    assert!(broken.to_string().contains("do not broadcast"));
    assert!(matches!(uneven.to_dtype(DType::I32), Err(Error::DType { op: "to_dtype", .. })));
    if let [other, _] = &common::devices()[..] {
        let moved = numbers(&[1.0], &[2.0], &device).to_device(other)?;
        assert_eq!((moved.device(), parts(&moved)), (other, [vec![1.0], vec![2.0]]));
        assert!(matches!(moved.try_div(&uneven), Err(Error::DeviceMismatch { op: "div", .. })));
    }
    Ok(())
}

#[test]
fn a_view_or_a_copy_moves_both_parts() -> Result<()> {
    let x = Tensor::arange(0, 6, 1, DType::F32, &Device::cpu())?.reshape([2, 3])?;
    let z = Complex::new(x.clone(), -&x)?;
    let index = Tensor::from_vec(vec![2i64, 0], [2], x.device())?;
    macro_rules! assert_same {
        ($($($method:ident($($argument:expr),*)).+;)*) => {$(
            let (got, expected) = (z$(.$method($($argument),*)?)+, x$(.$method($($argument),*)?)+);
            assert_eq!((got.shape(), parts(&got)), (expected.shape(), [expected.to_vec()?, (-&expected).to_vec()?]));
        )*};
    }
    assert_same! {
        reshape([3, 2]).transpose(0, 1).flip(1);
        unsqueeze(0).expand([2, 2, 3]).permute([2, 0, 1]).narrow(0, 1, 1).squeeze(0);
        slice(s![.., 1..]).diagonal(0);
        roll(1, -1).index_select(1, &index).select(0, 1);
        cumsum(1).mean(keep(0));
    }
    let pairs = z.t()?.flatten()?.to_pairs()?;
    assert_eq!(pairs.to_vec::<f32>()?[2..6], [3.0, -3.0, 1.0, -1.0]);
    assert_eq!(parts(&Complex::from_pairs(&pairs)?), parts(&z.t()?));
    assert!(Complex::from_pairs(&x).is_err());
    let both = [z.select(1, 1)?, z.select(1, 2)?.conj()?];
    assert_eq!(parts(&Complex::cat(&both, 0)?), [[1.0, 4.0, 2.0, 5.0], [-1.0, -4.0, 2.0, 5.0]]);
    assert_eq!(parts(&Complex::stack(&both, 1)?), [[1.0, 2.0, 4.0, 5.0], [-1.0, 2.0, -4.0, 5.0]]);
    Ok(())
}

#[test]
fn it_prints_as_numpy_does() -> Result<()> {
    let z = numbers(&[1.5, -20.0, f32::NAN, 0.0], &[-0.25, 3.0, f32::INFINITY, -0.0], &Device::cpu());
    assert_eq!(z.reshape([2, 2])?.to_string(), "[[  1.5-0.25j -20. +3.j  ]\n [  nan +infj   0. -0.j  ]]");
    assert_eq!(format!("{:.1} {}", z.select(0, 1)?, z.narrow(0, 0, 0)?), "-20.0+3.0j []");
    assert_eq!(
        z.select(0, 1)?.expand([2000])?.to_string(),
        "[-20.+3.j -20.+3.j -20.+3.j ... -20.+3.j -20.+3.j -20.+3.j]"
    );
    Ok(())
}

#[test]
fn it_is_trained_and_has_second_derivatives() -> Result<()> {
    let z = numbers(&[0.6], &[0.8], &Device::cpu());
    assert_eq!(Vec::from_iter(z.state_dict()?.into_keys()), ["im", "re"]);
    let slope = |function: fn(&Complex) -> Result<Complex>, z: &Complex| value_and_grad(z, |z| function(z)?.re.sum(..));
    type Function = fn(&Complex) -> Result<Complex>;
    // The gradient of the real part of `f` is the conjugate of its derivative.
    let cases: [(Function, [f32; 2]); 3] =
        [(Complex::exp, [1.269483, -1.307108]), (Complex::log, [0.28, -0.96]), (Complex::sqrt, [-0.044721, -0.245967])];
    for (function, expected) in cases {
        let (_, second) = value_and_grad(&z, |z| slope(function, z)?.1.re.sum(..))?;
        let got = parts(&second).map(|part| part[0]);
        assert!(got.iter().zip(expected).all(|(got, exact)| (got - exact).abs() < 1e-5), "{got:?} for {expected:?}");
    }
    Ok(())
}

#[test]
fn a_signal_comes_back_from_its_frames_in_memory_that_follows_them() -> Result<()> {
    for device in common::devices_that_build_quickly() {
        let signal = Tensor::arange(0, 2 * 3 * 1999, 1, DType::F32, &device)?.reshape([2, 3, 1999])?.sin();
        let options = Stft::new(400).hop_length(160).window(&Tensor::hann_window(400, true, DType::F32, &device)?);
        assert!(signal.stft(options.clone())?.istft(options.length(1999))?.allclose(&signal, 0.0, 1e-5)?);
    }
    // Two wide frames, one sample apart, would fill a square of 17 GB if they were summed along the wrong side.
    let signal = Tensor::arange(0, 65_537, 1, DType::F32, &Device::cpu())?.sin();
    let options = Stft::new(65_536).hop_length(1).center(false);
    assert!(signal.stft(options.clone())?.istft(options)?.allclose(&signal, 0.0, 1e-5)?);
    let options = Stft::new(8).win_length(5).center(false).align_to_window(true);
    let short = signal.narrow(0, 0, 21)?;
    assert!(short.stft(options.clone())?.istft(options)?.allclose(&short, 0.0, 1e-5)?);
    Ok(())
}
