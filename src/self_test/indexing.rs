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
        let (rows, each, mask) = (distinct(&[9], 4)?, distinct(&[9, 12], 5)?, sample(&[long], DType::Bool, 4, device)?);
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
    let refusal = Tensor::from_vec(vec![0i64, 2], [2], &checker.device).and_then(|x| match x.gather(0, &x) {
        Err(error) if !matches!(error, Error::Index { .. }) => Err(error),
        outcome => Tensor::from_vec(vec![outcome.is_err()], [], &Device::cpu()),
    });
    checker.expect("an index out of range is refused", refusal, &[true], Tolerance::Exact);
}
