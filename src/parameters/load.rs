//! The options of loading, and its report.

use super::Listed;
use crate::Tensor;

/// How [`load_safetensors_with`](super::Parameters::load_safetensors_with) and
/// [`load_state_dict_with`](super::Parameters::load_state_dict_with) match a state to a model.
///
/// By default both must have the same names. With any options, a tensor of the wrong shape is an error, and so is a
/// state of which nothing would be loaded.
///
/// ```
/// use cltensor::{Device, Load, Parameters, Rng, nn};
/// use std::collections::BTreeMap;
///
/// let mut rng = Rng::new(1);
/// let saved = nn::Linear::new(4, 2, &mut rng, &Device::cpu())?;
/// let state = BTreeMap::from([("module".to_owned(), saved)]).state_dict()?;
///
/// let mut model = nn::Linear::new(4, 2, &mut rng, &Device::cpu())?.without_bias();
/// let report = model.load_state_dict_with(state, Load::default().strip_prefix("module.").allow_extra())?;
/// assert_eq!(report.extra, ["module.bias"]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Load {
    /// Each prefix is empty, or ends in a dot.
    stripped: String,
    added: String,
    pub(super) allows_missing: bool,
    pub(super) allows_extra: bool,
    part: Part,
}

/// Which of a model's tensors are loaded.
#[derive(Debug, Clone, Copy, Default)]
enum Part {
    #[default]
    All,
    Trained,
    Frozen,
}

/// What a load left out. Each list is sorted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The model's tensors that the state lacks, by the model's names. They keep their values.
    #[doc(alias = "missing_keys")]
    pub missing: Vec<String>,
    /// The state's tensors that were left over, by the state's names.
    #[doc(alias = "unexpected_keys")]
    pub extra: Vec<String>,
}

impl Load {
    /// Loads the part of the state under a prefix, such as `"bert."`, whose last dot is optional. Tensors outside that
    /// part are reported as extra, but are no error.
    #[doc(alias("prefix", "base_model_prefix", "consume_prefix_in_state_dict_if_present"))]
    pub fn strip_prefix(self, prefix: &str) -> Load {
        Load { stripped: with_last_dot(prefix), ..self }
    }

    /// Puts a prefix before each of the state's names, after [`strip_prefix`](Self::strip_prefix) has taken its own.
    pub fn add_prefix(self, prefix: &str) -> Load {
        Load { added: with_last_dot(prefix), ..self }
    }

    /// Skips the tensors that the model has no place for.
    pub fn allow_extra(self) -> Load {
        Load { allows_extra: true, ..self }
    }

    /// Lets the tensors that the state lacks keep their values, as a new head does.
    pub fn allow_missing(self) -> Load {
        Load { allows_missing: true, ..self }
    }

    /// PyTorch's `strict=False`: both [`allow_extra`](Self::allow_extra) and [`allow_missing`](Self::allow_missing).
    #[doc(alias = "strict")]
    pub fn lenient(self) -> Load {
        self.allow_extra().allow_missing()
    }

    /// Loads only the tensors that are trained, as though the model had no others: an adapter without its base.
    #[doc(alias = "load_adapter")]
    pub fn only_trained(self) -> Load {
        Load { part: Part::Trained, ..self }
    }

    /// Loads only the tensors that are not trained, as though the model had no others: a base without its adapter.
    pub fn only_frozen(self) -> Load {
        Load { part: Part::Frozen, ..self }
    }

    pub(super) fn includes(&self, entry: &Listed<&mut Tensor>) -> bool {
        match self.part {
            Part::All => true,
            Part::Trained => entry.is_trained(),
            Part::Frozen => !entry.is_trained(),
        }
    }

    /// The model's name for a tensor of the state. `None` if that is outside the stripped prefix.
    pub(super) fn model_name(&self, state_name: &str) -> Option<String> {
        Some(format!("{}{}", self.added, state_name.strip_prefix(&self.stripped)?))
    }

    /// The inverse of [`model_name`](Self::model_name).
    pub(super) fn state_name(&self, model_name: &str) -> Option<String> {
        Some(format!("{}{}", self.stripped, model_name.strip_prefix(&self.added)?))
    }
}

fn with_last_dot(prefix: &str) -> String {
    if prefix.is_empty() || prefix.ends_with('.') { prefix.into() } else { format!("{prefix}.") }
}
