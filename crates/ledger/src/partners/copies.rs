//! A home's copy of each partner, outside the store. A log that is restored or replaced gets back
//! from these the removals and revocations that it lost. Nothing else reads them.

use std::path::{Path, PathBuf};

use handseal_identity::{Bundle, EndedKey, Partner, PartnerChange, Statement};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct File {
    version: u32,
    statement: Statement,
    bundle: Option<Bundle>,
    kept: Vec<EndedKey>,
}

fn folder(home: &Path) -> PathBuf {
    home.join("identity/partners")
}

/// The log has it in any case, so a home may be read-only.
pub(crate) fn save(home: &Path, partner: &Partner) {
    if handseal_fs::is_read_only(&home.join("identity")) {
        return;
    }
    let (statement, bundle) = (partner.statement().clone(), partner.bundle().cloned());
    let kept = bundle.iter().flat_map(|held| partner.revocations_not_in(held)).collect();
    let json = serde_json::to_vec(&File { version: VERSION, statement, bundle, kept });
    let path = folder(home).join(format!("{}.json", partner.org()));
    if let Err(error) = handseal_fs::replace(&path, &json.expect("a partner has string keys only"))
    {
        tracing::warn!("a restore of the log would lose this change to a partner: {error}");
    }
}

pub(crate) fn load(home: &Path) -> Vec<Partner> {
    let read = |path: &Path| {
        let file: File = serde_json::from_str(&handseal_fs::read_text(path).ok()??).ok()?;
        let File { version: VERSION, statement, bundle, kept } = file else { return None };
        let partner = Partner::new(statement)?;
        let Some(bundle) = bundle else { return Some(partner) };
        partner.with(PartnerChange::Bundle { bundle: bundle.into(), kept }).ok()
    };
    let files = handseal_fs::list(&folder(home), "json").unwrap_or_default();
    let warned = |path: &PathBuf| {
        read(path).or_else(|| {
            tracing::warn!(
                "{} cannot be read, so that partner is only as the log has it",
                path.display()
            );
            None
        })
    };
    files.iter().filter_map(warned).collect()
}
