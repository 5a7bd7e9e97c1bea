//! A host with its own config and transport, and no home, checks messages from tokio.
//!
//! Run it with `cargo run -p handseal --example tokio_host`.

use handseal::{
    Checker, Clock, Draft, Keys, Policy, Registry, Settings, SigningKey, SystemClock, identity,
    store::FileStore,
};
use tokio::{sync::mpsc, task::JoinSet};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let policy = Policy::default().allow(["researcher", "writer"]);
    let settings = Settings { policy, ..Settings::default() };
    let (from, to) = (settings.sessions.typed("researcher")?, settings.sessions.typed("writer")?);

    // A real host loads the owner's public key, the registry and the chain key, and keeps its folder.
    let (owner, key) = (SigningKey::generate()?, SigningKey::generate()?);
    let registry = Registry::sign([(from.agent(), key.public())], &owner, SystemClock.now());
    let keys = Keys::new(&[owner.public().0], &registry.to_json(), &identity::random()?)?;
    let folder = tempfile::tempdir()?;
    let checker = Checker::new(settings.clone(), keys, FileStore::new(folder.path()))?;

    // The transport is a channel, on which one message comes twice.
    let (wire, mut inbox) = mpsc::unbounded_channel();
    let draft = Draft::new(to, "The figures are in notes.md.");
    let request = draft.review(from, &settings)?.sign(&key, SystemClock.now())?.to_json();
    wire.send(request.clone())?;
    wire.send(request)?;
    drop(wire);

    // A check blocks until its record is durable. Checks that wait together share one sync.
    let mut checks = JoinSet::new();
    while let Some(json) = inbox.recv().await {
        let checker = checker.clone();
        checks.spawn_blocking(move || checker.check_json(&json));
    }
    while let Some(verdict) = checks.join_next().await.transpose()? {
        match verdict.delivery() {
            Some(delivery) => println!("for {}:\n{}", delivery.session(), delivery.message()),
            None => println!("rejected: {}", handseal::gateway::Reasons(verdict.reasons())),
        }
    }
    Ok(())
}
