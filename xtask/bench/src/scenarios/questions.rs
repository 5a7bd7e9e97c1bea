//! Questions to a long log and a large family, against small ones.

use anyhow::Result;
use handseal::handoff::{HandoffId, Opening};

use super::one_shot::{Work, timed};
use crate::{
    logs::{self, Contents, RARE_ACTION},
    measure::compare_in,
    postgres::Server,
    site::{Site, built},
    table::Row,
};

const ROUNDS: usize = 15;
const LONG: usize = 200_000;
const SHORT: usize = 2_000;
const OPEN: usize = 5;
const CHILDREN: usize = 5_000;

const ON_LOGS: &[Work] = &[
    ("`handoff list --open`", |site| timed(site, &["handoff", "list", "--open"], "requested")),
    // Each block of the log has both, and no record has.
    ("`audit tail`, two common filters", |site| {
        timed(site, &["audit", "tail", "--from", "writer", "--action", "handoff.request"], "")
    }),
    ("`audit tail`, an action and a time", |site| {
        timed(
            site,
            &["audit", "tail", "--action", RARE_ACTION, "--since", "2001-01-01"],
            RARE_ACTION,
        )
    }),
    ("`audit tail --after`, 20 records", |site| {
        timed(site, &["audit", "tail", "--after", "100", "-n", "20"], "handoff.")
    }),
];

pub(super) fn logs() -> Result<Vec<Row>> {
    let [short, long] = [SHORT, LONG].map(|records| logs::site(Contents::Handoffs, records));
    let (short, long) = (short?, long?);
    for site in [&short, &long].repeat(OPEN) {
        site.home.agent("researcher")?.request("writer", "a task")?;
    }
    // The first round fills the caches, and is never the best.
    let row = |(work, measure): &Work| {
        let best = compare_in(ROUNDS, || measure(&short), || measure(&long))?;
        Ok(Row::new(&format!("{work}, 200,000 records"), "2,000 records", &best))
    };
    ON_LOGS.iter().map(row).collect()
}

pub(super) fn family() -> Result<Vec<Row>> {
    let (site, server) = (Site::new()?, Server::start(&built()?)?);
    let (id, writer) = (open(&site, "parent")?, site.home.agent("writer")?);
    let mut child = Opening::new("researcher".parse()?, "a part");
    child.parent = Some(id);
    for _ in 0..CHILDREN {
        writer.request_with(&child)?;
    }
    let url = server.create_database("family")?;
    timed(&site, &["--store", &url, "store", "import"], "")?;
    let show = || timed(&site, &["--store", &url, "handoff", "show", "parent"], "└─");
    show()?;
    Ok(vec![Row::alone("`handoff show`, 5,000 children, on PostgreSQL", show()?)])
}

/// An acknowledged handoff from `researcher` to `writer`.
pub(super) fn open(site: &Site, id: &str) -> Result<HandoffId> {
    let mut opening = Opening::new("writer".parse()?, "a task");
    opening.id = Some(id.parse()?);
    let request = site.home.agent("researcher")?.request_with(&opening)?;
    let _work = site.home.agent("writer")?.ack(&request, "a task")?;
    Ok(request.id().clone())
}
