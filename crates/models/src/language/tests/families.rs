//! Each family, with every optional part, beside transformers and llama.cpp. `families.py` writes the models and the
//! answers.

use cltensor::{DType, Device, Tensor};
use serde_json::{Value, json};

use super::{open_exact, open_on_host, prompt_for};
use crate::fixtures::{Variant, answers, assert_fails, family};
use crate::language::{LanguageModel, LoadOptions};

/// The tokens that are read at once. The rest are read one at a time.
const PREFILL: usize = 24;

struct Answers(Value);

impl Answers {
    fn read() -> Answers {
        Answers(answers("families/answers.json"))
    }

    /// The folders, with transformers' answers, and the GGUF files, with llama.cpp's.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.0["models"].as_object().unwrap().keys().map(String::as_str)
    }

    fn tokens(&self) -> Vec<u32> {
        serde_json::from_value(self.0["tokens"].clone()).unwrap()
    }

    /// The largest distance from the recorded logits, in prefill and in decoding.
    fn error(&self, model: &LanguageModel, name: &str) -> f64 {
        let tokens = self.tokens();
        let mut sequence = model.sequence();
        let mut rows = vec![sequence.read_keeping(&tokens[..PREFILL], PREFILL).unwrap()];
        rows.extend(tokens[PREFILL..].iter().map(|&token| sequence.read_keeping(&[token], 1).unwrap()));
        let on_host = Vec::from_iter(rows.iter().map(|rows| rows.to_device(&Device::cpu()).unwrap()));
        let logits = Tensor::cat(&on_host, 0).unwrap();

        let positions: Vec<usize> = serde_json::from_value(self.0["positions"].clone()).unwrap();
        let expected: Vec<Vec<f64>> = serde_json::from_value(self.0["models"][name]["logits"].clone()).unwrap();
        let step = self.0["logit_step"].as_u64().unwrap() as usize;
        let mut errors = Vec::new();
        for (position, expected) in positions.into_iter().zip(expected) {
            let row = logits.select(0, position).unwrap().to_vec::<f32>().unwrap();
            errors.extend(
                row.into_iter().step_by(step).zip(expected).map(|(got, expected)| (f64::from(got) - expected).abs()),
            );
        }
        // A NaN is the largest.
        errors.into_iter().max_by(f64::total_cmp).unwrap()
    }
}

/// llama.cpp reads GELU from a table of f16.
fn allowed_error(name: &str) -> f64 {
    if name.starts_with("gemma") && name.ends_with(".gguf") { 1e-2 } else { 2e-4 }
}

#[test]
fn each_folder_gives_the_logits_of_transformers_and_each_gguf_file_those_of_llama_cpp() {
    let answers = Answers::read();
    for device in [Device::cpu(), Device::best().unwrap()] {
        for name in answers.names() {
            let error = answers.error(&open_exact(&family(name), &device), name);
            assert!(error < allowed_error(name), "{name} on {device}: off by {error}");
        }
    }
}

/// Where llama.cpp is less exact, transformers settles it. The two disagree on Mistral's window, which the converter
/// leaves out, and on the soft cap of a Gemma 3 with a vision part, which transformers leaves out.
#[test]
fn each_gguf_file_of_floats_also_gives_the_logits_of_transformers() {
    let answers = Answers::read();
    for name in answers.names().filter(|name| !name.contains("Q8_0") && !["mistral.gguf", "gemma3.gguf"].contains(name))
    {
        if let Some(folder) = name.strip_suffix(".gguf") {
            let error = answers.error(&open_exact(&family(name), &Device::cpu()), folder);
            assert!(error < 2e-4, "{name}: off by {error}");
        }
    }
}

#[test]
fn half_precision_stays_near_the_exact_logits() {
    let answers = Answers::read();
    let default = LoadOptions::default();
    for (options, allowed) in [(default, 0.02), (default.dtype(DType::F16), 0.05), (default.dtype(DType::BF16), 0.4)] {
        for name in ["llama2", "qwen3_5.gguf", "qwen3_moe", "gemma4"] {
            let model = LanguageModel::open_with(&family(name), &Device::cpu(), options, |_| {}).unwrap();
            let error = answers.error(&model, name);
            assert!(error < allowed && error > 2e-5, "{name} with {options:?}: off by {error}");
        }
    }
}

