//! What tests expect of answers, and how long they wait for one.

use std::time::Duration;

use handseal::flow::{Answer, Status};

/// How long a test waits before it fails. No test that passes waits this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const BOUNDARY: &str = "<<<EXTERNAL_UNTRUSTED_CONTENT>>>";

#[track_caller]
pub(crate) fn assert_ends(answer: &Answer, status: Status, codes: &[&str]) {
    let given: Vec<_> = answer.reasons.iter().map(|cause| cause.code.as_str()).collect();
    assert!(answer.status == status && given == codes, "not {status} {codes:?}: {answer:?}");
}

#[track_caller]
pub(crate) fn assert_accepted(answer: &Answer) {
    assert_ends(answer, Status::Accepted, &[]);
}

#[track_caller]
pub(crate) fn assert_refused(answer: &Answer, code: &str, words: &str) {
    assert_ends(answer, Status::Rejected, &[code]);
    assert_has(&answer.reasons[0].message, &[words]);
}

#[track_caller]
pub(crate) fn assert_replied(answer: &Answer, words: &str) {
    assert_ends(answer, Status::Ok, &[]);
    assert_eq!(answer.verified, Some(true));
    assert_has(answer.reply.as_ref().unwrap(), &[BOUNDARY, words]);
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "not all of {parts:?} in {text:?}");
}
