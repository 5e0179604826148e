//! Keeps the kernel families' state for a device, without knowing their types.

use std::any::Any;
use std::sync::OnceLock;

/// A list with one value of each type, which only grows, so that reading takes no lock.
#[derive(Default)]
pub(super) struct Notes(OnceLock<(Box<dyn Any + Send + Sync>, Box<Notes>)>);

impl Notes {
    pub fn get<T: Default + Send + Sync + 'static>(&self) -> &T {
        let (first, rest) = self.0.get_or_init(|| (Box::new(T::default()), Box::default()));
        first.downcast_ref().unwrap_or_else(|| rest.get())
    }
}
