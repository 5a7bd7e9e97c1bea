//! Issue names and reason codes in plain words. The advice is for an outsider.

pub(crate) const FORGED: &str = "Treat it as forged, and rely on nothing that it says. Keep the log as evidence, ask the keeper who could write to it, and compare it with any other agent's log.";

pub(crate) struct Explanation {
    pub(crate) title: &'static str,
    pub(crate) meaning: &'static str,
    pub(crate) action: &'static str,
}

pub(crate) fn issue(name: &str) -> Explanation {
    let (title, meaning, action) = match name {
        "chain_broken" => (
            "The log appears altered",
            "Each record is tied to the one before it, and here that tie is broken. A record was edited, removed, inserted or moved.",
            "Keep this copy as it is. Ask the keeper for a new one, and compare the two at the record that is named.",
        ),
        "torn_tail" => (
            "The last write is unfinished",
            "The log ends in part of a record, as it does after a crash.",
            "Nothing. The next program that writes to the log sets it aside.",
        ),
        "registry_invalid" => (
            "A change of keys is not genuine",
            "The log changes the list of agents' keys in a way that its owner did not sign.",
            FORGED,
        ),
        "untrusted_owner" => (
            "Keys were approved by an unknown owner",
            "Keys in this log were approved by an owner key that this check was not told to trust.",
            "Ask the owner, by another route, which key is theirs, and check again with it. If it is the one used here, treat the log as forged.",
        ),
        "partner_silent" => (
            "A partner that you named signed nothing",
            "You gave a key for this organisation, and none of its agents has a valid signature here. Names that look like its agents' are the keeper's own.",
            "Hold nothing here against that organisation. Check how its name is spelt.",
        ),
        "partner_unverified" => (
            "A partner's key is on the keeper's word",
            "None of the keys that you gave vouches for this organisation's agents, so the keeper could have made them up.",
            "Check again with that organisation's name and key: --partner for the command, or “Partners’ keys” in verify.html.",
        ),
        "partner_key_unlisted" => (
            "A later bundle does not know a signer's key",
            "The organisation vouched for this key at the time. Its later list of keys leaves it out, as it does with very old ones, or if a thief of its owner key made it.",
            "Ask that organisation whether the key was its own.",
        ),
        "checkpoint_missing" => (
            "There is no checkpoint",
            "Nothing signed vouches for these records, so anyone could have added, removed or changed some.",
            "Ask the keeper for a new export or proof. Do not rely on this one.",
        ),
        "checkpoint_invalid" => (
            "The checkpoint is not genuine",
            "It is damaged, or was not signed by a key that a trusted owner approved.",
            "Confirm the owner key, and ask the keeper for a new export or proof. Do not rely on this one.",
        ),
        "checkpoint_mismatch" => (
            "The records differ from those that were sealed",
            "A checkpoint was made over other records than these. They were changed since, or it belongs to another log.",
            "Keep this copy as evidence, and ask the keeper for the original records. If you gave a checkpoint of your own, make sure that it is this log's.",
        ),
        "checkpoint_unchecked" => (
            "Your checkpoint could not be compared",
            "This evidence has too little of the log to link the two. It is a proof from another time, or your checkpoint covers records that have since been pruned.",
            "Give the keeper your checkpoint, and ask for a proof that is linked to it, or for an export with the archives back to its time.",
        ),
        "archive_missing" => (
            "A part of the log is missing",
            "The parts that were given do not join up. The records between them were pruned into an archive that is not here, or were discarded.",
            "Ask the keeper for the archive of those records, and check again with all parts.",
        ),
        "gap_unsigned" => (
            "Records were removed without a signed cut",
            "When old records are pruned, the keeper logs and signs which ones went. Nothing of the kind accounts for these.",
            "Keep this copy as evidence, and ask the keeper for the missing records.",
        ),
        "carry_incomplete" => (
            "A prune left out something that still counted",
            "Records about keys, rules and open handoffs must stay when the others are pruned. The archive has one that the later part lacks, so that part alone misleads.",
            "Rely only on a check of all parts together, and ask the keeper why it was left out.",
        ),
        "stale" => (
            "A task is older than the log's start",
            "Its request is dated before the log was pruned, and was not carried over. It may be a finished task that was run again.",
            "Do not rely on the task. Look for the same request in the archive of that time.",
        ),
        "witness_missing" => (
            "Too few witnesses have cosigned",
            "The witnesses that were given for this check have not signed these records. They may have been unreachable, or have refused a log that was rewritten.",
            "Make sure of the witnesses' keys, and ask the keeper for a new export or proof. If that lacks them too, ask the witnesses what they last signed.",
        ),
        "witness_fork" => (
            "A witness has seen another history",
            "It refused to sign, since the log does not continue what it had signed before. The log was rewritten, or an older copy was put back.",
            "Ask the keeper what happened, and ask the witness what it last signed.",
        ),
        "cosignature_invalid" => (
            "A witness's signature is false",
            "A checkpoint bears a signature in a witness's name, which that witness did not make.",
            "Keep this copy as evidence, and tell the witness. Ask the keeper for a new export or proof.",
        ),
        "origin_mismatch" => (
            "This is not the log that you expected",
            "A log is named after its first record, and this one has another name. It is another log, or was rewritten from its start.",
            "Make sure of the origin or checkpoint that you gave. If it is right, ask the keeper what became of that log.",
        ),
        "proof_invalid" => (
            "The proof was changed",
            "The log's keeper did not sign what this proof lists. Something may have been taken out of it, such as the revocation of a key.",
            "Ask the keeper for a new proof. Do not rely on this one.",
        ),
        "proof_unsigned" => (
            "The proof is of an older kind",
            "Its records are in the log, but it cannot show that no revocation or later step was taken out of it.",
            "Ask the keeper for a new proof.",
        ),
        "log_truncated" => (
            "Records are missing from the end",
            "A checkpoint counts more records than the log has. The log was cut short, or an older copy was put back.",
            "Keep the log and the checkpoint as evidence, and ask the keeper for the missing records.",
        ),
        "beyond_checkpoint" => (
            "The newest records were not verified",
            "They come after the last checkpoint, so nothing vouches for them. This page leaves them out.",
            "Ask the keeper for a new export if you need them.",
        ),
        "not_allowed" => (
            "Something was let through that the rules forbade",
            "By the rules that were in force then, this agent was not to message that one, or hand it a task.",
            "If it was delivered flagged, ask the keeper why the rules were not enforced. Otherwise no honest checker wrote the record: keep the log as evidence, and ask who had its chain key.",
        ),
        "unchecked_period" => (
            "For a time, nothing was checked",
            "The mode was off. Messages passed with no signature and no rule, and are not in the log.",
            "Ask the keeper why. Do not take the log for complete over that period.",
        ),
        "log_restored" => (
            "Records may have been lost at this point",
            "The log was restored from a back-up, or its database failed over. Whatever had been logged since that copy was made is not shown here.",
            "Ask the keeper what happened, and compare the log with your latest checkpoint.",
        ),
        "unsupported_record" => (
            "A newer handseal wrote this record",
            "This version cannot tell what it means. It might revoke a key.",
            "Verify the log with a newer handseal.",
        ),
        "log_recovered" => (
            "This log replaced a broken one",
            "The keeper set a damaged log aside and started this one. What happened before is not shown here.",
            "Ask the keeper why, and for the log that was set aside.",
        ),
        "column_mismatch" => (
            "The database contradicts itself",
            "A column of the store no longer agrees with the protected record beside it, so searches give false answers.",
            "Keep the store as evidence, and rely only on the protected record.",
        ),
        "fingerprint_mismatch" => (
            "An agent's identity was changed",
            "The agent's name or owner does not fit the fingerprint in the record.",
            FORGED,
        ),
        "gap" => (
            "Events are missing from a session",
            "The application numbers its events, and some numbers never reached the log.",
            "Ask the application's operator to look for a failed write at that time.",
        ),
        "duplicate" => (
            "An event number comes twice",
            "Two events of one session have the same number.",
            "Ask the operator whether it was a retry, or two runs that shared a session.",
        ),
        "rewind" => (
            "Event numbers go backwards",
            "An event has a lower number than the one before it in its session.",
            "Ask the operator whether the application restarted, or had two writers.",
        ),
        "missing_session_start" => (
            "A session has no start",
            "Its first event in the log is not its opening one.",
            "Ask the application's operator to look for a failed write at that time.",
        ),
        "missing_session_end" => (
            "A session has no end",
            "It is still running, or it stopped without saying so.",
            "Check again later. If it is not running, ask the operator why it stopped.",
        ),
        "signature_invalid" => (
            "A signature is false",
            "The agent named did not sign what this record says. It was changed or made up.",
            FORGED,
        ),
        "missing_signature" => (
            "A signature is missing",
            "This record must carry an agent's signature, and has none.",
            FORGED,
        ),
        "unknown_key" => (
            "The signer is not known",
            "No trusted source gives a key for this agent, so the signature shows nothing about who made it.",
            "Make sure that the check was given the right owner's or agents' keys. If so, do not rely on the record.",
        ),
        "key_mismatch" => {
            ("Signed with the wrong key", "The agent named had another key at that time.", FORGED)
        }
        "key_revoked" => (
            "Signed with a revoked key",
            "The owner has withdrawn this key, and someone else may have held it. A failure is a record that was logged after the time that the owner gave. A warning is an open handoff that rests on something the key signed, and so cannot go on.",
            "Do not rely on the record. Ask the owner why the key was revoked, and review what was done because of the record. Have an open handoff cancelled.",
        ),
        "record_mismatch" => (
            "A record contradicts its signature",
            "What the log says here differs from what the agent signed.",
            FORGED,
        ),
        "duplicate_nonce" => (
            "A signed record was used twice",
            "Each one carries a number that is used once, and this number came earlier in the log.",
            FORGED,
        ),
        "reply_mismatch" => (
            "A reply has lost its question",
            "It was signed as the reply to one message, and the log does not have that message before it.",
            FORGED,
        ),
        "malformed_record" => (
            "A record cannot be read",
            "It is damaged, or a later version of handseal wrote it.",
            "Check again with the newest handseal. If it still fails, treat the record as forged.",
        ),
        "missing_ack" => (
            "A task has no answer",
            "The agent that was asked has neither taken it on nor declined it in this log.",
            "Ask whether the answer is in the other agent's log. Otherwise wait, or have the task cancelled.",
        ),
        "missing_result" => (
            "A task is not finished",
            "The agent took it on, and this log has no result.",
            "Ask whether the result is in the other agent's log. Otherwise wait, or have the task cancelled.",
        ),
        "overdue" => (
            "A task is overdue",
            "Its deadline has passed, and it is still open.",
            "Ask the agent's operator what became of it, or have it cancelled.",
        ),
        "orphaned_response" => (
            "An answer has no request",
            "A step of a handoff answers a request that is not in the log before it.",
            FORGED,
        ),
        "out_of_order" => (
            "A step is out of turn",
            "It comes at a point of the handoff where it is not allowed, or the step before it is missing.",
            FORGED,
        ),
        "broken_link" => (
            "A step answers something else",
            "It refers to another record than the step before it.",
            FORGED,
        ),
        "counterparty_mismatch" => (
            "The wrong agent took a step",
            "A step names, or is signed by, an agent that had no such part in the handoff.",
            FORGED,
        ),
        "payload_mismatch" => (
            "The two agents signed different content",
            "What one agent confirmed is not what the other sent.",
            FORGED,
        ),
        "conflicting_records" => {
            ("A step was taken twice", "The log holds two versions of the same step.", FORGED)
        }
        "parent_violation" => (
            "A task was handed on against its terms",
            "The agent did not hold the original task, or went beyond its deadline or the number of times it could be handed on.",
            FORGED,
        ),
        _ => (
            "Something else is wrong",
            "The verifier's own words are below.",
            "Ask the keeper to explain it before you rely on the record.",
        ),
    };
    Explanation { title, meaning, action }
}

