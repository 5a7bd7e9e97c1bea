//! A verification as one HTML page, whose size does not grow with the log.
//!
//! ```
//! use handseal_report::{Page, ReportData, Source};
//!
//! # let folder = tempfile::tempdir()?;
//! # let home = handseal::Home::init(folder.path(), ["writer"])?;
//! # let (now, _) = (handseal::Timestamp(0), home.checkpoint()?);
//! let mut data = ReportData::default();
//! let report = home.verifier()?.observe(&mut data).verify(&*home.store().snapshot()?)?;
//! let page = Page::new(&report, Source::Home, data, now);
//! assert!(page.to_string().contains("This log passes every check"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod advice;
mod data;
mod dating;
mod findings;
mod glossary;
mod handoffs;
mod keys;
mod page;
mod picture;
mod rules;
mod tally;
mod text;

pub use data::ReportData;
pub use page::{OPENING, Page, Source};
