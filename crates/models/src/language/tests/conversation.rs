//! Replies of a tiny model. `generation.py` writes those of transformers.

use std::fs;

use cltensor::Device;
use serde_json::json;

use super::{open_exact, open_on_host, whole_reply};
use crate::Error;
use crate::fixtures::{Variant, answers, assert_fails, family, tiny};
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
        let open = |source: &str| open_exact(source, &device);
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
fn a_conversation_goes_on_if_its_template_refuses_an_empty_answer() {
    let folder = Variant::copy_of(tiny("qwen3"));
    let template = "{% for m in messages %}{{ m.content or raise_exception('it is empty') }}.{% endfor %}";
    fs::write(folder.file("chat_template.jinja"), template).unwrap();
    let model = open_on_host(folder.path());
    let answered = || model.conversation().with_exchange("one", "two");
    let expected = whole_reply(&mut answered(), "hello", greedy(5));
    assert_eq!(whole_reply(&mut answered().with_exchange("lost", ""), "hello", greedy(5)), expected);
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

#[test]
fn a_stop_string_ends_the_reply_and_is_left_out_of_it_and_of_the_history() {
    let model = Variant::copy_of(tiny("qwen3"));
    let (whole, _) = whole_reply(&mut open_on_host(model.path()).conversation(), "hello", greedy(12));
    let letters = Vec::from_iter(whole.chars());
    let stop = String::from_iter(&letters[2..5]);
    let expected = &whole[..whole.find(&stop).unwrap()];

    let mut conversation = open_on_host(model.path()).conversation();
    let stopped = whole_reply(&mut conversation, "hello", greedy(12).stop_strings(["never", &stop]));
    assert_eq!(stopped, (expected.into(), FinishReason::StopString));
    assert_eq!(Vec::from_iter(conversation.messages()), [("user", "hello"), ("assistant", expected)]);
    assert_fails(conversation.reply("hello", greedy(1).stop_strings([""])), "may not be empty");

    // The end of the text is held back while it could start a stop string, and is not lost.
    let almost = String::from_iter(&letters[letters.len() - 2..]) + "never";
    model.set("generation_config.json", &json!({"stop_strings": almost}));
    let fresh = || open_on_host(model.path()).conversation();
    assert_eq!(whole_reply(&mut fresh(), "hello", greedy(12)), (whole.clone(), FinishReason::Length));
    model.set("generation_config.json", &json!({"stop_strings": [stop]}));
    assert_eq!(whole_reply(&mut fresh(), "hello", greedy(12)), stopped);
}

#[test]
fn a_suppressed_token_is_never_written() {
    let model = Variant::copy_of(tiny("qwen3"));
    let only_a = open_on_host(model.path()).encode("a").unwrap()[0];
    model.set(
        "generation_config.json",
        &json!({"suppress_tokens": Vec::from_iter((0..999).filter(|&id| id != only_a))}),
    );
    for temperature in [0.0, 2.0] {
        let reply =
            whole_reply(&mut open_on_host(model.path()).conversation(), "hi", greedy(4).temperature(temperature));
        assert_eq!(reply.0, "aaaa");
    }
}

#[test]
fn template_arguments_reach_the_template() {
    let model = Variant::copy_of(tiny("qwen3"));
    fs::write(model.file("chat_template.jinja"), "{{ 'think' if enable_thinking is not false else level + 1 }}")
        .unwrap();
    let model = open_on_host(model.path());
    let prompt = |mut conversation: crate::Conversation| {
        whole_reply(&mut conversation, "hello", greedy(1));
        model.decode(conversation.state.sequence.tokens()).unwrap()
    };
    let without_thought = model.conversation().with_template_argument("enable_thinking", false);
    assert_eq!(prompt(model.conversation()), "think");
    assert_eq!(prompt(without_thought.with_template_argument("level", 2)), "3");
    assert_fails(model.conversation().with_template_argument("messages", 1).reply("a", greedy(1)), "cannot be set");
}

/// The template opens a thought that it leaves out of past turns, as Qwen3.5's does.
#[test]
fn a_recurrent_model_reads_only_the_last_turn_again_and_answers_as_a_fresh_one() {
    let folder = Variant::copy_of(family("qwen3_5"));
    let template = "{% for m in messages %}<|start|>{{ m.content }}<|end|>{% endfor %}\
        {% if add_generation_prompt %}<|start|>hm{% endif %}";
    fs::write(folder.file("chat_template.jinja"), template).unwrap();
    let device = Device::open_with("cpu", &Default::default()).unwrap();
    let model = open_exact(folder.path(), &device);
    let long = "a b ".repeat(200);

    let mut conversation = model.conversation();
    let (first, _) = whole_reply(&mut conversation, &long, greedy(5));
    drop(conversation.reply("dropped", greedy(5)).unwrap().next());
    let (second, profile) = device.profile(|| whole_reply(&mut conversation, "and?", greedy(5))).unwrap();
    let uploads = profile.rows().into_iter().filter(|row| row.name == "upload");
    let tokens_read = uploads.map(|row| row.bytes).sum::<u64>() / 4;
    assert!(tokens_read < 50, "{tokens_read}");
    assert_eq!(whole_reply(&mut model.conversation().with_exchange(&long, &first), "and?", greedy(5)), second);
}

#[test]
fn conversations_on_several_threads_share_the_weights_and_say_how_fast_they_were() {
    let model = LanguageModel::open(&family("qwen3_5_moe.gguf"), &Device::best().unwrap()).unwrap();
    let answer = |question: &str| {
        let mut conversation = model.conversation();
        let mut reply = conversation.reply(question, greedy(6)).unwrap();
        let text: String = reply.by_ref().map(Result::unwrap).collect();
        assert!(reply.prefill_speed() > 0.0 && reply.decode_speed() > 0.0);
        text
    };
    let questions = ["one", "two and two", "three, which is the longest of all the questions"];
    let together = std::thread::scope(|scope| {
        questions.map(|question| scope.spawn(move || answer(question))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(together, questions.map(answer));
}
