//! The check that a loader has used every tensor of a checkpoint, as PyTorch's `load_state_dict(strict=True)` does.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Result, bail};

/// The names of the tensors that a loader has read.
#[derive(Default)]
pub struct UsedTensors(RefCell<BTreeSet<String>>);

impl UsedTensors {
    /// Notes a name, and gives it back.
    pub fn note<'a>(&self, name: &'a str) -> &'a str {
        self.0.borrow_mut().insert(name.into());
        name
    }

    /// A tensor that was not read belongs to a network other than the one that was built.
    pub fn expect_all<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let used = self.0.borrow();
        let unused = Vec::from_iter(names.into_iter().filter(|&name| !used.contains(name)));
        match unused[..] {
            [] => Ok(()),
            [only] => bail!("it has a tensor that its architecture does not use: {only:.200?}"),
            [first, ..] => {
                bail!("it has {} tensors that its architecture does not use, such as {first:.200?}", unused.len())
            }
        }
    }
}
