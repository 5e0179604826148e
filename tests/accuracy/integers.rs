//! Checks the functions of integers and bools against arithmetic in 128 bits.

use cltensor::{DType, Device, Error, Tensor};

use crate::accuracy::rows::rows;
use crate::common::random::Random;

/// What is left of a number in this dtype.
fn wrap(value: i128, dtype: DType) -> i128 {
    let spare = 128 - 8 * dtype.size();
    match dtype {
        DType::Bool => (value != 0).into(),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => value << spare >> spare,
        _ => ((value << spare) as u128 >> spare) as i128,
    }
}

fn upload(values: impl Iterator<Item = i128>, dtype: DType, device: &Device) -> Tensor {
    let bytes: Vec<u8> = values.flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size())).collect();
    Tensor::from_bytes(&bytes, [bytes.len() / dtype.size()], dtype, device).unwrap()
}

fn download(tensor: &Tensor) -> Vec<i128> {
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | i128::from(byte));
    tensor.to_bytes().unwrap().chunks(tensor.dtype().size()).map(|bytes| wrap(number(bytes), tensor.dtype())).collect()
}

/// Every pair of bytes. For a wider dtype, every pair of its edges, and `count` pairs of every length.
fn pairs(dtype: DType, count: usize, random: &mut Random) -> Vec<(i128, i128)> {
    let half = 1 << (8 * dtype.size() - 1);
    let edges: Vec<i128> = match dtype {
        DType::Bool => vec![0, 1],
        DType::U8 | DType::I8 => (0..256).collect(),
        _ => (-3..=3).flat_map(|step| [step, half + step, (1 << 32) + step, 32 + step, 64 + step]).collect(),
    };
    let mut pairs: Vec<_> = edges.iter().flat_map(|&x| edges.iter().map(move |&y| (x, y))).collect();
    let mut any = || i128::from(random.bits() as i64 >> (63 - random.below(8 * dtype.size())));
    pairs.extend((0..count).map(|_| (any(), any())));
    let shuffled = random.permutation(pairs.len()).into_iter().map(|index| pairs[index]);
    shuffled.map(|(x, y)| (wrap(x, dtype), wrap(y, dtype))).collect()
}

pub fn check(device: &Device, count: usize, random: &mut Random) {
    let mut failures = Vec::new();
    for &dtype in DType::ALL.iter().filter(|dtype| !dtype.is_float()) {
        let pairs = pairs(dtype, count, random);
        let rows = rows();
        let x = upload(pairs.iter().map(|pair| pair.0), dtype, device);
        let y = upload(pairs.iter().map(|pair| pair.1), dtype, device);
        let mut results = Vec::new();
        for row in &rows {
            match (row.call(&x, &y), row.integers) {
                (Err(Error::DType { .. }), _) if dtype == DType::Bool && matches!(row.name, "sub" | "negate") => {}
                (result, None) => assert!(result.unwrap().dtype().is_float(), "{} needs a reference", row.name),
                (result, Some(reference)) => results.push((row.name, reference, result.unwrap())),
            }
        }
        cltensor::eval(results.iter().map(|result| &result.2)).unwrap();
        for (name, reference, result) in results {
            let mask = if dtype == DType::Bool && name == "invert_bits" { 1 } else { -1 };
            let exact = |(x, y)| wrap(reference(x, y) & mask, result.dtype());
            if let Some((&pair, got)) = pairs.iter().zip(download(&result)).find(|&(&pair, got)| got != exact(pair)) {
                failures.push(format!("{dtype} {name}{pair:?} is {got}, not {}", exact(pair)));
            }
        }
    }
    assert!(failures.is_empty(), "on {device}:\n{}", failures.join("\n"));
}
