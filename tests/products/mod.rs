//! Matrix products of every kind, dtype and layout, with the kernels that each device picks for itself.
//! The crate's unit tests force each kernel in turn, on the same cases.

mod affine;
#[allow(dead_code, reason = "the unit tests use the rest")]
mod cases;
#[cfg(feature = "gguf")]
mod experts;
#[cfg(feature = "gguf")]
mod quantised;

use crate::common;
use cases::Lay::*;
use cases::{Case, assortment};
use cltensor::*;

#[track_caller]
fn check(device: &Device, case: &Case) {
    if !device.supports(case.dtype) {
        return common::skip(&format!("{device} has no {}", case.dtype));
    }
    let inputs = case.inputs();
    let a = inputs.a.tensor(device);
    let b = inputs.b.tensor(device);
    let [alpha, beta] = case.factors();
    let product = match &inputs.addend {
        Some(addend) => addend.tensor(device).addmm(&a, &b, beta as f64, alpha as f64),
        None => a.matmul(&b),
    };
    case.judge(&inputs, &product.and_then(|product| product.to_bytes()).unwrap());
}

#[test]
fn plain_rust_is_right_for_every_dtype_and_kind_of_product() {
    DType::ALL[1..].iter().flat_map(|&dtype| assortment(dtype)).for_each(|case| check(&Device::cpu(), &case));
}

#[test]
fn the_best_device_picks_right_kernels_for_every_kind_of_product() {
    let device = common::devices().remove(0);
    [DType::F32, DType::F16, DType::I64].into_iter().flat_map(assortment).for_each(|case| check(&device, &case));
}

#[test]
fn plain_rust_is_right_across_its_blocks() {
    for dtype in [DType::F32, DType::F16, DType::I16] {
        check(&Device::cpu(), &Case::new(dtype, [790, 1050, 20], [Columns, Rows]).adding(Rows));
        check(&Device::cpu(), &Case::new(dtype, [70, 130, 600], [Rows, Columns]));
        check(&Device::cpu(), &Case::new(dtype, [4200, 3, 40], [Rows, Rows]).adding(OddRows));
        // The batches become 70 columns of a result that lies by columns.
        check(&Device::cpu(), &Case::new(dtype, [900, 1, 40], [Shared, Columns]).adding(Rows).batched(&[70]));
    }
}

#[test]
fn plain_rust_takes_narrow_weights_in_every_layout() {
    let device = Device::cpu();
    let sizes = [[1, 300, 5000], [1, 9000, 70], [5, 37, 45], [70, 50, 300], [2100, 3, 130]];
    for (narrow, sizes) in [DType::F16, DType::BF16].into_iter().flat_map(|narrow| sizes.map(|sizes| (narrow, sizes))) {
        for lay in [Rows, OddColumns, Reversed] {
            let case = Case::new(DType::F32, sizes, [OddRows, lay]).with_b(narrow);
            let inputs = case.inputs();
            let product = inputs.a.tensor(&device).linear(inputs.b.tensor(&device).t(), None);
            case.judge(&inputs, &product.and_then(|product| product.to_bytes()).unwrap());
        }
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    for ([m, n, k], lay) in
        [([200, 300, 700], Rows), ([1, 900, 900], Rows), ([1, 900, 900], Columns), ([4, 4, 300_000], Columns)]
    {
        let inputs = Case::new(DType::F32, [m, n, k], [Rows, lay]).inputs();
        let a = inputs.a.tensor(&Device::cpu());
        let b = inputs.b.tensor(&Device::cpu());
        let [one, many] = [1, 5].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| a.matmul(&b).unwrap().to_bytes().unwrap())
        });
        assert!(one == many, "{m} x {n} x {k}");
    }
}
