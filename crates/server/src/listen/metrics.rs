//! The page for Prometheus. Every label is one of our own words, never a client's.

use handseal_flow::WitnessProblem;
use prometheus_client::{encoding::text::encode, metrics::gauge::ConstGauge, registry::Registry};

use super::state::{Shared, Tally};

pub(crate) fn render(shared: &Shared) -> String {
    let (stats, mut registry) = (shared.gateway.stats(), Registry::with_prefix("handseal"));
    let (gauges, limits) = (stats.gauges, shared.options.limits);
    let sockets = shared.places.taken();
    let in_flight = limits.in_flight_bytes as usize - shared.in_flight.available_permits();
    let witnesses = shared.gateway.witnesses();
    let problems = || witnesses.iter().filter_map(|witness| witness.problem.as_ref());
    let forks = problems().filter(|problem| matches!(problem, WitnessProblem::Fork(_)));
    for (name, help, value) in [
        ("healthy", "1 while messages can be logged", shared.gateway.health().is_ok().into()),
        ("sockets", "Open sockets", sockets),
        ("connections", "Clients that have proved a key", gauges.connections),
        ("runs_active", "Runs that an agent is working on", gauges.running),
        ("runs_queued", "Runs that wait for their session", gauges.queued),
        ("announces_waiting", "Announces that wait for their parent", gauges.announces),
        ("in_flight_bytes", "Frames read and not yet dealt with", in_flight),
        ("witnesses", "Witnesses of the log", witnesses.len()),
        ("witnesses_failing", "Witnesses whose last answer was no cosignature", problems().count()),
        ("witness_forks", "Witnesses that refuse the log as a fork", forks.count()),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let decisions =
        [("deliver", stats.delivered), ("reject", stats.rejected), ("pass", stats.passed)];
    registry.register("messages", "Messages checked", tally("decision", decisions));
    registry.register("reasons", "Reasons given in verdicts", tally("code", stats.reasons));
    registry.register("closed", "Connections ended or turned away", shared.closed.clone());

    let mut page = String::new();
    encode(&mut page, &registry).expect("a String takes any text");
    page
}

fn tally(label: &'static str, counts: impl IntoIterator<Item = (&'static str, u64)>) -> Tally {
    let tally = Tally::default();
    for (value, count) in counts {
        tally.get_or_create(&[(label, value)]).inc_by(count);
    }
    tally
}
