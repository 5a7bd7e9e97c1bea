//! Keeps calls and forks apart, without letting one slow call hold up the others.

use std::{
    convert::Infallible,
    mem,
    sync::{
        LazyLock, Mutex, MutexGuard,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    time::Duration,
};

use handseal_core::lock;

/// How long new calls are held up at first. It doubles, so that slow calls cannot starve a fork.
const FIRST_HOLD: Duration = Duration::from_millis(50);

/// Each call holds a sender, so the channel disconnects when the last of them ends.
type Calls = (Sender<Infallible>, Receiver<Infallible>);

static ENTRY: LazyLock<Mutex<Calls>> = LazyLock::new(|| mpsc::channel().into());
static CLOSING: Mutex<()> = Mutex::new(());

/// While this lives, no call is in flight and none can start.
pub struct Closed {
    _entry: MutexGuard<'static, Calls>,
    _closing: MutexGuard<'static, ()>,
}

/// A call is in flight until it drops what this returns.
pub fn enter() -> impl Sized {
    lock(&ENTRY).0.clone()
}

/// Waits until no call is in flight.
pub fn close() -> Closed {
    let (closing, mut hold) = (lock(&CLOSING), FIRST_HOLD);
    loop {
        let mut entry = lock(&ENTRY);
        let (_, in_flight) = mem::replace(&mut *entry, mpsc::channel());
        if in_flight.recv_timeout(hold) == Err(RecvTimeoutError::Disconnected) {
            return Closed { _entry: entry, _closing: closing };
        }
        // A call is slow, as with a signer that hangs. Others go on until it has ended.
        drop(entry);
        let _ = in_flight.recv();
        hold = hold.saturating_mul(2);
    }
}
