//! Finds the rules that name two agents, in a time that does not grow with the number of rules.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use handseal_core::AgentId;

use crate::pattern::Pattern;

/// The longest id, between its two anchors.
const MAX_PIECE_BYTES: usize = 130;

/// Where each pattern is used.
#[derive(Clone, Debug)]
pub(crate) struct Index {
    names: HashMap<String, Uses>,
    /// Finds in `^id$` the longest literal piece of each pattern that has a star.
    pieces: AhoCorasick,
    starred: Vec<Vec<(Pattern, Uses)>>,
}

/// The numbers of the rules that have a pattern on each side, in order.
#[derive(Clone, Debug, Default)]
struct Uses {
    from: Vec<usize>,
    to: Vec<usize>,
}

impl Index {
    pub(crate) fn new<'a>(rules: impl Iterator<Item = (&'a [Pattern], &'a [Pattern])>) -> Self {
        let mut names = HashMap::<String, Uses>::new();
        for (number, (from, to)) in rules.enumerate() {
            for pattern in from {
                names.entry(pattern.as_str().into()).or_default().from.push(number);
            }
            for pattern in to {
                names.entry(pattern.as_str().into()).or_default().to.push(number);
            }
        }
        let mut by_piece = HashMap::<String, Vec<_>>::new();
        for (pattern, uses) in names.extract_if(|pattern, _| pattern.contains('*')) {
            let anchored = format!("^{pattern}$");
            let piece = anchored.split('*').max_by_key(|piece| piece.len());
            if let Some(piece) = piece.filter(|piece| piece.len() <= MAX_PIECE_BYTES) {
                by_piece.entry(piece.into()).or_default().push((pattern.into(), uses));
            }
        }
        let (pieces, starred): (Vec<_>, _) = by_piece.into_iter().unzip();
        let mut builder = AhoCorasick::builder();
        // A DFA would take longer to build than a one-shot command takes to run.
        builder.kind(Some(AhoCorasickKind::NoncontiguousNFA)).prefilter(false);
        let pieces =
            builder.build(pieces).expect("it has room for 2^31 bytes, and a config has fewer");
        Self { names, pieces, starred }
    }

    /// The first rule that leads from one agent to the other, of those that are `wanted`.
    pub(crate) fn first(
        &self,
        from: &AgentId,
        to: &AgentId,
        wanted: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let (from, to) = (self.uses(from), self.uses(to));
        let pairs = from.iter().flat_map(|from| to.iter().map(|to| (&from.from, &to.to)));
        pairs.filter_map(|(from, to)| common(from, to).find(|rule| wanted(*rule))).min()
    }

    pub(crate) fn has(&self, agent: &AgentId) -> bool {
        !self.uses(agent).is_empty()
    }

    fn uses(&self, agent: &AgentId) -> Vec<&Uses> {
        let mut uses = Vec::from_iter(self.names.get(agent.as_str()));
        if !self.starred.is_empty() {
            for piece in self.pieces.find_overlapping_iter(&format!("^{agent}$")) {
                let likely = self.starred[piece.pattern()].iter();
                uses.extend(likely.filter(|it| it.0.matches_agent(agent)).map(|it| &it.1));
            }
        }
        uses
    }
}

/// The numbers that are in both sorted lists. Each leaps over what the other lacks.
fn common<'a>(mut one: &'a [usize], mut other: &'a [usize]) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        loop {
            let next = *one.split_off_first()?;
            other = &other[other.partition_point(|number| *number < next)..];
            if *other.first()? == next {
                return Some(next);
            }
            std::mem::swap(&mut one, &mut other);
        }
    })
}
