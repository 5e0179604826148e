//! Replies of a tiny model. `generation.py` writes those of transformers.

use std::fs;

use cltensor::Device;
use serde_json::json;

use super::{open_on_host, whole_reply};
use crate::Error;
use crate::fixtures::{Variant, answers, assert_fails, tiny};
use crate::language::{FinishReason, Generation, LanguageModel, LoadOptions};

fn greedy(max_tokens: usize) -> Generation {
    Generation::default().temperature(0.0).max_tokens(max_tokens)
}

#[test]
fn generation_config_json_gives_the_reply_that_it_does_in_transformers() {
    let answers = answers("generation.json");
    let folder = Variant::copy_of(tiny("qwen3"));
    let device = Device::best().unwrap();
    for expected in answers["replies"].as_array().unwrap() {
        let open = |source: &str| LanguageModel::open(source, &device).unwrap();
        let mut conversation = folder.with("generation_config.json", &expected["settings"], open).conversation();
        let mut reply = conversation.reply(answers["question"].as_str().unwrap(), Generation::default()).unwrap();
        let text: String = reply.by_ref().map(Result::unwrap).collect();
        // Bytes at the end that are no whole character are never shown.
        assert_eq!(text, expected["text"].as_str().unwrap().trim_end_matches('\u{FFFD}'), "{}", expected["settings"]);
        if expected["has_stopped"] == true {
            assert_eq!(reply.finish_reason(), Some(FinishReason::Stop));
        } else {
            assert_eq!((reply.finish_reason(), reply.token_count()), (Some(FinishReason::Length), 24));
        }
    }
}

#[test]
fn half_a_thought_does_not_stay_in_the_history() {
    let model = Variant::copy_of(tiny("qwen3"));
    let remembered = || {
        let mut conversation = open_on_host(model.path()).conversation();
        let (_, reason) = whole_reply(&mut conversation, "hello", greedy(5));
        (reason, conversation.state.messages.pop().unwrap().content)
    };
    let (reason, reply) = remembered();
    assert!(reason == FinishReason::Length && reply.starts_with("\u{14}{{"), "{reason:?} {reply:?}");

    // The tokenizer spells the start of that reply as the tags of a thought.
    let spell = |second: &str| {
        let replace = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
        let decoders = [bytes, replace("\u{14}", "<think>"), replace("{{", second)];
        model.set("tokenizer.json", &json!({"decoder": {"type": "Sequence", "decoders": decoders}}));
    };
    spell("hm");
    assert_eq!(remembered(), (FinishReason::LengthWhileThinking, String::new()));
    spell("</think>");
    let (reason, reply) = remembered();
    assert!(reason == FinishReason::Length && reply.starts_with("<think></think>"), "{reason:?} {reply:?}");

    fs::copy(tiny("qwen3/tokenizer.json"), model.file("tokenizer.json")).unwrap();
    fs::write(model.file("chat_template.jinja"), "{{ messages[0].content }}<|start|>assistant\n<think>\n\n").unwrap();
    assert_eq!(remembered(), (FinishReason::LengthWhileThinking, String::new()));
}

#[test]
fn a_reply_that_is_dropped_or_fails_leaves_the_history_as_it_was() {
    let options = LoadOptions::default().context(24);
    let model = LanguageModel::open_with(&tiny("qwen2.gguf"), &Device::cpu(), options, |_| {}).unwrap();
    let expected = whole_reply(&mut model.conversation(), "hi", greedy(3));

    let mut conversation = model.conversation();
    let mut dropped = conversation.reply("hello", greedy(100)).unwrap();
    assert!(dropped.next().unwrap().is_ok() && dropped.finish_reason().is_none());
    drop(dropped);

    let mut overflowing = conversation.reply("hello", greedy(100)).unwrap();
    assert!(matches!(overflowing.by_ref().last(), Some(Err(Error::ContextFull { context: 24, tokens: 25 }))));
    assert!(overflowing.next().is_none() && overflowing.finish_reason().is_none());
    assert_fails(conversation.reply("hello", Generation::default().top_p(2.0)), "top_p must be from 0 to 1, not 2");
    assert_eq!(whole_reply(&mut conversation, "hi", greedy(3)), expected);
}

#[test]
fn the_seed_and_the_system_message_decide_the_reply() {
    let model = open_on_host(&tiny("qwen3"));
    let options = Generation::default().temperature(2.0).max_tokens(12);
    let reply = |mut conversation| whole_reply(&mut conversation, "hello", options.clone()).0;
    let plain = reply(model.conversation());
    assert_eq!(reply(model.conversation().with_seed(0)), plain);
    assert_ne!(reply(model.conversation().with_seed(1)), plain);
    assert_ne!(reply(model.conversation().with_system("Be brief.")), plain);
}
