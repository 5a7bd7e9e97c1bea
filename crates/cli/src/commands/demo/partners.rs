//! The demo's last act: two companies finish a task, and a third party checks it.

use anyhow::{Context, Result, ensure};
use handseal::{Bundle, Clock, Home, PublicKey, SystemClock, Verifier};
use serde_json::json;
use tempfile::TempDir;

use crate::output::say;

const TASK: &str = "Quote for 40 pallets";
const QUOTE: &str = "1,200 EUR";

pub(super) fn act() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let acme = company(&scratch, "acme", "acme", ("assistant", "assistant@globex"))?;
    let globex = company(&scratch, "globex", "globex", ("assistant@acme", "assistant"))?;
    say!()?;
    say!("Two companies, acme and globex, each have an owner, a log and an assistant.")?;
    let id = deal(&acme, &globex, QUOTE)?;
    let (ours, theirs) = (acme.prove(&id.parse()?)?, globex.prove(&format!("{id}@acme").parse()?)?);
    say!("  {:<25} {:<8} a task, and the result {QUOTE:?}", "both assistants", "signed")?;

    say!()?;
    say!("A third party has only the two owners' public keys.")?;
    let verifier = || {
        anyhow::Ok(
            Verifier::new(acme.owners()?, SystemClock.now())
                .partner("globex".parse()?, owner(&globex)?),
        )
    };
    let report = verifier()?.verify_proofs([&ours, &theirs]).map_err(|(_, cause)| cause)?;
    ensure!(report.is_clean(), "the two proofs do not agree");
    say!(
        "  {:<25} {:<8} signed by assistant@acme and assistant@globex",
        "a proof from each side",
        "agree"
    )?;

    let pretender = company(&scratch, "pretender", "globex", ("assistant@acme", "assistant"))?;
    let made_up = acme.prove(&deal(&acme, &pretender, "1 EUR")?.parse()?)?;
    let report = verifier()?.verify_proof(&made_up)?;
    let finding = report.handoffs.issues.first().context("a made-up handoff verified")?;
    Ok(say!("  {:<25} {:<8} {}", "a deal that acme made up", "fails", finding.message)?)
}

fn company(scratch: &TempDir, folder: &str, name: &str, (from, to): (&str, &str)) -> Result<Home> {
    let folder = scratch.path().join(folder);
    let config = json!({ "agents": { "messaging": { "rules": [{ "from": from, "to": to }] } } });
    handseal_fs::create(&folder.join("handseal.json"), config.to_string().as_bytes())?;
    let home = Home::at(&folder).secrets(folder.join("secrets")).init(["assistant"], None)?;
    home.name_org(&name.parse()?)?;
    Ok(home)
}

fn owner(home: &Home) -> Result<PublicKey> {
    home.local_owner()?.context("the home has no owner")
}

/// Makes the two partners, and has `seller` answer a task. Returns the handoff's id at `buyer`.
fn deal(buyer: &Home, seller: &Home, answer: &str) -> Result<String> {
    for (home, other) in [(buyer, seller), (seller, buyer)] {
        let bundle = other.bundle(Bundle::DEFAULT_LIFE)?;
        home.add_partner(bundle.org(), owner(other)?, None)?;
        home.import_bundle(&bundle.to_json())?;
    }
    let (asker, worker) = (buyer.agent("assistant")?, seller.agent("assistant")?);
    let request = asker.request("assistant@globex", TASK)?;
    let work = worker.ack(&request.token(), TASK)?;
    buyer.record(work.ack())?;
    seller.record(&asker.accept(&work.result(answer)?.token(), answer)?)?;
    Ok(request.id().to_string())
}
