//! A home with 1,000 partners of 100 agents each, against one with none.

use std::{fs, time::Instant};

use anyhow::{Result, ensure};
use handseal::{Bundle, Clock, SystemClock};
use handseal_identity::{
    BundleKeys, Claims, Envelope, Nonce, SigningKey, Statement, payload_hash, sha256,
};
use serde_json::{Map, json};

use super::one_shot::{self, Work, timed};
use crate::{
    measure::{Latency, Rate, compare_in},
    site::{PROSE, Site},
    table::Row,
};

const PARTNERS: usize = 1_000;
const AGENTS: usize = 100;
/// Each of the partners' agents sends two.
const MESSAGES: usize = 2 * PARTNERS * AGENTS;
const MESSAGE_BYTES: usize = 1024;
const NONE: &str = "no partners";

const ONE_SHOTS: &[Work] = &[
    ("`check`, one message", one_shot::check),
    ("`sign`", |site| timed(site, &["sign", "--from", "researcher", "--to", "writer", "x"], "{")),
    ("`handoff ack`", one_shot::ack),
    ("`audit tail`", |site| timed(site, &["audit", "tail", "-n", "20"], "handoff.")),
];

pub(super) fn run() -> Result<Vec<Row>> {
    let (alone, many) = (site(0)?, site(PARTNERS)?);
    let mut rows = Vec::new();
    // First, since the streams below leave live nonces, which would hide the difference.
    for (work, measure) in ONE_SHOTS {
        rows.push(Row::new(work, NONE, &compare_in(15, || measure(&alone), || measure(&many))?));
    }
    let one = || Ok(check(&many, &from_partners(1)?)?.1);
    let best = compare_in(15, || one_shot::check(&alone), one)?;
    rows.push(Row::new("`check`, one message of a partner's", NONE, &best));

    let own = |site: &Site| Ok(check(site, &site.requests(MESSAGES, MESSAGE_BYTES)?)?.0);
    rows.push(Row::new(
        "`check`, own messages",
        NONE,
        &compare_in(3, || own(&alone), || own(&many))?,
    ));
    let theirs = || Ok(check(&many, &from_partners(MESSAGES)?)?.0);
    rows.push(Row::new(
        "`check`, from every partner",
        NONE,
        &compare_in(3, || own(&alone), theirs)?,
    ));
    Ok(rows)
}

fn key(org: usize, of: &str) -> SigningKey {
    SigningKey::from_seed(&sha256(format!("{org} {of}").as_bytes()).0)
}

fn site(partners: usize) -> Result<Site> {
    Site::made_by(|folder, home| {
        let rules = json!([{ "from": ["researcher", "*@*"], "to": "writer" }]);
        let messaging = json!({ "signing": { "mode": "enforce" }, "rules": rules });
        let config = json!({ "agents": { "messaging": messaging } });
        fs::write(folder.join("handseal.json"), config.to_string())?;
        let home = home.init(["researcher", "writer"], None)?;
        home.name_org(&"acme".parse()?)?;
        for org in 0..partners {
            let bundle = bundle(org)?;
            home.add_partner(bundle.org(), bundle.statement().owner(), None)?;
            home.import_bundle(&bundle.to_json())?;
        }
        Ok(home)
    })
}

fn bundle(org: usize) -> Result<Bundle> {
    let names = (0..AGENTS).map(|agent| format!("agent-{agent}"));
    let agents = Map::from_iter(names.map(|name| (name.clone(), json!(key(org, &name).public()))));
    let keys = json!({ "agents": agents, "retired": [], "revoked": [], "successions": [] });
    let keys: BundleKeys = serde_json::from_str(&keys.to_string())?;
    let (name, log, now) = (format!("org-{org}").parse()?, key(org, "log"), SystemClock.now());
    let statement = Statement::org(name, keys.hash(), log.public(), now, &key(org, "owner"))?;
    Ok(Bundle::issue(statement, keys, &log, now, Bundle::DEFAULT_LIFE)?)
}

/// Each partner in turn, and each time another of its agents.
fn from_partners(count: usize) -> Result<String> {
    let (prose, recipient) = (PROSE.repeat(MESSAGE_BYTES / PROSE.len()), "agent:writer@acme:main");
    let request = |number: usize| {
        let (org, agent) = (number % PARTNERS, format!("agent-{}", number / PARTNERS % AGENTS));
        let message = format!("{number} {prose}");
        let claims = Claims {
            sender: format!("{agent}@org-{org}").parse()?,
            sender_session: None,
            recipient: recipient.into(),
            nonce: Nonce::random()?,
            timestamp: SystemClock.now(),
            payload: payload_hash(&message, None),
        };
        let envelope = Envelope::sign(claims, &key(org, &agent))?;
        let params =
            json!({ "sessionKey": recipient, "message": message, "agentEnvelope": envelope });
        Ok(json!({ "method": "agent", "params": params }).to_string() + "\n")
    };
    (0..count).map(request).collect()
}

/// The whole process, on a file of `requests`.
fn check(site: &Site, requests: &str) -> Result<(Rate, Latency)> {
    let (file, count) = (site.path().join("requests.jsonl"), requests.lines().count());
    fs::write(&file, requests)?;
    fs::File::open(&file)?.sync_all()?;
    let start = Instant::now();
    let output = site.command(&["check", "--json", &file.to_string_lossy()]).output()?;
    let figures = (Rate::since(start, count), Latency(start.elapsed()));
    let delivered = str::from_utf8(&output.stdout)?.matches(r#""decision":"deliver""#).count();
    ensure!(delivered == count, "{delivered} of {count} messages were delivered");
    Ok(figures)
}
