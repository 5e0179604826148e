//! A ResNet's `config.json`, in timm's form or in transformers'. A variant that has a plain ResNet's tensors but
//! computes something else with them shows only here.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::config::Config;

/// timm's architectures whose blocks are plain. Its others, such as `resnetblur50`, have a suffix or another stem.
const PLAIN_IN_TIMM: [&str; 7] =
    ["resnet18", "resnet26", "resnet34", "resnet50", "resnet101", "resnet152", "resnet200"];
/// Older releases of timm named the source of the weights in the architecture, as in `tv_resnet50`.
const SOURCES_IN_TIMM: [&str; 4] = ["tv_", "ssl_", "swsl_", "gluon_"];

pub fn is_timm(config: &Config) -> bool {
    config["architecture"].is_string()
}

pub fn refuse_variants(config: &Config) -> Result<()> {
    if !is_timm(config) {
        ensure!(config["model_type"] == "resnet", "it is no ResNet in the form of timm or of transformers");
        config.expect_architecture(&["ResNetForImageClassification"])?;
        config.expect("hidden_act", "relu")?;
        config.expect("downsample_in_first_stage", false)?;
        config.expect("downsample_in_bottleneck", false)?;
        return config.refuse_unknown(&["hidden_act", "embedding_size"]);
    }
    let architecture = config.required("architecture", Value::as_str)?;
    let untagged = architecture.split('.').next().unwrap_or_default().trim_end_matches("_v1b");
    let name = SOURCES_IN_TIMM.iter().find_map(|source| untagged.strip_prefix(source)).unwrap_or(untagged);
    ensure!(
        PLAIN_IN_TIMM.contains(&name),
        "its architecture is {architecture:.80?}, and only timm's plain ResNets run here: {}",
        PLAIN_IN_TIMM.join(", ")
    );
    config.expect("global_pool", "avg")?;
    if let Some(arguments) = config.section("model_args") {
        arguments.expect("in_chans", 3)?;
        arguments.expect("global_pool", "avg")?;
        let for_training = ["drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"];
        arguments.refuse_others(&[&["num_classes", "in_chans", "global_pool"], &for_training[..]].concat())?;
    }
    config.refuse_unknown(&["global_pool", "pool_size"])
}

/// Whether each label has a probability of its own, from a sigmoid, as transformers' pipeline decides it.
pub fn is_multi_label(config: &Config, classes: usize) -> Result<bool> {
    match config.get("problem_type", Value::as_str)? {
        Some("multi_label_classification") => Ok(true),
        Some("single_label_classification") | None => Ok(classes == 1),
        Some(_) => Err(config.unsupported("problem_type")),
    }
}

/// `None` unless every class has a name.
pub fn labels(config: &Config, classes: usize) -> Option<Vec<String>> {
    let label = |class: usize| {
        let lists = ["id2label", "label_names", "labels"].map(|key| &config[key]);
        lists.into_iter().find_map(|list| list[class].as_str().or(list[class.to_string()].as_str()))
    };
    (0..classes).map(|class| label(class).map(String::from)).collect()
}
