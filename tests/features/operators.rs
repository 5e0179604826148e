//! `%`, and sums of iterators.

use cltensor::{DType, Device, Element, Error, Tensor, value_and_grad};

use crate::common;

fn vector<T: Element>(values: &[T], device: &Device) -> Tensor {
    Tensor::from_slice(values, [values.len()], device).unwrap()
}

#[test]
fn the_remainder_operator_has_python_s_signs_in_every_operand_form() {
    let x = vector(&[7, -7, 7, -7], &Device::cpu());
    let y = vector(&[3, 3, -3, -3], x.device());
    let mut assigned = x.clone();
    assigned %= &y;
    for result in [&x % &y, &x % y.clone(), x.clone() % &y, x.clone() % y.clone(), assigned] {
        assert_eq!(result.to_vec::<i32>().unwrap(), [1, 2, -2, -1]);
    }
    assert_eq!((&x % -4).to_vec::<i32>().unwrap(), [-1, -3, -1, -3]);
    assert_eq!((&x % 2.5).to_vec::<f32>().unwrap(), [2.0, 0.5, 2.0, 0.5]);
    for result in [10 % &y, 10 % y.clone()] {
        assert_eq!(result.to_vec::<i32>().unwrap(), [1, 1, -2, -2]);
    }
    for result in [5.5 % &y, 5.5 % y.clone()] {
        assert_eq!(result.to_vec::<f32>().unwrap(), [2.5, 2.5, -0.5, -0.5]);
    }
}

#[test]
fn the_remainder_operator_takes_special_values() {
    let infinity = f32::INFINITY;
    for device in common::devices() {
        let x = vector(&[1.0, -1.0, 1.0, 1.0, infinity, f32::NAN], &device);
        let y = vector(&[infinity, infinity, -infinity, 0.0, 2.0, 2.0], &device);
        let floats = (x % y).to_vec::<f32>().unwrap();
        assert_eq!(floats[..3], [1.0, infinity, -infinity], "{device}");
        assert!(floats[3..].iter().all(|value| value.is_nan()), "{device}: {floats:?}");

        let integers = vector(&[5, i32::MIN, i32::MIN], &device) % vector(&[0, -1, i32::MAX], &device);
        assert_eq!(integers.to_vec::<i32>().unwrap(), [0, 0, i32::MAX - 1], "{device}");
    }
}

#[test]
fn the_remainder_s_twins_return_errors_and_change_nothing() {
    let mut x = vector(&[7, -7], &Device::cpu());
    let longer = vector(&[1, 2, 3], x.device());
    assert!(matches!(x.try_rem(&longer), Err(Error::Shape { .. })));
    assert!(matches!(x.try_rem_assign(&longer), Err(Error::Shape { .. })));
    assert!(matches!(x.try_rem_assign(2.5), Err(Error::DType { op: "rem_assign", .. })));
    assert_eq!(x.to_vec::<i32>().unwrap(), [7, -7]);
}

#[test]
#[should_panic(expected = "remainder: cannot broadcast [2] with [3]")]
fn the_remainder_operator_panics_with_its_twin_s_message() {
    let _ = vector(&[1, 2], &Device::cpu()) % vector(&[1, 2, 3], &Device::cpu());
}

#[test]
fn a_sum_broadcasts_promotes_and_keeps_special_values() {
    let device = Device::cpu();
    let terms = [vector(&[1u8, 2], &device), vector(&[0.5f64], &device), vector(&[10, 20], &device)];
    assert_eq!(terms.iter().sum::<Tensor>().to_vec::<f64>().unwrap(), [11.5, 22.5]);
    assert_eq!(terms.into_iter().take(1).sum::<Tensor>().to_vec::<u8>().unwrap(), [1, 2]);

    let infinity = f32::INFINITY;
    let terms = [vector(&[-0.0, infinity, infinity], &device), vector(&[-0.0, 1.0, -infinity], &device)];
    let sum = terms.iter().sum::<Tensor>().to_vec::<f32>().unwrap();
    assert_eq!(format!("{sum:?}"), "[-0.0, inf, NaN]");
}

#[test]
fn an_empty_sum_is_an_f32_zero_on_plain_rust() {
    let sum: Tensor = std::iter::empty::<Tensor>().sum();
    assert_eq!((sum.shape(), sum.dtype(), sum.device()), (&[][..], DType::F32, &Device::cpu()));
    assert_eq!(sum.item::<f32>().unwrap(), 0.0);
}

#[test]
fn a_long_sum_and_its_gradient_take_work_in_proportion_to_the_terms() {
    common::child::alone(|| {
        let x = vector(&[1.0f64, -2.0], &Device::cpu());
        let launches = |count: usize| {
            let before = x.device().stats().launches;
            let loss = |x: &Tensor| (0..count).map(|term| x * term).sum::<Tensor>().sum(..);
            let (sum, gradient) = value_and_grad(&x, loss).unwrap();
            let triangle = (count * (count - 1) / 2) as f64;
            assert_eq!(sum.item::<f64>().unwrap(), -triangle);
            assert_eq!(gradient.to_vec::<f64>().unwrap(), [triangle; 2]);
            x.device().stats().launches - before
        };
        let few = launches(2_000);
        let many = launches(20_000);
        // The forward sum fuses, and the backward pass takes a launch for each term.
        assert!(few < 2 * 2_000 && many < 11 * few, "{few} launches, and {many} for ten times the terms");
    });
}
