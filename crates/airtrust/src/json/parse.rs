//! Reads JSON text into a document, without recursion.

use super::{Child, Document, Node, Text, number, string};

impl<'a> Document<'a> {
    /// Reads `json`, unless it is not an object with unique names.
    pub fn parse(json: &'a [u8]) -> Option<Self> {
        let mut input = Input(str::from_utf8(json).ok()?);
        let mut children = Vec::with_capacity(USUAL_MEMBERS);
        // The children read so far of all open containers.
        let mut pending: Vec<Child<'a>> = Vec::with_capacity(USUAL_MEMBERS);
        let mut open = Vec::new();
        input.expect(b'{')?;
        let mut current = Container { name: Text::default(), close: b'}', start: 0 };
        loop {
            if input.take(current.close) {
                let node = current.finish(&mut pending, &mut children)?;
                let Some(parent) = open.pop() else {
                    return input.peek().is_none().then_some(Self { children, root: node });
                };
                pending.push((std::mem::replace(&mut current, parent).name, node));
                continue;
            }
            if pending.len() > current.start {
                input.expect(b',')?;
            }
            let name = if current.close == b'}' { input.name()? } else { Text::default() };
            let close = if input.take(b'{') {
                b'}'
            } else if input.take(b'[') {
                b']'
            } else {
                pending.push((name, input.scalar()?));
                continue;
            };
            let inner = Container { name, close, start: pending.len() };
            open.push(std::mem::replace(&mut current, inner));
        }
    }
}

/// Room for a handoff record, so that the lists seldom grow.
const USUAL_MEMBERS: usize = 40;

struct Container<'a> {
    name: Text<'a>,
    close: u8,
    /// Where its children begin among the pending ones.
    start: usize,
}

impl<'a> Container<'a> {
    fn finish(&self, pending: &mut Vec<Child<'a>>, done: &mut Vec<Child<'a>>) -> Option<Node<'a>> {
        let first = done.len();
        done.extend(pending.drain(self.start..));
        let range = first..done.len();
        if self.close == b']' {
            return Some(Node::Array(range));
        }
        let members = &mut done[first..];
        members.sort_unstable_by(|a, b| a.0.iter().cmp(b.0.iter()));
        members.is_sorted_by(|a, b| a.0 != b.0).then_some(Node::Object(range))
    }
}

/// The text that is still to be read.
struct Input<'a>(&'a str);

impl<'a> Input<'a> {
    /// Skips whitespace, and shows the next byte.
    fn peek(&mut self) -> Option<u8> {
        let blank = self.0.bytes().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
        self.0 = &self.0[blank.count()..];
        self.0.bytes().next()
    }

    fn take(&mut self, ascii: u8) -> bool {
        self.expect(ascii).is_some()
    }

    fn expect(&mut self, ascii: u8) -> Option<()> {
        (self.peek()? == ascii).then(|| self.0 = &self.0[1..])
    }

    fn name(&mut self) -> Option<Text<'a>> {
        self.expect(b'"')?;
        let name = string::read(&mut self.0)?;
        self.expect(b':').map(|()| name)
    }

    fn scalar(&mut self) -> Option<Node<'a>> {
        if self.take(b'"') {
            return string::read(&mut self.0).map(Node::String);
        }
        let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let word;
        (word, self.0) = self.0.split_at(self.0.bytes().take_while(in_word).count());
        match word {
            "null" => Some(Node::Null),
            "true" | "false" => Some(Node::Bool(word == "true")),
            "NaN" | "Infinity" | "-Infinity" | "0.0" => Some(Node::Float(word.into())),
            _ => number::read(word),
        }
    }
}
