//! The record of what a differentiated closure did, and the pass back through it.
//!
//! A tape has an entry for each operation on its tensors, in order. A tensor's [`Track`] says which entry made it, on
//! each tape that is open. The links are weak, so a tensor that outlives its tape is an ordinary value.

use std::sync::{Arc, Mutex, Weak};

use smallvec::SmallVec;

use super::Tensor;
use super::totals::{Inputs, Total};
use crate::error::{Result, bail};
use crate::sync::lock;

/// Given the gradient of a result, adds to the gradients of the inputs. It works on tensors like any other code, so an
/// outer tape records it, and it may run once for each tape.
pub(crate) trait Rule: Fn(Tensor, &mut Inputs<'_>) -> Result<()> + Send + Sync + 'static {}
impl<R: Fn(Tensor, &mut Inputs<'_>) -> Result<()> + Send + Sync + 'static> Rule for R {}

#[derive(Default)]
struct Entry {
    /// The entries that made the inputs, for those that are on this tape.
    inputs: SmallVec<[Option<usize>; 3]>,
    rule: Option<Arc<dyn Rule>>,
}

type Entries = Mutex<Vec<Entry>>;

#[derive(Clone)]
struct Link {
    tape: Weak<Entries>,
    entry: usize,
}

/// A tensor's place on the tapes. Only floats that have elements are ever on one.
#[derive(Clone, Default)]
pub(crate) struct Track {
    links: Option<Arc<SmallVec<[Link; 1]>>>,
    /// Whether its buffer has been written to on a tape, and so may well be again.
    pub(super) is_written: bool,
}

impl Track {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.links.is_some() && self.links().next().is_some()
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        self.links.iter().flat_map(|links| links.iter()).filter(|link| link.tape.strong_count() > 0)
    }

    fn entry_on(&self, tape: &Arc<Entries>) -> Option<usize> {
        self.links().find(|link| link.tape.as_ptr() == Arc::as_ptr(tape)).map(|link| link.entry)
    }

    /// Adds an entry with no rule yet to each tape that an input is on.
    fn after(inputs: &[&Track]) -> Track {
        let mut links = SmallVec::<[Link; 1]>::new();
        for link in inputs.iter().flat_map(|input| input.links()) {
            if let Some(tape) = link.tape.upgrade().filter(|_| links.iter().all(|own| !own.tape.ptr_eq(&link.tape))) {
                let inputs = inputs.iter().map(|input| input.entry_on(&tape)).collect();
                let mut entries = lock(&tape);
                links.push(Link { tape: link.tape.clone(), entry: entries.len() });
                entries.push(Entry { inputs, rule: None });
            }
        }
        Track { links: Some(Arc::new(links)), is_written: false }
    }

    fn set_rule(&self, rule: Arc<dyn Rule>) {
        for link in self.links() {
            if let Some(tape) = link.tape.upgrade()
                && let Some(entry) = lock(&tape).get_mut(link.entry)
            {
                entry.rule = Some(rule.clone());
            }
        }
    }
}

impl Tensor {
    /// The same values, through which no gradient flows.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor, value_and_grad};
    /// let x = Tensor::from_vec(vec![3.0f32], [1], &Device::cpu())?;
    /// let (_, slope) = value_and_grad(&x, |x| Ok(x * x.detach()))?;
    /// assert_eq!(slope.item::<f32>()?, 3.0);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[inline(never)]
    pub fn detach(&self) -> Tensor {
        Tensor::from_view(self.view.clone(), &self.device)
    }

    pub(crate) fn track(&self) -> &Track {
        &self.track
    }

    /// Whether a gradient may be asked of this tensor.
    pub(crate) fn is_tracked(&self) -> bool {
        self.track.is_open()
    }

    /// This tensor, unless a rule that does not need it would keep it alive for nothing.
    pub(crate) fn saved_for(&self, input: &Tensor) -> Option<Tensor> {
        input.is_tracked().then(|| self.clone())
    }

    /// Notes that this tensor was made from `inputs`. Only if one is tracked is `rule` called, with the tracked result.
    #[inline]
    pub(crate) fn recorded<R: Rule>(mut self, inputs: &[&Track], rule: impl FnOnce(&Tensor) -> R) -> Tensor {
        self.record(inputs, rule);
        self
    }

    #[inline]
    pub(super) fn record<R: Rule>(&mut self, inputs: &[&Track], rule: impl FnOnce(&Tensor) -> R) {
        if inputs.iter().any(|input| input.is_open()) && self.can_be_tracked() {
            self.track = Track::after(inputs);
            self.track.set_rule(Arc::new(rule(self)));
        }
    }

    /// Notes that several results were made from this tensor. Given a result's number and its gradient, `rule` gives that
    /// one's share of this tensor's gradient. It has all the results, tracked.
    pub(crate) fn gave<const N: usize>(
        &self,
        mut results: [Tensor; N],
        rule: fn(usize, Tensor, &[Tensor; N]) -> Result<Tensor>,
    ) -> [Tensor; N] {
        for result in results.iter_mut().filter(|result| self.is_tracked() && result.can_be_tracked()) {
            result.track = Track::after(&[&self.track]);
        }
        for (number, result) in results.iter().enumerate().filter(|(_, result)| result.is_tracked()) {
            let saved = results.clone();
            result.track.set_rule(Arc::new(move |gradient, inputs: &mut Inputs<'_>| {
                inputs.add(0, || rule(number, gradient, &saved))
            }));
        }
        results
    }

    /// For a result whose rule is missing: a gradient that reaches it is an error, and is never dropped in silence.
    pub(crate) fn without_rule(self, inputs: &[&Track], op: &'static str, detail: &'static str) -> Tensor {
        self.detach().recorded(inputs, |_| move |_, _| bail!(Unsupported, op, "{detail}"))
    }

    fn can_be_tracked(&self) -> bool {
        self.dtype().is_float() && self.numel() > 0
    }
}

