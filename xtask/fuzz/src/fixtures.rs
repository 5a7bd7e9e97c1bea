//! The keys and the time of `fixtures/stored/`, under which the corpus is signed.

use std::sync::{Arc, LazyLock};

use handseal::{
    Home, Mode, Owners, Policy, Registry, Settings, SigningKey, Timestamp, Verdict,
    store::MemoryStore,
};
use handseal_gateway::Inspection;
use handseal_identity::{Keyring, sha256};
use handseal_replay::{Batch, Guard};
use tempfile::TempDir;

/// The text of a file in `fixtures/stored/`.
macro_rules! stored {
    ($file:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/stored/", $file))
    };
}
pub(crate) use stored;

pub(crate) const NOW: Timestamp = Timestamp(1_790_000_000_000);
/// From `main` to `ops`.
pub(crate) const REQUEST: &str = stored!("1/request");
pub(crate) const REGISTRY: &str = stored!("1/identity/agent-keys.json");

pub(crate) static OWNERS: LazyLock<Owners> = LazyLock::new(|| {
    let witnessed = stored!("5/witnesses/owner").trim().parse().unwrap();
    [key("owner").public(), key("acme owner").public(), witnessed].into_iter().collect()
});
pub(crate) static KEYS: LazyLock<Keyring> =
    LazyLock::new(|| Keyring::new(&Registry::from_json(REGISTRY, &OWNERS).unwrap()));

pub(crate) fn seed(name: &str) -> [u8; 32] {
    sha256(format!("fixture key {name}").as_bytes()).0
}

pub(crate) fn key(name: &str) -> SigningKey {
    SigningKey::from_seed(&seed(name))
}

/// Anybody may message anybody, and `main` may spawn.
pub(crate) fn settings(mode: Mode) -> Arc<Settings> {
    let policy =
        Policy::default().allow(["*"]).allow_subagents("main".parse().unwrap(), ["*".to_owned()]);
    let mut settings = Settings { mode, policy: policy.unwrap(), ..Settings::default() };
    settings.flows.siblings = KEYS.agents().collect();
    settings.into()
}

/// The verdict of a gateway that has seen no nonce.
pub(crate) fn verdict(inspection: Inspection) -> Verdict {
    inspection.decide(Ok(&KEYS), &mut Batch::new(&Guard::default(), NOW), NOW).logged()
}

/// A home in which `main` and `ops` have new keys. Its log is in memory.
pub(crate) struct Site {
    pub(crate) home: Home,
    uses: usize,
    _folder: TempDir,
}

impl Site {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = Home::at(folder.path()).secrets(folder.path().join("secrets"));
        let home = options.store(MemoryStore::default()).init(["main", "ops"], None).unwrap();
        Self { home, uses: 0, _folder: folder }
    }

    /// Counts one use, and starts again before the log takes much memory. Says whether it did.
    pub(crate) fn renew(&mut self) -> bool {
        self.uses += 1;
        let is_due = self.uses > 5000;
        if is_due {
            *self = Self::new();
        }
        is_due
    }
}
