//! What passes between a gateway and its clients, one frame on a line, and what carries it.

use std::{iter, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal::{ManualClock, Mode, Request, Settings};
use handseal_gateway::flow::{
    Connection, Conversations,
    protocol::{
        frame::{Answer, FromGateway, with_signed},
        handshake::{Challenge, Peer},
        incoming::Incoming,
        receive::{Asked, Recipient},
        sync::SyncParams,
    },
};
use handseal_postgres::Pieces;
use handseal_server::Position;

use crate::{
    Harness,
    fixtures::{KEYS, NOW, OWNERS, REQUEST, settings},
    gateway::{connect, finish, settle},
    only_signed,
};

const CHALLENGE: &str =
    r#"{"gateway":"a-gateway-of-the-corpus","nonce":"a-challenge-of-the-corpus"}"#;
const CONNECT: &str = include_str!("../../corpus/frames/connect");
const RUN: &str = include_str!("../../corpus/frames/run");
const ANSWER: &str = include_str!("../../corpus/frames/answer");

pub(super) fn harness() -> Harness {
    // In warn mode a changed message goes on, to all that lies behind its signature.
    let (enforcing, warning) = (settings(Mode::Enforce), settings(Mode::Warn));
    let is_admitted = only_signed(&[CONNECT], admitted);
    let is_verified = only_signed(&[RUN, ANSWER], move |frame| verified(frame, &enforcing));
    Box::new(move |bytes| {
        let text = String::from_utf8_lossy(bytes);
        verified(&text, &warning);
        is_admitted(&text)
            | is_verified(&text)
            | SyncParams::read(&text).is_ok_and(|(_, params)| params.is_ok())
            | calls(&text, &warning)
            | websocket(bytes)
            | notifications(&text)
    })
}

/// Whom a gateway lets in.
fn admitted(frame: &str) -> Option<String> {
    let challenge: Challenge = serde_json::from_str(CHALLENGE).unwrap();
    let peer: Peer = challenge.admit(frame, |_| true, Some(&KEYS), &OWNERS, None).1.ok()?;
    Some(format!("{:?}", peer.role()))
}

/// What a client takes as verified: a run for `ops`, or a reply to `main`.
fn verified(frame: &str, settings: &Settings) -> Option<String> {
    let payload = serde_json::from_str::<FromGateway<'_>>(frame).ok()?.payload?.get();
    let own = Recipient { settings, keys: Ok(&KEYS), owners: &OWNERS, now: NOW };
    if let Ok((given, signed)) = with_signed(payload) {
        let run = own.run(&"ops".parse().unwrap(), given, signed).ok()?.assignment;
        return run
            .verified
            .then(|| format!("{} {} {:?}", run.session_key, run.message, run.attachments));
    }
    let (answer, signed) = with_signed::<Answer>(payload).ok()?;
    signed.request.iter().for_each(|request| drop(own.announcement(request.clone(), |_| Ok(()))));
    let (from, request) = (settings.sessions.typed("main").unwrap(), Request::from_json(REQUEST));
    let asked = Asked { from: Some(&from), request: &request.unwrap() };
    let answer = own.answer(&asked, answer, signed, |_| Ok(()));
    answer.reply.filter(|_| answer.verified == Some(true))
}

/// Each line is a call. A frame whose id starts with `ops` is that agent's, and any other `main`'s.
/// `LAST` stands for the id in the gateway's last event.
fn calls(text: &str, settings: &Arc<Settings>) -> bool {
    let clock = ManualClock::new(NOW);
    let mut gateway = Conversations::new(settings.clone(), &clock, [], &mut iter::empty()).unwrap();
    let (peers, mut last) = (connect(&mut gateway), None);
    for line in text.lines() {
        let frame = &line.replace("LAST", &last.unwrap_or(0).to_string());
        let from = usize::from(frame.contains(r#""id":"ops"#));
        let Ok(call) = Incoming::read(frame, &peers[from], settings, None) else { break };
        gateway.request(Connection(from as u64), call);
        clock.advance(Duration::from_secs(1));
        gateway.advance(&clock, settings.clone());
        last = settle(&mut gateway).or(last);
    }
    finish(gateway, &clock, settings);
    last.is_some()
}

/// Where WebSocket messages end does not depend on how the bytes arrive.
fn websocket(bytes: &[u8]) -> bool {
    let [bytewise, whole] = [1, usize::MAX].map(|size| {
        let mut position = Position::default();
        bytes.chunks(size).for_each(|chunk| position.advance(chunk));
        position.is_between_messages()
    });
    assert_eq!(bytewise, whole);
    whole
}

/// No pieces that others have sent over PostgreSQL spoil the next packet.
fn notifications(text: &str) -> bool {
    let mut pieces = Pieces::default();
    let packets = text.lines().filter_map(|piece| pieces.take(piece)).count();
    assert_eq!(pieces.take(&format!("1/1 {}", STANDARD.encode("next"))).unwrap(), b"next");
    packets > 0
}
