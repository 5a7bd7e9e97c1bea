//! A network between a machine and the tests' own server, which can fail.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use crate::fleet::Database;

#[derive(Default)]
pub(crate) struct Faults {
    /// Nothing gets through, and no connection is closed.
    pub(crate) silent: AtomicBool,
    /// It goes silent in the middle of the next long answer.
    pub(crate) stops_reading: AtomicBool,
    /// The next commit reaches the server, and its connection ends before the answer.
    pub(crate) loses_answer: AtomicBool,
}

/// The same database, behind a network with these faults.
pub(crate) fn behind(database: &Database) -> (Database, Arc<Faults>) {
    let (listener, faults) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Faults>::default());
    let url = database.url.replace(database.address(), &listener.local_addr().unwrap().to_string());
    let (address, shared) = (database.address().to_owned(), faults.clone());
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let (server, faults) = (TcpStream::connect(&address).unwrap(), shared.clone());
            thread::spawn(move || carry(&client, &server, &faults));
        }
    });
    (Database { url }, faults)
}

fn carry(client: &TcpStream, server: &TcpStream, faults: &Faults) {
    // The word is in the statement, and in the answer to it.
    let commits = |bytes: &[u8]| bytes.windows(7).any(|word| word == b"COMMIT\0");
    let doomed = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            pump(client, server, faults, |bytes| {
                doomed.fetch_or(commits(bytes) && faults.loses_answer.swap(false, SeqCst), SeqCst);
                true
            })
        });
        pump(server, client, faults, |bytes| {
            let stops = bytes.len() > 4096 && faults.stops_reading.swap(false, SeqCst);
            faults.silent.fetch_or(stops, SeqCst);
            !(doomed.load(SeqCst) && commits(bytes))
        });
    });
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, faults: &Faults, passes: impl Fn(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    let mut step = || {
        let bytes = from.read(&mut buffer).map(|read| &buffer[..read])?;
        while faults.silent.load(SeqCst) {
            thread::sleep(std::time::Duration::from_millis(10));
        }
        let goes_on = !bytes.is_empty() && passes(bytes);
        io::Result::Ok(goes_on && to.write_all(bytes).is_ok())
    };
    while let Ok(true) = step() {}
    let _ = to.shutdown(Shutdown::Both);
}
