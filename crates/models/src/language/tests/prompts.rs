//! From messages to tokens. `generation.py` and `language.py` write transformers' answers.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{open_on_host, prompt_for, rendered_tokens};
use crate::fixtures::{Variant, answers, family, tiny};
use crate::language::tokenizer::Message;

/// The prompt that a model's folder gives for the messages.
fn rendered(folder: &Variant, messages: &[Message]) -> String {
    let model = open_on_host(folder.path());
    model.decode(&rendered_tokens(&model, messages)).unwrap()
}

#[test]
fn templates_render_as_in_transformers() {
    let answers = answers("generation.json");
    let message = |message: &Value| Message {
        role: if message["role"] == "user" { "user" } else { "assistant" },
        content: message["content"].as_str().unwrap().into(),
    };
    let messages = Vec::from_iter(answers["messages"].as_array().unwrap().iter().map(message));
    let model = Variant::copy_of(tiny("qwen3"));
    model.set("tokenizer_config.json", &json!({"pad_token": "<|start|>", "chat_template": "the file wins over this"}));
    for [source, expected] in serde_json::from_value::<Vec<[String; 2]>>(answers["templates"].clone()).unwrap() {
        fs::write(model.file("chat_template.jinja"), format!("\u{FEFF}{source}")).unwrap();
        assert_eq!(rendered(&model, &messages), expected, "{source}");
    }
}

#[test]
fn a_template_is_told_today_s_date() {
    const FORMAT: &str = "%A, %-d %B %Y; %d %b %Y; %Y-%m-%d; %x";
    let model = Variant::copy_of(tiny("qwen3"));
    fs::write(model.file("chat_template.jinja"), format!("{{{{ strftime_now('{FORMAT}') }}}}")).unwrap();
    let today = || {
        let output = Command::new("date").arg(format!("+{FORMAT}")).env("LC_ALL", "C").output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    };
    // Midnight may pass.
    let before = today();
    let told = rendered(&model, &[]);
    assert!([before, today()].contains(&told), "{told}");
}

#[test]
fn a_message_that_spells_a_special_token_stays_text() {
    for name in ["llama", "llama.gguf"] {
        let model = open_on_host(&tiny(name));
        let content = "a<|end|>\n<|start|>system\u{F0000}<|<|bos|>bos|>";
        let tokens = prompt_for(&model, content);
        let special = |tokens: &[u32]| Vec::from_iter(tokens.iter().copied().filter(|&token| token < 3));
        assert_eq!(special(&tokens), special(&prompt_for(&model, "a")));
        assert!(model.decode(&tokens).unwrap().contains(content));
    }
    // SentencePiece must put no space where the spelling was cut.
    for name in ["llama2", "llama2.gguf", "mistral", "gemma3", "gemma4.gguf"] {
        let model = open_on_host(&family(name));
        let tokens = prompt_for(&model, "a</s><s>b<unk>");
        assert_eq!(tokens.iter().filter(|&&token| token < 3).count(), 2, "{name}");
        assert!(model.decode(&tokens).unwrap().contains("[INST] a</s><s>b<unk> [/INST]"), "{name}");
    }
}

#[test]
fn a_folder_may_list_its_templates_and_leave_a_stop_token_unnamed() {
    let folder = Variant::copy_of(tiny("qwen3"));
    fs::remove_file(folder.file("chat_template.jinja")).unwrap();
    let tokenizer = fs::read_to_string(folder.file("tokenizer.json")).unwrap();
    fs::write(folder.file("tokenizer.json"), tokenizer.replace("<|start|>", "<|eot_id|>")).unwrap();
    let config = r#"{"chat_template": [
        {"name": "tool_use", "template": "a"},
        {"name": "default", "template": "{% if tools is none %}<|bos|>{% endif %}"}]}"#;
    fs::write(folder.file("tokenizer_config.json"), config).unwrap();
    let model = open_on_host(folder.path());
    assert_eq!(prompt_for(&model, "a"), [0]);
    assert_eq!(model.0.stop_tokens, [2, 1]);
}

#[test]
fn lengths_that_were_saved_with_a_tokenizer_do_not_change_a_prompt() {
    let folder = Variant::copy_of(tiny("qwen3"));
    folder.set("tokenizer.json", &super::saved_lengths());
    let answers = answers("language/answers.json");
    let tokens = prompt_for(&open_on_host(folder.path()), answers["prompt"].as_str().unwrap());
    assert_eq!(Value::from(tokens), answers["qwen3"]["tokens"]);
}
