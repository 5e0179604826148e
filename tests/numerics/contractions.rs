//! The accuracy of distances, and the memory that distances and Einstein's sums take.

use cltensor::{DType, Device, Result, Tensor, value_and_grad};

use crate::common::random::Random;
use crate::numerics::{epsilon, noise, read, relative_error, tensor};

/// Two batches of 40 points against 50, with 24 coordinates. `place` makes a coordinate from two
/// noises: the first is shared by points whose numbers differ by a multiple of `period`.
fn check_distances(dtype: DType, period: usize, place: impl Fn(f64, f64) -> f64) -> Result<()> {
    let shared = noise(&mut Random(1), 24 * period);
    let own = noise(&mut Random(2), 24 * 130);
    let points = Vec::from_iter(own.iter().zip(shared.iter().cycle()).map(|(&own, &shared)| place(shared, own)));
    let all = tensor(&points, &[130, 24], dtype)?;
    let points = read(&all)?;
    let weights = noise(&mut Random(3), 80 * 50);
    let mut distances = Vec::new();
    let (_, gradient) = value_and_grad(&all, |all| {
        let result = all.narrow(0, 0, 80)?.reshape([2, 40, 24])?.cdist(&all.narrow(0, 80, 50)?, 2.0)?;
        distances = read(&result.detach())?;
        (result * tensor(&weights, &[2, 40, 50], dtype)?).sum(..)
    })?;
    let mut expected = vec![0.0; points.len()];
    for (pair, (got, weight)) in distances.into_iter().zip(weights).enumerate() {
        let from = pair / 50 * 24;
        let to = (80 + pair % 50) * 24;
        let gaps = Vec::from_iter((0..24).map(|at| points[from + at] - points[to + at]));
        let exact = gaps.iter().fold(0.0, |length: f64, &gap| length.hypot(gap));
        assert!(
            (got - exact).abs() <= 40.0 * epsilon(dtype) * exact,
            "pair {pair} in {dtype} is {got:e} apart, not {exact:e}"
        );
        for (at, gap) in gaps.into_iter().enumerate().filter(|_| exact > 0.0) {
            expected[from + at] += weight * (gap / exact);
            expected[to + at] -= weight * (gap / exact);
        }
    }
    let error = relative_error(&read(&gradient)?, &expected);
    assert!(error < 40.0 * epsilon(dtype), "the gradient in {dtype} is off by {error:.1e}");
    Ok(())
}

#[test]
fn distances_are_accurate_in_clusters_and_at_any_scale_on_plain_rust() -> Result<()> {
    for (dtype, huge) in [(DType::F32, 1e25), (DType::F64, 1e200)] {
        // With a long period few pairs are close, and with a short one many.
        for period in [130, 70, 3] {
            for spread in [0.0, 1e-6, 1e-2, 0.3] {
                check_distances(dtype, period, |shared, own| 100.0 + shared + own * spread)?;
            }
        }
        check_distances(dtype, 1, |_, own| own * huge)?;
        check_distances(dtype, 1, |_, own| own / huge)?;
    }
    Ok(())
}

#[test]
fn a_point_that_is_not_finite_spoils_only_its_own_distances_on_plain_rust() -> Result<()> {
    let mut values = noise(&mut Random(1), 40 * 16);
    let clean = tensor(&values, &[40, 16], DType::F32)?;
    (values[3], values[16]) = (f64::NAN, f64::INFINITY);
    let spoiled = tensor(&values, &[40, 16], DType::F32)?;
    for distances in [spoiled.cdist(&clean, 2.0)?, clean.cdist(&spoiled, 2.0)?.t()] {
        let got = read(&distances)?;
        let expected = read(&clean.cdist(&clean, 2.0)?)?;
        assert!(got[..40].iter().all(|x| x.is_nan()) && got[40..80].iter().all(|&x| x == f64::INFINITY));
        assert!(relative_error(&got[80..], &expected[80..]) < 1e-6);
    }
    Ok(())
}

