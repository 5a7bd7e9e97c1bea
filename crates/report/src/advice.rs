//! What a log's own keeper should do about a finding. The glossary speaks to an outsider.

const FORGED: &str = "Treat it as forged, and rely on nothing that it says. Keep the files as evidence, find out who could write to the log or read its chain key, and compare it with any other agent's log.";

/// `None` where the advice for an outsider fits as well.
pub(crate) fn for_keeper(issue: &str) -> Option<&'static str> {
    Some(match issue {
        "chain_broken" => {
            "If every record fails, make sure that this home has the log's own chain key. Otherwise keep the files as evidence, and put the log back from a copy, or run “handseal recover”."
        }
        "untrusted_owner" => {
            "If you know that key from elsewhere, pin it with “handseal owners pin”. Otherwise treat the record as forged."
        }
        "checkpoint_invalid" => {
            "Make sure that the right owner is pinned, and that the checkpoint is this log's. If so, keep the files as evidence, and run “handseal recover”."
        }
        "checkpoint_mismatch" => {
            "Deal with any changed record first, and make sure that a checkpoint which you gave is this log's. If no record is named, the log was rewritten with its chain key: keep the files as evidence, and find out who had that key."
        }
        "checkpoint_unchecked" => "Verify again, together with the archive of that time.",
        "log_truncated" => {
            "Look for the missing records in a back-up. If they are gone, run “handseal recover --restored”."
        }
        "archive_missing" => "Find the archive of those records, and verify again with it.",
        "gap_unsigned" => {
            "No prune removed them. Keep the files as evidence, and put the missing part back from a copy, or run “handseal recover”."
        }
        "carry_incomplete" => {
            "Keep the archive, and always verify it together with the log. Find out which program pruned it."
        }
        "not_allowed" => {
            "If it was delivered flagged, change the rules or enforce them. Otherwise no honest checker wrote the record: keep the log as evidence, and find out who had its chain key."
        }
        "unchecked_period" => {
            "Find out who set the mode to off. Do not take the log for complete over that period."
        }
        "witness_missing" => {
            "Run “handseal checkpoint” to gather cosignatures, and “handseal doctor” to see why a witness gives none."
        }
        "witness_fork" => {
            "Find out whether the log was restored, or is written in two places. If neither, somebody else has its log key."
        }
        "cosignature_invalid" => FORGED,
        "origin_mismatch" => {
            "Make sure of the origin or checkpoint that you gave. A log that “handseal recover” began has a new origin."
        }
        "log_restored" => "Compare the log with the latest checkpoint that you gave to anybody.",
        "log_recovered" => "Keep the log that was set aside: an auditor will ask for it.",
        _ if crate::glossary::issue(issue).action == crate::glossary::FORGED => FORGED,
        _ => return None,
    })
}

/// The same for a store of air-trust, which has a chain key and no way to recover.
pub(crate) fn for_air_trust(issue: &str) -> Option<&'static str> {
    (issue == "chain_broken").then_some(
        "If every record fails, make sure that this is the store's own chain key. Otherwise keep the store as evidence, and compare it with an earlier copy.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keeper_is_never_told_to_ask_the_keeper() {
        // No log of one's own has these.
        let outsiders =
            ["checkpoint_missing", "proof_invalid", "proof_unsigned", "beyond_checkpoint"];
        for issue in crate::glossary::documented().filter(|issue| !outsiders.contains(issue)) {
            let advice = for_keeper(issue).unwrap_or(crate::glossary::issue(issue).action);
            assert!(!advice.contains("keeper"), "{issue}: {advice}");
        }
    }
}
