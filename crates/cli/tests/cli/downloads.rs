//! `chat` gets a tiny model from a server on loopback.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;

use crate::fixtures::{Variant, tiny};
use crate::server::{COMMIT, FORMER_NAME, MODEL, Server, Transfer};
use crate::{Outcome, cltensor, run};

const WEIGHTS: &str = "model.safetensors";

/// A server, and a user whose cache is empty.
struct Setup {
    folder: PathBuf,
    server: Server,
    home: TempDir,
}

impl Setup {
    fn serving(folder: impl Into<PathBuf>) -> Setup {
        let folder = folder.into();
        Setup { server: Server::serving(&folder), folder, home: tempfile::tempdir().unwrap() }
    }

    fn command(&self, model: &str, variables: &[(&str, &str)]) -> Command {
        let mut command = cltensor(&["chat"]);
        command.args(["--model", model, "--prompt", "hello", "--tokens", "8", "--temperature", "0"]);
        command.env_clear().env("CLTENSOR_DEVICE", "cpu").env("HOME", self.home.path());
        command.env("HF_ENDPOINT", format!("http://{}", self.server.address)).envs(variables.iter().copied());
        command
    }

    fn chat(&self, variables: &[(&str, &str)]) -> Outcome {
        run(&mut self.command(MODEL, variables))
    }

    /// The reply must be the one that the served folder gives.
    #[track_caller]
    fn assert_answers(&self, variables: &[(&str, &str)]) -> Outcome {
        let outcome = self.chat(variables);
        let of_the_folder = run(&mut self.command(self.folder.to_str().unwrap(), &[]));
        assert!(outcome.succeeded && outcome.stdout == of_the_folder.stdout, "{outcome:?} {of_the_folder:?}");
        outcome
    }

    #[track_caller]
    fn assert_fails(&self, variables: &[(&str, &str)], words: &str) {
        let outcome = self.chat(variables);
        assert!(!outcome.succeeded && outcome.stderr.contains(words), "{outcome:?}");
    }

    /// A path in the model's folder of the cache.
    fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join(".cache/huggingface/hub/models--owner--tiny").join(path)
    }

    fn snapshot(&self) -> PathBuf {
        self.cached("snapshots").join(COMMIT)
    }

    fn partial_sizes(&self) -> Vec<u64> {
        let files = fs::read_dir(self.cached("blobs")).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.metadata().ok()?.len())).collect()
    }

    /// The snapshot has the served files, and nothing else is left.
    #[track_caller]
    fn assert_is_whole(&self) {
        assert!(contents(&self.snapshot()) == contents(&self.folder) && self.partial_sizes().is_empty());
    }
}

fn contents(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
    files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect()
}

/// An address of this process that accepts connections, and never answers.
fn silent_endpoint() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    (listener, endpoint)
}

#[test]
fn a_model_in_shards_lands_in_the_standard_cache_and_is_fetched_once() {
    let model = Variant::copy_of(tiny("qwen2"));
    // Both optional files must be fetched: the template's own file wins over this.
    model.set("tokenizer_config.json", &json!({"chat_template": "{{ raise_exception('the wrong template') }}"}));
    model.set("generation_config.json", &json!({"repetition_penalty": 2.0}));
    let setup = Setup::serving(model.path());
    setup.assert_answers(&[]);
    setup.assert_is_whole();
    assert_eq!(fs::read_to_string(setup.cached("refs/main")).unwrap(), COMMIT);
    let requests = setup.server.state().requests;
    setup.assert_answers(&[]);
    assert_eq!(setup.server.state().requests, requests);

    assert!(run(&mut setup.command(FORMER_NAME, &[])).succeeded);
    assert!(contents(&setup.cached("../models--former--name/snapshots").join(COMMIT)) == contents(&setup.folder));
    let unknown = run(&mut setup.command("no/such", &[]));
    assert!(unknown.stderr.contains("no such model") && !setup.cached("../models--no--such").exists(), "{unknown:?}");
}

#[test]
fn a_gated_model_takes_the_token_of_the_environment_or_of_the_login() {
    let by_variable = Setup::serving(tiny("qwen3"));
    by_variable.server.state().token = Some("made-up");
    by_variable.assert_fails(&[], "HF_TOKEN");
    by_variable.assert_fails(&[("HF_TOKEN", "another")], "HF_TOKEN");
    by_variable.assert_answers(&[("HF_TOKEN", "made-up\r")]);

    let by_login = Setup::serving(tiny("qwen3"));
    by_login.server.state().token = Some("made-up");
    let folder = by_login.home.path().join(".cache/huggingface");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("token"), "made-up\n").unwrap();
    by_login.assert_answers(&[]);
}

