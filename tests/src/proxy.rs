//! An HTTP proxy that stands before a server, usually S3, and makes it misbehave.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

const DENIED: &str = "<Code>AccessDenied</Code><Message>Access Denied</Message>";

/// What happens to one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    None,
    /// It waits this many milliseconds first.
    Delay(u64),
    /// 503 SlowDown, with no effect.
    Throttle,
    /// The connection closes, with no effect.
    CutBefore,
    /// It takes effect, and the connection closes half-way through the answer.
    CutAfter,
    /// A refused conditional write is answered as a success, as by a store that ignores the condition.
    IgnoreCondition,
    /// 403 AccessDenied, with no effect. As on S3, DeleteObjects answers 200 instead, and names a key in its body.
    Deny,
    /// A listing shows every object in Glacier.
    ListArchived,
    /// 403 InvalidObjectState, as for an object that has not been restored.
    Archived,
    /// 301, as from a bucket that is in this other region.
    Moved(&'static str),
}

/// Chooses the fault from a request's text: its first line, its headers and, for DeleteObjects, its body.
type Policy = Box<dyn FnMut(&str) -> Fault + Send>;

pub struct Proxy {
    address: SocketAddr,
    policy: Arc<Mutex<Policy>>,
    stopped: Arc<AtomicBool>,
}

impl Proxy {
    pub fn start(upstream: &str) -> Self {
        let upstream: SocketAddr = upstream.trim_start_matches("http://").parse().unwrap();
        assert!(upstream.ip().is_loopback());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            policy: Arc::new(Mutex::new(Box::new(|_| Fault::None))),
            stopped: Arc::default(),
        };
        let policy = proxy.policy.clone();
        let stopped = proxy.stopped.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !stopped.load(Ordering::Relaxed)) {
                let policy = policy.clone();
                // An error is a client that was killed, which the tests do on purpose.
                thread::spawn(move || relay(&client, upstream, &policy).ok());
            }
        });
        proxy
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set(&self, policy: impl FnMut(&str) -> Fault + Send + 'static) {
        *self.policy.lock().unwrap() = Box::new(policy);
    }

    /// Denies each request whose text has all of any one list of words.
    pub fn deny(&self, lists: &[&[&str]]) {
        let lists: Vec<Vec<String>> =
            lists.iter().map(|words| words.iter().map(ToString::to_string).collect()).collect();
        self.set(move |request| {
            // A listing has its folder in the query, escaped.
            let request = request.replace("%2F", "/");
            let is_denied = lists.iter().any(|words| words.iter().all(|word| request.contains(word)));
            if is_denied { Fault::Deny } else { Fault::None }
        });
    }

    pub fn heal(&self) {
        self.set(|_| Fault::None);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        TcpStream::connect(self.address).ok();
    }
}

/// Serves one request, so that the end of the answer is the end of the connection.
fn relay(mut client: &TcpStream, upstream: SocketAddr, policy: &Mutex<Policy>) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let Some(first_line) = head.lines().next() else { return Ok(()) };

    let deleted = first_line.contains("?delete").then(|| String::from_utf8_lossy(&body));
    let fault = policy.lock().unwrap()(&format!("{head}{}", deleted.as_deref().unwrap_or_default()));
    let forward = || {
        let mut server = TcpStream::connect(upstream)?;
        let mut answer = Vec::new();
        server.set_nodelay(true)?;
        server.write_all(&[head.trim_end().as_bytes(), b"\r\nConnection: close\r\n\r\n"].concat())?;
        server.write_all(&body)?;
        server.read_to_end(&mut answer).map(|_| answer)
    };
    let canned = |status: &str, body: &str| {
        format!("HTTP/1.1 {status}\r\nETag: \"0\"\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .into_bytes()
    };
    let answer = match fault {
        Fault::None => forward()?,
        Fault::Delay(milliseconds) => {
            thread::sleep(std::time::Duration::from_millis(milliseconds));
            forward()?
        }
        Fault::Throttle => canned("503 Slow Down", "<Error><Code>SlowDown</Code><Message>Slow down</Message></Error>"),
        Fault::Deny => match deleted.as_deref().and_then(|body| body.split_once("<Key>")?.1.split_once("</Key>")) {
            Some((key, _)) => {
                canned("200 OK", &format!("<DeleteResult><Error><Key>{key}</Key>{DENIED}</Error></DeleteResult>"))
            }
            None => canned("403 Forbidden", &format!("<Error>{DENIED}</Error>")),
        },
        // The space keeps its length.
        Fault::ListArchived => {
            String::from_utf8_lossy(&forward()?).replace(">STANDARD</StorageClass>", ">GLACIER</StorageClass> ").into()
        }
        Fault::Archived => canned("403 Forbidden", "<Error><Code>InvalidObjectState</Code></Error>"),
        Fault::Moved(region) => canned(&format!("301 Moved Permanently\r\nx-amz-bucket-region: {region}"), ""),
        Fault::CutBefore => Vec::new(),
        Fault::CutAfter => forward().map(|answer| answer[..answer.len() / 2].to_vec())?,
        Fault::IgnoreCondition => Some(forward()?)
            .filter(|answer| !answer.starts_with(b"HTTP/1.1 412"))
            .unwrap_or_else(|| canned("200 OK", "")),
    };
    client.write_all(&answer)
}
