//! The forward pass: recording operations on the open tapes.
//!
//! A value has a link to each open tape that it is on, so nested tapes need nothing more. The links are weak: a value
//! that outlives its tape is an ordinary value.

use std::sync::{Arc, Mutex, Weak};

use smallvec::SmallVec;

use super::InputGradients;
use crate::Result;
use crate::sync::lock;

/// A vector-Jacobian product: given the gradient of a result, it adds to the gradients of the inputs.
///
/// The closure owns its saved tensors. It computes like any other code, so an outer tape records it, which gives
/// higher derivatives. It may be called once for each tape that the result is on.
pub(crate) trait Vjp<T>: Fn(T, &mut InputGradients<'_, T>) -> Result<()> + Send + Sync + 'static {}
impl<T, F: Fn(T, &mut InputGradients<'_, T>) -> Result<()> + Send + Sync + 'static> Vjp<T> for F {}

/// One operation on a tape. A watched value has an entry with no inputs and no VJP.
pub(super) struct Entry<T> {
    /// For each input, the entry that made it, or `None` if that input is not on this tape.
    pub inputs: SmallVec<[Option<usize>; 3]>,
    pub vjp: Option<Arc<dyn Vjp<T>>>,
}

pub(super) type Entries<T> = Mutex<Vec<Entry<T>>>;

#[derive(Clone)]
struct Link<T> {
    tape: Weak<Entries<T>>,
    entry: usize,
}

type Links<T> = SmallVec<[Link<T>; 1]>;

/// Which entry made a value, on each tape that the value is on.
#[derive(Clone)]
pub(crate) struct Track<T> {
    links: Option<Arc<Links<T>>>,
    /// Whether the value's buffer was written in place while it was tracked. Another write is then likely.
    pub is_written: bool,
}

impl<T> Default for Track<T> {
    fn default() -> Self {
        Track { links: None, is_written: false }
    }
}

impl<T: Clone> Track<T> {
    /// Whether the value is on a tape that is still open.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.links.is_some() && self.open_links().next().is_some()
    }

    /// The track of an operation's result. It appends an entry to each open tape that one of the `inputs` is on.
    ///
    /// The entries have no VJP until [`Track::set_vjp`], since a VJP may save the tracked result itself.
    pub fn of_result(inputs: &[&Track<T>]) -> Track<T> {
        let mut links = Links::<T>::new();
        for link in inputs.iter().flat_map(|input| input.open_links()) {
            if links.iter().any(|known| known.tape.ptr_eq(&link.tape)) {
                continue;
            }
            let Some(tape) = link.tape.upgrade() else { continue };
            let inputs = inputs.iter().map(|input| input.entry_on(&tape)).collect();
            let mut entries = lock(&tape);
            links.push(Link { tape: link.tape.clone(), entry: entries.len() });
            entries.push(Entry { inputs, vjp: None });
        }
        Track::from_links(links)
    }

    pub fn set_vjp(&self, vjp: Arc<dyn Vjp<T>>) {
        for link in self.open_links() {
            if let Some(tape) = link.tape.upgrade()
                && let Some(entry) = lock(&tape).get_mut(link.entry)
            {
                entry.vjp = Some(vjp.clone());
            }
        }
    }

    /// This track, with a link to one more tape.
    pub(super) fn also_on(&self, tape: &Arc<Entries<T>>, entry: usize) -> Track<T> {
        let link = Link { tape: Arc::downgrade(tape), entry };
        Track::from_links(self.open_links().cloned().chain([link]).collect())
    }

    pub(super) fn entry_on(&self, tape: &Arc<Entries<T>>) -> Option<usize> {
        let link = self.open_links().find(|link| link.tape.as_ptr() == Arc::as_ptr(tape))?;
        Some(link.entry)
    }

    fn from_links(links: Links<T>) -> Track<T> {
        Track { links: Some(Arc::new(links)), is_written: false }
    }

    fn open_links(&self) -> impl Iterator<Item = &Link<T>> {
        let links = self.links.iter().flat_map(|links| links.iter());
        links.filter(|link| link.tape.strong_count() > 0)
    }
}
