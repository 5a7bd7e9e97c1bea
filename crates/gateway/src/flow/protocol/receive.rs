//! A client's own check of what a gateway passes on. It believes signatures, and nothing else in
//! the frame: the words that a model gets are made here.

mod answer;
mod check;
mod run;

pub use answer::Asked;
pub(crate) use check::ANNOUNCE_LIFE;
pub use check::{LIFE, Once, Recipient};
pub use run::{HandedOver, ReplyTo, Taken};
