//! JSON as Python reads it, and as `json.dumps(value, sort_keys=True)` writes it.
//!
//! That takes in lone surrogates, integers of any size, `NaN` and `Infinity`, which serde_json
//! does not. A document is a flat list of nodes, so that no depth of nesting can overflow the stack.

mod number;
mod parse;
mod string;

use std::{borrow::Cow, ops::Range};

use string::Text;

/// A JSON object in which no object repeats a name.
pub struct Document<'a> {
    /// The members of each object, sorted by name, and the items of each array, with empty names.
    children: Vec<Child<'a>>,
    root: Node<'a>,
}

type Child<'a> = (Text<'a>, Node<'a>);

/// A value. Containers hold positions in their document, and numbers their canonical text.
pub(crate) enum Node<'a> {
    Null,
    Bool(bool),
    Integer(&'a str),
    Float(Cow<'a, str>),
    String(Text<'a>),
    Array(Range<usize>),
    Object(Range<usize>),
}

impl Node<'_> {
    pub(crate) fn string(&self) -> Option<&[u8]> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }
}

impl<'a> Document<'a> {
    /// A member of the top object. An absent one is null.
    pub(crate) fn member(&self, name: &str) -> &Node<'a> {
        self.member_of(&self.root, name)
    }

    /// A member of `object`. An absent one is null.
    pub(crate) fn member_of(&self, object: &Node<'a>, name: &str) -> &Node<'a> {
        let Node::Object(range) = object else { return &Node::Null };
        let mut members = self.children[range.clone()].iter();
        members.find(|(found, _)| **found == *name.as_bytes()).map_or(&Node::Null, |(_, node)| node)
    }

    /// Appends the canonical text of the top object, less one of its members.
    pub fn write_without(&self, name: &str, out: &mut Vec<u8>) {
        self.write(&self.root, Some(name.as_bytes()), out);
    }

    /// A value as an identifier: a string's own text if it is Unicode, else the canonical JSON.
    pub(crate) fn label(&self, node: &Node<'a>) -> String {
        if let Some(Ok(text)) = node.string().map(str::from_utf8) {
            return text.into();
        }
        let mut json = Vec::new();
        self.write(node, None, &mut json);
        String::from_utf8_lossy(&json).into()
    }

    fn write(&self, top: &Node<'a>, omitted: Option<&[u8]>, out: &mut Vec<u8>) {
        let mut open = Vec::new();
        let mut node = top;
        loop {
            let mut first = matches!(node, Node::Array(_) | Node::Object(_));
            match node {
                Node::Null => out.extend(b"null"),
                Node::Bool(true) => out.extend(b"true"),
                Node::Bool(false) => out.extend(b"false"),
                Node::Integer(text) => out.extend(text.as_bytes()),
                Node::Float(text) => out.extend(text.as_bytes()),
                Node::String(text) => string::write(text, out),
                Node::Array(range) => {
                    out.push(b'[');
                    open.push((self.children[range.clone()].iter(), b']'));
                }
                Node::Object(range) => {
                    out.push(b'{');
                    open.push((self.children[range.clone()].iter(), b'}'));
                }
            }
            node = loop {
                let omitted = omitted.filter(|_| open.len() == 1);
                let Some((rest, close)) = open.last_mut() else { return };
                let Some((name, child)) = rest.find(|(name, _)| Some(&**name) != omitted) else {
                    out.push(*close);
                    open.pop();
                    first = false;
                    continue;
                };
                if !first {
                    out.extend(b", ");
                }
                if *close == b'}' {
                    string::write(name, out);
                    out.extend(b": ");
                }
                break child;
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(json: &str) -> Option<String> {
        let mut out = Vec::new();
        Document::parse(json.as_bytes())?.write_without("omit", &mut out);
        Some(String::from_utf8(out).unwrap())
    }

    #[test]
    fn values_are_written_as_python_writes_them() {
        for (json, expected) in [
            (" [ [ ] ,{ },\r\n\ttrue,false,null ] ", "[[], {}, true, false, null]"),
            (r#"{"9":0,"omit":1,"10":2}"#, r#"{"10": 2, "9": 0, "omit": 1}"#),
            (r#"{"🚀":0,"～":1,"\udc00":2}"#, r#"{"\udc00": 2, "\uff5e": 1, "\ud83d\ude80": 0}"#),
            (r#"{"\uD83D\uDE80":0,"\uFF5E":1}"#, r#"{"\uff5e": 1, "\ud83d\ude80": 0}"#),
            (r#""\ud800\ud800\udc00\ud800\u0041""#, r#""\ud800\ud800\udc00\ud800A""#),
            (r#""\/\"\\\b\f\u000a\r\t\u0000é""#, r#""/\"\\\b\f\n\r\t\u0000\u00e9""#),
            ("\"\x7f\"", r#""\u007f""#),
            (
                "[-0,340282366920938463463374607431768211457]",
                "[0, 340282366920938463463374607431768211457]",
            ),
            ("[NaN,Infinity,-Infinity,-1e999]", "[NaN, Infinity, -Infinity, -Infinity]"),
            ("[-0.0,1E2,1.50,1e-4,0.00001,15e-8]", "[-0.0, 100.0, 1.5, 0.0001, 1e-05, 1.5e-07]"),
            ("[1e15,1e16,5e-324,1e23]", "[1000000000000000.0, 1e+16, 5e-324, 1e+23]"),
            ("2.98023223876953125e-8", "2.9802322387695312e-08"),
        ] {
            let written = canonical(&format!(r#"{{"omit":0,"v":{json}}}"#));
            assert_eq!(written, Some(format!(r#"{{"v": {expected}}}"#)));
        }
    }

    #[test]
    fn what_python_refuses_and_repeated_names_are_refused() {
        let values = r#"01 1. .5 +1 1e - -NaN nan tru [1,] [,] [1} {"a":1,} {"a"} {1:1} "\x" "\u12" "\u+123" "a {"a":1,"\u0061":1}"#;
        for value in values.split(' ').chain(["", "\"\n\""]) {
            assert_eq!(canonical(&format!(r#"{{"v":{value}}}"#)), None, "{value}");
        }
        for json in ["", "[]", "1", "{}{}", "{", r#"{"omit":1,"omit":1}"#] {
            assert_eq!(canonical(json), None, "{json}");
        }
        assert!(Document::parse(b"{\"\xff\":1}").is_none());
    }

    #[test]
    fn nesting_needs_no_stack() {
        let json = r#"{"a": ["#.repeat(200_000) + &"]}".repeat(200_000);
        assert!(canonical(&json) == Some(json));
    }
}
