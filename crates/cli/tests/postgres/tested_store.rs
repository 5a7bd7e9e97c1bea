//! Where the tests for any store keep their log: in a database.

use crate::{
    command::Site,
    fleet::{Database, Machine},
};

pub(crate) fn site_and_database() -> (Site, Option<String>) {
    let [Machine { site, url }] = Database::new().machines();
    (site, Some(url))
}