/// The most memory that `work` holds on a device, in f32 elements, beyond what was held before.
fn peak_of(device: &Device, work: impl FnOnce() -> Result<Tensor>) -> usize {
    device.reset_peak_bytes();
    let before = device.stats().bytes_in_use;
    work().and_then(|result| result.eval()).unwrap();
    (device.stats().peak_bytes - before) as usize / 4
}

fn random(shape: &[usize], device: &Device) -> Tensor {
    tensor(&noise(&mut Random(1), shape.iter().product()), shape, DType::F32).unwrap().to_device(device).unwrap()
}

#[test]
fn no_differences_are_stored_either_way_on_plain_rust() {
    let device = &crate::common::own(&Device::cpu());
    let x = random(&[100, 100], device);
    for p in [0.0, 0.5, 1.0, 2.0, 3.0, f64::INFINITY] {
        let peak = peak_of(device, || Ok(value_and_grad(&x, |x| x.cdist(x, p)?.square().sum(..))?.1));
        assert!(peak < 20 * 100 * 100, "with p = {p} the peak is {peak}");
    }
}

#[test]
fn einsum_stores_no_needless_product_on_plain_rust() {
    let device = &crate::common::own(&Device::cpu());
    let tall = random(&[300, 4], device);
    let square = random(&[300, 300], device);
    let vector = random(&[300], device);
    let calls: [(&str, &[&Tensor]); 6] = [
        ("ij,jk,k->i", &[&square, &square, &vector]),
        ("ia,ja,jb->ib", &[&tall, &tall, &tall]),
        ("i,j,ij->", &[&vector, &vector, &square]),
        ("ij,ij,ij->i", &[&square, &square, &square]),
        ("ij,kl->i", &[&square, &square]),
        ("ji,ja->ai", &[&square, &tall]),
    ];
    for (equation, operands) in calls {
        let peak = peak_of(device, || Tensor::einsum(equation, operands));
        assert!(peak < 300 * 30, "the peak of {equation} is {peak}");
    }
}

#[test]
fn a_product_of_integers_keeps_their_dtype_on_plain_rust() -> Result<()> {
    for dtype in [DType::I32, DType::U64] {
        let a = tensor(&[1.0, 2.0, 3.0, 4.0], &[2, 2], dtype)?;
        let x = tensor(&[5.0, 6.0], &[2], dtype)?;
        let total = Tensor::einsum("ij,j->", &[&a, &x])?;
        assert_eq!((total.dtype(), read(&total)?), (dtype, vec![56.0]));
    }
    Ok(())
}

#[test]
fn einsum_takes_operands_up_to_its_limit_on_plain_rust() -> Result<()> {
    // Fifty shears in a chain, and then many factors of 1, but for a 2 and a 3, on each of its letters.
    let letters = Vec::from_iter(('a'..='z').chain('A'..='Y'));
    let shear = tensor(&[1.0, 1.0, 0.0, 1.0], &[2, 2], DType::F64)?;
    let ones = tensor(&[1.0; 2], &[2], DType::F64)?;
    let links = letters.windows(2).map(|pair| (String::from_iter(pair), shear.clone()));
    let factor = |number: usize| {
        (
            letters[number % 51].to_string(),
            &ones * [(500, 2), (900, 3)].iter().find(|pair| pair.0 == number).map_or(1, |pair| pair.1),
        )
    };
    let product = |count: usize| {
        let (subscripts, operands): (Vec<_>, Vec<_>) = links.clone().chain((50..count).map(factor)).unzip();
        Tensor::einsum(&(subscripts.join(",") + "->aY"), &operands)
    };
    assert_eq!(read(&product(1024)?)?, [6.0, 300.0, 0.0, 6.0]);
    assert!(product(1025).unwrap_err().to_string().contains("1025 operands are past the limit of 1024"));
    Ok(())
}
