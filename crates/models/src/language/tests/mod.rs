mod checkpoints;
mod conversation;
mod families;
#[cfg(feature = "download")]
mod gpt2;
mod placement;
mod prompts;
mod published;
mod sampling;
mod sequences;

use cltensor::{DType, Device};

use super::tokenizer::Message;
use super::{Conversation, FinishReason, Generation, LanguageModel, LoadOptions};

fn open_on_host(source: &str) -> LanguageModel {
    LanguageModel::open(source, &Device::cpu()).unwrap()
}

/// With a cache of f32, so that its logits are those of transformers but for the order of sums.
fn open_exact(source: &str, device: &Device) -> LanguageModel {
    LanguageModel::open_with(source, device, LoadOptions::default().dtype(DType::F32), |_| {}).unwrap()
}

fn rendered_tokens(model: &LanguageModel, messages: &[Message]) -> Vec<u32> {
    model.0.tokenizer.apply_chat_template(messages, &Default::default(), true).unwrap()
}

/// The tokens that ask for the reply to one message.
fn prompt_for(model: &LanguageModel, content: &str) -> Vec<u32> {
    rendered_tokens(model, &[Message { role: "user", content: content.into() }])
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
