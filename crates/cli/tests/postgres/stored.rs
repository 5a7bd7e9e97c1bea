//! A database that an earlier handseal used still opens.

use handseal::Request;

use crate::{fleet::Database, server, support::*};

#[test]
fn a_database_of_version_1_verifies_and_carries_on() {
    let (site, database) = (Site::stored("postgres"), Database::new());
    let args = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", &database.url, "--file"];
    server::output(server::program("psql").args(args).arg(site.path("dump.sql"))).unwrap();
    let home = site.options().store(database.store()).open().unwrap();
    assert_eq!(issues(&home.verify().unwrap()), ["log_recovered"]);

    // That makes the head's cache again, whose version has changed.
    home.checkpoint().unwrap();
    let home = site.options().store(database.store()).open().unwrap();
    // Whatever goes without its cache stops at this row.
    let edit = |from, to| {
        let line = format!("replace(encode(line, 'escape'), '{from}', '{to}')::bytea");
        database.sql(&format!("UPDATE handseal_log SET line = {line} WHERE seq = 100"))
    };
    edit("padding", "damaged");
    assert_rejected(&home.check(Request::from_json(&site.read("request")).unwrap()), "replay");
    site.assert_gateway_carries_on(&home);
    edit("damaged", "padding");
    assert_eq!(issues(&home.verify().unwrap()), ["log_recovered"]);

    edit("padding", "damaged");
    home.recover().unwrap();
    assert_eq!(database.sql("SELECT count(DISTINCT name) FROM handseal_set_aside"), "2");
}
