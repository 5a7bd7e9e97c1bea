//! Organisations with fixture keys and one clock, and what each can sign with its own secrets.

use handseal::{
    Agent, Bundle, Error, Imported, PublicKey, Verifier,
    handoff::{Body, Kind, Opening, Record},
};
use handseal_identity::{Claims, Envelope, Nonce, payload_hash};

use super::*;

pub(crate) const DAY: Duration = Bundle::DEFAULT_LIFE;
pub(crate) const ANSWER: &str = "1,200 EUR";

/// It has an `assistant`, whom any partner's may message, and a `clerk`, whom none may.
pub(crate) struct Org {
    pub(crate) name: &'static str,
    /// Its keys are derived from this.
    seed: &'static str,
    pub(crate) site: Site,
    pub(crate) home: Home,
}

/// `acme`, `globex` and `initech`, each a partner of the others.
pub(crate) fn trio() -> [Org; 3] {
    let clock = Arc::new(ManualClock::new(START));
    let orgs = ["acme", "globex", "initech"].map(|name| Org::new(name, name, &clock));
    for (one, other) in [(0, 1), (0, 2), (1, 2)] {
        orgs[one].trust(&orgs[other]);
        orgs[other].trust(&orgs[one]);
    }
    orgs
}

impl Org {
    pub(crate) fn new(name: &'static str, seed: &'static str, clock: &Arc<ManualClock>) -> Self {
        let site = Site::by(clock);
        site.write(CHAIN_KEY, &*ChainKey::file_for(&super::seed("chain")));
        site.write_key(OWNER_KEY, &format!("{seed} owner"));
        site.write_key(LOG_KEY, &format!("{seed} log"));
        for agent in ["assistant", "clerk"] {
            site.write_key(&format!("secrets/agent-keys/{agent}.json"), &format!("{seed} {agent}"));
        }
        let home = site.options().init(["assistant", "clerk"], None).unwrap();
        home.name_org(&name.parse().unwrap()).unwrap();
        let org = Self { name, seed, site, home };
        org.allow(&[("assistant", "*@*"), ("*@*", "assistant"), ("assistant", "clerk")]);
        org
    }

    pub(crate) fn allow(&self, rules: &[(&str, &str)]) {
        let mut config: Value = self.site.read(CONFIG).parse().unwrap();
        let rules = rules.iter().map(|(from, to)| json!({ "from": from, "to": to }));
        (config["agents"]["messaging"]["rules"], config["tools"]) = (rules.collect(), json!({}));
        self.site.write(CONFIG, config.to_string());
    }

    /// The first key of its `owner`, its `log` or an agent.
    pub(crate) fn key(&self, of: &str) -> SigningKey {
        key(&format!("{} {of}", self.seed))
    }

    pub(crate) fn owner(&self) -> PublicKey {
        self.key("owner").public()
    }

    pub(crate) fn assistant(&self) -> Agent {
        self.home.agent("assistant").unwrap()
    }

    /// Each is issued a moment after the last.
    pub(crate) fn bundle(&self) -> String {
        self.site.clock.advance(Duration::from_millis(1));
        self.home.bundle(DAY).unwrap().to_json()
    }

    pub(crate) fn trust(&self, other: &Self) {
        self.home.add_partner(&other.name.parse().unwrap(), other.owner(), None).unwrap();
        self.refresh(other);
    }

    pub(crate) fn refresh(&self, other: &Self) -> Imported {
        self.import(&other.bundle()).unwrap()
    }

    pub(crate) fn import(&self, bundle: &str) -> Result<Imported, Error> {
        self.home.import_bundle(bundle).map(|(_, imported)| imported)
    }

    /// A message between the two assistants, as it travels.
    pub(crate) fn hello(&self, to: &Self) -> Request {
        let request = self.assistant().sign(&format!("assistant@{}", to.name), "hello").unwrap();
        Request::from_json(&request.to_json()).unwrap()
    }

