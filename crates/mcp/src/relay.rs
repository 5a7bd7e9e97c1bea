//! Runs a proxy between a client's pipes and a server's, with a thread for each direction.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
};

use handseal_core::lock;

use crate::{
    message::{Message, Output, Parsed},
    proxy::{Ending, Proxy},
    router::{CALL, Routed, Router},
};

/// Six times what the official TypeScript client reads.
const MAX_LINE_BYTES: usize = 64 << 20;
/// What a pipe holds on Linux.
const BUFFER_BYTES: usize = 64 << 10;
/// Lines from one side that wait for a gateway. With more, that side is not read.
const MAX_QUEUED: usize = 256;

/// A running [`Proxy`]. Its threads end when the pipes do.
#[derive(Clone)]
pub struct Relay(Arc<Shared>);

/// What a [`Relay`] tells its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    /// The client has no more to send. Results still pass, and the server's input is closed once no
    /// step is owed to it.
    Client,
    /// The server's output has ended. All of it has been passed on, and no handoff is left open.
    Server,
    /// A pipe failed, or a line was over the limit of 64 MiB. A warning has said which.
    Broken,
}

struct Shared {
    router: Arc<Router>,
    /// Held while a step is logged. `None` once it is closed. It is not held over a write, which may wait for the other thread.
    proxy: Mutex<Option<Proxy>>,
    client: Mutex<Box<dyn Write + Send>>,
    server: Mutex<Option<Box<dyn Write + Send>>>,
    /// Steps for the server's end, which go before the next line.
    owed: Mutex<Vec<u8>>,
    has_client_ended: AtomicBool,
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
            router: proxy.router.clone(),
            proxy: Some(proxy).into(),
            client: Mutex::new(Box::new(to_client)),
            server: Mutex::new(Some(Box::new(to_server))),
            owed: Mutex::default(),
            has_client_ended: AtomicBool::new(false),
        });
        let (wake, woken) = mpsc::channel();
        let [up, down, owed] = [(); 3].map(|()| shared.clone());
        let told = tell.clone();
        thread::Builder::new().spawn(move || {
            let relayed = up.relay_client(from_client);
            up.has_client_ended.store(true, Ordering::SeqCst);
            up.pay();
            told(reported(relayed, Closed::Client));
        })?;
        thread::Builder::new().spawn(move || {
            let relayed = down.relay_server(from_server, &wake);
            down.close(if relayed.is_ok() { Ending::ServerEnded } else { Ending::Stopped });
            tell(reported(relayed, Closed::Server));
        })?;
        thread::Builder::new().spawn(move || woken.iter().for_each(|()| owed.pay()))?;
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
    fn relay_client(&self, input: impl Read) -> io::Result<()> {
        let send = |output: Output| {
            self.write_server(&output.to_server);
            self.write_client(&output.to_client)
        };
        let route = |parsed: &Parsed<'_>, line: &[u8]| match self.router.client_sent(parsed, line) {
            Routed::Now(output) => Some(send(output)),
            Routed::Log(()) => None,
        };
        self.relay(input, "client", route, |parsed, line| {
            if parsed.as_ref().is_ok_and(|message| message.method.as_deref() == Some(CALL))
                && let Some(probe) = self.router.probe()
            {
                self.write_server(&probe);
                self.router.await_probe();
            }
            send(self.with_log(|proxy| proxy.log_client(parsed, line)))
        })
    }

    /// A server may read nothing until its output is read, so this never writes to it, but wakes
    /// the thread that does.
    fn relay_server(&self, input: impl Read, wake: &mpsc::Sender<()>) -> io::Result<()> {
        let send = |lines: Vec<u8>| {
            if self.has_client_ended.load(Ordering::SeqCst) || !lock(&self.owed).is_empty() {
                let _ = wake.send(());
            }
            self.write_client(&lines)
        };
        let route = |parsed: &Parsed<'_>, line: &[u8]| match self.router.server_sent(parsed, line) {
            Routed::Now(output) => Some(send(output.to_client)),
            Routed::Log(_) => None,
        };
        self.relay(input, "server", route, |parsed, line| {
            send(self.with_log(|proxy| {
                let output = proxy.log_server(parsed, line);
                lock(&self.owed).extend(output.to_server);
                output.to_client
            }))
        })
    }

    /// Gives each line to `route`, and to `log` if that returns `None`. A gateway may take long to
    /// answer, so its lines wait in a queue. The home's own log is not worth a change of threads.
    fn relay(
        &self,
        input: impl Read,
        whose: &str,
        route: impl Fn(&Parsed<'_>, &[u8]) -> Option<io::Result<()>>,
        log: impl Fn(&Parsed<'_>, &[u8]) -> io::Result<()> + Sync,
    ) -> io::Result<()> {
        if !self.router.role.has_gateway() {
            return each_line(input, whose, |line| {
                let parsed = Message::parse(&line);
                route(&parsed, &line).unwrap_or_else(|| log(&parsed, &line))
            });
        }
        let (queue, queued) = mpsc::sync_channel::<Vec<u8>>(MAX_QUEUED);
        thread::scope(|scope| {
            let logging = thread::Builder::new().spawn_scoped(scope, || {
                queued.into_iter().try_for_each(|line| log(&Message::parse(&line), &line))
            })?;
            let read = each_line(input, whose, move |line| {
                let routed = route(&Message::parse(&line), &line);
                routed.unwrap_or_else(|| queue.send(line).map_err(io::Error::other))
            });
            logging.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(read)
        })
    }

    fn with_log<T: Default>(&self, log: impl FnOnce(&mut Proxy) -> T) -> T {
        lock(&self.proxy).as_mut().filter(|_| !self.router.is_closed()).map(log).unwrap_or_default()
    }

    /// Writes what is owed. After the client's last line, closes the server's input once no more will be.
    fn pay(&self) {
        let is_last = self.has_client_ended.load(Ordering::SeqCst)
            && !self.with_log(|proxy| {
                let (steps, has_more) = proxy.wind_down();
                lock(&self.owed).extend(steps);
                has_more
            });
        self.write_server(&[]);
        if is_last {
            lock(&self.server).take();
        }
    }

    fn close(&self, ending: Ending) {
        self.router.close();
        // Under the lock, so that a second caller waits for the steps too.
        let mut proxy = lock(&self.proxy);
        let output = proxy.take().map(|proxy| proxy.close(ending)).unwrap_or_default();
        lock(&self.owed).extend(output.to_server);
        drop(proxy);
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
    mut take: impl FnMut(Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
    loop {
        let mut line = Vec::new();
        match input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line)? {
            0 => return Ok(()),
            1..=MAX_LINE_BYTES => take(line)?,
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
