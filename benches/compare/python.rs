//! A peer that runs in Python. Its script is embedded, so the comparison is one file to copy.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use cltensor::{DType, Device, Tensor};

use crate::workloads::{Outcome, Workload};

pub struct Peer {
    pub name: &'static str,
    pub version: String,
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    /// `None` if there is no Python, or it lacks this peer, or the peer cannot use the GPU.
    pub fn start(name: &'static str, script: &str, on_gpu: bool) -> Option<Peer> {
        let mut python = Command::new(std::env::var_os("PYTHON").unwrap_or("python3".into()));
        python.args(["-c", script, name, if on_gpu { "gpu" } else { "cpu" }]);
        let mut process = python.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let replies = BufReader::new(process.stdout.take()?).lines();
        let mut peer = Peer { name, version: String::new(), process, replies };
        peer.version = peer.replies.next()?.ok()?;
        Some(peer)
    }

    pub fn ask(&mut self, request: &serde_json::Value) -> Outcome<String> {
        writeln!(self.process.stdin.as_ref().ok_or("its input is closed")?, "{request}")?;
        Ok(self.replies.next().ok_or("it has exited")??)
    }

    /// The seconds per call, and the result as a flat f64 tensor on the host.
    pub fn run(&mut self, workload: &Workload, inputs: &[Tensor]) -> Outcome<(f64, Tensor)> {
        let folder = tempfile::tempdir()?;
        let mut files = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let path = folder.path().join(index.to_string());
            std::fs::write(&path, input.to_bytes()?)?;
            files.push((path, input.shape()));
        }
        let output = folder.path().join("result");
        let dtype = workload.dtype.name();
        let request =
            serde_json::json!({ "python": workload.python, "dtype": dtype, "inputs": files, "output": output });
        let reply = self.ask(&request)?;
        let seconds = reply.parse().map_err(|_| reply)?;
        let bytes = std::fs::read(output)?;
        Ok((seconds, Tensor::from_bytes(&bytes, [bytes.len() / 8], DType::F64, &Device::cpu())?))
    }
}

/// Writes each tensor's bytes to a file of its name, and gives their paths and shapes by name.
pub fn files_of(tensors: impl IntoIterator<Item = (String, Tensor)>, folder: &Path) -> Outcome<serde_json::Value> {
    let mut files = serde_json::Map::new();
    for (name, tensor) in tensors {
        let path = folder.join(&name);
        std::fs::write(&path, tensor.to_bytes()?)?;
        files.insert(name, serde_json::json!([path, tensor.shape()]));
    }
    Ok(files.into())
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.process.wait();
    }
}
