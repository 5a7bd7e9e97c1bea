//! Drives a gateway's state machine as its event loop does.

use std::{sync::Arc, time::Duration};

use handseal::{ManualClock, Settings};
use handseal_gateway::flow::{
    Connection, Conversations, is_readable,
    protocol::{
        frame::{FromGateway, RunId},
        handshake::Peer,
    },
};
use serde_json::json;

use crate::fixtures::{KEYS, verdict};

/// Connects `main` as 0 and `ops` as 1.
pub(crate) fn connect(gateway: &mut Conversations) -> [Peer; 2] {
    [(0, "main"), (1, "ops")].map(|(number, agent)| {
        let key = KEYS.current(&agent.parse().unwrap());
        let role = json!({ "agentId": agent, "receive": true, "steer": true });
        let peer: Peer = serde_json::from_value(json!({ "role": role, "key": key })).unwrap();
        gateway.connected(Connection(number), peer.clone());
        peer
    })
}

/// Ends a round, and returns the id in its last event. Asserts that the frames and the new state can
/// be read.
pub(crate) fn settle(gateway: &mut Conversations) -> Option<u64> {
    while gateway.has_effects() {
        let effects = gateway.effects();
        for (job, inspection) in effects.checks {
            gateway.checked(job, verdict(inspection));
        }
        effects
            .notes
            .into_iter()
            .filter_map(|(job, _)| job)
            .for_each(|job| gateway.noted(job, true));
    }
    for (name, value) in gateway.changes() {
        let value = value.filter(|value| !is_readable(&name, value));
        assert_eq!(value.map(String::from_utf8), None, "{name} would stop the next start");
    }
    let mut last = None;
    for (_, frame) in gateway.frames() {
        let payload = serde_json::from_str::<FromGateway<'_>>(&frame).unwrap().payload;
        let named = payload.and_then(|json| serde_json::from_str(json.get()).ok());
        last = named.map(|RunId { id }| id).or(last);
    }
    last
}

/// Lets every timer run out, and stops.
pub(crate) fn finish(mut gateway: Conversations, clock: &ManualClock, settings: &Arc<Settings>) {
    for days in [0, 1, 8] {
        clock.advance(Duration::from_secs(days * 86_400));
        gateway.advance(clock, settings.clone());
        settle(&mut gateway);
    }
    gateway.stop();
    settle(&mut gateway);
}
