//! `generation.py` writes transformers' answers.

use std::fs;
use std::process::Command;

use cltensor::Device;
use models::language;
use models::language::text::Message;
use serde_json::{Value, json};

use crate::{Variant, tiny};

/// The prompt that a model's folder gives for the messages.
fn prompt(model: &Variant, messages: &[Message]) -> String {
    let (_, text) = language::load(model.path(), None, &Device::cpu()).unwrap();
    text.decode(&text.prompt(messages).unwrap()).unwrap()
}

#[test]
fn templates_render_as_in_transformers() {
    let answers: Value = serde_json::from_str(include_str!("generation.json")).unwrap();
    let message = |message: &Value| Message {
        role: if message["role"] == "user" { "user" } else { "assistant" },
        content: message["content"].as_str().unwrap().into(),
    };
    let messages = Vec::from_iter(answers["messages"].as_array().unwrap().iter().map(message));
    let model = Variant::of(&tiny("qwen3"));
    model.set("tokenizer_config.json", &json!({"pad_token": "<|start|>", "chat_template": "the file wins over this"}));
    for [source, expected] in serde_json::from_value::<Vec<[String; 2]>>(answers["templates"].clone()).unwrap() {
        fs::write(model.file("chat_template.jinja"), format!("\u{FEFF}{source}")).unwrap();
        assert_eq!(prompt(&model, &messages), expected, "{source}");
    }
}

#[test]
fn a_template_is_told_today_s_date() {
    const FORMAT: &str = "%A, %-d %B %Y; %d %b %Y; %Y-%m-%d; %x";
    let model = Variant::of(&tiny("qwen3"));
    fs::write(model.file("chat_template.jinja"), format!("{{{{ strftime_now('{FORMAT}') }}}}")).unwrap();
    let today = || {
        let output = Command::new("date").arg(format!("+{FORMAT}")).env("LC_ALL", "C").output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    };
    // Midnight may pass.
    let before = today();
    let told = prompt(&model, &[]);
    assert!([before, today()].contains(&told), "{told}");
}
