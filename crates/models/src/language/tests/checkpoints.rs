//! A language model that differs from the network built here is refused, and one that only looks different runs.

use std::fs;

use cltensor::{DType, Device, Tensor, io};
use serde_json::json;

use crate::fixtures::{Variant, assert_fails, tiny};
use crate::language::{Generation, LanguageModel, LoadOptions};

fn logits(source: &str) -> crate::Result<Vec<f32>> {
    Ok(LanguageModel::open(source, &Device::cpu())?.sequence().read(&[5, 6, 7])?.to_vec()?)
}

#[test]
fn a_key_that_could_change_the_answer_is_refused_by_name() {
    let llama = Variant::copy_of(tiny("llama"));
    let cases = [
        ("config.json", json!({"architectures": ["LlamaForSequenceClassification"]})),
        ("config.json", json!({"architectures": ["LlamaForCausalLM", "LlamaBidirectionalModel"]})),
        ("config.json", json!({"auto_map": {"AutoModelForCausalLM": "own.Llama"}})),
        ("config.json", json!({"hidden_act": "gelu"})),
        ("config.json", json!({"partial_rotary_factor": 0.5})),
        ("config.json", json!({"sliding_window": 16})),
        ("config.json", json!({"use_sliding_window": true})),
        ("config.json", json!({"layer_types": ["full_attention", "sliding_attention"]})),
        ("config.json", json!({"rope_interleaved": true})),
        ("config.json", json!({"rope_parameters": {"rope_type": "default", "mrope_section": [1, 1, 2]}})),
        ("config.json", json!({"final_logit_softcapping": 30.0})),
        ("config.json", json!({"residual_multiplier": 0.22})),
        ("generation_config.json", json!({"num_beams": 4})),
        ("generation_config.json", json!({"no_repeat_ngram_size": 3})),
        ("generation_config.json", json!({"begin_suppress_tokens": [7]})),
        ("generation_config.json", json!({"top_p": 1.5})),
        ("generation_config.json", json!({"eos_token_id": "<|end|>"})),
    ];
    for (file, keys) in cases {
        assert_fails(llama.with(file, &keys, logits), keys.as_object().unwrap().keys().next().unwrap());
    }
}

#[test]
fn keys_that_published_models_have_and_that_change_nothing_are_accepted() {
    let qwen = Variant::copy_of(tiny("qwen2"));
    let plain = logits(qwen.path()).unwrap();
    let of_the_model = json!({
        "sliding_window": 16, "use_sliding_window": false, "max_window_layers": 1, "use_mrope": false,
        "rope_scaling": {}, "max_position_embeddings": 512.0,
        "rope_interleaved": false, "pretraining_tp": 2, "attention_dropout": 0.1,
        "_attn_implementation_autoset": true, "use_flash_attention": true, "unsloth_version": "2025.1",
        "transformers.js_config": {"dtype": "q4"}, "auto_map": {"AutoTokenizer": "own.Tokenizer"},
    });
    qwen.set("config.json", &of_the_model);
    let of_generation = json!({"num_beams": 1, "typical_p": 1.0, "bad_words_ids": null, "max_length": 20, "top_k": 0});
    qwen.set("generation_config.json", &of_generation);
    assert_eq!(logits(qwen.path()).unwrap(), plain);
}

#[test]
fn the_tensors_must_be_those_that_the_configuration_describes() {
    let llama = Variant::copy_of(tiny("llama"));
    let plain = logits(llama.path()).unwrap();
    let original = io::read_safetensors(llama.file("model.safetensors"), &Device::cpu()).unwrap();
    let write = |added: &[(String, usize)], dropped: &str| {
        let zeros = |size: usize| Tensor::zeros([size], DType::F16, &Device::cpu()).unwrap();
        let mut tensors = original.clone();
        tensors.extend(added.iter().map(|(name, size)| (name.clone(), zeros(*size))));
        tensors.remove(dropped);
        io::write_safetensors(llama.file("model.safetensors"), &tensors).unwrap();
    };
    for name in ["score.weight", "model.layers.0.self_attn.q_norm.weight", "model.layers.1.mlp.up_proj.bias"] {
        write(&[(name.into(), 8)], "");
        assert_fails(logits(llama.path()), &format!("does not use: {name:?}"));
    }
    write(&[("model.layers.0.self_attn.rotary_emb.inv_freq".into(), 4)], "");
    assert_eq!(logits(llama.path()).unwrap(), plain);
    assert_fails(llama.with("config.json", &json!({"num_hidden_layers": 1}), logits), "model.layers.1.");
    assert_fails(llama.with("config.json", &json!({"attention_bias": true}), logits), "q_proj.bias");

    let projections = [("q", 16), ("k", 8), ("v", 8), ("o", 16)];
    let biases =
        |layer| projections.map(|(part, size)| (format!("model.layers.{layer}.self_attn.{part}_proj.bias"), size));
    write(&[biases(0), biases(1)].concat(), "");
    let biased = llama.with("config.json", &json!({"attention_bias": true}), logits).unwrap();
    assert!(biased.iter().zip(&plain).all(|(got, expected)| (got - expected).abs() < 1e-5));

    // These families are untied unless they say otherwise.
    write(&[], "lm_head.weight");
    assert_fails(llama.with("config.json", &json!({"tie_word_embeddings": null}), logits), "lm_head.weight");
}

