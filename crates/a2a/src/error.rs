//! Why a call or a reply went no further.

use handseal::{Code, flow};

use crate::host::KeepError;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a call or a reply went no further.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A rule said no, or the home failed. Its code says which.
    #[error(transparent)]
    Handseal(handseal::Error),
    /// [`Host::keep`](crate::Host::keep) failed. Warn mode does not go on after that.
    #[error(transparent)]
    Keep(KeepError),
}

impl Error {
    fn new(code: Code, message: impl Into<String>) -> Self {
        flow::Error::Host(code, message.into().into()).into()
    }

    pub(crate) fn refused(rule: &'static str, message: impl Into<String>) -> Self {
        Self::new(Code::Refused(rule), message)
    }

    /// The rule that said no, if one did.
    pub fn rule(&self) -> Option<&'static str> {
        let Self::Handseal(cause) = self else { return None };
        matches!(cause.code(), Code::Refused(_) | Code::Malformed).then(|| cause.code().as_str())
    }

    /// What a server may tell its caller.
    pub(crate) fn for_caller(self) -> Self {
        match self.rule() {
            // The caller is not told whether the task exists.
            Some(rule @ "no-task") => {
                tracing::warn!("a task was not found: {self}");
                Self::refused(rule, "Task not found")
            }
            Some(rule) => {
                let (text, prefix) = (self.to_string(), format!("{rule}: "));
                let text = text.strip_prefix(&prefix).unwrap_or(&text);
                Self::refused(rule, format!("handseal: {prefix}{text}"))
            }
            None if matches!(self, Self::Keep(_)) => self,
            // Its text names this machine's files.
            None => {
                tracing::warn!("an A2A call could not be checked or signed: {self}");
                Self::new(Code::Unavailable, "handseal: unavailable")
            }
        }
    }
}

impl<Cause: Into<handseal::Error>> From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self::Handseal(cause.into())
    }
}

/// `None` for a refusal. Any other error stays one.
pub(crate) fn unless_refused<T>(done: Result<T>) -> Result<Option<T>> {
    match done {
        Err(error) if error.rule().is_some() => Ok(None),
        done => done.map(Some),
    }
}

/// For work that no caller waits for, and that must not fail the task.
pub(crate) fn logging<T>(failure: &str, work: impl FnOnce() -> Result<T>) -> Option<T> {
    work().inspect_err(|error| tracing::warn!("{failure}: {error}")).ok()
}
