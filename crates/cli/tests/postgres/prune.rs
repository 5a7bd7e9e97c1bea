//! A prune of the log in a database.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use handseal::{
    Clock, Home,
    store::{FileStore, Store},
};

use crate::{fleet::Database, support::*};

const DAY: u64 = 86_400;

fn prune(site: &Site, home: &Home, archive: &str) -> Result<u64, handseal::Error> {
    let before = site.clock.now().before(std::time::Duration::from_secs(DAY));
    Ok(home.prune(before, Some(&site.path(archive)))?.start)
}

#[track_caller]
fn assert_verifies_with(site: &Site, home: &Home, archives: &[&str]) -> u64 {
    let archives = Vec::from_iter(archives.iter().map(|name| site.path(name)));
    assert_verifies(home);
    assert!(exported(site, home, key("owner").public()).is_clean());
    let report = home.verify_with_archives(home.verifier().unwrap(), &archives).unwrap();
    assert!(report.is_clean(), "{report:?}");
    report.messages.messages_valid
}

#[test]
fn rows_go_while_others_write_and_an_open_handoff_stays() {
    let database = Database::new();
    let (site, open) = Site::on(&database.store());
    let home = open(&site);
    agents(&home)[0].request_with(&opening("open", "ops")).unwrap();
    pad(&home, 300);
    let (is_done, mut delivered) = (AtomicBool::new(false), 0);
    for archive in ["first", "second"] {
        site.wait(2 * DAY);
        is_done.store(false, Relaxed);
        let start = std::thread::scope(|scope| {
            scope.spawn(|| {
                let other = site.options().store(database.store()).open().unwrap();
                loop {
                    assert_delivered(&other.check(hello(&other)));
                    finish(&other, &format!("job-{delivered}"));
                    delivered += 1;
                    if is_done.load(Relaxed) {
                        break;
                    }
                }
            });
            let start = prune(&site, &home, archive);
            is_done.store(true, Relaxed);
            start.unwrap()
        });
        assert_eq!(database.sql("SELECT version, start FROM handseal_head"), format!("2|{start}"));
        assert!(!database.log().contains("padding"));
    }
    agents(&open(&site))[1].ack("open", TASK).unwrap().result("done").unwrap();
    let proof = home.prove(&"open".parse().unwrap()).unwrap();
    assert!(outsider(key("owner").public()).verify_proof(&proof).unwrap().is_clean());
    assert_eq!(assert_verifies_with(&site, &home, &["first", "second"]), delivered);

    database.sql("DELETE FROM handseal_log WHERE seq = 1");
    assert!(issues(&home.verify().unwrap()).contains(&"chain_broken"));
    assert!(open(&site).recover().unwrap().log.is_some());
    assert_eq!(issues(&open(&site).verify().unwrap()), ["log_recovered"]);
}

#[test]
fn a_reader_whom_a_prune_overtakes_gets_an_error_and_no_gap() {
    let store = Database::new().store();
    let (site, open) = Site::on(&store);
    pad(&open(&site), 20);
    let snapshot = store.snapshot().unwrap();
    site.wait(2 * DAY);
    prune(&site, &open(&site), "archive").unwrap();
    assert!(snapshot.read(0).next().unwrap().is_ok());
    let error = snapshot.read(0).find_map(Result::err).unwrap();
    assert!(error.to_string().contains("pruned while"), "{error}");
}

#[test]
fn a_cut_that_fails_half_way_changes_nothing_and_can_be_run_again() {
    let database = Database::new();
    let (site, open) = Site::on(&database.store());
    pad(&open(&site), 20);
    site.wait(2 * DAY);
    database.sql(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no gap today'; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON handseal_log FOR EACH ROW WHEN (NEW.seq < 20) EXECUTE FUNCTION refuse()",
    );
    assert!(
        prune(&site, &open(&site), "archive").unwrap_err().to_string().contains("no gap today")
    );
    assert_eq!(database.log().matches("padding").count(), 20);
    assert_verifies(&open(&site));
    database.sql("DROP TRIGGER refuse ON handseal_log");
    prune(&site, &open(&site), "archive").unwrap();
    assert_verifies_with(&site, &open(&site), &["archive"]);
}

#[test]
fn a_pruned_log_moves_into_a_database() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    agents(&home)[0].request_with(&opening("open", "ops")).unwrap();
    site.wait(2 * DAY);
    prune(&site, &home, "first").unwrap();
    drop(home);
    let home = site.options().store(Database::new().store()).open().unwrap();
    home.import_store(&FileStore::new(site.path(""))).unwrap();
    agents(&home)[1].ack("open", TASK).unwrap().result("done").unwrap();
    site.wait(2 * DAY);
    prune(&site, &home, "second").unwrap();
    assert_eq!(assert_verifies_with(&site, &home, &["first", "second"]), 1);
}