#[test]
fn a_socks_proxy_is_used_or_refused_and_never_bypassed() {
    for (variable, scheme) in [("ALL_PROXY", "socks5"), ("http_proxy", "socks5h")] {
        let setup = Setup::serving(tiny("qwen3"));
        for unusable in [format!("socks://{}", setup.server.proxy), format!("{scheme}://a b@{}", setup.server.proxy)] {
            setup.assert_fails(&[(variable, &unusable)], &format!("{variable} must be"));
        }
        let (_listener, silent) = silent_endpoint();
        let dead_proxy = silent.replace("http", scheme);
        setup.assert_fails(&[(variable, &dead_proxy), ("HF_HUB_DOWNLOAD_TIMEOUT", "1")], "out of reach");
        setup.assert_answers(&[(variable, &format!("{scheme}://{}", setup.server.proxy))]);
        let state = setup.server.state();
        assert!(state.proxied_connections > 0 && state.direct_connections == 0);
    }
}

#[test]
fn a_stalled_download_is_an_error_that_the_next_run_resumes() {
    let setup = Setup::serving(tiny("qwen3"));
    setup.server.state().transfers = [Transfer::StallsAfter(5000), Transfer::StallsAfter(0)].into();
    setup.assert_fails(&[("HF_HUB_DOWNLOAD_TIMEOUT", "2")], "sent nothing for 2 s");
    assert!(!setup.snapshot().join(WEIGHTS).exists() && setup.partial_sizes() == [5000]);
    setup.server.state().transfers.clear();
    setup.assert_answers(&[]);
    setup.assert_is_whole();
    assert_eq!(setup.server.state().ranges, [5000, 5000]);
}

#[test]
fn a_download_that_breaks_off_goes_on_while_it_gets_further() {
    let setup = Setup::serving(tiny("qwen3"));
    setup.server.state().transfers = [Transfer::BreaksAfter(4000)].into();
    setup.assert_answers(&[]);
    setup.assert_is_whole();
    assert_eq!(setup.server.state().ranges[..2], [4000, 8000]);

    let without_ranges = Setup::serving(tiny("qwen3"));
    without_ranges.server.state().ignores_ranges = true;
    without_ranges.server.state().transfers = [Transfer::BreaksAfter(4000)].into();
    without_ranges.assert_fails(&[], "cannot get model.safetensors: the download broke off");
    assert!(!without_ranges.snapshot().join(WEIGHTS).exists());
    without_ranges.server.state().transfers.clear();
    without_ranges.assert_answers(&[]);
    without_ranges.assert_is_whole();
}

#[test]
fn an_error_page_is_not_kept_as_the_file() {
    let setup = Setup::serving(tiny("qwen3"));
    setup.server.state().transfers = [Transfer::ErrorPage].into();
    setup.assert_fails(&[], "Forbidden");
    assert!(!setup.snapshot().join(WEIGHTS).exists() && setup.partial_sizes().is_empty());
}

#[test]
fn killed_runs_leave_one_partial_file_which_the_next_completes() {
    let setup = Setup::serving(tiny("qwen3"));
    setup.server.state().transfers = [Transfer::StallsAfter(3000)].into();
    for saved in [3000, 6000] {
        let mut child = setup.command(MODEL, &[]).stderr(Stdio::null()).spawn().unwrap();
        let deadline = Instant::now() + Duration::from_secs(25);
        while setup.partial_sizes() != [saved] && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(setup.partial_sizes().len() == 1 && !setup.snapshot().join(WEIGHTS).exists());
    }
    setup.server.state().transfers.clear();
    // Two runs at once share the download.
    std::thread::scope(|scope| {
        scope.spawn(|| setup.assert_answers(&[]));
        setup.assert_answers(&[]);
    });
    setup.assert_is_whole();
    assert!(setup.server.state().ranges.starts_with(&[3000, 6000]));
}

