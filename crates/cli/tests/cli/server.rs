//! A stand-in for Hugging Face on loopback, which has one model, and a SOCKS proxy that leads only to it.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, thread};

pub const MODEL: &str = "owner/tiny";
/// Requests for this are redirected to [`MODEL`].
pub const FORMER_NAME: &str = "former/name";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// How a request for the body of the weights goes.
#[derive(Clone, Copy)]
pub enum Transfer {
    Whole,
    /// The connection closes after so many bytes.
    BreaksAfter(usize),
    /// It stays open after so many bytes, until the client closes it.
    StallsAfter(usize),
    /// A firewall answers in the server's place.
    ErrorPage,
    /// Nothing comes in time if more than so many bytes are asked for, as from Xet storage over a slow link.
    OnlyUpTo(usize),
}

#[derive(Default)]
pub struct State {
    /// If it is set, every request must have it.
    pub token: Option<&'static str>,
    pub ignores_ranges: bool,
    /// Every file but `config.json` gets a 404 with these headers.
    pub withholds_files: Option<&'static str>,
    /// The last of these repeats.
    pub transfers: VecDeque<Transfer>,
    pub requests: usize,
    /// The first byte of each range that was asked for.
    pub ranges: Vec<usize>,
    pub proxied_connections: usize,
    pub direct_connections: usize,
}

#[derive(Clone)]
pub struct Server {
    pub address: SocketAddr,
    pub proxy: SocketAddr,
    folder: PathBuf,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn serving(folder: impl Into<PathBuf>) -> Server {
        let direct = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server {
            address: direct.local_addr().unwrap(),
            proxy: proxy.local_addr().unwrap(),
            folder: folder.into(),
            state: Arc::default(),
        };
        server.listen(direct, |server, stream| {
            server.state().direct_connections += 1;
            server.answer(stream)
        });
        server.listen(proxy, Server::answer_through_socks);
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn listen(&self, listener: TcpListener, handle: fn(&Server, TcpStream) -> io::Result<()>) {
        let server = self.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let server = server.clone();
                thread::spawn(move || handle(&server, stream?));
            }
        });
    }

    /// SOCKS5 with no authentication. Whatever host the client names, this server answers.
    fn answer_through_socks(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut message = [0; 300];
        for reply in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
            assert!(stream.read(&mut message)? > 0 && message[0] == 5);
            stream.write_all(reply)?;
        }
        self.state().proxied_connections += 1;
        self.answer(stream)
    }

    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let Some(request) = lines.next() else { return Ok(()) };
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers = BTreeMap::from_iter(lines.filter_map(header));
        let path = request.split(' ').nth(1).unwrap();
        let mut respond = |status: &str, extra: &str, length: usize, body: &[u8]| {
            write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n{extra}\r\n")?;
            stream.write_all(if request.starts_with("HEAD") { &[] } else { body })
        };

        let mut state = self.state();
        state.requests += 1;
        if state.token.is_some_and(|token| headers.get("authorization") != Some(&format!("Bearer {token}"))) {
            return respond("401 Unauthorized", "", 0, &[]);
        }
        if path.contains(FORMER_NAME) {
            let location = format!("location: {}\r\n", path.replace(FORMER_NAME, MODEL));
            return respond("307 Temporary Redirect", &location, 0, &[]);
        }
        let name =
            ["main", COMMIT].iter().find_map(|revision| path.strip_prefix(&format!("/{MODEL}/resolve/{revision}/")));
        let Some(file) = name.and_then(|name| fs::read(self.folder.join(name)).ok()) else {
            let code = if name.is_some() { "x-error-code: EntryNotFound\r\n" } else { "" };
            return respond("404 Not Found", code, 0, &[]);
        };
        if let Some(headers) = state.withholds_files.filter(|_| name != Some("config.json")) {
            return respond("404 Not Found", headers, 0, &[]);
        }

        let range = headers.get("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
        let range = range.map(|(first, last)| [first, last].map(|place| place.parse::<usize>().unwrap()));
        state.ranges.extend(range.map(|[first, _]| first));
        let (status, body) = match range {
            Some([first, last]) if !state.ignores_ranges => ("206 Partial Content", &file[first..=last]),
            _ => ("200 OK", &file[..]),
        };
        let transfer = match state.transfers.len() {
            _ if !request.starts_with("GET") || !path.ends_with(".safetensors") => Transfer::Whole,
            0 => Transfer::Whole,
            1 => state.transfers[0],
            _ => state.transfers.pop_front().unwrap(),
        };
        drop(state);
        let identity = format!("x-repo-commit: {COMMIT}\r\netag: \"{}\"\r\n", file.len());
        match transfer {
            Transfer::Whole => respond(status, &identity, body.len(), body),
            Transfer::BreaksAfter(bytes) => respond(status, &identity, body.len(), &body[..bytes.min(body.len())]),
            Transfer::StallsAfter(bytes) => {
                respond(status, &identity, body.len(), &body[..bytes])?;
                stream.read(&mut [0]).map(drop)
            }
            Transfer::OnlyUpTo(bytes) if body.len() <= bytes => respond(status, &identity, body.len(), body),
            Transfer::OnlyUpTo(_) => {
                respond(status, &identity, body.len(), &[])?;
                stream.read(&mut [0]).map(drop)
            }
            Transfer::ErrorPage => respond("403 Forbidden", "", 7, b"blocked"),
        }
    }
}
