//! A peer that runs in Python. The scripts are embedded, so the comparison is one file to copy.
//!
//! `protocol.py` describes the requests and the replies.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use cltensor::{DType, Device, Tensor};
use serde_json::{Value, json};

use crate::interleaved::Outcome;
use crate::workloads::is_gpu;

/// A peer's threads spin for a while after their work, and would slow whatever is timed next.
const SETTLING_TIME: Duration = Duration::from_millis(200);

pub struct Peer {
    pub name: &'static str,
    pub version: String,
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

pub struct Reply {
    /// The median time of one call.
    pub seconds: f64,
    /// The whole JSON object.
    pub fields: Value,
}

impl Peer {
    /// `None` if there is no Python, or it lacks this peer, or the peer cannot use the GPU.
    pub fn start(name: &'static str, script: &str, device: &Device) -> Option<Peer> {
        // Python has read both files by the time that it prints the version.
        let folder = tempfile::tempdir().ok()?;
        let script_path = folder.path().join("script.py");
        fs::write(&script_path, script).ok()?;
        fs::write(folder.path().join("protocol.py"), include_str!("protocol.py")).ok()?;

        let mut python = Command::new(std::env::var_os("PYTHON").unwrap_or("python3".into()));
        python.arg(script_path).args([name, if is_gpu(device) { "gpu" } else { "cpu" }]);
        let mut process = python.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let replies = BufReader::new(process.stdout.take()?).lines();
        let mut peer = Peer { name, version: String::new(), process, replies };
        peer.version = peer.replies.next()?.ok()?;
        Some(peer)
    }

    pub fn ask(&mut self, request: &Value) -> Outcome<Reply> {
        writeln!(self.process.stdin.as_ref().ok_or("its input is closed")?, "{request}")?;
        let line = self.replies.next().ok_or("it has exited")??;
        std::thread::sleep(SETTLING_TIME);
        // A line that is not a reply is the peer's error.
        let fields: Value = serde_json::from_str(&line).unwrap_or_default();
        let seconds = fields["seconds"].as_f64().ok_or(line)?;
        Ok(Reply { seconds, fields })
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.process.wait();
    }
}

/// Writes each tensor's bytes to a file of its name, and gives the `files` of a request.
pub fn write_tensors(tensors: impl IntoIterator<Item = (String, Tensor)>, folder: &Path) -> Outcome<Value> {
    let mut files = serde_json::Map::new();
    for (name, tensor) in tensors {
        let path = folder.join(&name);
        fs::write(&path, tensor.to_bytes()?)?;
        files.insert(name, json!([path, tensor.shape()]));
    }
    Ok(files.into())
}

/// What a peer left in the `output` of a request, as a flat f64 tensor on the host.
pub fn read_result(path: &Path) -> Outcome<Tensor> {
    let bytes = fs::read(path)?;
    Ok(Tensor::from_bytes(&bytes, [bytes.len() / size_of::<f64>()], DType::F64, &Device::cpu())?)
}
