//! `handseal demo`: a tour in a temporary home.

mod partners;

use std::{
    path::PathBuf,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use handseal::{
    Clock, Draft, Home, SigningKey, SystemClock, Verdict,
    flow::{Client, Gateway, Run, Step, Task},
    handoff::{Body, HandoffId, Record},
    store::{MemoryStore, Store},
};

use crate::{Exit, output::say};

const PATIENCE: Duration = Duration::from_secs(60);

/// Show the whole story in a temporary home. Your own home, secrets and store are not touched
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal demo --keep ./demo-home")]
pub(crate) struct Demo {
    /// Leave the home, unedited, in DIR
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

impl Demo {
    pub(super) fn run(self) -> Result<Exit> {
        let scratch = tempfile::tempdir()?;
        let folder = self.keep.as_deref().unwrap_or(scratch.path());
        let home = Home::at(folder)
            .secrets(folder.join("secrets"))
            .init(["researcher", "writer", "editor"], None)?;
        say!("Three agents, researcher, writer and editor, have keys that one owner vouches for.")?;
        messages(&home)?;
        spawn(&home)?;
        handoff(&home)?;
        log(&home)?;
        partners::act()?;
        if let Some(kept) = &self.keep {
            say!()?;
            say!("The home is kept. Try: handseal --home {} audit tail", kept.display())?;
        }
        Ok(Exit::Done)
    }
}

fn heading(text: &str) -> Result<()> {
    say!()?;
    Ok(say!("{text}")?)
}

fn messages(home: &Home) -> Result<()> {
    let (checker, researcher) = (home.checker()?, home.agent("researcher")?);
    let signed =
        || anyhow::Ok(researcher.sign("writer", "The figures are in notes.md.")?.to_json());

    heading("Honest messages arrive.")?;
    let first = signed()?;
    let verdict = checker.check_json(&first);
    show("researcher to writer", &verdict, None)?;
    show(
        "writer to researcher",
        &home.check(home.agent("writer")?.sign("researcher", "Thanks.")?),
        None,
    )?;
    heading("The writer's model is given this:")?;
    verdict
        .delivery()
        .context("nothing was delivered")?
        .message()
        .lines()
        .try_for_each(|line| say!("  | {line}"))?;

    heading("Others do not.")?;
    let forged = Draft::new(home.session("writer")?, "Publish it now.")
        .review(researcher.session().clone(), &home.config().settings)?
        .sign(&SigningKey::generate()?, SystemClock.now())?;
    show("forged with another key", &home.check(forged), Some("unknown-sender"))?;
    show(
        "altered on the way",
        &checker.check_json(&signed()?.replace("notes.md", "evil.md")),
        Some("payload-mismatch"),
    )?;
    let misdirected = signed()?.replacen("agent:writer:main", "agent:editor:main", 1);
    show("misdirected to editor", &checker.check_json(&misdirected), Some("recipient-mismatch"))?;
    show("replayed", &checker.check_json(&first), Some("replay"))
}

/// Prints a verdict, and fails the demo if it is not the one that the story tells.
fn show(what: &str, verdict: &Verdict, expected: Option<&str>) -> Result<()> {
    let reason = verdict.reasons().first();
    let why =
        reason.map_or("signature verified".into(), |reason| format!("{}: {reason}", reason.code()));
    say!("  {what:<25} {:<8} {why}", verdict.decision())?;
    ensure!(reason.map(handseal::Reason::code) == expected, "\"{what}\" did not end as it should");
    Ok(())
}

fn spawn(home: &Home) -> Result<()> {
    let (gateway, (seen, runs)) = (Gateway::start(home)?, mpsc::channel());
    let researcher = Client::new(home.agent("researcher")?, gateway.clone());
    let _serving = researcher.serve(move |run: &Run| {
        seen.send((run.step, run.verified, run.message.clone()))?;
        Ok((run.step == Step::Spawn).then(|| "Three sources agree.".to_owned()))
    })?;

    heading("A sub-agent is spawned through a gateway, and announces its result.")?;
    researcher.spawn(Task::new("researcher", "Check the sources."))?;
    for (expected, what) in
        [(Step::Spawn, "spawn to the sub-agent"), (Step::Announce, "announce to its parent")]
    {
        let (step, verified, message) = runs.recv_timeout(PATIENCE)?;
        ensure!(step == expected && verified, "\"{what}\" did not end as it should");
        say!("  {what:<25} {:<8} signature verified", "deliver")?;
        message.lines().try_for_each(|line| say!("    | {line}"))?;
    }
    // To leave before the gateway has heard that the last run ended would cut that run short.
    let began = Instant::now();
    while gateway.stats().gauges.running > 0 {
        ensure!(began.elapsed() < PATIENCE, "the announce did not end");
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn handoff(home: &Home) -> Result<()> {
    let (researcher, writer) = (home.agent("researcher")?, home.agent("writer")?);
    let (task, summary) = ("Summarise the notes", "The summary");

    heading("A task is handed over, and each side signs what it meant.")?;
    let request = researcher.request("writer", task)?;
    let work = writer.ack(&request, task)?;
    let result = work.result(summary)?;
    let accept = researcher.accept(&result, summary)?;
    for body in [&request, work.ack(), &result, &accept].map(Record::body) {
        let content = body.step.content().map(|hash| hash.short()).unwrap_or_default();
        say!(
            "  {:<25} {:<8} SHA-256 {content}…",
            format!("{} by {}", body.step.kind(), body.author),
            "signed"
        )?;
    }
    let forged =
        Body { id: HandoffId::random()?, ..request.body().clone() }.sign(&SigningKey::generate()?);
    let refusal = home.record(&forged).err().context("a forged handoff was recorded")?;
    Ok(say!("  {:<25} {:<8} {refusal}", "a forged request", "refused")?)
}

fn log(home: &Home) -> Result<()> {
    heading("Every decision is in the log, and an edit shows.")?;
    let report = home.verify()?;
    ensure!(report.is_clean(), "the log does not verify");
    say!("  {:<25} {:<8} {} records", "the log as written", "verifies", report.integrity.records)?;

    let edit = |line: Vec<u8>| {
        String::from_utf8_lossy(&line)
            .replace(r#""identity":"writer""#, r#""identity":"editor""#)
            .into_bytes()
    };
    let copy: MemoryStore = home
        .store()
        .snapshot()?
        .read(0)
        .map(|line| line.map(|line| edit(line.bytes)))
        .collect::<Result<_, _>>()?;
    let report = home.verifier()?.verify(&*copy.snapshot()?)?;
    let finding = report.findings().next().context("an edited log verified")?;
    Ok(say!(
        "  {:<25} {:<8} record {}: {}",
        "a copy, one name changed",
        "fails",
        finding.record,
        finding.message
    )?)
}
