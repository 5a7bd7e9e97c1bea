//! Witnesses in this process, which follow C2SP's protocol until a test gives them other answers.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal::{Checkpoint, Clock, Digest, Home, ManualClock, WitnessKey, flow::WitnessTransport};
use handseal_audit::{Tree, tree};

use super::key;

pub(crate) type Answer = io::Result<(u16, Vec<u8>)>;
type Script = Box<dyn FnMut(u64, &Checkpoint) -> Option<Answer> + Send>;

#[derive(Default)]
pub(crate) struct State {
    /// By witness and origin.
    cosigned: HashMap<(String, String), (u64, Digest)>,
    /// Each takes the `old` size, and answers in its witness's place unless it gives `None`.
    scripts: HashMap<String, Script>,
    pub(crate) requests: usize,
}

/// Every witness `NAME`, at `https://NAME`, with the fixture key of that name.
#[derive(Clone)]
pub(crate) struct Witnesses(Arc<Mutex<State>>, Arc<ManualClock>);

impl Witnesses {
    pub(crate) fn of(home: &Home, clock: &Arc<ManualClock>, names: &[&str]) -> Self {
        let witnesses = Self(Arc::default(), clock.clone());
        home.reach_witnesses(witnesses.clone());
        for name in names {
            home.add_witness(&vkey(name), &format!("https://{name}").parse().unwrap()).unwrap();
        }
        witnesses
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub(crate) fn script(
        &self,
        name: &str,
        script: impl FnMut(u64, &Checkpoint) -> Option<Answer> + Send + 'static,
    ) {
        self.state().scripts.insert(name.into(), Box::new(script));
    }

    pub(crate) fn stop(&self, name: &str) {
        self.script(name, |_, _| Some(Err(io::ErrorKind::ConnectionRefused.into())));
    }

    pub(crate) fn mend(&self, name: &str) {
        self.state().scripts.remove(name);
    }
}

impl WitnessTransport for Witnesses {
    fn add_checkpoint(&self, url: &str, body: String, _: usize, _: Duration) -> Answer {
        let name = url.strip_prefix("https://").unwrap().to_owned();
        let (head, note) = body.split_once("\n\n").unwrap();
        let (head, note) =
            (Vec::from_iter(head.lines().map(String::from)), Checkpoint::parse(note).unwrap());
        let old = head[0].strip_prefix("old ").unwrap().parse().unwrap();
        self.state().requests += 1;
        // A script may use the home, and so come back here.
        let script = self.state().scripts.remove(&name);
        if let Some(mut script) = script {
            let answer = script(old, &note);
            self.state().scripts.insert(name.clone(), script);
            if let Some(answer) = answer {
                return answer;
            }
        }
        let (mut state, new) = (self.state(), (note.size(), note.root()));
        let last = state.cosigned.entry((name.clone(), note.origin().into()));
        let last = last.or_insert((0, Tree::default().root()));
        if last.0 != old {
            return answer(409, format!("{}\n", last.0));
        } else if !tree::is_consistent(*last, &tree::decode(&head[1..]).unwrap(), new) {
            return answer(422, "");
        }
        *last = new;
        answer(200, cosignature(&vkey(&name), &name, &note, self.1.now().0 / 1000))
    }
}

pub(crate) fn answer(status: u16, body: impl Into<String>) -> Answer {
    Ok((status, body.into().into_bytes()))
}

pub(crate) fn vkey(name: &str) -> WitnessKey {
    WitnessKey::new(name, key(name).public()).unwrap()
}

/// A line in the name of `vkey`, by the fixture key `signer`.
pub(crate) fn cosignature(vkey: &WitnessKey, signer: &str, note: &Checkpoint, time: u64) -> String {
    let (note, written) = (note.to_string(), vkey.to_string());
    let signed = format!("cosignature/v1\ntime {time}\n{}\n", note.split_once("\n\n").unwrap().0);
    let id = u32::from_str_radix(written.split('+').nth(1).unwrap(), 16).unwrap();
    let signature = key(signer).sign(signed.as_bytes()).0;
    let bytes = [&id.to_be_bytes()[..], &time.to_be_bytes(), &signature].concat();
    format!("— {} {}\n", vkey.name(), STANDARD.encode(bytes))
}
