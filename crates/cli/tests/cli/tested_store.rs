//! Where the tests for any store keep their log: in files.

use crate::support::Site;

pub(crate) fn site_and_database() -> (Site, Option<String>) {
    (Site::new(), None)
}
