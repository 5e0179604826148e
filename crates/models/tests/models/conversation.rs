//! Replies of a tiny model. `generation.py` writes those of transformers.

use std::fs;
use std::process::Command;

use cltensor::Device;
use hub::Sampling;
use models::language;
use models::language::conversation::{Conversation, Ending};
use serde_json::{Value, json};

use crate::{Outcome, Variant, run_with_input, tiny};

fn chat(model: &str, options: &[&str], input: &[u8]) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_chat"));
    run_with_input(command.args(["--model", model]).args(options).env("CLTENSOR_DEVICE", "cpu"), input)
}

#[test]
fn generation_config_json_gives_the_reply_that_it_does_in_transformers() {
    let answers: Value = serde_json::from_str(include_str!("generation.json")).unwrap();
    let question = answers["question"].as_str().unwrap();
    let replies = answers["replies"].as_array().unwrap();
    // Bytes at the end that are no whole character are never shown.
    let text_of = |reply: &Value| reply["text"].as_str().unwrap().trim_end_matches('\u{FFFD}').to_owned();
    let model = Variant::of(&tiny("qwen3"));
    let device = Device::best().unwrap();
    for reply in replies {
        let load = |model: &str| language::load(model, None, &device).unwrap();
        let (transformer, text) = model.with("generation_config.json", &reply["settings"], load);
        let mut shown = String::new();
        let show = |piece: &str| {
            shown += piece;
            Ok(())
        };
        let ending = Conversation::new(transformer, text, Sampling::default(), 0).ask(question, show).unwrap();
        assert_eq!(shown, text_of(reply), "{}", reply["settings"]);
        assert_eq!(ending, if reply["has_stopped"] == true { Ending::StopToken } else { Ending::Limit(24) });
    }

    // The command's options win over the file, and only a reply that is cut off gets a notice.
    let [greedy, _, second_stop, ..] = &replies[..] else { panic!("run generation.py") };
    model.set("generation_config.json", &second_stop["settings"]);
    let stopped = chat(model.path(), &["--prompt", question], b"");
    assert!(stopped.stdout == text_of(second_stop) + "\n" && !stopped.stderr.contains("cut off"), "{stopped:?}");
    model.set("generation_config.json", &json!({"eos_token_id": 2, "do_sample": true, "max_new_tokens": 3}));
    let options = ["--prompt", question, "--repetition-penalty", "1", "--temperature", "0", "--tokens", "24"];
    let cut = chat(model.path(), &options, b"");
    assert!(cut.stdout == text_of(greedy) + "\n" && cut.stderr.contains("cut off at 24 tokens"), "{cut:?}");
    assert!(cut.succeeded);
}

#[test]
fn half_a_thought_does_not_stay_in_the_history() {
    let model = Variant::of(&tiny("qwen3"));
    let remembered = || {
        let (transformer, text) = language::load(model.path(), None, &Device::cpu()).unwrap();
        let settings = Sampling { temperature: Some(0.0), max_new_tokens: Some(5), ..Sampling::default() };
        let mut conversation = Conversation::new(transformer, text, settings, 0);
        let ending = conversation.ask("hello", |_| Ok(())).unwrap();
        (ending, conversation.messages.pop().unwrap().content)
    };
    let (ending, reply) = remembered();
    assert!(ending == Ending::Limit(5) && reply.starts_with("\u{14}{{"), "{ending:?} {reply:?}");

    // The tokenizer spells the start of that reply as the marks of a thought.
    let spell = |second: &str| {
        let replace = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
        let decoders = [bytes, replace("\u{14}", "<think>"), replace("{{", second)];
        model.set("tokenizer.json", &json!({"decoder": {"type": "Sequence", "decoders": decoders}}));
    };
    spell("hm");
    assert_eq!(remembered(), (Ending::LimitInThought(5), String::new()));
    spell("</think>");
    let (ending, reply) = remembered();
    assert!(ending == Ending::Limit(5) && reply.starts_with("<think></think>"), "{ending:?} {reply:?}");

    fs::copy(tiny("qwen3/tokenizer.json"), model.file("tokenizer.json")).unwrap();
    fs::write(model.file("chat_template.jinja"), "{{ messages[0].content }}<|start|>assistant\n<think>\n\n").unwrap();
    assert_eq!(remembered(), (Ending::LimitInThought(5), String::new()));
}

#[test]
fn a_line_that_cannot_be_answered_is_left_out_and_the_conversation_goes_on() {
    let model = tiny("qwen3");
    let options = ["--temperature", "0", "--tokens", "6", "--context", "64"];
    let converse = |input: &[u8]| chat(model.to_str().unwrap(), &options, input);
    let clean = converse(b"hello\nagain\n");
    assert!(clean.succeeded && clean.stdout.len() > 4, "{clean:?}");
    assert_eq!(converse(b"\xEF\xBB\xBFhello\r\n\r\nagain").stdout, clean.stdout);

    let faulty = converse(&[b"hello\n", &[b'x'; 500][..], b"\ncaf\xE9\nh\0i\0\nagain\n"].concat());
    assert!(!faulty.succeeded && faulty.stdout == clean.stdout, "{faulty:?}");
    for words in ["line 2 is left out: the context of 64", "line 3 is left out: it is not UTF-8", "UTF-16", "3 of the"]
    {
        assert!(faulty.stderr.contains(words), "{faulty:?}");
    }
}
