//! Downloads from Hugging Face, into the cache that its own libraries use.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));
const MAX_RENAMES: usize = 4;

pub struct Hub {
    endpoint: String,
    cache: PathBuf,
    agent: Agent,
}

impl Hub {
    pub fn new(endpoint: &str, cache: PathBuf) -> Hub {
        // It fails only if it has been done before.
        #[allow(deprecated, reason = "aws-lc, the other choice, is a far larger C library to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
        let config = Agent::config_builder().tls_config(tls).timeout_connect(PATIENCE).timeout_recv_response(PATIENCE);
        Hub { endpoint: endpoint.trim_end_matches('/').into(), cache, agent: config.build().into() }
    }

    /// Follows `HF_ENDPOINT`, and `HF_HUB_CACHE`, `HF_HOME` or `XDG_CACHE_HOME`.
    pub fn from_environment() -> Result<Hub> {
        let setting = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let cache = (setting("HF_HUB_CACHE").map(PathBuf::from))
            .or_else(|| Some(Path::new(&setting("HF_HOME")?).join("hub")))
            .or_else(|| Some(Path::new(&setting("XDG_CACHE_HOME")?).join("huggingface/hub")))
            .or_else(|| Some(dirs::home_dir()?.join(".cache/huggingface/hub")))
            .context("there is no home folder to keep models in; set HF_HOME")?;
        Ok(Hub::new(setting("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co"), cache))
    }

    /// The folder with these files of `model`, which is a folder or an id. It downloads only what is not cached.
    pub fn folder(&self, model: &str, files: &[&str]) -> Result<PathBuf> {
        if Path::new(model).is_dir() {
            return Ok(model.into());
        }
        ensure!(is_id(model), "{model:?} is neither a folder nor a model id, which is OWNER/NAME");
        self.snapshot(model, files).with_context(|| {
            format!("cannot get {model} from {}; --model also takes a folder with {}", self.endpoint, files.join(", "))
        })
    }

    /// Gets a file that a model may lack, and says whether it has it.
    pub fn fetch_if_any(&self, model: &str, file: &str) -> Result<bool> {
        match self.folder(model, &[file]) {
            Err(error) if matches!(error.downcast_ref(), Some(ureq::Error::StatusCode(404))) => Ok(false),
            folder => Ok(folder?.join(file).exists()),
        }
    }

    fn snapshot(&self, model: &str, files: &[&str]) -> Result<PathBuf> {
        let repository = self.cache.join(format!("models--{}", model.replace('/', "--")));
        let reference = repository.join("refs/main");
        let known = fs::read_to_string(&reference).ok().filter(|commit| is_commit(commit));
        let commit = known.clone().map_or_else(|| self.latest_commit(model), Ok)?;
        let snapshot = repository.join("snapshots").join(&commit);
        for name in files.iter().filter(|name| !snapshot.join(name).exists()) {
            let url = format!("{}/{model}/resolve/{commit}/{name}", self.endpoint);
            self.download(&url, &snapshot, name).context(name.to_string())?;
        }
        if known.is_none() {
            fs::create_dir_all(repository.join("refs"))?;
            fs::write(reference, commit)?;
        }
        Ok(snapshot)
    }

    /// The hub names the commit in its own answer, which may be a redirect to a file server that does not.
    fn latest_commit(&self, model: &str) -> Result<String> {
        let mut path = format!("/{model}/resolve/main/config.json");
        for _ in 0..MAX_RENAMES {
            let request = self.agent.head(format!("{}{path}", self.endpoint));
            let response = request.config().max_redirects(0).build().call()?;
            let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
            match (header("x-repo-commit"), header("location")) {
                (Some(commit), _) if is_commit(commit) => return Ok(commit.into()),
                (None, Some(renamed)) if renamed.starts_with('/') => path = renamed.into(),
                _ => break,
            }
        }
        bail!("the answer for {path} names no commit")
    }

    /// The file gets its name only when it is whole.
    fn download(&self, url: &str, folder: &Path, name: &str) -> Result<()> {
        let body = self.agent.get(url).call()?.into_body();
        let style = ProgressStyle::with_template("{msg:18} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_message(name.to_string());
        fs::create_dir_all(folder)?;
        let mut partial = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
        io::copy(&mut bar.wrap_read(body.into_reader()), &mut partial)?;
        partial.persist(folder.join(name))?;
        bar.finish();
        Ok(())
    }
}

fn is_id(model: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    model.splitn(2, '/').all(is_name)
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.chars().all(|digit| digit.is_ascii_hexdigit())
}
