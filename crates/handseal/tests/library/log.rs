//! The log after a crash, and without its key.

use std::fs;

use handseal::{ChainKey, Error, LedgerError, Severity};

use crate::support::*;

#[test]
fn a_write_torn_at_any_byte_is_set_aside_and_is_not_tampering() {
    let (site, home) = Site::new();
    let acknowledged = hello(&home);
    assert_delivered(&home.check(acknowledged.clone()));
    let (kept, nonces, unanswered) = (site.read(LOG), site.read(NONCES), hello(&home));
    let watermark = WATERMARK.map(|file| (file, site.read(file)));
    assert_delivered(&home.check(unanswered.clone()));
    let (whole, checkpoint) = (site.read(LOG), site.read("chain/checkpoint"));

    for cut in kept.len() + 1..whole.len() {
        site.write(LOG, &whole[..cut]);
        site.write(NONCES, &nonces);
        watermark.iter().for_each(|(file, text)| site.write(file, text));
        site.write("chain/checkpoint", &checkpoint);
        let home = site.restart();
        let report = home.verify().unwrap();
        assert_eq!(
            (findings(&report), report.severity()),
            (vec![("torn_tail", 5)], Some(Severity::Warn))
        );

        assert_delivered(&home.check(unanswered.clone()));
        assert!(site.read(LOG).starts_with(&kept));
        assert_eq!(assert_verifies(&home), 2, "cut at {cut}");
        let repair = &records(home.store())[5];
        assert_eq!(repair["action"], "log.repair");
        let aside = format!("chain/{}", repair["detail"]["keptIn"].as_str().unwrap());
        assert_eq!(site.read(&aside), whole[kept.len()..cut]);
        site.remove(&aside);
    }
    assert_rejected(&site.restart().check(acknowledged), "replay");
}

#[test]
fn nothing_is_written_without_the_chain_key_that_wrote_the_log() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    let (request, log, real) = (hello(&home), site.read(LOG), site.read(CHAIN_KEY));
    let refuses = |says: &str| {
        let verdict = site.restart().check(request.clone());
        assert_rejected(&verdict, "unavailable");
        assert!(verdict.reasons()[0].to_string().contains(says), "{verdict:?}");
        assert_eq!(site.read(LOG), log);
    };

    site.remove(CHAIN_KEY);
    refuses("is missing");
    assert!(matches!(
        site.restart().checker(),
        Err(Error::Ledger(LedgerError::ChainKeyMissing(_)))
    ));
    assert!(matches!(site.restart().verify(), Err(Error::Ledger(LedgerError::ChainKeyMissing(_)))));
    assert!(!site.path(CHAIN_KEY).exists());

    site.write(CHAIN_KEY, "damaged");
    refuses("never replaced");
    site.write(CHAIN_KEY, &*ChainKey::file_for(&seed("stranger")));
    refuses("did not write the log");
    assert_eq!(findings(&site.restart().verify().unwrap()), [("chain_broken", 0)]);

    site.write(CHAIN_KEY, real);
    assert_delivered(&site.restart().check(request));
    assert_verifies(&home);
}

#[test]
fn a_running_checker_does_not_write_on_after_its_log_is_cut() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    site.edit_lines(LOG, |lines| drop(lines.pop()));
    let verdict = home.check(hello(&home));
    assert_rejected(&verdict, "unavailable");
    assert!(verdict.reasons()[0].to_string().contains("has been cut"), "{verdict:?}");
}

#[test]
fn a_log_in_several_files_is_one_chain_and_a_missing_part_is_named() {
    let (site, home) = Site::new();
    (0..4).for_each(|_| assert_delivered(&home.check(hello(&home))));
    let log = site.read(LOG);
    fs::remove_dir_all(site.path("chain")).unwrap();
    for (part, lines) in log.split_inclusive('\n').collect::<Vec<_>>().chunks(2).enumerate() {
        site.write(&format!("chain/{part}.jsonl"), lines.concat());
    }
    assert_delivered(&site.restart().check(hello(&home)));
    assert_eq!(assert_verifies(&home), 5);

    site.remove("chain/1.jsonl");
    assert!(home.verify().unwrap().integrity.issues[0].message.contains("seq 2 to 3"));
}
