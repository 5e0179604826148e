use std::process::Command;

use serde_json::{Value, json};
use std::io::Write;

use crate::fixtures::{GPT2, Variant, answers, tiny};
use crate::{Outcome, cltensor, run, run_with_input};

fn chat_on_host(model: &str, options: &[&str], input: &[u8]) -> Outcome {
    run_with_input(cltensor(&["chat", "--device", "cpu", "--model", model]).args(options), input)
}

#[test]
fn smollm2_holds_the_conversation_that_transformers_does() {
    let mut chat = cltensor(&["chat", "--tokens", "24", "--temperature", "0", "--context", "256"]);
    // .ci/gguf gives it the same model as a GGUF file.
    if let Ok(model) = std::env::var("TEST_MODEL") {
        chat.args(["--model", &model]);
    }
    let mut typed = String::new();
    let mut expected = String::new();
    for turn in answers("language/answers.json")["conversation"].as_array().unwrap().chunks(2) {
        typed += &format!("{}\r\n\n", turn[0]["content"].as_str().unwrap());
        expected += &format!("{}\n", turn[1]["content"].as_str().unwrap());
    }
    let Outcome { stdout, stderr, .. } = run_with_input(&mut chat, typed.as_bytes());
    assert_eq!(stdout, expected, "{stderr}");
    assert!(stderr.lines().last().unwrap().starts_with("prefill ") && stderr.ends_with(" tokens/s\n"), "{stderr}");
}

#[test]
#[cfg(target_os = "linux")]
fn gpt2_continues_a_text_as_transformers_does_and_only_a_first_run_shows_builds() {
    let cache = tempfile::tempdir().unwrap();
    let prompt = crate::fixtures::GPT2_PROMPT;
    let mut chat = cltensor(&["chat", "--model", GPT2, "--prompt", prompt, "--tokens", "20", "--temperature", "0"]);
    chat.env("CLTENSOR_CACHE_DIR", cache.path());
    let is_opencl = cltensor::Device::best().unwrap().raw_queue().is_some();
    for compiles in [is_opencl, false] {
        let Outcome { succeeded, stdout, stderr } = crate::run_on_terminal(&chat, false);
        assert!(succeeded && stderr.contains("no chat template") && stderr.contains("tokens/s"), "{stderr}");
        assert_eq!(stderr.contains("compiling program"), compiles, "{stderr}");
        assert_eq!(stderr.contains("compiled"), compiles, "{stderr}");
        assert_eq!(stdout, " that it's not a graphics card. It's a graphics card that's not a graphics card.\n");
    }
}

#[test]
fn builds_show_no_progress_without_a_terminal() {
    let cache = tempfile::tempdir().unwrap();
    let mut chat = cltensor(&["chat", "--model", &tiny("qwen3"), "--prompt", "hello", "--tokens", "1"]);
    let outcome = run(chat.args(["--temperature", "0"]).env("CLTENSOR_CACHE_DIR", cache.path()));
    assert!(outcome.succeeded && !outcome.stderr.contains("compil"), "{outcome:?}");
}

#[test]
fn options_win_over_the_model_s_settings_and_only_a_reply_that_is_cut_off_gets_a_notice() {
    let answers = answers("generation.json");
    let question = answers["question"].as_str().unwrap();
    let [greedy, _, second_stop, ..] = &answers["replies"].as_array().unwrap()[..] else { panic!("run generation.py") };
    // Bytes at the end that are no whole character are never shown.
    let printed = |reply: &Value| reply["text"].as_str().unwrap().trim_end_matches('\u{FFFD}').to_owned() + "\n";
    let model = Variant::copy_of(tiny("qwen3"));

    model.set("generation_config.json", &second_stop["settings"]);
    let stopped = chat_on_host(model.path(), &["--prompt", question], b"");
    assert!(stopped.stdout == printed(second_stop) && !stopped.stderr.contains("cut off"), "{stopped:?}");

    model.set("generation_config.json", &json!({"eos_token_id": 2, "do_sample": true, "max_new_tokens": 3}));
    let options = ["--prompt", question, "--repetition-penalty", "1", "--temperature", "0", "--tokens", "24"];
    let cut = chat_on_host(model.path(), &options, b"");
    assert!(cut.stdout == printed(greedy) && cut.stderr.contains("cut off at 24 tokens"), "{cut:?}");
    assert!(cut.succeeded);
}

#[test]
fn each_sampling_option_reaches_the_model() {
    let reply = |options: &[&str]| {
        let options = [&["--prompt", "hello", "--tokens", "12"], options].concat();
        chat_on_host(&tiny("qwen3"), &options, b"").into_stdout()
    };
    let greedy = reply(&["--temperature", "0"]);
    let sampled = reply(&["--temperature", "2"]);
    assert_ne!(sampled, greedy);
    for only_the_likeliest in [["--top-k", "1"], ["--top-p", "0"], ["--min-p", "1"]] {
        assert_eq!(reply(&[["--temperature", "2"], only_the_likeliest].concat()), greedy, "{only_the_likeliest:?}");
    }
    assert_ne!(reply(&["--temperature", "2", "--seed", "1"]), sampled);
    assert_ne!(reply(&["--temperature", "0", "--system", "Be brief."]), greedy);
}

