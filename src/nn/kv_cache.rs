//! The KV cache that incremental decoding keeps.

use super::stored;
use crate::error::bail;
use crate::{Result, Slice, Tensor};

/// The keys and values of the positions that one layer has seen. New ones are written in place.
///
/// When it is full it doubles, which copies it. So does a write while something still holds the views that `append` gave.
///
/// ```
/// use cltensor::{Attention, DType, Device, Rng, nn};
///
/// let (mut rng, mut cache) = (Rng::new(1), nn::KvCache::default());
/// for count in [5, 1, 1] {
///     let new = rng.normal([4, count, 16], DType::F32, &Device::cpu())?;
///     let options = Attention::default().causal(cache.len());
///     let (keys, values) = cache.append(&new, &new)?;
///     assert_eq!(new.scaled_dot_product_attention(&keys, &values, options)?.shape(), [4, count, 16]);
/// }
/// assert_eq!(cache.len(), 7);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct KvCache {
    /// The keys and the values, with room for more positions.
    stores: Option<[Tensor; 2]>,
    len: usize,
    least_capacity: usize,
}

impl KvCache {
    /// An empty cache that will take room for so many positions at its first `append`, and copy nothing until it has more.
    pub fn with_capacity(positions: usize) -> KvCache {
        KvCache { least_capacity: positions, ..KvCache::default() }
    }

    /// The positions that it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets the positions from `len` on, and keeps their room.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Adds `[.., positions, width]` of each, and gives views of all that it now holds. After an error it is as it was.
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        let op = "KvCache::append";
        let new = [keys, values];
        let Some(axis) = keys
            .ndim()
            .checked_sub(2)
            .filter(|&axis| values.ndim() == axis + 2 && keys.shape()[axis] == values.shape()[axis])
        else {
            bail!(
                Shape,
                op,
                "the keys {:?} and values {:?} need [.., positions, width], with the same positions",
                keys.shape(),
                values.shape()
            );
        };
        let sized = |tensor: &Tensor, size: usize| {
            [&tensor.shape()[..tensor.ndim() - 2], &[size], &tensor.shape()[tensor.ndim() - 1..]].concat()
        };
        let continues = |store: &Tensor, new: &Tensor| sized(store, 0) == sized(new, 0) && store.dtype() == new.dtype();
        self.stores
            .take_if(|stores| self.len == 0 && !stores.iter().zip(new).all(|(store, new)| continues(store, new)));
        for (store, new) in self.stores.iter().flatten().zip(new) {
            store.same_device(op, new)?;
            if !continues(store, new) {
                let held = sized(store, self.len);
                let dtype = store.dtype();
                bail!(
                    Shape,
                    op,
                    "it holds {dtype} {held:?}, which {} {:?} does not continue",
                    new.dtype(),
                    new.shape()
                );
            }
        }
        let start = self.len;
        let end = self.len + keys.shape()[axis];
        let rows = |start: usize, end: usize| [vec![Slice::from(..); axis], vec![Slice::from(start..end)]].concat();
        if self.stores.as_ref().is_none_or(|[store, _]| store.shape()[axis] < end) {
            let capacity =
                if end <= self.least_capacity { self.least_capacity } else { end.next_power_of_two().max(64) };
            let grown = |which: usize| {
                let mut store = Tensor::zeros(sized(new[which], capacity), new[which].dtype(), new[which].device())?;
                if let Some(old) = &self.stores {
                    store.assign(rows(0, start), old[which].narrow(axis, 0, start)?)?;
                }
                stored(store)
            };
            self.stores = Some([grown(0)?, grown(1)?]);
        }
        let stores = self.stores.as_mut().expect("there is room now");
        stores.iter_mut().zip(new).try_for_each(|(store, new)| store.assign(rows(start, end), new))?;
        self.len = end;
        Ok((stores[0].narrow(axis, 0, end)?, stores[1].narrow(axis, 0, end)?))
    }
}
