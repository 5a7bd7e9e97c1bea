//! Runs a proxy between a client's pipes and a server's, with a thread for each direction.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    mem,
    sync::{Arc, Mutex, mpsc},
    thread,
};

use handseal_core::lock;

use crate::{Ending, Output, Proxy};

/// Six times what the official TypeScript client reads.
const MAX_LINE_BYTES: usize = 64 << 20;
/// What a pipe holds on Linux.
const BUFFER_BYTES: usize = 64 << 10;

/// A running [`Proxy`]. Its threads end when the pipes do.
#[derive(Clone)]
pub struct Relay(Arc<Shared>);

/// What a [`Relay`] tells its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    /// The client has no more to send, and the server's input has been closed. Results still pass.
    Client,
    /// The server's output has ended. All of it has been passed on, and no handoff is left open.
    Server,
    /// A pipe failed, or a line was over the limit of 64 MiB. A warning has said which.
    Broken,
}

struct Shared {
    /// `None` once it is closed. It is not held over a write, which may wait for the other thread.
    proxy: Mutex<Option<Proxy>>,
    client: Mutex<Box<dyn Write + Send>>,
    server: Mutex<Option<Box<dyn Write + Send>>>,
    /// Steps for the server's end, which go before the next line.
    owed: Mutex<Vec<u8>>,
}

impl Relay {
    /// Each side is given as what it writes and what it reads.
    pub fn start(
        proxy: Proxy,
        (from_client, to_client): (impl Read + Send + 'static, impl Write + Send + 'static),
        (from_server, to_server): (impl Read + Send + 'static, impl Write + Send + 'static),
        tell: impl Fn(Closed) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            proxy: Some(proxy).into(),
            client: Mutex::new(Box::new(to_client)),
            server: Mutex::new(Some(Box::new(to_server))),
            owed: Mutex::default(),
        });
        let (wake, woken) = mpsc::channel();
        let [up, down, owed] = [(); 3].map(|()| shared.clone());
        let told = tell.clone();
        thread::Builder::new().spawn(move || {
            let relayed = each_line(from_client, "client", |line| {
                let output = up.judge(|proxy| proxy.client_sent(line));
                up.write_server(&output.to_server);
                up.write_client(&output.to_client)
            });
            up.write_server(&[]);
            lock(&up.server).take();
            told(reported(relayed, Closed::Client));
        })?;
        thread::Builder::new().spawn(move || {
            let relayed = each_line(from_server, "server", |line| {
                let output = down.judge(|proxy| proxy.server_sent(line));
                // A server may read nothing until its output is read, so this thread never writes to it.
                if !output.to_server.is_empty() {
                    lock(&down.owed).extend(output.to_server);
                    let _ = wake.send(());
                }
                down.write_client(&output.to_client)
            });
            down.close(if relayed.is_ok() { Ending::ServerEnded } else { Ending::Stopped });
            tell(reported(relayed, Closed::Server));
        })?;
        thread::Builder::new().spawn(move || woken.iter().for_each(|()| owed.write_server(&[])))?;
        Ok(Self(shared))
    }

    /// Ends the handoff of each call in flight, and passes nothing more on. The steps are logged
    /// before this waits for either side to read.
    pub fn stop(&self) {
        self.0.close(Ending::Stopped);
        self.0.write_server(&[]);
    }
}

impl Shared {
    fn judge(&self, judge: impl FnOnce(&mut Proxy) -> Output) -> Output {
        lock(&self.proxy).as_mut().map(judge).unwrap_or_default()
    }

    fn close(&self, ending: Ending) {
        // Under the lock, so that a second caller waits for the steps too.
        let output = lock(&self.proxy).take().map(|proxy| proxy.close(ending)).unwrap_or_default();
        lock(&self.owed).extend(output.to_server);
        let _ = self.write_client(&output.to_client);
    }

    fn write_client(&self, lines: &[u8]) -> io::Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let mut client = lock(&self.client);
        client.write_all(lines).and_then(|()| client.flush())
    }

    /// A failure means that the server is ending, which its output will show.
    fn write_server(&self, lines: &[u8]) {
        if let Some(server) = &mut *lock(&self.server) {
            let owed = mem::take(&mut *lock(&self.owed));
            let _ = server
                .write_all(&owed)
                .and_then(|()| server.write_all(lines))
                .and_then(|()| server.flush());
        }
    }
}

fn each_line(
    input: impl Read,
    whose: &str,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
    loop {
        let mut line = Vec::new();
        match input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line)? {
            0 => return Ok(()),
            1..=MAX_LINE_BYTES => take(&line)?,
            _ => {
                let limit = MAX_LINE_BYTES >> 20;
                return Err(io::Error::other(format!(
                    "the {whose} sent a line over the limit of {limit} MiB"
                )));
            }
        }
    }
}

fn reported(relayed: io::Result<()>, closed: Closed) -> Closed {
    relayed
        .inspect_err(|error| tracing::warn!("the proxy cannot go on: {error}"))
        .map_or(Closed::Broken, |()| closed)
}