/// Why a message was not accepted.
pub(crate) fn reason(code: &str) -> &'static str {
    match code {
        "empty" => "It had no text",
        "too-large" => "It was too large",
        "control-chars" => "It held control characters",
        "role-token" | "role-marker" => "It imitated a system instruction",
        "unknown-field" => "It had content that no signature covers",
        "unsigned" => "It was not signed",
        "schema" => "Its signature was malformed",
        "registry" => "The list of keys could not be trusted",
        "partner-expired" => "The partner's list of keys was too old to be trusted",
        "keys-expired" => "The list of keys was too old to be trusted",
        "unknown-sender" => "The sender or its key was not registered",
        "revoked" => "The key had been revoked",
        "bad-signature" => "The signature was false",
        "sender-session-mismatch" => "It named another agent's session as its source",
        "payload-mismatch" => "It was changed after signing",
        "recipient-mismatch" => "It was meant for another recipient",
        "stale" => "It was too old, or dated in the future",
        "replay" => "It was a copy of an earlier message",
        "not-allowed" => "The rules do not let this sender reach that recipient",
        "wrong-connection" => "It came over another agent's connection",
        "away" => "The recipient was not connected",
        "cycle" | "chain-limit" => "The chain of messages looped or grew too long",
        "busy" | "rate-limited" => "There were too many messages at once",
        "idempotency-conflict" => "It reused the retry key of another message",
        "unavailable" => "The decision could not be logged",
        _ => "Another reason",
    }
}

/// The issues that the manual lists.
#[cfg(test)]
pub(crate) fn documented() -> impl Iterator<Item = &'static str> {
    let rows = include_str!("../../../docs/verifying.md").lines();
    rows.filter(|row| row.contains("| fail") || row.contains("| warn"))
        .filter_map(|row| row.split('`').nth(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_documented_issue_is_explained() {
        let issues = Vec::from_iter(documented());
        assert!(issues.len() > 20, "{issues:?}");
        for name in issues {
            assert_ne!(issue(name).title, issue("").title, "{name}");
        }
    }
}
