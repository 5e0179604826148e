//! Requests to the Hub through `hf-hub`, which handles the token, proxies, certificates, redirects and retries.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Error, Result, anyhow, ensure};
use futures::StreamExt;
use hf_hub::repository::download::HFByteStream;
use hf_hub::{HFClient, HFError, HFRepository, HFResult, RepoTypeModel};
use tokio::runtime::{self, Runtime};

use super::Unavailable;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const PROXY_VARIABLES: [&str; 6] = ["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
const PROXY_SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

/// A 404 for a file.
pub enum NotFound {
    /// The Hub says that the commit has no such file, which holds for good.
    InCommit,
    /// It may be a mirror's, or a proxy's.
    Unexplained,
}

/// A file, or a range of it, that has begun to arrive.
pub struct Body {
    pub length: Option<u64>,
    stream: HFByteStream,
}

pub struct Client {
    repository: HFRepository<RepoTypeModel>,
    runtime: Runtime,
    /// The longest that the server may be silent.
    timeout: Duration,
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// `hf-hub` takes `/tmp` for the home folder where `HOME` is unset, as on Windows. This gives the right `HF_HOME` there.
fn home_missed_by_hf_hub() -> Option<PathBuf> {
    let is_missed = hf_hub::hf_home() == Path::new("/tmp/.cache/huggingface");
    env::home_dir().filter(|_| is_missed).map(|home| home.join(".cache/huggingface"))
}

pub fn cache_folder() -> PathBuf {
    match home_missed_by_hf_hub() {
        Some(home) if setting("HF_HUB_CACHE").is_none() => home.join("hub"),
        _ => hf_hub::resolve_cache_dir(),
    }
}

/// `hf-hub` connects directly if it cannot parse a proxy's address or does not know its scheme, such as `socks://`.
fn check_proxies() -> Result<()> {
    for name in PROXY_VARIABLES {
        let Some(address) = setting(name) else { continue };
        let is_usable = address.parse::<http::Uri>().is_ok_and(|uri| {
            uri.host().is_some() && uri.scheme_str().is_none_or(|scheme| PROXY_SCHEMES.contains(&scheme))
        });
        ensure!(is_usable, "{name} must be SCHEME://HOST:PORT, with one of {}", PROXY_SCHEMES.join(", "));
    }
    Ok(())
}

impl Client {
    pub fn new(model: &str) -> Result<Client> {
        let offline = setting("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        if matches!(offline.as_str(), "1" | "on" | "yes" | "true") {
            return Err(Unavailable("it is not cached, and HF_HUB_OFFLINE is set".into()).into());
        }
        check_proxies().map_err(|fault| Unavailable(fault.to_string()))?;
        let timeout = match setting("HF_HUB_DOWNLOAD_TIMEOUT") {
            Some(seconds) => Duration::from_secs(seconds.parse().context("HF_HUB_DOWNLOAD_TIMEOUT is in seconds")?),
            None => DEFAULT_TIMEOUT,
        };
        let endpoint = setting("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let mut builder = HFClient::builder().endpoint(endpoint).retry_max_attempts(2);
        // `hf-hub` sends no token at all if it ends in a line break.
        let token = setting("HF_TOKEN").or_else(|| fs::read_to_string(home_missed_by_hf_hub()?.join("token")).ok());
        if let Some(token) = token.filter(|_| setting("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_none()) {
            builder = builder.token(token.trim());
        }
        let (owner, name) = hf_hub::split_id(model);
        let repository = builder.build().context("cannot set up requests to HF_ENDPOINT")?.model(owner, name);
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Client { repository, runtime, timeout })
    }

    /// The commit at the head of the model's main branch, which must have this file.
    pub fn latest_commit(&self, file: &str) -> Result<String> {
        let metadata = self.send(self.repository.get_file_metadata().filepath(file).send())?;
        Ok(metadata.ok().with_context(|| format!("there is no such model, or it has no {file}"))?.commit_hash)
    }

    pub fn get(&self, commit: &str, name: &str, range: Option<Range<u64>>) -> Result<Result<Body, NotFound>> {
        let request = self.repository.download_file_stream().filename(name).revision(commit).maybe_range(range);
        Ok(self.send(request.send())?.map(|(length, stream)| Body { length, stream }))
    }

    /// `None` at the end of the body.
    pub fn next_chunk(&self, body: &mut Body) -> Result<Option<impl AsRef<[u8]> + use<>>> {
        let chunk = self.wait(body.stream.next())?;
        chunk.transpose().map_err(|error| anyhow!("the download broke off: {}", Error::from(error).root_cause()))
    }

    /// Sends a request, and sorts its failures into a missing file and a Hub that is unavailable.
    fn send<T>(&self, request: impl Future<Output = HFResult<T>>) -> Result<Result<T, NotFound>> {
        let endpoint = self.repository.client().endpoint();
        let out_of_reach = |cause: Error| format!("{endpoint} is out of reach: {}", cause.root_cause());
        let cause = match self.wait(request) {
            Ok(Ok(answer)) => return Ok(Ok(answer)),
            // `hf-hub` gives this for every 404.
            Ok(Err(HFError::EntryNotFound { context, .. })) => {
                match context.and_then(|reply| reply.error_code).as_deref() {
                    Some("EntryNotFound") => return Ok(Err(NotFound::InCommit)),
                    None => return Ok(Err(NotFound::Unexplained)),
                    Some(code) => format!(
                        "{endpoint} answers {code:.80}. Check the model's id, and that HF_TOKEN has access to it"
                    ),
                }
            }
            Ok(Err(error @ HFError::Request { .. })) => out_of_reach(error.into()),
            Ok(Err(error @ (HFError::AuthRequired { .. } | HFError::Forbidden { .. }))) => format!(
                "{error}. Check the model's id. A gated or private model needs an account with access to it, whose \
                 token is in HF_TOKEN or was saved by `hf auth login`"
            ),
            Ok(Err(error)) => error.to_string(),
            Err(timeout) => out_of_reach(timeout),
        };
        Err(Unavailable(cause).into())
    }

    /// `hf-hub` has no timeouts of its own.
    fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let outcome = self.runtime.block_on(async { tokio::time::timeout(self.timeout, future).await });
        let seconds = self.timeout.as_secs();
        outcome.map_err(|_| anyhow!("the server sent nothing for {seconds} s, which is HF_HUB_DOWNLOAD_TIMEOUT"))
    }
}
