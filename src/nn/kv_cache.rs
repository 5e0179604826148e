//! The KV cache that incremental decoding keeps.

use std::ops::Range;

use crate::error::bail;
use crate::layout::Layout;
use crate::primitives::assign_both;
use crate::{Result, Slice, Tensor};

const OP: &str = "KvCache::append";

/// The KV cache of one attention layer: the keys and values of the positions so far. New ones are written in place.
///
/// A full cache doubles its capacity, which copies it. An `append` also copies it if the views from an earlier `append`
/// are still held.
///
/// ```
/// use cltensor::{Attention, DType, Device, Rng, nn};
///
/// let mut rng = Rng::new(1);
/// let mut cache = nn::KvCache::default();
/// for count in [5, 1, 1] {
///     let new = rng.normal([4, count, 16], DType::F32, &Device::cpu())?;
///     let options = Attention::default().causal(cache.len());
///     let (keys, values) = cache.append(&new, &new)?;
///     assert_eq!(new.scaled_dot_product_attention(&keys, &values, options)?.shape(), [4, count, 16]);
/// }
/// assert_eq!(cache.len(), 7);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias = "past_key_values")]
#[derive(Debug, Clone, Default)]
pub struct KvCache {
    /// The keys and the values, with room for more positions.
    buffers: Option<[Tensor; 2]>,
    len: usize,
    min_capacity: usize,
}

impl KvCache {
    /// An empty cache whose first `append` allocates room for `positions`. It copies nothing until it outgrows that.
    pub fn with_capacity(positions: usize) -> KvCache {
        KvCache { min_capacity: positions, ..KvCache::default() }
    }