    /// A message with any names at all, under the first key of `signer`.
    pub(crate) fn forge(&self, signer: &str, from: &str, to: &str) -> Request {
        let (recipient, timestamp) = (format!("agent:{to}:main"), self.site.clock.now());
        let (nonce, payload) = (Nonce::random().unwrap(), payload_hash("hello", None));
        let claims = Claims {
            sender: id(from),
            sender_session: None,
            recipient: recipient.clone(),
            nonce,
            timestamp,
            payload,
        };
        let envelope = Envelope::sign(claims, &self.key(signer)).unwrap();
        let params =
            json!({ "sessionKey": recipient, "message": "hello", "agentEnvelope": envelope });
        Request::from_json(&json!({ "method": "agent", "params": params }).to_string()).unwrap()
    }

    /// A bundle of any `keys`, which its first owner and log key sign.
    pub(crate) fn forge_bundle(&self, keys: impl FnOnce(&mut Value)) -> String {
        let mut bundle: Value = self.bundle().parse().unwrap();
        keys(&mut bundle["keys"]);
        let keys: handseal_identity::BundleKeys =
            serde_json::from_str(&bundle["keys"].to_string()).unwrap();
        let (name, now, log) = (self.name.parse().unwrap(), self.site.clock.now(), self.key("log"));
        let statement = handseal_identity::Statement::org(
            name,
            keys.hash(),
            log.public(),
            now,
            &self.key("owner"),
        )
        .unwrap();
        let renewal = json!([statement, now.0, now.after(DAY)]);
        let input = format!(
            "handseal-renewal-v1\n[{},{},{}]",
            serde_json::to_string(&statement).unwrap(),
            renewal[1],
            renewal[2]
        );
        bundle["statement"] = json!(statement);
        bundle["renewal"] = json!({ "counter": now.0, "expiresAt": now.after(DAY), "signature": log.sign(input.as_bytes()) });
        bundle.to_string()
    }

    pub(crate) fn ask(&self, worker: &Self, name: &str) -> Record {
        let mut opening = Opening::new(id(&format!("assistant@{}", worker.name)), TASK);
        opening.id = Some(name.parse().unwrap());
        self.assistant().request_with(&opening).unwrap()
    }

    /// Has `worker` do a task, by tokens. Both logs then have all four steps.
    pub(crate) fn deal(&self, worker: &Self, name: &str) {
        let work = worker.assistant().ack(&self.ask(worker, name).token(), TASK).unwrap();
        self.record(work.ack()).unwrap();
        let accept =
            self.assistant().accept(&work.result(ANSWER).unwrap().token(), ANSWER).unwrap();
        worker.record(&accept).unwrap();
    }

    pub(crate) fn record(&self, step: &Record) -> Result<bool, Error> {
        self.home.record(&Record::from_token(&step.token())?)
    }

    /// One of its steps as it was signed, with a new nonce.
    pub(crate) fn step(&self, handoff: &str, kind: Kind) -> Body {
        let handoff = self.home.handoff(&handoff.parse().unwrap()).unwrap();
        Body {
            nonce: Nonce::random().unwrap(),
            ..handoff.record(kind).unwrap().signed_body().clone()
        }
    }

    pub(crate) fn prove(&self, handoff: &str) -> String {
        self.home.prove(&handoff.parse().unwrap()).unwrap()
    }

    /// A third party that has this owner's key and the partner's.
    pub(crate) fn auditor<'a>(&self, partner: &Self) -> Verifier<'a> {
        outsider(self.owner()).partner(partner.name.parse().unwrap(), partner.owner())
    }

    pub(crate) fn export(&self, auditor: Verifier<'_>) -> Report {
        let folder = tempfile::tempdir().unwrap();
        self.home.export(folder.path()).unwrap();
        handseal::verify_path(auditor, folder.path()).unwrap()
    }
}

/// The code of the error, and its text.
#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(
    outcome: Result<T, Error>,
    code: &str,
    words: &str,
) {
    let error = outcome.unwrap_err();
    assert!(
        error.code().as_str() == code && error.to_string().contains(words),
        "{}: {error}",
        error.code().as_str()
    );
}
