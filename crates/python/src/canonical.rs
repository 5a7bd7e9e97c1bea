//! Python's values as the JSON that the adapters hash.
//!
//! The bytes are those of `json.dumps` with sorted keys, no spaces and no ASCII escapes. Paused work
//! was signed over them, so they must never change.

use std::{cell::Cell, io};

use pyo3::{
    exceptions::PyValueError,
    prelude::*,
    types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple},
};
use serde::Serialize;

/// Python's own default limit on recursion.
const MAX_DEPTH: usize = 1000;

thread_local! {
    /// Counted across calls, since `convert` comes back here for a set's members.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// The value's JSON. What is rare is left to three functions:
///
/// - `convert` takes an object that JSON lacks one step towards a value that it has.
/// - `members` gives the names and values, in order, of a dict whose keys are not all plain text.
/// - `scalar` gives the bytes of a text with a lone surrogate, or of a very large or small number.
#[pyfunction]
pub(crate) fn canonical<'py>(
    value: &Bound<'py, PyAny>,
    convert: Bound<'py, PyAny>,
    members: Bound<'py, PyAny>,
    scalar: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyBytes>> {
    let mut writer = Writer { convert, members, scalar, json: Vec::new(), path: Vec::new() };
    writer.value(value)?;
    Ok(PyBytes::new(value.py(), &writer.json))
}

type Member<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>);

struct Writer<'py> {
    convert: Bound<'py, PyAny>,
    members: Bound<'py, PyAny>,
    scalar: Bound<'py, PyAny>,
    json: Vec<u8>,
    /// The addresses of the values that are being written.
    path: Vec<usize>,
}

impl<'py> Writer<'py> {
    fn value(&mut self, value: &Bound<'py, PyAny>) -> PyResult<()> {
        if let Ok(text) = value.cast::<PyString>() {
            self.scalar(value, text.to_str().ok())
        } else if value.is_none() {
            self.scalar(value, Some(()))
        } else if let Ok(flag) = value.cast::<PyBool>() {
            self.scalar(value, Some(flag.is_true()))
        } else if value.is_instance_of::<PyInt>() {
            self.scalar(value, value.extract::<i64>().ok())
        } else if let Ok(number) = value.cast::<PyFloat>() {
            // serde_json writes exponents and infinities in another way than Python.
            let is_plain = |number: &f64| *number == 0.0 || (1e-4..1e15).contains(&number.abs());
            self.scalar(value, Some(number.value()).filter(is_plain))
        } else {
            let address = value.as_ptr().addr();
            if DEPTH.get() == MAX_DEPTH || self.path.contains(&address) {
                let problem = format!("it refers to itself, or is nested over {MAX_DEPTH} deep");
                return Err(PyValueError::new_err(problem));
            }
            self.path.push(address);
            let depth = DEPTH.replace(DEPTH.get() + 1);
            let written = self.nested(value);
            DEPTH.set(depth);
            self.path.pop();
            written
        }
    }

    fn scalar(&mut self, value: &Bound<'py, PyAny>, plain: Option<impl Serialize>) -> PyResult<()> {
        match plain {
            Some(plain) => {
                serde_json::to_writer(&mut self.json, &plain).map_err(io::Error::from)?
            }
            None => self.json.extend(self.scalar.call1((value,))?.extract::<&[u8]>()?),
        }
        Ok(())
    }

    fn nested(&mut self, value: &Bound<'py, PyAny>) -> PyResult<()> {
        if value.is_instance_of::<PyDict>() {
            let members = match sorted_members(value) {
                Some(members) => members,
                None => self.members.call1((value,))?.extract()?,
            };
            self.each(*b"{}", members, |writer, (name, member)| {
                writer.value(&name)?;
                writer.json.push(b':');
                writer.value(&member)
            })
        } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
            self.each(*b"[]", value.try_iter()?, |writer, item| writer.value(&item?))
        } else {
            self.value(&self.convert.call1((value,))?)
        }
    }

    fn each<T>(
        &mut self,
        [open, close]: [u8; 2],
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> PyResult<()>,
    ) -> PyResult<()> {
        self.json.push(open);
        for (place, item) in items.into_iter().enumerate() {
            if place > 0 {
                self.json.push(b',');
            }
            write(self, item)?;
        }
        self.json.push(close);
        Ok(())
    }
}

/// The members of a plain dict, if each key is plain text. UTF-8 sorts as code points do.
fn sorted_members<'py>(value: &Bound<'py, PyAny>) -> Option<Vec<Member<'py>>> {
    fn name<'a>((key, _): &'a Member<'_>) -> Option<&'a str> {
        key.cast_exact::<PyString>().ok()?.to_str().ok()
    }
    let mut members: Vec<_> = value.cast_exact::<PyDict>().ok()?.iter().collect();
    if members.iter().any(|member| name(member).is_none()) {
        return None;
    }
    members.sort_unstable_by(|one, other| name(one).cmp(&name(other)));
    Some(members)
}
