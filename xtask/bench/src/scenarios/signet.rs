//! Checking 1 KB messages, beside signet-auth's check of signed requests.

use std::time::Instant;

use anyhow::Result;

use super::{check, single};
use crate::{
    measure::{Rate, compare},
    script::{self, Language},
    site::Site,
    table::Row,
};

/// Few, since signet-auth rewrites its file of nonces for each.
const MESSAGES: usize = 1000;

pub(super) fn run() -> Result<Vec<Row>> {
    let (one, stream) = ("1 KB messages, one at a time", "1 KB messages, in a stream");
    Ok(vec![
        Row::new(one, "signet-auth with a nonce file", &compare(|| theirs("nonces"), ours)?),
        Row::new(one, "signet-auth", &compare(|| theirs("default"), ours)?),
        Row::new(stream, "signet-auth", &compare(|| theirs("default"), || check::from_file(None))?),
    ])
}

fn ours() -> Result<Rate> {
    let site = Site::new()?;
    let (requests, start) = (site.requests(MESSAGES, 1024)?, Instant::now());
    single::check(&site, requests.lines())?;
    Ok(Rate::since(start, MESSAGES))
}

fn theirs(kind: &str) -> Result<Rate> {
    let site = Site::new()?;
    let args = [site.path().join("signet").into(), kind.into(), MESSAGES.to_string().into()];
    Ok(Rate(script::run(Language::Python, "signet_check", &site, &args)?.trim().parse()?))
}
