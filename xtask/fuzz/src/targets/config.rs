//! The config, the access rules that a gateway passes on, and the patterns in both.

use handseal::{AgentId, Config, Party, Policy, Rule, Settings};
use handseal_gateway::flow::protocol::sync::Access;

use crate::{Harness, on_text};

pub(super) fn harness() -> Harness {
    on_text(|text| {
        let own = Config::parse(text).ok().map(|config| (*config.settings).clone());
        let passed = Access::from_json(text).ok().map(|access| access.over(&Settings::default()));
        for sessions in own.iter().map(|settings| &settings.sessions) {
            let main = sessions.resolve("main").unwrap();
            assert_eq!(sessions.resolve(main.as_str()).unwrap().agent(), main.agent());
        }
        own.or(passed).inspect(reaches_a_joined_home).is_some() | pattern(text).is_some()
    })
}

fn reaches_a_joined_home(settings: &Settings) {
    let access = Access::from_json(Access::json_of(settings).get()).unwrap();
    let (joined, main) = (access.over(settings), &settings.sessions.default_agent);
    assert_eq!(joined, *settings);
    for other in &settings.flows.siblings {
        let admits = |policy: &Policy| policy.check(Party::agent(main), Party::agent(other));
        assert_eq!(admits(&joined.policy), admits(&settings.policy));
    }
}

/// A pattern, a space and a name.
fn pattern(text: &str) -> Option<()> {
    let (pattern, name) = text.split_once(' ')?;
    let (rule, agent) = (Rule::new(["main"], [pattern]).ok()?, name.parse::<AgentId>().ok()?);
    let pattern = rule.patterns().last().unwrap();
    let expected = pattern.contains('@') == agent.org().is_some() && glob(pattern, agent.as_str());
    let main = AgentId::main();
    let admitted = Policy::default().rule(rule).check(Party::agent(&main), Party::agent(&agent));
    assert_eq!(admitted.is_ok(), expected || agent == main);
    Some(())
}

/// The plain way: after each byte of the pattern, which beginnings of the name it matches.
fn glob(pattern: &str, name: &str) -> bool {
    let mut matched = Vec::from_iter((0..=name.len()).map(|length| length == 0));
    for wanted in pattern.bytes() {
        let next = |length: usize| match wanted {
            b'*' => matched[..=length].contains(&true),
            _ => length > 0 && matched[length - 1] && name.as_bytes()[length - 1] == wanted,
        };
        matched = (0..=name.len()).map(next).collect();
    }
    matched[name.len()]
}
