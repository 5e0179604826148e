//! Attention with its projections, and the cache of keys and values that decoding keeps.

use super::{Linear, stored};
use crate::error::bail;
use crate::{Attention, DType, Device, Result, Rng, Slice, Tensor, parameters};

/// PyTorch's `MultiheadAttention`, with `batch_first=True`.
///
/// A bool mask is true where a key is seen, as in [`Attention::mask`]. In PyTorch's layer it is the other way round.
///
/// ```
/// use cltensor::{Attention, DType, Device, Rng, nn};
///
/// let (mut rng, device) = (Rng::new(1), Device::cpu());
/// let layer = nn::MultiheadAttention::new(32, 4, &mut rng, &device)?;
/// let x = rng.normal([2, 10, 32], DType::F32, &device)?;
/// assert_eq!(layer.forward(&x, &x, &x, Attention::default().causal(0))?.shape(), [2, 10, 32]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct MultiheadAttention {
    /// `[3 * width, width]`: the projections of the queries, the keys and the values.
    pub in_proj_weight: Tensor,
    /// `[3 * width]`.
    pub in_proj_bias: Option<Tensor>,
    /// The projection of the result.
    pub out_proj: Linear,
    /// How many heads share the width.
    pub heads: usize,
}
parameters!(MultiheadAttention { in_proj_weight, in_proj_bias, out_proj; heads });

impl MultiheadAttention {
    /// The first projection is uniform within `sqrt(1.5 / width)` of zero, the last is as a new [`Linear`], and the biases are 0.
    pub fn new(width: usize, heads: usize, rng: &mut Rng, device: &Device) -> Result<MultiheadAttention> {
        check_heads("MultiheadAttention::new", width, heads)?;
        let bound = (1.5 / width.max(1) as f64).sqrt();
        let rows = width.saturating_mul(3);
        let zeros = |count: usize| stored(Tensor::zeros([count], DType::F32, device)?).map(Some);
        Ok(MultiheadAttention {
            in_proj_weight: stored(rng.uniform([rows, width], DType::F32, device)? * (2.0 * bound) - bound)?,
            in_proj_bias: zeros(rows)?,
            out_proj: Linear { bias: zeros(width)?, ..Linear::new(width, width, rng, device)? },
            heads,
        })
    }

    /// PyTorch's `bias=False`.
    #[must_use]
    pub fn without_bias(self) -> MultiheadAttention {
        MultiheadAttention { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// From `[.., positions, width]` to the shape of the queries.
    pub fn forward(&self, queries: &Tensor, keys: &Tensor, values: &Tensor, options: Attention) -> Result<Tensor> {
        self.mix(&self.project(queries, 0)?, &self.project(keys, 1)?, &self.project(values, 2)?, options)
    }

    /// Causal attention of new positions to themselves and to those that a cache holds, to which they are added.
    pub fn forward_cached(&self, x: &Tensor, cache: &mut KvCache) -> Result<Tensor> {
        let queries = self.project(x, 0)?;
        let earlier = cache.len();
        let (keys, values) = cache.append(&self.project(x, 1)?, &self.project(x, 2)?)?;
        self.mix(&queries, &keys, &values, Attention::default().causal(earlier))
            .inspect_err(|_| cache.truncate(earlier))
    }

    /// One of the three projections, as `[.., heads, positions, width / heads]`.
    fn project(&self, x: &Tensor, third: usize) -> Result<Tensor> {
        let op = "MultiheadAttention";
        let width = self.in_proj_weight.size(0)? / 3;
        check_heads(op, width, self.heads)?;
        if x.ndim() < 2 {
            bail!(Shape, op, "needs [.., positions, width], but the shape is {:?}", x.shape());
        }
        let part = |all: &Tensor| all.narrow(0, third * width, width);
        let projected =
            x.linear(part(&self.in_proj_weight)?, self.in_proj_bias.as_ref().map(part).transpose()?.as_ref())?;
        projected.reshape([&x.shape()[..x.ndim() - 1], &[self.heads, width / self.heads]].concat())?.transpose(-2, -3)
    }

    fn mix(&self, queries: &Tensor, keys: &Tensor, values: &Tensor, options: Attention) -> Result<Tensor> {
        let mixed = queries.scaled_dot_product_attention(keys, values, options)?.transpose(-2, -3)?;
        let (front, heads) = mixed.shape().split_at(mixed.ndim() - 2);
        self.out_proj.forward(&mixed.reshape([front, &[heads[0] * heads[1]]].concat())?)
    }
}

fn check_heads(op: &'static str, width: usize, heads: usize) -> Result<()> {
    if heads == 0 || !width.is_multiple_of(heads) {
        bail!(Shape, op, "{heads} heads do not divide the width {width}");
    }
    Ok(())
}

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