#[test]
fn a_cached_base_model_runs_offline() {
    let base = Variant::copy_of(tiny("qwen3"));
    for name in ["chat_template.jinja", "tokenizer_config.json"] {
        fs::remove_file(base.file(name)).unwrap();
    }
    let setup = Setup::serving(base.path());
    setup.assert_fails(&[("HF_HUB_OFFLINE", "1")], "not cached, and HF_HUB_OFFLINE is set");
    assert_eq!(setup.server.state().requests, 0);
    setup.assert_answers(&[]);
    let (_listener, silent) = silent_endpoint();
    let no_network = [("HF_ENDPOINT", &silent[..]), ("HF_HUB_DOWNLOAD_TIMEOUT", "1")];
    assert!(!setup.assert_answers(&no_network).stderr.contains("going on without"));

    // `hf download` does not note which files a model lacks.
    fs::remove_dir_all(setup.cached(".no_exist")).unwrap();
    let requests = setup.server.state().requests;
    for variables in [&no_network[..], &[("HF_HUB_OFFLINE", "1")]] {
        assert!(setup.assert_answers(variables).stderr.contains("going on without chat_template.jinja"));
    }
    assert!(setup.server.state().requests == requests && !setup.cached(".no_exist").exists());
}

#[test]
fn a_link_too_slow_for_a_whole_block_gets_the_file_in_small_ranges() {
    // A safetensors header may end in spaces.
    let model = Variant::copy_of(tiny("qwen3"));
    let padding = 5 << 19;
    let mut weights = fs::read(model.file(WEIGHTS)).unwrap();
    let header = u64::from_le_bytes(weights[..8].try_into().unwrap()) as usize;
    weights.splice(8 + header..8 + header, vec![b' '; padding]);
    weights[..8].copy_from_slice(&((header + padding) as u64).to_le_bytes());
    fs::write(model.file(WEIGHTS), weights).unwrap();

    let setup = Setup::serving(model.path());
    setup.server.state().transfers = [Transfer::OnlyUpTo(1 << 20)].into();
    setup.assert_answers(&[("HF_HUB_DOWNLOAD_TIMEOUT", "2")]);
    setup.assert_is_whole();
    assert_eq!(setup.server.state().ranges, [0, 1 << 20, 2 << 20]);
}

#[test]
fn a_404_with_another_cause_than_a_missing_file_is_not_remembered() {
    for (headers, words) in [("x-error-code: RepoNotFound\r\n", "RepoNotFound"), ("", "has no")] {
        let setup = Setup::serving(tiny("qwen3"));
        setup.server.state().withholds_files = Some(headers);
        setup.assert_fails(&[], words);
        setup.server.state().withholds_files = None;
        setup.assert_answers(&[]);
        setup.assert_is_whole();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_download_shows_its_progress_only_on_a_terminal() {
    let setup = Setup::serving(tiny("qwen3"));
    let on_terminal = crate::run_on_terminal(&setup.command(MODEL, &[]), true);
    assert!(on_terminal.stderr.contains(WEIGHTS) && on_terminal.stderr.contains(" left"), "{on_terminal:?}");
    let in_a_pipe = Setup::serving(tiny("qwen3")).assert_answers(&[]);
    assert!(!in_a_pipe.stderr.contains(WEIGHTS) && in_a_pipe.stdout == on_terminal.stdout, "{in_a_pipe:?}");
}

#[test]
fn a_gguf_file_downloads_by_its_id_and_its_name_and_then_runs_offline() {
    let served = tempfile::tempdir().unwrap();
    fs::create_dir(served.path().join("Q8")).unwrap();
    // The second shard is fetched by its name alone.
    for name in ["Q8/tiny-00001-of-00002.gguf", "Q8/tiny-00002-of-00002.gguf"] {
        fs::copy(tiny("qwen3.gguf"), served.path().join(name)).unwrap();
    }
    let setup = Setup::serving(served.path());
    let chat = |file: &str, variables| run(&mut setup.command(&format!("{MODEL}:{file}"), variables));
    let expected = run(&mut setup.command(&tiny("qwen3.gguf"), &[])).into_stdout();
    assert_eq!(chat("Q8/tiny-00001-of-00002.gguf", &[]).into_stdout(), expected);
    assert_eq!(chat("Q8/tiny-00002-of-00002.gguf", &[("HF_HUB_OFFLINE", "1")]).into_stdout(), expected);
    chat("Q4/absent.gguf", &[]).assert_refused("it has no Q4/absent.gguf");
    chat("../outside.gguf", &[]).assert_refused("not a path within");
}