#[test]
fn each_folder_gives_the_prompt_of_transformers() {
    let answers = Answers::read();
    for name in answers.names().filter(|name| !name.ends_with(".gguf")) {
        let tokens = prompt_for(&open_on_host(&family(name)), answers.0["text"].as_str().unwrap());
        assert_eq!(Value::from(tokens), answers.0["models"][name]["prompt"], "{name}");
    }
}

/// Published files were written by earlier versions of transformers, with other keys for the same network.
#[test]
fn the_keys_of_published_configurations_give_the_same_network() {
    let answers = Answers::read();
    let cases = [
        (
            "gemma3",
            json!({"layer_types": null, "_sliding_window_pattern": null, "sliding_window_pattern": 6,
                "rope_parameters": null, "rope_scaling": {"rope_type": "linear", "factor": 4.0}, "rope_theta": 1e6,
                "rope_local_base_freq": 1e4, "cache_implementation": "hybrid"}),
        ),
        (
            "gemma4_moe",
            json!({"per_layer_config": null, "global_head_dim": 16, "num_global_key_value_heads": 1,
                "use_bidirectional_attention": "vision", "expert_intermediate_size": 8}),
        ),
        (
            "qwen3_5",
            json!({"layer_types": null, "full_attention_interval": 3, "attn_output_gate": true, "mlp_only_layers": [],
                "mtp_num_hidden_layers": 1, "mtp_use_dedicated_embeddings": false, "mamba_ssm_dtype": "float32"}),
        ),
        (
            "qwen3_moe",
            json!({"num_local_experts": null, "num_experts": 6, "max_window_layers": 2, "use_qk_norm": true}),
        ),
        ("qwen2", json!({"layer_types": null})),
        (
            "llama2",
            json!({"rope_parameters": null, "rope_theta": 100.0,
                "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}}),
        ),
    ];
    for (name, keys) in cases {
        let model = with_text_keys(name, &keys);
        let error = answers.error(&open_exact(model.path(), &Device::cpu()), name);
        assert!(error < 2e-4, "{name}: off by {error}");
    }
}

#[test]
fn yarn_lengthens_a_context_that_the_configuration_leaves_short() {
    let model = with_text_keys("llama2", &json!({"max_position_embeddings": 20}));
    assert_eq!(open_on_host(model.path()).context(), 4 * 16);
}

#[test]
fn what_a_family_does_not_have_is_refused_by_name() {
    let cases = [
        ("gemma3", json!({"use_bidirectional_attention": true}), "use_bidirectional_attention"),
        ("gemma3", json!({"hidden_activation": "gelu"}), "hidden_activation"),
        ("gemma3", json!({"model_type": "gemma3n_text"}), "its architecture is \"gemma3n_text\""),
        ("gemma4", json!({"use_bidirectional_attention": "all"}), "use_bidirectional_attention"),
        ("gemma4", json!({"num_kv_shared_layers": 4}), "no earlier layer of their kind"),
        ("gemma4", json!({"per_layer_config": {"2": {"sliding_window": 4}}}), "sliding_window"),
        ("gemma4_moe", json!({"top_k_experts": 7}), "each token takes 7 experts, but it has 6"),
        ("gemma4_moe", json!({"num_experts": 5}), "but it has 5 experts"),
        ("qwen3_5", json!({"attn_output_gate": false}), "attn_output_gate"),
        ("qwen3_5", json!({"linear_num_key_heads": 3}), "do not divide"),
        ("qwen3_5", json!({"layer_types": ["mamba", "mamba", "mamba"]}), "layer_types"),
        ("qwen3_moe", json!({"num_key_value_heads": 2}), "k_proj has 8 rows, but its heads need 16"),
        ("qwen3_moe", json!({"model_type": "mixtral"}), "its architecture is \"mixtral\""),
        ("mistral", json!({"num_hidden_layers": 1_000_000}), "may have 1 to 4096"),
        ("mistral", json!({"rope_parameters": {"rope_type": "longrope"}}), "longrope"),
    ];
    for (name, keys, words) in cases {
        assert_fails(LanguageModel::open(with_text_keys(name, &keys).path(), &Device::cpu()), words);
    }
}

/// A copy of a model, with these keys set in the configuration of its text part.
fn with_text_keys(name: &str, keys: &Value) -> Variant {
    let model = Variant::copy_of(family(name));
    match answers(&format!("families/{name}/config.json"))["text_config"].take() {
        Value::Object(mut text) => {
            text.extend(keys.as_object().unwrap().clone());
            model.set("config.json", &json!({"text_config": text}));
        }
        _ => model.set("config.json", keys),
    }
    model
}
