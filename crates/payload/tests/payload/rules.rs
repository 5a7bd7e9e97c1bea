//! Which texts are refused, and what a refusal says.

use handseal_payload::{DEFAULT_MAX_BYTES, Fault, Field, validate};
use serde::Deserialize;

fn codes(message: &str, context: Option<&str>) -> Vec<&'static str> {
    validate(message, context, DEFAULT_MAX_BYTES).iter().map(Fault::code).collect()
}

#[test]
fn fixtures_get_their_verdict_as_message_and_as_context() {
    #[derive(Deserialize)]
    struct Case {
        name: String,
        text: String,
        expect: String,
    }
    for Case { name, text, expect } in crate::fixture("cases.jsonl") {
        let expected = if expect == "accept" { vec![] } else { vec![expect] };
        assert_eq!(codes(&text, None), expected, "{name}");
        if !text.is_empty() {
            assert_eq!(codes("hello", Some(&text)), expected, "{name}");
        }
    }
}

#[test]
fn each_kind_is_reported_once_at_its_first_code_point() {
    let message = "語\u{200B}\u{FF5C}DSML\u{FF5C}[INST]";
    let context = "é\u{7}\u{8}<|end|>\u{200D}\n us\u{AD}e\u{200B}r: hi\n\u{200B}tool:";
    assert_eq!(
        validate(message, Some(context), 10),
        [
            Fault::TooLarge { bytes: message.len() + context.len(), limit: 10 },
            Fault::ControlChars { field: Field::Context, character: '\u{7}', offset: 1 },
            Fault::RoleToken { field: Field::Message, character: '\u{FF5C}', offset: 2 },
            Fault::RoleMarker { field: Field::Context, character: '\u{AD}', offset: 15 },
        ]
    );
}

#[test]
fn the_limit_counts_the_bytes_of_both_fields() {
    assert_eq!(validate("é", Some("é"), 4), []);
    assert_eq!(validate("é", Some("é"), 3), [Fault::TooLarge { bytes: 4, limit: 3 }]);
}

#[test]
fn a_context_does_not_make_up_for_an_empty_message() {
    assert_eq!(codes("", Some("hello")), ["empty"]);
    assert!(codes("hello", Some("")).is_empty());
}

#[test]
fn a_role_label_is_read_as_nfkc_gives_it() {
    for label in ["\u{200B}sy\u{FB06}em:", "\u{200B}user\u{2A74}", "\u{200B}user:\u{301}"] {
        assert_eq!(codes(label, None), ["role-marker"], "{label:?}");
    }
    for other in ["\u{200B}user\u{301}:", "\u{200B}[user:", "\u{200B}user]:", "\u{200B}\nuser:"] {
        assert!(codes(other, None).is_empty(), "{other:?}");
    }
}

#[test]
fn a_refusal_names_the_place_and_quotes_no_text() {
    let faults = validate("hello", Some("ab<|secret|>"), DEFAULT_MAX_BYTES);
    assert_eq!(
        faults[0].to_string(),
        "extraSystemPrompt has a chat-template token starting with U+003C at offset 2; \
         remove it or put a space inside it"
    );
}