/// An open tape. Its first entries are the tensors whose gradients are wanted.
pub(crate) struct Tape {
    entries: Arc<Entries>,
    watched: usize,
}

impl Tape {
    /// Starts to track these tensors.
    pub fn watching(tensors: &mut [&mut Tensor]) -> Tape {
        let entries: Arc<Entries> = Arc::new(Mutex::new(tensors.iter().map(|_| Entry::default()).collect()));
        for (entry, tensor) in tensors.iter_mut().enumerate().filter(|(_, tensor)| tensor.can_be_tracked()) {
            let links = tensor.track.links().cloned().chain([Link { tape: Arc::downgrade(&entries), entry }]);
            tensor.track = Track { links: Some(Arc::new(links.collect())), is_written: false };
        }
        Tape { entries, watched: tensors.len() }
    }

    /// Whether a result does not depend on the watched tensors, though there are some.
    pub fn misses(&self, result: &Track) -> bool {
        self.watched > 0 && result.entry_on(&self.entries).is_none()
    }

    /// Closes the tape. Given the gradient of a result, it gives that of each watched tensor that the result depends on.
    pub fn unwind(self, result: &Track, gradient: Tensor) -> Result<Vec<Option<Tensor>>> {
        let start = result.entry_on(&self.entries);
        let watched = self.watched;
        let mut entries = std::mem::take(&mut *lock(&self.entries));
        drop(self);
        entries.truncate(start.map_or(0, |start| start + 1).max(watched));
        let mut totals: Vec<Total> = entries.iter().map(|_| Total::default()).collect();
        if let Some(start) = start {
            totals[start].add(gradient);
        }
        while entries.len() > watched {
            let (Some(Entry { inputs, rule }), Some(total)) = (entries.pop(), totals.pop()) else { break };
            let (Some(rule), Some(gradient)) = (rule, total.into_sum()) else { continue };
            rule(gradient, &mut Inputs::new(&inputs, &mut totals))?;
            drop(rule);
            // A finished gradient that stayed pending would keep what the rule had saved until the end.
            inputs.iter().flatten().filter(|&&input| input < watched).try_for_each(|&input| totals[input].eval())?;
        }
        Ok(totals.into_iter().map(Total::into_sum).collect())
    }
}
