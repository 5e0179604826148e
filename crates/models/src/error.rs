//! The crate's error. Loaders and decoders collect their reasons with `anyhow`, and convert them here.

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each message is complete without its [`source`](std::error::Error::source).
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A model cannot be found, downloaded or read, or it asks for something that is not implemented.
    #[error("cannot load {model}: {reason}")]
    #[non_exhaustive]
    Load {
        /// The file, folder or id, as it was given.
        model: String,
        /// It names the file, setting or tensor at fault.
        reason: String,
    },
    /// A picture, a sound, a text or an option cannot be used.
    #[error("{0}")]
    InvalidInput(String),
    /// A language model was given more tokens than its context holds.
    #[error("the context of {context} tokens is full: {tokens} are needed")]
    #[non_exhaustive]
    ContextFull {
        /// The most tokens that fit.
        context: usize,
        /// The tokens that it would have to hold.
        tokens: usize,
    },
    /// A model that has loaded fails on an input: in its tokenizer or chat template, or with logits that are not finite.
    #[error("{0}")]
    Model(String),
    /// A tensor operation failed, for example because the device is out of memory.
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
            _ => Error::Load { model: model.into(), reason: describe(&cause) },
        }
    }

    pub(crate) fn invalid_input(cause: anyhow::Error) -> Error {
        Error::InvalidInput(describe(&cause))
    }

    pub(crate) fn tokenizer(cause: impl std::fmt::Display) -> Error {
        Error::Model(format!("the model's tokenizer fails: {cause}"))
    }
}

/// As `{:#}`, but it ends at an error of cltensor's, whose message already holds that of its source.
fn describe(error: &anyhow::Error) -> String {
    let mut messages = Vec::new();
    for cause in error.chain() {
        messages.push(cause.to_string());
        if cause.is::<cltensor::Error>() {
            break;
        }
    }
    messages.join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_error_gives_its_cause_once() {
        let missing = cltensor::io::Safetensors::open("no/such/file").map(drop).unwrap_err();
        let expected = format!("the weights: {missing}");
        assert!(std::error::Error::source(&missing).is_some());
        assert_eq!(describe(&anyhow::Error::from(missing).context("the weights")), expected);
    }
}
