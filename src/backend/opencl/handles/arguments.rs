//! A kernel's arguments, and a record of those that the driver already holds.

use smallvec::SmallVec;

use super::{Memory, Outcome};
use crate::buffer::Buffer;

/// One argument of a kernel.
#[derive(Clone, Copy)]
pub(crate) enum Arg<'a> {
    Buffer(&'a Buffer),
    /// A scalar, or a struct passed by value.
    Value(&'a [u8]),
    /// This many bytes of local memory.
    Local(usize),
}

impl<'a> Arg<'a> {
    pub fn value<T: bytemuck::Pod>(value: &'a T) -> Arg<'a> {
        Arg::Value(bytemuck::bytes_of(value))
    }
}

/// An argument as it was set. It does not keep its buffer alive.
enum Held {
    Buffer { serial: u64 },
    Value(SmallVec<[u8; 16]>),
    Local(usize),
}

impl Held {
    fn new(arg: Arg<'_>) -> Held {
        match arg {
            Arg::Buffer(buffer) => Held::Buffer { serial: buffer.block::<Memory>().serial },
            Arg::Value(bytes) => Held::Value(SmallVec::from_slice(bytes)),
            Arg::Local(bytes) => Held::Local(bytes),
        }
    }

    fn is(&self, arg: Arg<'_>) -> bool {
        match (self, arg) {
            (Held::Buffer { serial }, Arg::Buffer(buffer)) => *serial == buffer.block::<Memory>().serial,
            (Held::Value(held), Arg::Value(bytes)) => held.as_slice() == bytes,
            (Held::Local(held), Arg::Local(bytes)) => *held == bytes,
            _ => false,
        }
    }

    fn replace(&mut self, arg: Arg<'_>) {
        match (self, arg) {
            // A struct's bytes are on the heap, and a launch should not allocate.
            (Held::Value(held), Arg::Value(bytes)) if held.len() == bytes.len() => held.copy_from_slice(bytes),
            (held, arg) => *held = Held::new(arg),
        }
    }
}

/// What one kernel object holds. The layers of a model launch a kernel with many of the same arguments.
#[derive(Default)]
pub(super) struct HeldArguments(Vec<Held>);

impl HeldArguments {
    /// Calls `set` with each argument that the kernel does not hold yet, and its index.
    pub fn update<'a>(&mut self, args: &[Arg<'a>], set: impl Fn(u32, Arg<'a>) -> Outcome) -> Outcome {
        for (index, &arg) in args.iter().enumerate() {
            if self.0.get(index).is_some_and(|held| held.is(arg)) {
                continue;
            }
            set(index as u32, arg)?;
            match self.0.get_mut(index) {
                Some(held) => held.replace(arg),
                None => self.0.push(Held::new(arg)),
            }
        }
        Ok(())
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }
}
