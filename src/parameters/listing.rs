//! A structure's tensors as a list, with their names.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::fmt::{Display, Write};

use super::state::Misfits;
use super::{Frozen, Parameters};
use crate::error::{Result, bail, quote};
use crate::{Tensor, Weight};

/// The most names of one kind in a message.
const MAX_NAMED: usize = 40;

/// Collects the tensors of [`Parameters`]. You need it only to implement that trait by hand.
#[derive(Debug)]
pub struct Listing<T> {
    name: String,
    is_frozen: bool,
    entries: Vec<Listed<T>>,
    /// If set, `list_mut` splits each `Weight` into buffers of at most this many bytes. It holds the error if that
    /// fails.
    max_buffer: Result<Option<u64>>,
}

#[derive(Debug)]
pub(crate) struct Listed<T> {
    pub name: String,
    /// Whether it is a float, and not within a [`Frozen`].
    pub is_trainable: bool,
    /// Whether it is a running mean, whose small updates f16 and bf16 would round away.
    pub is_running_statistic: bool,
    pub tensor: T,
}

impl<T: Borrow<Tensor>> Listed<T> {
    /// Whether it is trainable, and `freeze_if` has not chosen it.
    pub fn is_trained(&self) -> bool {
        self.is_trainable && !self.tensor.borrow().marks.role.is_frozen()
    }
}

impl<'a> Listing<&'a Tensor> {
    /// Lists a field. Its tensors' names get the prefix `name` and a dot, unless `name` is empty.
    pub fn field(&mut self, name: impl Display, part: &'a (impl Parameters + ?Sized)) {
        let outer = self.enter(&name);
        part.list(self);
        self.name.truncate(outer);
    }
}

impl<'a> Listing<&'a mut Tensor> {
    /// The same as [`field`](Listing::field), for [`Parameters::list_mut`].
    pub fn field_mut(&mut self, name: impl Display, part: &'a mut (impl Parameters + ?Sized)) {
        let outer = self.enter(&name);
        part.list_mut(self);
        self.name.truncate(outer);
    }

    /// [`field_mut`](Self::field_mut), for a running statistic.
    pub(crate) fn running_statistic_mut(&mut self, name: &str, part: &'a mut Frozen<Tensor>) {
        self.field_mut(name, part);
        self.entries.last_mut().expect("it was just listed").is_running_statistic = true;
    }

    pub(super) fn fit(&mut self, weight: &mut Weight) {
        if let Ok(Some(bytes)) = self.max_buffer {
            self.max_buffer = weight.split_to_fit(bytes).map(|()| Some(bytes));
        }
    }
}

impl<T: Borrow<Tensor>> Listing<T> {
    fn of(max_buffer: Option<u64>, list: impl FnOnce(&mut Listing<T>)) -> Listing<T> {
        let mut listing =
            Listing { name: String::new(), is_frozen: false, entries: Vec::new(), max_buffer: Ok(max_buffer) };
        list(&mut listing);
        listing
    }

    /// Appends a component to the current name. Returns the name's old length.
    fn enter(&mut self, name: &dyn Display) -> usize {
        let outer = self.name.len();
        write!(self.name, "{name}").expect("a string takes any text");
        if outer > 0 && self.name.len() > outer {
            self.name.insert(outer, '.');
        }
        outer
    }

    pub(super) fn push(&mut self, tensor: T) {
        let is_trainable = !self.is_frozen && tensor.borrow().dtype().is_float();
        self.entries.push(Listed { name: self.name.clone(), is_trainable, is_running_statistic: false, tensor });
    }

    pub(super) fn frozen(&mut self, list: impl FnOnce(&mut Listing<T>)) {
        let was_frozen = std::mem::replace(&mut self.is_frozen, true);
        list(self);
        self.is_frozen = was_frozen;
    }
}

pub(crate) fn listed(structure: &(impl Parameters + ?Sized)) -> Vec<Listed<&Tensor>> {
    Listing::of(None, |listing| structure.list(listing)).entries
}

pub(crate) fn listed_mut(structure: &mut (impl Parameters + ?Sized)) -> Vec<Listed<&mut Tensor>> {
    Listing::of(None, |listing| structure.list_mut(listing)).entries
}

/// Splits each [`Weight`] of a structure into buffers of at most `bytes`.
pub(super) fn split_weights(structure: &mut impl Parameters, bytes: u64) -> Result<()> {
    Listing::of(Some(bytes), |listing| structure.list_mut(listing)).max_buffer.map(drop)
}

pub(crate) fn check_distinct<T>(op: &'static str, entries: &[Listed<T>]) -> Result<()> {
    let mut names = BTreeSet::new();
    match entries.iter().find(|entry| !names.insert(&entry.name)) {
        Some(entry) => bail!(InvalidArgument, op, "two tensors have the name {}; rename one", quote(&entry.name)),
        None => Ok(()),
    }
}

/// Refuses `what` unless it has the names and the shapes of `own`, in the same order.
pub(crate) fn check_same_structure(
    op: &'static str,
    what: &str,
    own: &[Listed<impl Borrow<Tensor>>],
    others: &[Listed<&Tensor>],
) -> Result<()> {
    let own = || own.iter().map(|entry| (&entry.name[..], entry.tensor.borrow().shape()));
    let others = || others.iter().map(|entry| (&entry.name[..], entry.tensor.shape()));
    if own().eq(others()) {
        return Ok(());
    }
    if let Some(faults) = Misfits::of(&own().collect(), &others().collect()).described() {
        bail!(InvalidArgument, op, "{what} does not fit the parameters; {faults}");
    }
    bail!(InvalidArgument, op, "{what} has the right tensors in another order")
}

/// Joins names with commas for a message. A long list is cut short.
pub(crate) fn join_names(items: impl Iterator<Item = String>) -> String {
    let mut items = items.fuse();
    let first: Vec<_> = items.by_ref().take(MAX_NAMED).collect();
    match items.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