    /// The number of cached positions.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no position is cached.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets the positions from `len` on. The capacity stays.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Forgets all but the last `len` positions, which move to the front. The capacity stays.
    ///
    /// That bounds the cache of sliding-window attention. It copies what it keeps, so call it only when the cache is
    /// full. An error leaves the cache unchanged.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor, nn};
    /// let mut cache = nn::KvCache::default();
    /// let three = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [3, 1], &Device::cpu())?;
    /// cache.append(&three, &three)?;
    /// cache.keep_last(2)?;
    /// assert_eq!(cache.append(&three, &three)?.0.to_vec::<f32>()?, [2.0, 3.0, 1.0, 2.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn keep_last(&mut self, len: usize) -> Result<()> {
        let Some([keys, values]) = self.buffers.as_ref().filter(|_| len < self.len) else { return Ok(()) };
        let mut kept = KvCache::with_capacity(length(keys));
        let first = self.len - len;
        drop(kept.append(&keys.narrow(-2, first, len)?, &values.narrow(-2, first, len)?)?);
        *self = KvCache { min_capacity: self.min_capacity, ..kept };
        Ok(())
    }

    /// Appends keys and values, each `[.., positions, head_dim]`, and returns views of all that is cached. An error
    /// leaves the cache unchanged.
    ///
    /// Keys and values of one shape are written by one launch, which also does their pending work, such as a `rope`.
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        let new = [keys, values];
        if keys.ndim() < 2 || values.ndim() != keys.ndim() || length(keys) != length(values) {
            bail!(
                Shape,
                OP,
                "the keys {:?} and values {:?} need [.., positions, width], with the same positions",
                keys.shape(),
                values.shape()
            );
        }
        self.check_continues(new)?;
        let end = self.len + length(keys);
        self.reserve(new, end)?;

        let [cached_keys, cached_values] = self.buffers.as_mut().expect("room was reserved");
        let appended = positions(keys, self.len..end);
        let slice = |layout: &Layout| Slice::apply(OP, &appended, layout);
        assign_both([&mut *cached_keys, &mut *cached_values], slice, new.map(Tensor::clone))?;
        self.len = end;
        Ok((cached_keys.narrow(-2, 0, end)?, cached_values.narrow(-2, 0, end)?))
    }

    /// Replaces sequence `i` of the batch by the one that was at `indices[i]`, as a step of beam search needs. The
    /// batch is the first axis.
    ///
    /// Indices may repeat, and there may be more or fewer than sequences. Only the cached positions are copied, and the
    /// capacity stays. An error leaves the cache unchanged.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor, nn};
    /// let mut cache = nn::KvCache::default();
    /// let two_beams = Tensor::from_vec(vec![1.0f32, 2.0], [2, 1, 1, 1], &Device::cpu())?;
    /// cache.append(&two_beams, &two_beams)?;
    /// cache.reorder(&Tensor::from_vec(vec![1, 1], [2], &Device::cpu())?)?;
    /// assert_eq!(cache.append(&two_beams, &two_beams)?.0.to_vec::<f32>()?, [2.0, 1.0, 2.0, 2.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("reorder_cache", "batch_select_indices"))]
    pub fn reorder(&mut self, indices: &Tensor) -> Result<()> {
        let Some(buffers) = self.buffers.as_mut().filter(|_| self.len > 0) else { return Ok(()) };
        if buffers[0].ndim() < 3 {
            let held = with_length(&buffers[0], self.len);
            bail!(Shape, "KvCache::reorder", "it holds {held:?}, which has no axis of sequences");
        }
        let [keys, values] = buffers.each_ref().map(|buffer| buffer.narrow(-2, 0, self.len)?.index_select(0, indices));
        let chosen = [keys?, values?];
        if chosen[0].shape()[0] != buffers[0].shape()[0] {
            let mut resized = KvCache::with_capacity(length(&buffers[0]));
            drop(resized.append(&chosen[0], &chosen[1])?);
            self.buffers = resized.buffers;
            return Ok(());
        }

        // Any copy-on-write comes first, so that a lack of memory cannot leave only the keys reordered.
        buffers.iter_mut().try_for_each(Tensor::make_unique)?;
        let cached = positions(&chosen[0], 0..self.len);
        buffers.iter_mut().zip(chosen).try_for_each(|(buffer, chosen)| buffer.assign(&cached, chosen))
    }

    /// Refuses keys and values of another kind than those cached. An empty cache drops its buffers instead.
    fn check_continues(&mut self, new: [&Tensor; 2]) -> Result<()> {
        let continues = |(buffer, new): (&Tensor, &Tensor)| {
            with_length(buffer, 0) == with_length(new, 0) && buffer.dtype() == new.dtype()
        };
        if self.len == 0 {
            self.buffers.take_if(|buffers| !buffers.iter().zip(new).all(continues));
        }
        for (buffer, new) in self.buffers.iter().flatten().zip(new) {
            buffer.same_device(OP, new)?;
            if !continues((buffer, new)) {
                let held = with_length(buffer, self.len);
                let dtype = buffer.dtype();
                bail!(
                    Shape,
                    OP,
                    "it holds {dtype} {held:?}, which {} {:?} does not continue",
                    new.dtype(),
                    new.shape()
                );
            }
        }
        Ok(())
    }

    /// Makes room for `needed` positions of keys and values like `new`.
    fn reserve(&mut self, new: [&Tensor; 2], needed: usize) -> Result<()> {
        if self.buffers.as_ref().is_some_and(|[keys, _]| length(keys) >= needed) {
            return Ok(());
        }
        let capacity = if needed <= self.min_capacity { self.min_capacity } else { needed.next_power_of_two().max(64) };
        let grown = |which: usize| {
            let like = new[which];
            let mut buffer = Tensor::zeros(with_length(like, capacity), like.dtype(), like.device())?;
            if let Some(old) = &self.buffers {
                buffer.assign(positions(like, 0..self.len), old[which].narrow(-2, 0, self.len)?)?;
            }
            buffer.eval().map(|()| buffer)
        };
        self.buffers = Some([grown(0)?, grown(1)?]);
        Ok(())
    }
}

/// The size of the axis of positions.
fn length(tensor: &Tensor) -> usize {
    tensor.shape()[tensor.ndim() - 2]
}

/// A tensor's shape, with another number of positions.
fn with_length(tensor: &Tensor, length: usize) -> Vec<usize> {
    let mut shape = tensor.shape().to_vec();
    shape[tensor.ndim() - 2] = length;
    shape
}

/// The slice that selects a range of a tensor's positions.
fn positions(tensor: &Tensor, range: Range<usize>) -> Vec<Slice> {
    let mut slice = vec![Slice::from(..); tensor.ndim() - 2];
    slice.push(range.into());
    slice
}
