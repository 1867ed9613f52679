//! One page over HTTP. One thread serves a few clients at a time and waits for none of them, so no
//! client can cost more than a descriptor and a few kilobytes.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rawlane::{Error, Joined, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, SockRef, Socket, Type};

/// The next one takes the oldest one's place.
const MOST_CLIENTS: usize = 16;
const MAX_REQUEST_LEN: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
/// For a client to ask and to take its answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// The page is made at most this often, however often it is asked for.
const FRESH: Duration = Duration::from_millis(100);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0";

/// It serves until it is dropped.
pub struct MetricsServer {
    listener: Arc<TcpListener>,
    address: SocketAddr,
    thread: Joined,
}

impl MetricsServer {
    pub(super) fn start(
        address: SocketAddr,
        page: impl FnMut() -> String + Send + 'static,
    ) -> Result<Self> {
        let failure = |cause| {
            let action = format_args!(
                "serve metrics on {address} (give --metrics a free port of this host)"
            );
            Error::io(action, cause)
        };
        let listener = Arc::new(listen(address).map_err(failure)?);
        let theirs = Arc::clone(&listener);
        let address = listener.local_addr().map_err(failure)?;
        let purpose = ("rawlane-metrics", "serve metrics");
        let thread = Joined::new(rawlane::spawn(purpose, move || serve(&theirs, page))?);
        Ok(Self {
            listener,
            address,
            thread,
        })
    }

    /// With the port that the kernel has chosen, if 0 was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        // This wakes the thread, and frees the port even if a forked child has the socket.
        if self.thread.is_here() {
            let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(128)?;
    Ok(socket.into())
}

fn serve(listener: &TcpListener, mut make_page: impl FnMut() -> String) {
    let mut made: Option<(Instant, Rc<str>)> = None;
    let mut page = || {
        made.take_if(|(when, _)| when.elapsed() >= FRESH);
        let make = || {
            let page = response("200 OK", OPEN_METRICS, &make_page());
            (Instant::now(), page)
        };
        Rc::clone(&made.get_or_insert_with(make).1)
    };
    let mut clients = VecDeque::<Client>::new();
    loop {
        let left = (clients.front()).map(|oldest| PATIENCE.saturating_sub(oldest.since.elapsed()));
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        let mut awaited: Vec<_> = clients.iter().map(Client::awaited).collect();
        awaited.push(PollFd::new(listener, PollFlags::IN));
        // A signal only brings the next round forward.
        let _ = poll(&mut awaited, left.as_ref());
        match listener.accept() {
            Ok((stream, _)) if stream.set_nonblocking(true).is_ok() => {
                clients.drain(..(clients.len() + 1).saturating_sub(MOST_CLIENTS));
                clients.push_back(Client::new(stream));
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput => return,
            // Out of descriptors, most likely, and the connection is still waiting.
            Err(error) if error.kind() != ErrorKind::WouldBlock => thread::sleep(FRESH),
            _ => {}
        }
        clients.retain_mut(|client| {
            let state = client.advance(&mut page);
            state.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
                && client.since.elapsed() < PATIENCE
        });
    }
}

struct Client {
    stream: TcpStream,
    since: Instant,
    request: Vec<u8>,
    /// What is to be sent, and how much of it has been.
    response: Option<(Rc<str>, usize)>,
}

impl Client {
    fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            since: Instant::now(),
            request: Vec::new(),
            response: None,
        }
    }

    fn awaited(&self) -> PollFd<'_> {
        let flags = self
            .response
            .as_ref()
            .map_or(PollFlags::IN, |_| PollFlags::OUT);
        PollFd::new(&self.stream, flags)
    }

    /// Goes on until it is done, has failed, or would have to wait.
    fn advance(&mut self, page: &mut impl FnMut() -> Rc<str>) -> io::Result<()> {
        loop {
            match &mut self.response {
                Some((text, sent)) if *sent == text.len() => return Ok(()),
                Some((text, sent)) => *sent += self.stream.write(&text.as_bytes()[*sent..])?,
                None => {
                    let mut bytes = [0; MAX_REQUEST_LEN];
                    match self.stream.read(&mut bytes[self.request.len()..])? {
                        0 => return Ok(()),
                        len => self.request.extend(&bytes[self.request.len()..][..len]),
                    }
                    self.response = answer(&self.request, page).map(|text| (text, 0));
                }
            }
        }
    }
}

/// `None` until the request is whole.
fn answer(bytes: &[u8], page: &mut impl FnMut() -> Rc<str>) -> Option<Rc<str>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(bytes);
    let path = request.path.and_then(|target| target.split('?').next());
    let status = match parsed {
        Ok(state) if state.is_partial() && bytes.len() < MAX_REQUEST_LEN => return None,
        Ok(state) if state.is_partial() => "431 Request Header Fields Too Large",
        Err(_) => "400 Bad Request",
        Ok(_) if request.method != Some("GET") => "501 Not Implemented",
        Ok(_) if path != Some("/metrics") => "404 Not Found",
        Ok(_) => return Some(page()),
    };
    let advice = "rawlane answers only GET /metrics, in plain HTTP/1 of up to 8 KiB\n";
    Some(response(status, "text/plain", advice))
}

fn response(status: &str, kind: &str, body: &str) -> Rc<str> {
    let len = body.len();
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}; charset=utf-8\r\nContent-Length: {len}\r\n\
         Connection: close\r\n\r\n{body}"
    )
    .into()
}
