mod checkpoints;
mod conversation;
#[cfg(feature = "download")]
mod gpt2;
mod llama;
mod prompts;
mod sampling;

use cltensor::Device;

use super::tokenizer::Message;
use super::{Conversation, FinishReason, Generation, LanguageModel};

fn open_on_host(source: &str) -> LanguageModel {
    LanguageModel::open(source, &Device::cpu()).unwrap()
}

/// The tokens that ask for the reply to one message.
fn prompt_for(model: &LanguageModel, content: &str) -> Vec<u32> {
    model.0.tokenizer.apply_chat_template(&[Message { role: "user", content: content.into() }]).unwrap()
}

fn whole_reply(conversation: &mut Conversation, message: &str, options: Generation) -> (String, FinishReason) {
    let mut reply = conversation.reply(message, options).unwrap();
    let text = reply.by_ref().map(Result::unwrap).collect();
    (text, reply.finish_reason().unwrap())
}

/// What fine-tuning leaves in `tokenizer.json`.
fn saved_lengths() -> serde_json::Value {
    serde_json::json!({
        "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 200}, "direction": "Right", "pad_id": 1, "pad_type_id": 0, "pad_token": "a"},
    })
}
