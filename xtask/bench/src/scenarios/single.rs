//! One message at a time through the library, from its JSON to its verdict.

use std::{
    fs::File,
    hint::black_box,
    io::Write,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use handseal::SigningKey;
use handseal_identity::sha256;

use crate::{
    measure::{Spread, compare},
    site::{PROSE, Site},
    table::Row,
};

const SMALL_MESSAGES: usize = 3000;
const LARGE_MESSAGES: usize = 200;
/// The default limit of a message.
const LARGE_BYTES: usize = 256 << 10;

const JAPANESE: &str = "第三四半期の数値は「notes.md」にあります。表４を参照してください。\n";

pub(super) fn small() -> Result<Vec<Row>> {
    let best = compare(verification_and_two_syncs, || {
        let site = Site::new()?;
        check(&site, site.requests(SMALL_MESSAGES, 1024)?.lines())
    })?;
    Ok(vec![Row::new("One 1 KB message at a time", "a verification and two syncs", &best)])
}

pub(super) fn large() -> Result<Vec<Row>> {
    let row = |(language, prose): (&str, &str)| {
        let text = prose.repeat(LARGE_BYTES / prose.len());
        let hash = || {
            Spread::of(
                (0..LARGE_MESSAGES)
                    .map(|_| timed(|| Ok(_ = black_box(sha256(black_box(text.as_bytes())))))),
            )
        };
        let best = compare(hash, || {
            let site = Site::new()?;
            let sender = site.home.agent("researcher")?;
            let requests =
                (0..LARGE_MESSAGES).map(|_| Ok(sender.sign("writer", &*text)?.to_json()));
            check(&site, requests.collect::<Result<Vec<_>>>()?.iter().map(String::as_str))
        })?;
        Ok(Row::new(&format!("A 256 KB message, {language}"), "SHA-256 of it", &best))
    };
    [("ASCII", PROSE), ("Japanese", JAPANESE)].into_iter().map(row).collect()
}

pub(super) fn check<'a>(site: &Site, requests: impl Iterator<Item = &'a str>) -> Result<Spread> {
    let checker = site.home.checker()?;
    Spread::of(requests.map(|request| {
        timed(|| {
            let verdict = checker.check_json(request);
            ensure!(
                verdict.delivery().is_some() && verdict.audit().is_some(),
                "got {:?}",
                verdict.reasons()
            );
            Ok(())
        })
    }))
}

/// What a checker with a synced nonce file and a synced log could not do without.
fn verification_and_two_syncs() -> Result<Spread> {
    let (site, key, message) = (Site::new()?, SigningKey::generate()?, [7; 256]);
    let signature = key.sign(&message);
    let open = |name| File::options().append(true).create(true).open(site.path().join(name));
    let mut files = [(open("nonces")?, vec![b'n'; 180]), (open("log")?, vec![b'l'; 940])];
    Spread::of((0..SMALL_MESSAGES).map(|_| {
        timed(|| {
            ensure!(key.public().verifies(&message, &signature), "a signature did not verify");
            Ok(files.iter_mut().try_for_each(|(file, line)| {
                file.write_all(line).and_then(|()| file.sync_data())
            })?)
        })
    }))
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}