#[test]
fn stop_strings_and_template_arguments_reach_the_model() {
    let model = Variant::copy_of(tiny("qwen3"));
    std::fs::write(model.file("chat_template.jinja"), "{{ messages[0].content if quotes else text }}").unwrap();
    let reply = |prompt: &str, options: &[&str]| {
        let options = [&["--prompt", prompt, "--temperature", "0", "--tokens", "9"], options].concat();
        chat_on_host(model.path(), &options, b"").into_stdout()
    };
    let quoted = reply("hello", &["--template-argument", "quotes=true"]);
    assert_eq!(reply("bye", &["--template-argument", "quotes=False", "--template-argument", "text=hello"]), quoted);
    let stop = quoted.chars().rfind(char::is_ascii_graphic).unwrap();
    let cut = reply("hello", &["--template-argument", "quotes=1", "--stop", "never", "--stop", &stop.to_string()]);
    assert_eq!(cut, format!("{}\n", quoted.split(stop).next().unwrap()));
}

#[test]
fn a_list_of_devices_shares_a_model_that_is_too_large_for_the_first() {
    let first = cltensor::Device::best().unwrap();
    if first == cltensor::Device::cpu() {
        let _ = writeln!(std::io::stderr(), "skipped: spreading a model, as there is only one device");
        return;
    }
    let chat = |options: &[&str]| {
        let model = tiny("qwen3");
        run(cltensor(&["chat", "--model", &model, "--prompt", "hello", "--temperature", "0", "--tokens", "6"])
            .args(options))
    };
    let devices = format!("{},cpu", first.info().selector);
    let spread = chat(&["--device", &devices, "--context", "32", "--max-memory", "102000"]);
    assert!(spread.stderr.contains(&format!("layers 0 to 0 are on {first}")), "{spread:?}");
    assert!(spread.stderr.contains("layers 1 to 1 are on"), "{spread:?}");
    assert_eq!(spread.into_stdout(), chat(&["--device", "cpu"]).into_stdout());
}

#[test]
fn a_dash_takes_all_of_standard_input_as_one_prompt() {
    let chat = |prompt: &str, input: &[u8]| {
        chat_on_host(&tiny("qwen3"), &["--temperature", "0", "--tokens", "6", "--prompt", prompt], input)
    };
    assert_eq!(chat("-", b"\xEF\xBB\xBF- one\n- two\r\n").into_stdout(), chat("- one\n- two", b"").into_stdout());
    chat("-", b"caf\xE9").assert_refused("cannot use standard input as the prompt: it is not UTF-8");
}

#[test]
fn a_line_that_cannot_be_answered_is_left_out_and_the_conversation_goes_on() {
    let options = ["--temperature", "0", "--tokens", "6", "--context", "64"];
    let converse = |input: &[u8]| chat_on_host(&tiny("qwen3"), &options, input);
    let clean = converse(b"hello\nagain\n");
    assert!(clean.succeeded && clean.stdout.len() > 4, "{clean:?}");
    assert_eq!(converse(b"\xEF\xBB\xBFhello\r\n\r\nagain").stdout, clean.stdout);

    let faulty = converse(&[b"hello\n", &[b'x'; 500][..], b"\ncaf\xE9\nh\0i\0\nagain\n"].concat());
    assert_eq!(faulty.stdout, clean.stdout);
    for words in ["line 2 is left out: the context of 64", "line 3 is left out: it is not UTF-8", "UTF-16", "3 of the"]
    {
        faulty.assert_refused(words);
    }
}

#[test]
fn a_mistake_is_named_and_no_text_is_written() {
    let empty = tempfile::tempdir().unwrap();
    let tiny = tiny("qwen2.gguf");
    let chat = |model: &str, options: &[&str]| -> Command {
        let mut command = cltensor(&["chat", "--prompt", "hello", "--model", model]);
        command.args(options).env("CLTENSOR_DEVICE", "cpu");
        command
    };
    for (mut command, words) in [
        (chat(&tiny, &["--dtype", "f8"]), "f32, f16 or bf16"),
        (chat(&tiny, &["--max-memory", "1KiB"]), "the model does not fit: its weights take"),
        (chat(&tiny, &["--device", "cpu,abacus"]), "a selector is"),
        (chat(&tiny, &["--template-argument", "thinking"]), "NAME=VALUE"),
        (chat(&tiny, &["--stop", ""]), "--stop"),
        (chat("owner/name:Q4_K_M", &[]), "the whole name of a file"),
        (chat(&tiny, &["--temperature", "-1"]), "0 or more, not -1"),
        (chat(&tiny, &["--top-k", "0"]), "1 or more"),
        (chat(&tiny, &["--tokens", "0"]), "1 or more"),
        (chat(&tiny, &["--top-p", "nan"]), "'--top-p <P>': top_p must be"),
        (chat(&tiny, &["--token", "5"]), "--help"),
        (chat(&tiny, &["--device", "abacus"]), "a selector is"),
        (chat(&tiny, &["--context", "8"]), "the context of 8 tokens is full"),
        (chat(GPT2, &["--context", "1025"]), "may be 1 to 1024 tokens"),
        (chat("./no/such/folder", &[]), "neither a folder nor a model id"),
        (chat(empty.path().to_str().unwrap(), &[]), "config.json"),
    ] {
        let outcome = run(&mut command);
        outcome.assert_refused(words);
        assert_eq!(outcome.stdout, "");
    }
    let overflowing = run(&mut chat(&tiny, &["--context", "24", "--temperature", "0"]));
    overflowing.assert_refused("the context of 24 tokens is full: 25 are needed; say less");
}
