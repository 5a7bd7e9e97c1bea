//! A parser under test, with the input that it is known to accept.

/// What an input was taken to say, or `None` if it was refused.
type Read = Box<dyn Fn(&[u8]) -> Option<String>>;

pub(super) struct Target {
    pub(super) name: &'static str,
    pub(super) seeds: Vec<Vec<u8>>,
    /// Whether a mutation must be refused unless it says just what a seed says.
    pub(super) is_signed: bool,
    pub(super) read: Read,
}

pub(super) fn target(
    name: &'static str,
    seeds: impl IntoIterator<Item: Into<Vec<u8>>>,
    read: impl Fn(&str) -> Option<String> + 'static,
) -> Target {
    let seeds = seeds.into_iter().map(Into::into).collect();
    let read = Box::new(move |bytes: &[u8]| read(&String::from_utf8_lossy(bytes)));
    Target { name, seeds, is_signed: true, read }
}

impl Target {
    pub(super) fn unsigned(self) -> Self {
        Self { is_signed: false, ..self }
    }
}
