//! Reading and writing by indices and by masks.

use super::checker::{Checker, Tolerance, sample};
use crate::{DType, Device, Error, Order, Result, Rng, Tensor};

pub(super) fn all(checker: &mut Checker) {
    let long = checker.size(20_001, 4_200);
    checker.compare("by indices:", |device| {
        let of = |shape: &[usize], seed| sample(shape, DType::I32, seed, device);
        // No index repeats in a copy, since then any of the values may stay.
        let distinct = |shape: &[usize], count| {
            sample(shape, DType::F32, 1, &Device::cpu())?.topk(count, -1, Order::Ascending)?.1.to_device(device)
        };
        let below = |size, count| Rng::new(2).randint([count], 0..size, &Device::cpu())?.to_device(device);
        let written = |shape: &[usize], write: &dyn Fn(&mut Tensor) -> Result<()>| {
            let mut table = of(shape, 3)?;
            write(&mut table).map(|()| table)
        };
        let rows = distinct(&[9], 4)?;
        let each = distinct(&[9, 12], 5)?;
        let mask = sample(&[long], DType::Bool, 4, device)?;
        let results = [
            ("index_select", of(&[9, 12], 5)?.index_select(0, &rows)?),
            ("gather", of(&[9, 12], 5)?.gather(1, &each)?),
            ("index_copy_", written(&[9, 13], &|x| x.index_copy_(0, &rows, of(&[4, 13], 6)?))?),
            ("scatter_", written(&[9, 12], &|x| x.scatter_(1, &each, of(&[9, 5], 6)?))?),
            ("scatter_add_", written(&[9, 12], &|x| x.scatter_add_(1, &each, of(&[9, 5], 6)?))?),
            ("index_add_, few bins", written(&[10], &|x| x.index_add_(0, &below(10, long)?, of(&[long], 6)?))?),
            ("index_add_, many bins", written(&[long], &|x| x.index_add_(0, &below(9, 1100)?, of(&[1100], 6)?))?),
            ("nonzero", mask.nonzero()?),
            ("masked_select", of(&[long], 5)?.masked_select(&mask)?),
            ("masked_scatter_", written(&[long], &|x| x.masked_scatter_(&mask, &of(&[long], 6)?))?),
        ];
        Ok(results.map(|(name, result)| (name.into(), Tolerance::Exact, result)).into())
    });
    // The plain-Rust backend shares the choice of route, so these two have known answers.
    let device = checker.device.clone();
    let few_from_a_view = || {
        let mask = Tensor::from_vec(vec![false, true, false, false], [2, 2], &device)?;
        Tensor::from_vec(vec![0, 1, 2, 3], [2, 2], &device)?.t().masked_select(&mask)
    };
    checker.expect("masked_select from a view", few_from_a_view(), &[2], Tolerance::Exact);
    let count = checker.size(300_000, 2_100);
    let one_of_many_bins = || {
        let mut bins = Tensor::from_vec(vec![0.0f32; count], [count], &device)?;
        bins.index_add_(
            0,
            &Tensor::from_vec(vec![7i64; count], [count], &device)?,
            Tensor::from_vec(vec![0.1f32; count], [count], &device)?,
        )?;
        bins.narrow(0, 6, 3)
    };
    checker.expect(
        "index_add_ does not drift",
        one_of_many_bins(),
        &[0.0, count as f64 * 0.1, 0.0],
        Tolerance::Relative,
    );
    let refusal = Tensor::from_vec(vec![0i64, 2], [2], &checker.device).and_then(|x| match x.gather(0, &x) {
        Err(error) if !matches!(error, Error::Index { .. }) => Err(error),
        outcome => Tensor::from_vec(vec![outcome.is_err()], [], &Device::cpu()),
    });
    checker.expect("an index out of range is refused", refusal, &[true], Tolerance::Exact);
}
