//! A rule with a direction, and what makes one well formed.

use std::fmt;

use handseal_core::text;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, SeqAccess, Visitor, value::SeqAccessDeserializer},
};

use crate::pattern::Pattern;

/// Room for an agent's id, an `@` and a domain name.
const MAX_PATTERN_BYTES: usize = 320;

/// Lets the agents of one side open conversations and handoffs with those of the other.
///
/// As JSON it is `{"from","to","tools"?}`, where each member is a pattern or a list of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written")]
pub struct Rule {
    pub(crate) from: Vec<Pattern>,
    pub(crate) to: Vec<Pattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tools: Option<Vec<Pattern>>,
}

impl Rule {
    /// A pattern covers a whole id, in any letter case, and `*` in it is any run of characters.
    pub fn new(
        from: impl IntoIterator<Item: AsRef<str>>,
        to: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, InvalidRule> {
        Ok(Self { from: agents("from", from)?, to: agents("to", to)?, tools: None })
    }

    /// Admits calls of these tools only, and no message. In a tool's name, letter case counts.
    pub fn tools(self, tools: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, InvalidRule> {
        let is_name = |name: &str| !name.contains(|c: char| c.is_whitespace() || c.is_control());
        let tools = tools.into_iter().map(|tool| text::trim(tool.as_ref()).to_owned().into());
        let advice = "a tool's name with no space in it, and `*` for any run";
        Ok(Self { tools: Some(checked("tools", tools.collect(), is_name, advice)?), ..self })
    }

    /// Whether it is for a call of `tool` or, given none, for a message.
    pub(crate) fn covers(&self, tool: Option<&str>) -> bool {
        let has =
            |tools: &Vec<Pattern>| tool.is_some_and(|tool| tools.iter().any(|it| it.matches(tool)));
        self.tools.as_ref().is_none_or(has)
    }

    /// The patterns for agents, on either side.
    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.from.iter().chain(&self.to).map(Pattern::as_str)
    }
}

fn agents(
    member: &'static str,
    patterns: impl IntoIterator<Item: AsRef<str>>,
) -> Result<Vec<Pattern>, InvalidRule> {
    let is_made_of = |part: &str, marks: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    let is_name = |name: &str| match name.split_once('@') {
        Some((agent, organisation)) => is_made_of(agent, "_-*") && is_made_of(organisation, ".-*"),
        None => is_made_of(name, "_-*"),
    };
    let patterns = patterns.into_iter().map(|pattern| Pattern::new(pattern.as_ref())).collect();
    let advice = "an agent's name, of letters, digits, `_` and `-`, and `*` for any run. For several, give a list";
    checked(member, patterns, is_name, advice)
}

fn checked(
    member: &'static str,
    patterns: Vec<Pattern>,
    is_name: impl Fn(&str) -> bool,
    advice: &'static str,
) -> Result<Vec<Pattern>, InvalidRule> {
    let is_sound = |text: &&str| (1..=MAX_PATTERN_BYTES).contains(&text.len()) && is_name(text);
    match patterns.iter().map(Pattern::as_str).find(|text| !is_sound(text)) {
        Some(text) => Err(InvalidRule::Pattern { member, text: text::clip(text, 80), advice }),
        None if patterns.is_empty() => Err(InvalidRule::Empty(member)),
        None => Ok(patterns),
    }
}

/// As `planner -> researcher, writer`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |all: &[Pattern]| Vec::from_iter(all.iter().map(Pattern::as_str)).join(", ");
        write!(f, "{} -> {}", list(&self.from), list(&self.to))?;
        self.tools.iter().try_for_each(|tools| write!(f, ", only the tools {}", list(tools)))
    }
}

/// A rule that could admit nobody, and so is not what its author meant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum InvalidRule {
    #[error("`{0}` is an empty list, so the rule admits nothing: fill it in, or remove the rule")]
    Empty(&'static str),
    #[error("`{member}` has {text:?}, which matches nothing: write {advice}")]
    Pattern { member: &'static str, text: String, advice: &'static str },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    from: OneOrMore,
    to: OneOrMore,
    #[serde(default, deserialize_with = "handseal_core::json::present")]
    tools: Option<OneOrMore>,
}

impl TryFrom<Written> for Rule {
    type Error = InvalidRule;

    fn try_from(Written { from, to, tools }: Written) -> Result<Self, InvalidRule> {
        tools.into_iter().try_fold(Self::new(from.0, to.0)?, |rule, tools| rule.tools(tools.0))
    }
}

struct OneOrMore(Vec<String>);

impl<'de> Deserialize<'de> for OneOrMore {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for OneOrMore {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pattern, or a list of them")
    }

    fn visit_str<E: de::Error>(self, one: &str) -> Result<Self, E> {
        Ok(Self(vec![one.into()]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Self)
    }
}
