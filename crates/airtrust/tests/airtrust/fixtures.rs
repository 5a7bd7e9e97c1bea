//! The stored fixtures get the verdicts that they are known to deserve.

use std::{collections::BTreeSet, fs, path::Path};

use handseal_airtrust::Verifier;
use handseal_audit::Severity;
use serde_json::Value;

#[test]
fn every_store_gets_its_right_verdict() {
    let all = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/air-trust");
    let cases = all.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = cases.filter(|case| case.is_dir()).collect();
    assert!(cases.len() >= 28);
    for case in cases {
        let expected: Value =
            serde_json::from_slice(&fs::read(case.join("expected.json")).unwrap()).unwrap();
        let verifier = Verifier::new("fixture-chain-key").keys(case.join("keys"));
        let report = verifier.verify(&case.join("events.db")).unwrap().report;
        let context = format!("{}: {report:#?}", case.display());

        let exit = match report.severity() {
            None => 0,
            Some(Severity::Fail) => 1,
            Some(Severity::Warn) => 2,
        };
        assert_eq!(expected["right"]["exit"], exit, "{context}");
        assert_eq!(expected["records"], report.integrity.records, "{context}");
        let found: BTreeSet<_> = report.findings().map(|finding| finding.issue).collect();
        for issue in expected["right"]["issues"].as_array().unwrap() {
            assert!(found.contains(issue.as_str().unwrap()), "no {issue} in {context}");
        }
    }
}
