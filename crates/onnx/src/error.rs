//! The crate's error. The code below `Model` collects its reasons with `anyhow`, and they are converted here.

use std::fmt;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each message is complete without its [`source`](std::error::Error::source).
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read, or is not a valid model.
    #[error("cannot load {model}: {reason}")]
    #[non_exhaustive]
    Load {
        /// The path, as it was given.
        model: String,
        /// It names the node, value or file at fault.
        reason: String,
    },
    /// The model needs operators or types that this crate, or the device, does not have.
    #[error("cannot run {model}: it needs {}", .missing.join("; "))]
    #[non_exhaustive]
    Unsupported {
        /// The path, as it was given.
        model: String,
        /// Everything that is missing, each once.
        missing: Vec<String>,
    },
    /// An input is missing, is not the model's, or has another shape or dtype than the model wants.
    #[error("{0}")]
    Input(String),
    /// A node failed on the values that it was given.
    #[error("the {operator} node {} failed: {reason}", Quoted(.node))]
    #[non_exhaustive]
    Node {
        /// The node's name, or if it has none, that of its first output.
        node: String,
        /// Its operator.
        operator: String,
        /// The cause.
        reason: String,
    },
    /// The device failed, for example because it is out of memory or is lost.
    #[error(transparent)]
    Tensor(#[from] cltensor::Error),
}

impl Error {
    pub(crate) fn load(model: &str, cause: anyhow::Error) -> Error {
        match cause.downcast_ref() {
            // The fault is the device's, and a caller may want to try another.
            Some(error @ (cltensor::Error::OutOfMemory { .. } | cltensor::Error::DeviceLost { .. })) => {
                Error::Tensor(error.clone())
            }
            _ => Error::Load { model: model.into(), reason: format!("{cause:#}") },
        }
    }

    /// The failure of a node in a subgraph keeps the name of that node.
    pub(crate) fn node(node: &str, operator: &str, cause: anyhow::Error) -> Error {
        if let Some(error @ cltensor::Error::DeviceLost { .. }) = cause.downcast_ref() {
            return Error::Tensor(error.clone());
        }
        cause.downcast().unwrap_or_else(|cause| Error::Node {
            node: node.into(),
            operator: operator.into(),
            reason: format!("{cause:#}"),
        })
    }
}

const MAX_CHARS: usize = 200;

/// Shows a file's text in a message: in quotes, with control characters escaped, and cut short if it is long.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

/// As [`Quoted`], without the quotes.
pub(crate) struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => write!(f, "{}...", self.0[..end].escape_debug()),
            None => write!(f, "{}", self.0.escape_debug()),
        }
    }
}
