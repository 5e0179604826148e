use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use gpt2::hub::Hub;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// A server on loopback that gives these answers in turn, each to a request that starts as expected, and then closes.
fn serve(exchanges: Vec<(String, String)>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for ((expected, answer), stream) in exchanges.into_iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            assert_eq!(request[0], format!("{expected} HTTP/1.1"));
            write!(stream, "HTTP/1.1 {}", answer.replacen("\r\n", "\r\nconnection: close\r\n", 1)).unwrap();
        }
    });
    endpoint
}

fn commit_of(model: &str) -> (String, String) {
    let answer = format!("302 Found\r\nx-repo-commit: {COMMIT}\r\nlocation: /elsewhere\r\n\r\n");
    (format!("HEAD /{model}/resolve/main/config.json"), answer)
}

fn five_bytes(model: &str, sent: &str) -> (String, String) {
    (format!("GET /{model}/resolve/{COMMIT}/weights"), format!("200 OK\r\ncontent-length: 5\r\n\r\n{sent}"))
}

#[test]
fn a_renamed_model_lands_in_the_standard_cache_and_is_fetched_once() {
    let cache = tempfile::tempdir().unwrap();
    let renamed = (commit_of("old/name").0, "307 Moved\r\nlocation: /new/name/resolve/main/config.json\r\n\r\n".into());
    let hub =
        Hub::new(&serve(vec![renamed, commit_of("new/name"), five_bytes("old/name", "whole")]), cache.path().into());
    for _ in 0..2 {
        let folder = hub.folder("old/name", &["weights"]).unwrap();
        assert_eq!(folder, cache.path().join("models--old--name/snapshots").join(COMMIT));
        assert_eq!(fs::read_to_string(folder.join("weights")).unwrap(), "whole");
    }
}

#[test]
fn a_download_that_breaks_off_is_an_error_and_leaves_nothing() {
    let cache = tempfile::tempdir().unwrap();
    let hub = Hub::new(&serve(vec![commit_of("a/b"), five_bytes("a/b", "wh")]), cache.path().into());
    let message = format!("{:#}", hub.folder("a/b", &["weights"]).unwrap_err());
    assert!(message.contains("cannot get a/b"), "{message}");
    assert_eq!(fs::read_dir(cache.path().join("models--a--b/snapshots").join(COMMIT)).unwrap().count(), 0);
}
