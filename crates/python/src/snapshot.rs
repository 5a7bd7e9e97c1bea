//! Tells whether a Python value has changed, even in place, without reading its texts.

use std::sync::Arc;

use pyo3::{
    prelude::*,
    types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType},
};

/// Ends the walk of a value that refers to itself.
const MAX_DEPTH: usize = 64;

/// A value's shape and the immutable objects in it, depth first.
///
/// It keeps those objects alive, so no other can come to have the address of one.
#[pyclass(frozen)]
pub(crate) struct Snapshot(Vec<Node>);

enum Node {
    Immutable(Py<PyAny>),
    Container { kind: Py<PyType>, layout: Layout, parts: usize },
}

/// Where a container has its parts.
#[derive(Clone)]
enum Layout {
    Dict,
    List,
    Tuple,
    Attributes(Arc<[Py<PyString>]>),
}

#[pymethods]
impl Snapshot {
    /// None if a part of the value could change unseen.
    ///
    /// `attributes` is asked about each type that JSON lacks. It names the attributes that hold all
    /// of an instance, which are none if it is immutable, or returns None if it cannot tell.
    #[staticmethod]
    fn of(value: Bound<'_, PyAny>, attributes: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let (mut nodes, mut left, mut depths) = (Vec::new(), vec![value], vec![0]);
        while let Some((value, depth)) = left.pop().zip(depths.pop()) {
            let layout = if is_scalar(&value) {
                None
            } else if value.is_exact_instance_of::<PyDict>() {
                Some(Layout::Dict)
            } else if value.is_exact_instance_of::<PyList>() {
                Some(Layout::List)
            } else if value.is_exact_instance_of::<PyTuple>() {
                Some(Layout::Tuple)
            } else {
                match attributes.call1((value.get_type(),))?.extract::<Option<Vec<_>>>()? {
                    None => return Ok(None),
                    Some(names) if names.is_empty() => None,
                    Some(names) => Some(Layout::Attributes(names.into())),
                }
            };
            let Some(layout) = layout else {
                nodes.push(Node::Immutable(value.unbind()));
                continue;
            };
            let Some(parts) = layout.open(&value, &mut left).filter(|_| depth < MAX_DEPTH) else {
                return Ok(None);
            };
            depths.resize(left.len(), depth + 1);
            nodes.push(Node::Container { kind: value.get_type().unbind(), layout, parts });
        }
        Ok(Some(Self(nodes)))
    }

    /// Whether the value has this shape, and these very objects in it.
    fn matches(&self, value: Bound<'_, PyAny>) -> bool {
        let mut left = vec![value];
        self.0.iter().all(|node| {
            left.pop().is_some_and(|value| match node {
                Node::Immutable(same) => value.is(same),
                Node::Container { kind, layout, parts } => {
                    value.get_type_ptr().cast() == kind.as_ptr()
                        && layout.open(&value, &mut left) == Some(*parts)
                }
            })
        })
    }
}

impl Layout {
    /// Adds a container's parts to `left`, and counts them. None if it lacks an attribute.
    fn open<'py>(
        &self,
        value: &Bound<'py, PyAny>,
        left: &mut Vec<Bound<'py, PyAny>>,
    ) -> Option<usize> {
        let before = left.len();
        match self {
            Self::Dict => {
                for (key, member) in value.cast_exact::<PyDict>().ok()? {
                    left.extend([key, member]);
                }
            }
            Self::List => left.extend(value.cast_exact::<PyList>().ok()?),
            Self::Tuple => left.extend(value.cast_exact::<PyTuple>().ok()?),
            Self::Attributes(names) => {
                for name in names.iter() {
                    left.push(value.getattr(name).ok()?);
                }
            }
        }
        Some(left.len() - before)
    }
}

/// Whether it is a text, a number, a truth value or None. A subclass of those could hold more.
pub(crate) fn is_scalar(value: &Bound<'_, PyAny>) -> bool {
    value.is_exact_instance_of::<PyString>()
        || value.is_none()
        || value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyBool>()
}
