use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::{FOLDER, PROMPT};

/// Whether it succeeded, its standard output, and its standard error. It keeps its programs in `cache`.
fn gpt2(arguments: &[&str], cache: &Path) -> (bool, String, String) {
    LazyLock::force(&FOLDER);
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpt2"));
    let output = command.args(arguments).env("CLTENSOR_CACHE_DIR", cache).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_greedy_text_is_that_of_transformers_and_only_a_first_run_compiles() {
    let cache = tempfile::tempdir().unwrap();
    for compiles in [cltensor::Device::best().unwrap().raw_queue().is_some(), false] {
        let (succeeded, text, report) =
            gpt2(&["--prompt", PROMPT, "--tokens", "20", "--temperature", "0"], cache.path());
        assert!(succeeded && report.contains("tokens per second"), "{report}");
        assert_eq!(report.contains("compiled"), compiles, "{report}");
        let continuation = " that it's not a graphics card. It's a graphics card that's not a graphics card.";
        assert_eq!(text, format!("{PROMPT}{continuation}\n"));
    }
}

#[test]
fn a_mistake_is_named_and_no_text_is_written() {
    let empty = tempfile::tempdir().unwrap();
    for (arguments, message) in [
        (["--dtype", "f8"], "f32, f16 or bf16"),
        (["--temperature", "-1"], "0 or more, not -1"),
        (["--top-k", "0"], "1 or more"),
        (["--token", "5"], "--help"),
        (["--tokens", "1024"], "1025 tokens are too many"),
        (["--model", "./no/such/folder"], "neither a folder nor a model id"),
        (["--model", empty.path().to_str().unwrap()], "config.json"),
    ] {
        let (succeeded, text, report) = gpt2(&arguments, empty.path());
        assert!(!succeeded && text.is_empty() && report.contains(message), "{arguments:?}: {report}");
    }
}

#[test]
fn lengths_that_were_saved_with_a_tokenizer_do_not_change_a_prompt() {
    let folder = tempfile::tempdir().unwrap();
    let mut tokenizer: Value = serde_json::from_slice(&std::fs::read(FOLDER.join(gpt2::TOKENIZER)).unwrap()).unwrap();
    tokenizer["truncation"] = json!({"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0});
    tokenizer["padding"] = json!({
        "strategy": {"Fixed": 200}, "direction": "Right", "pad_id": 1, "pad_type_id": 0, "pad_token": "a"
    });
    std::fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    let [clean, tuned] =
        [&FOLDER, folder.path()].map(|folder| gpt2::read_tokenizer(folder).unwrap().encode(PROMPT, false).unwrap());
    assert_eq!((tuned.get_ids(), tuned.len()), (clean.get_ids(), 10));
}

/// A copy of the model, with some keys set in one of its JSON files.
fn variant(file: &str, keys: Value) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["config.json", "model.safetensors", gpt2::TOKENIZER] {
        std::fs::copy(FOLDER.join(name), folder.path().join(name)).unwrap();
    }
    let path = folder.path().join(file);
    let mut all = std::fs::read(&path).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
    all.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    std::fs::write(path, all.to_string()).unwrap();
    folder
}

#[test]
fn the_model_s_own_settings_are_honoured_or_refused() {
    let run = |file: &str, keys: Value| {
        let folder = variant(file, keys);
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpt2"));
        let output = command.args(["--prompt", PROMPT, "--model"]).arg(folder.path()).output().unwrap();
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    };
    // Token 13 is the full stop.
    let [text, report] = run("generation_config.json", json!({"do_sample": false, "eos_token_id": [50256, 13]}));
    assert_eq!(text, format!("{PROMPT} that it's not a graphics card\n"), "{report}");
    for (file, keys, words) in [
        ("config.json", json!({"architectures": ["GPT2ForSequenceClassification"]}), "GPT2ForSequenceClassification"),
        ("config.json", json!({"scale_attn_by_inverse_layer_idx": true}), "scale_attn_by_inverse_layer_idx"),
        ("config.json", json!({"n_layer": 1}), "tensors that its architecture does not use"),
        ("generation_config.json", json!({"repetition_penalty": 1.2}), "repetition_penalty"),
    ] {
        let [text, report] = run(file, keys);
        assert!(text.is_empty() && report.contains(words), "{report}");
    }
}
