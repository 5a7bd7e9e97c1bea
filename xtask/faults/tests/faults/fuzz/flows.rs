//! What a running agent reads from its gateway, and a running gateway from other gateways.

// Packets are encrypted, and a mutation has to get past that to meet a parser.
#[path = "../../../../../crates/flow/src/gateway/cipher.rs"]
mod cipher;

use std::{
    cell::Cell,
    fs, io,
    sync::{Arc, Mutex, mpsc},
};

use cipher::Cipher;
use handseal::{
    ChainKey, Home,
    flow::{Client, Gateway, Run, Sink, Transport},
    store::{Bus, GatewayState, Log, MemoryStore, Receiver, Store, StoreError, Transaction},
};
use handseal_fuzz::{Harness, on_text, only_signed};
use handseal_gateway::flow::protocol::{
    encode,
    frame::{Routing, SignatureNeeded},
    handshake::Challenge,
};
use handseal_identity::Nonce;
use serde_json::{Value, json};

use crate::support::*;

const CHILD: &str = "agent:bob:subagent:1";

/// A name, seeds, and what reads them.
type Target = (&'static str, Vec<Vec<u8>>, Harness);

pub(super) fn all(site: &Site) -> [Target; 2] {
    let home = site.open();
    let child = home.agent(CHILD).unwrap();
    let announce = child.sign("ann", "Sub-agent task ended.").unwrap();
    let question = json!(announce.envelope().unwrap());
    let sign = ["".into(), announce.to_json()].map(|announces| {
        let head = format!(r#""id":1,"from":"{CHILD}","to":"agent:ann:main""#);
        format!(r#"{{{head},"announces":[{announces}],"question":{question}}}"#)
    });
    let signer = agent(&home);
    // An agent signs no words but its own.
    let signs = only_signed(&[&sign[0], &sign[1]], move |text| {
        signer("sign", serde_json::from_str::<SignatureNeeded>(text).ok().map(|_| text)?)
    });
    [("sign event", sign.map(Vec::from).into(), on_text(signs)), relay_packets(site)]
}

/// A gateway that lets one agent in, and passes on what it says.
#[derive(Clone)]
struct Stub {
    inbox: Arc<Mutex<Option<Box<dyn Sink>>>>,
    said: mpsc::Sender<Value>,
}

impl Stub {
    fn tell(&self, frame: String) {
        self.inbox.lock().unwrap().as_ref().unwrap().send(frame);
    }
}

impl Transport for Stub {
    fn host(&self) -> &str {
        "here"
    }

    fn open(&self, inbox: Box<dyn Sink>) -> io::Result<Box<dyn Sink>> {
        *self.inbox.lock().unwrap() = Some(inbox);
        self.tell(Challenge::new(Nonce::random().unwrap(), None).unwrap().frame());
        Ok(Box::new(self.clone()))
    }
}

impl Sink for Stub {
    fn send(&self, frame: String) {
        match frame.parse::<Value>().unwrap() {
            frame if frame["id"] == "connect" => self.tell(encode::success("connect", &json!({}))),
            frame => self.said.send(frame).unwrap(),
        }
    }
}

/// Gives `bob` an event, and returns the last line that he signs. If he panics, this hangs.
fn agent(home: &Home) -> impl Fn(&str, &str) -> Option<String> + use<> {
    let (said, answers) = mpsc::channel();
    let stub = Stub { inbox: Arc::default(), said };
    let bob = Client::new(home.agent("bob").unwrap(), stub.clone());
    let serving = bob.serve(|run: &Run| Ok(Some(run.message.clone()))).unwrap();
    move |event, payload| {
        let _kept = &serving;
        stub.tell(format!(r#"{{"event":"{event}","payload":{payload}}}"#));
        let answer = answers.recv().unwrap();
        Some(answer["params"]["request"]["params"]["message"].as_str()?.lines().last()?.into())
    }
}

fn cipher(site: &Site) -> Cipher {
    let file = fs::read_to_string(site.path("secrets/audit-chain.key")).unwrap();
    Cipher(ChainKey::from_file(&file).unwrap().derive_secret(Cipher::PURPOSE))
}

fn peer(home: &Home, agent: &str) -> Value {
    let key = home.public_key(&id(agent)).unwrap();
    json!({ "role": { "agentId": agent, "receive": true }, "key": key })
}

type Packet = (String, Vec<u8>);
type Ends = (Receiver, mpsc::Receiver<Packet>);

/// A store that gateways share. The test stands at the other end of its bus.
#[derive(Default)]
struct Shared {
    store: MemoryStore,
    ends: Arc<Mutex<Option<Ends>>>,
}

struct Sent(mpsc::Sender<Packet>);

impl Store for Shared {
    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError> {
        self.store.snapshot()
    }

    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError> {
        self.store.lock()
    }

    fn claim_gateway_state(&self) -> Result<Option<Box<dyn GatewayState>>, StoreError> {
        self.store.claim_gateway_state()
    }

    fn bus(&self, _: &[&str], receive: Receiver) -> Result<Box<dyn Bus>, StoreError> {
        let (sender, sent) = mpsc::channel();
        *self.ends.lock().unwrap() = Some((receive, sent));
        Ok(Box::new(Sent(sender)))
    }

    fn is_shared(&self) -> bool {
        true
    }
}

impl Bus for Sent {
    fn send(&mut self, to: &str, packet: &[u8]) -> Result<(), StoreError> {
        self.0.send((to.into(), packet.into())).map_err(StoreError::new)
    }

    fn is_alive(&self) -> bool {
        true
    }
}

/// A follower's first packet to a running leader. It counts as read if the leader answers.
fn relay_packets(site: &Site) -> Target {
    const STREAM: &str = "a-new-tie-for-each-packet";
    let (store, cipher) = (Shared::default(), cipher(site));
    let (ends, home) = (store.ends.clone(), site.options().store(store).open().unwrap());
    let gateway = Gateway::start(&home).unwrap();
    let (receive, sent) = ends.lock().unwrap().take().unwrap();
    let open = |cipher: &Cipher, (to, sealed): Packet| -> Value {
        serde_json::from_slice(&cipher.open(&format!("relay 1/{to}"), sealed).unwrap()).unwrap()
    };
    gateway.wait_until_idle();
    let lead = open(&cipher, sent.recv().unwrap())["Lead"].take();
    let routing = Routing { idempotency_key: "key".into(), ..Routing::default() };
    let ops = json!([
        { "Open": [1, peer(&home, "ann"), "hello"] },
        { "Frame": [1, encode::send("1", &hello(&home), &routing)] },
        { "Close": 1 },
    ]);
    let packet = json!({ "from": STREAM, "term": lead["term"], "tie": STREAM, "number": 0, "taken": 0, "ops": ops });
    let count = Cell::new(0);
    let read = on_text(move |text| {
        let stream = format!("{STREAM}-{}", count.replace(count.get() + 1));
        let name = lead["name"].as_str().unwrap();
        let packet = text.replace(STREAM, &stream).into();
        receive(name, cipher.seal(&format!("relay 1/{name}"), packet).unwrap());
        gateway.wait_until_idle();
        let answers: Vec<_> = sent.try_iter().filter(|(to, _)| *to == stream).collect();
        assert_ne!(sent.try_recv(), Err(mpsc::TryRecvError::Disconnected), "the gateway died");
        answers.into_iter().any(|answer| open(&cipher, answer)["Tied"].is_object())
    });
    ("relay packet", vec![json!({ "Tied": packet }).to_string().into()], read)
}
