//! The layout of the JSON files that this crate writes.

/// JSON as Kurahi writes its files: two-space indents and a final line feed.
pub(crate) fn pretty(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("our files have string keys only") + "\n"
}
