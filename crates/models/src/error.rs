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
    /// A language model does not fit its devices. None of its weights has been read.
    #[error("{}", describe_sizes(*weights, *cache, free))]
    #[non_exhaustive]
    TooLarge {
        /// The bytes of its weights.
        weights: u64,
        /// The bytes of the cache for the context that was asked for, or 0 if none was.
        cache: u64,
        /// The name of each device, and the bytes that it has free.
        free: Vec<(String, u64)>,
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
        if let Some(error @ Error::TooLarge { .. }) = cause.downcast_ref() {
            return error.clone();
        }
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

fn describe_sizes(weights: u64, cache: u64, free: &[(String, u64)]) -> String {
    let size = |bytes: u64| format!("{:.1}", bytesize::ByteSize(bytes));
    let cache = if cache > 0 { format!(" and its cache {}", size(cache)) } else { String::new() };
    let free = Vec::from_iter(free.iter().map(|(device, bytes)| format!("{device} has {} free", size(*bytes))));
    format!(
        "the model does not fit: its weights take {}{cache}, and {}; add a device such as cpu, or take a smaller \
         quantisation or context",
        size(weights),
        free.join(" and ")
    )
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