fn replaced(bytes: &[u8], from: &str, to: &str) -> Vec<u8> {
    regex::bytes::Regex::new(&regex::escape(from)).unwrap().replace_all(bytes, to.as_bytes()).into()
}

/// A GGUF file with one more key, whose value is an f32.
fn with_key(file: &[u8], key: &str, value: f32) -> Vec<u8> {
    const F32: u32 = 6;
    const KEY_COUNT: usize = 16;
    const FIRST_KEY: usize = 24;
    let entry = |key: &str| {
        [&(key.len() as u64).to_le_bytes(), key.as_bytes(), &F32.to_le_bytes(), &value.to_le_bytes()].concat()
    };
    // A second key keeps the tensors aligned.
    let filler = "x".repeat(32 - key.len() % 32);
    let mut file = [&file[..FIRST_KEY], &entry(key), &entry(&filler), &file[FIRST_KEY..]].concat();
    file[KEY_COUNT] += 2;
    file
}

#[test]
fn a_gguf_file_s_keys_and_tensors_are_honoured_or_refused() {
    let [llama, qwen3] = ["llama.gguf", "qwen3.gguf"].map(|name| fs::read(tiny(name)).unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |bytes: Vec<u8>| {
        fs::write(&file, bytes).unwrap();
        LanguageModel::open(file.path().to_str().unwrap(), &Device::cpu())
    };
    for key in ["attention.clamp_kqv", "attention.scale", "attention.value_length", "pooling_type"] {
        assert_fails(load(with_key(&llama, &format!("llama.{key}"), 2.0)), key);
    }
    assert_fails(load(with_key(&llama, "general.sampling.mirostat", 2.0)), "mirostat");
    assert_fails(load(replaced(&llama, "rope_freqs.weight", "rope_other.weight")), "does not use: \"rope_other");
    assert_fails(load(replaced(&qwen3, "qwen3", "qwen2")), "_norm.weight");

    let tuned = with_key(&with_key(&llama, "general.sampling.temp", 0.25), "general.sampling.penalty_repeat", 1.5);
    assert_eq!(load(tuned).unwrap().0.generation, Generation::default().temperature(0.25).repetition_penalty(1.5));
}

#[test]
fn what_cannot_run_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let open = |path: &std::path::Path| LanguageModel::open(path.to_str().unwrap(), &Device::cpu());
    let whole = fs::read(tiny("qwen2.gguf")).unwrap();
    let file = folder.path().join("changed.gguf");
    let changes = [
        ("general.architecture", "mamba", "its architecture is \"mamba\""),
        ("tokenizer.ggml.model", "bert", "its tokenizer is \"bert\""),
        ("tokenizer.ggml.pre", "jais2", "its pre-tokenizer is \"jais2\""),
    ];
    for (key, value, words) in changes {
        let mut bytes = whole.clone();
        let start = whole.windows(key.len()).position(|name| name == key.as_bytes()).unwrap();
        bytes[start + key.len() + 12..][..value.len()].copy_from_slice(value.as_bytes());
        fs::write(&file, bytes).unwrap();
        assert_fails(open(&file), words);
    }
    fs::write(&file, &whole[..whole.len() - 100]).unwrap();
    assert_fails(open(&file), "cut off");
    assert_fails(open(&folder.path().join("missing.gguf")), "missing.gguf: ");
    fs::write(folder.path().join("config.json"), r#"{"model_type": "gemma"}"#).unwrap();
    assert_fails(open(folder.path()), "its architecture is \"gemma\"");

    for name in ["qwen2", "qwen2.gguf"] {
        let open_with = |options| LanguageModel::open_with(&tiny(name), &Device::cpu(), options, |_| {});
        assert_fails(open_with(LoadOptions::default().context(513)), "may be 1 to 512 tokens");
        assert_fails(
            open_with(LoadOptions::default().dtype(DType::I32)),
            "computes only in f32, f16, bf16, not in i32",
        );
    }
}
