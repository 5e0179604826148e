//! The tape, and the backward pass over it.

use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::accumulation::{Accumulator, InputGradients};
use super::track::{Entries, Entry, Track};
use crate::Result;
use crate::sync::lock;

/// What the engine needs of a value. `Tensor` is the one implementation.
pub(crate) trait Differentiable: Clone + 'static {
    /// Whether a value of this kind has a gradient at all.
    fn can_be_tracked(&self) -> bool;
    fn track_mut(&mut self) -> &mut Track<Self>;
    /// The sum of two gradients of one value.
    fn accumulate(&self, gradient: &Self) -> Self;
    /// Launches the value's pending work.
    fn eval(&self) -> Result<()>;
}

/// An open tape. Its first entries are the *watched* values, whose gradients are wanted.
pub(crate) struct Tape<T> {
    entries: Arc<Entries<T>>,
    watched: usize,
}

impl<T: Differentiable> Tape<T> {
    /// Opens a tape, and puts these values on it.
    pub fn watching(values: &mut [&mut T]) -> Tape<T> {
        let leaves = values.iter().map(|_| Entry { inputs: SmallVec::new(), vjp: None });
        let entries = Arc::new(Mutex::new(leaves.collect()));
        for (entry, value) in values.iter_mut().enumerate() {
            if value.can_be_tracked() {
                let track = value.track_mut();
                *track = track.also_on(&entries, entry);
            }
        }
        Tape { entries, watched: values.len() }
    }

    /// Whether some values are watched, and `result` depends on none of them.
    pub fn is_disconnected_from(&self, result: &Track<T>) -> bool {
        self.watched > 0 && result.entry_on(&self.entries).is_none()
    }

    /// Closes the tape, and runs the backward pass from a result and its gradient.
    ///
    /// It gives the gradient of each watched value, or `None` for one that the result does not depend on.
    pub fn backward(self, result: &Track<T>, gradient: T) -> Result<Vec<Option<T>>> {
        self.backward_onto(Vec::new(), result, gradient)
    }

    /// [`backward`](Self::backward), in which each watched value's gradient starts from its entry in `sums`, if any.
    pub fn backward_onto(self, sums: Vec<Option<T>>, result: &Track<T>, gradient: T) -> Result<Vec<Option<T>>> {
        let result_entry = result.entry_on(&self.entries);
        let watched = self.watched;
        let mut entries = std::mem::take(&mut *lock(&self.entries));
        // With the tape closed, it does not record its own backward pass.
        drop(self);

        // What was recorded after the result cannot have changed it.
        entries.truncate(result_entry.map_or(0, |entry| entry + 1).max(watched));
        let mut accumulators: Vec<_> = entries.iter().map(|_| Accumulator::default()).collect();
        for (accumulator, sum) in accumulators.iter_mut().zip(sums) {
            if let Some(sum) = sum {
                accumulator.add(sum);
            }
        }
        if let Some(entry) = result_entry {
            accumulators[entry].add(gradient);
        }

        while entries.len() > watched {
            let Entry { inputs, vjp } = entries.pop().expect("an entry is left");
            let accumulator = accumulators.pop().expect("each entry has an accumulator");
            let Some(vjp) = vjp else { continue };
            let Some(gradient) = accumulator.into_sum() else { continue };
            vjp(gradient, &mut InputGradients::new(&inputs, &mut accumulators))?;
            drop(vjp);
            // A watched value's gradient that stayed pending would keep the VJP's saved tensors until the end.
            for &input in inputs.iter().flatten().filter(|&&input| input < watched) {
                accumulators[input].eval()?;
            }
        }
        Ok(accumulators.into_iter().map(Accumulator::into_sum).collect())
    }
}
