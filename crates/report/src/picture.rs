//! Lays out the traffic: senders on the left, recipients on the right, and a line for each route.
//!
//! It stays legible for any number of agents because only the busiest routes are drawn.

use crate::{
    data::{Route, Traffic},
    tally::Ranked,
};

const MAX_LINES: usize = 18;
/// What is still legible on one sheet of paper. With long names, fewer lines fit.
const MAX_HEIGHT: usize = 1050;
/// How many characters fit across a box, and how high each row of them is.
const LABEL_COLUMNS: usize = 14;
const LABEL_ROW: usize = 15;
/// Each line has a place of its own on its two boxes, this high.
const PORT: usize = 17;
const PADDING: usize = 8;
const GAP: usize = 10;
/// Room for the headings.
const TOP: usize = 24;

pub(crate) struct Picture {
    pub(crate) senders: Vec<Node>,
    pub(crate) recipients: Vec<Node>,
    pub(crate) lines: Vec<Line>,
    pub(crate) height: usize,
    /// How many messages and handoffs took a route that is not drawn.
    pub(crate) left_out: u64,
}

pub(crate) struct Node {
    /// `None` for all senders that no signature proves.
    pub(crate) name: Option<String>,
    pub(crate) top: usize,
    pub(crate) height: usize,
}

pub(crate) struct Line {
    pub(crate) traffic: Traffic,
    pub(crate) count: u64,
    pub(crate) width: u64,
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl Picture {
    pub(crate) fn new(routes: &Ranked<Route>) -> Self {
        let mut pictures = (2..=MAX_LINES).rev().map(|lines| Self::with(routes, lines));
        pictures.find(|it| it.height <= MAX_HEIGHT).unwrap_or_else(|| Self::with(routes, 1))
    }

    fn with(routes: &Ranked<Route>, lines: usize) -> Self {
        // The kinds take turns, or a flood of messages would hide the one handoff.
        let of_kind = |kind| routes.rows.iter().filter(move |(route, _)| route.traffic == kind);
        let mut turns: Vec<_> = Traffic::ALL
            .into_iter()
            .flat_map(|kind| of_kind(kind).take(MAX_LINES).enumerate())
            .collect();
        turns.sort_by_key(|(turn, _)| *turn);
        let mut drawn: Vec<_> = turns.into_iter().take(lines).map(|(_, row)| row).collect();
        drawn.sort_by_key(|(route, _)| (route.from.is_none(), route));

        let (senders, starts) = column(drawn.iter().map(|(route, _)| route.from.as_deref()));
        let (recipients, ends) = column(drawn.iter().map(|(route, _)| Some(&*route.to)));
        let most = drawn.iter().map(|(_, sum)| sum.count).max().unwrap_or(1);
        let lines: Vec<_> = (drawn.iter().zip(starts).zip(ends))
            .map(|(((route, sum), start), end)| Line {
                traffic: route.traffic,
                count: sum.count,
                width: 1 + (9 * sum.count / most).isqrt(),
                start,
                end,
            })
            .collect();
        let bottom = senders.iter().chain(&recipients).map(|node| node.top + node.height).max();
        Self {
            height: bottom.unwrap_or(TOP) + GAP,
            left_out: routes.total - lines.iter().map(|line| line.count).sum::<u64>(),
            senders,
            recipients,
            lines,
        }
    }

    /// The kinds of traffic that are drawn.
    pub(crate) fn legend(&self) -> impl Iterator<Item = Traffic> {
        Traffic::ALL.into_iter().filter(|kind| self.lines.iter().any(|line| line.traffic == *kind))
    }
}

/// The most rows into which a browser wraps a name. It is shown whole, as two may differ anywhere.
fn rows(name: &str) -> usize {
    let (mut rows, mut filled) = (1, 0);
    for word in name.split_inclusive(['-', ' ']) {
        let width: usize = word.chars().map(|c| if c.is_ascii() { 1 } else { 2 }).sum();
        if filled > 0 && filled + width > LABEL_COLUMNS {
            (rows, filled) = (rows + 1, 0);
        }
        rows += (filled + width - 1) / LABEL_COLUMNS;
        filled = (filled + width - 1) % LABEL_COLUMNS + 1;
    }
    rows
}

/// Stacks a box for each name as it first comes. Also gives the height at which each line meets it.
fn column<'a>(ends: impl Iterator<Item = Option<&'a str>>) -> (Vec<Node>, Vec<usize>) {
    let ends = Vec::from_iter(ends);
    let (mut nodes, mut ports, mut top) = (Vec::new(), vec![0; ends.len()], TOP);
    for (_, name) in ends.iter().enumerate().filter(|(at, name)| !ends[..*at].contains(name)) {
        let lines = ends.iter().filter(|end| *end == name).count() * PORT;
        let margin = PADDING + (name.map_or(1, rows) * LABEL_ROW).saturating_sub(lines) / 2;
        let mut height = margin;
        for (port, _) in ports.iter_mut().zip(&ends).filter(|(_, end)| *end == name) {
            *port = top + height + PORT / 2;
            height += PORT;
        }
        nodes.push(Node { name: name.map(String::from), top, height: height + margin });
        top += height + margin + GAP;
    }
    (nodes, ports)
}
