//! Launches cut into pieces, as long ones are on a GPU. Each piece finds its place by a global offset.

use super::checker::{Checker, Tolerance};
use super::mixers::{delta_rule, mixture};
use crate::{Attention, DType, Device, Order, Pool, Quantization, Result, Rng, Tensor};

pub(super) fn all(checker: &mut Checker) {
    let device = checker.device.clone();
    match device.opencl() {
        Some(runtime) => runtime.cutting_every_launch(|| each_family(checker)),
        None => each_family(checker),
    }
}

/// Small whole numbers, whose sums are exact in any order. They are made on the host, so they cost no build.
fn whole(shape: &[usize], seed: u64, device: &Device) -> Result<Tensor> {
    Rng::new(seed).randint(shape, -3..4, &Device::cpu())?.to_dtype(DType::F32)?.to_device(device)
}

/// The sizes give either style of kernel several work-groups.
fn each_family(checker: &mut Checker) {
    let rows = checker.size(520, 33);
    let columns = checker.size(260, 130);
    let count = checker.size(200, 3);
    checker.compare("", |device| {
        let x = whole(&[rows, columns], 1, device)?;
        let backwards = |count| Tensor::arange(0, count, 1, DType::I64, &Device::cpu())?.flip(0)?.to_device(device);
        let order = backwards(rows)?;
        let mask = whole(&[rows * columns], 2, &Device::cpu())?.gt(0)?.to_device(device)?;
        // A piece that ran twice would show in these.
        let mut added = whole(&[rows, columns], 3, device)?;
        let mut added_by_index = whole(&[rows, columns], 4, device)?;
        added.try_add_assign(&x)?;
        added_by_index.index_add_(1, &backwards(columns)?, &x)?;
        let mut scattered = whole(&[rows, columns], 5, device)?;
        scattered.index_copy_(0, &order, &x)?;
        let systems = (whole(&[count, 3, 3], 10, &Device::cpu())? + Tensor::eye(3, DType::F32, &Device::cpu())? * 16)
            .to_device(device)?;
        let heads = whole(&[3, 6, 8], 8, device)?;
        let weight = super::quantized::blocks([50, 32], Quantization::Q8_0, device)?;
        let experts = whole(&[3, 5, 32], 15, device)?;
        let gates = (whole(&[9, 3], 12, &Device::cpu())? * 0.1).to_device(device)?;
        let (recurrent, _) = whole(&[2, 4, 3], 13, device)?.gru([&gates, &gates], [None, None], None)?;
        Ok(vec![
            ("+=".into(), Tolerance::Exact, added),
            ("cat of small parts".into(), Tolerance::Exact, Tensor::cat(&x.chunk(7, 0)?, 0)?),
            ("sum".into(), Tolerance::Exact, x.sum(1)?),
            ("matmul".into(), Tolerance::Exact, x.matmul(&whole(&[columns, rows], 6, device)?)?),
            (
                "max_pool1d".into(),
                Tolerance::Exact,
                whole(&[rows, rows.min(40), 8], 7, device)?.t().max_pool1d(Pool::new(3))?,
            ),
            (
                "attention".into(),
                Tolerance::Beside(1.0),
                heads.scaled_dot_product_attention(&heads, &heads, Attention::default())?,
            ),
            ("quantised linear".into(), Tolerance::Beside(10.0), whole(&[1, 32], 9, device)?.linear(&weight, None)?),
            ("expert_linear".into(), Tolerance::Exact, mixture(&whole(&[1, 32], 14, device)?, &experts.into())?),
            ("gated_delta_rule".into(), Tolerance::Beside(4.0), delta_rule(3, 5, device)?.0),
            ("gru".into(), Tolerance::Beside(1.0), recurrent),
            ("rfft".into(), Tolerance::Beside(100.0), x.rfft(1)?.re),
            ("solve".into(), Tolerance::Beside(1.0), systems.solve(&whole(&[count, 3], 11, device)?)?),
            ("eigvalsh".into(), Tolerance::Beside(16.0), systems.eigvalsh()?),
            ("softmax".into(), Tolerance::Relative, x.softmax(1)?),
            ("cumsum".into(), Tolerance::Exact, x.cumsum(1)?),
            ("sort".into(), Tolerance::Exact, x.sort(1, Order::Ascending)?.1),
            ("index_select".into(), Tolerance::Exact, x.index_select(0, &order)?),
            ("index_copy_".into(), Tolerance::Exact, scattered),
            ("index_add_".into(), Tolerance::Exact, added_by_index),
            ("nonzero".into(), Tolerance::Exact, mask.nonzero()?),
        ])
    });
}
