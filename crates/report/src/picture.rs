//! Lays out the traffic: senders on the left, recipients on the right, and a line for each route.
//!
//! It stays legible for any number of agents because only the busiest routes are drawn.

use handseal_core::text::clip;

use crate::{
    data::{Route, Traffic},
    tally::Ranked,
};

const MAX_LINES: usize = 18;
/// What fits in a box.
const LABEL_CHARS: usize = 14;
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
        // The kinds take turns, or a flood of messages would hide the one handoff.
        let of_kind = |kind| routes.rows.iter().filter(move |(route, _)| route.traffic == kind);
        let mut turns: Vec<_> = Traffic::ALL
            .into_iter()
            .flat_map(|kind| of_kind(kind).take(MAX_LINES).enumerate())
            .collect();
        turns.sort_by_key(|(turn, _)| *turn);
        let mut drawn: Vec<_> = turns.into_iter().take(MAX_LINES).map(|(_, row)| row).collect();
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

impl Node {
    /// The name, less its middle if it is long: the agents of a fleet differ at the end.
    pub(crate) fn label(&self) -> String {
        let name = self.name.as_deref().unwrap_or("Not proven");
        match name.chars().count() {
            ..=LABEL_CHARS => name.into(),
            chars => {
                let end: String = name.chars().skip(chars - LABEL_CHARS / 2).collect();
                clip(name, LABEL_CHARS / 2 - 1) + &end
            }
        }
    }
}

/// Stacks a box for each name as it first comes. Also gives the height at which each line meets it.
fn column<'a>(ends: impl Iterator<Item = Option<&'a str>>) -> (Vec<Node>, Vec<usize>) {
    let ends = Vec::from_iter(ends);
    let (mut nodes, mut ports, mut top) = (Vec::new(), vec![0; ends.len()], TOP);
    for (_, name) in ends.iter().enumerate().filter(|(at, name)| !ends[..*at].contains(name)) {
        let mut height = PADDING;
        for (port, _) in ports.iter_mut().zip(&ends).filter(|(_, end)| *end == name) {
            *port = top + height + PORT / 2;
            height += PORT;
        }
        nodes.push(Node { name: name.map(String::from), top, height: height + PADDING });
        top += height + PADDING + GAP;
    }
    (nodes, ports)
}
